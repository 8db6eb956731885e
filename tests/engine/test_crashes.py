"""Real processes are killed, and others take their threads up."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from engine.crashing_app import THREAD, build, open_saver

PLACES = ["quick", "slow", "before commit", "after commit", "pack", "send"]
FINISHED = {"log": ["quick", "slow", "booked", "pack", "send"]}


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "orders.db")
    return request.getfixturevalue("postgres_dsn")


def launch(database, folder, crash_at, action):
    script = Path(__file__).with_name("crashing_app.py")
    command = [sys.executable, script, database, folder, crash_at, action]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def crash(*arguments):
    with launch(*arguments) as process:
        assert process.wait(60) == -signal.SIGKILL


def trail(folder):
    return [line.rsplit(" ", 1) for line in (folder / "trail").read_text().splitlines()]


def ledger(saver):
    return saver.backend.database.query("SELECT cents FROM ledger", ())


@pytest.mark.parametrize("interface", ["sync", "async"])
@pytest.mark.parametrize("place", PLACES[1:])
def test_only_the_task_that_was_killed_runs_again(place, interface, database, tmp_path):
    crash(database, tmp_path, place, interface)
    with open_saver(database) as saver:
        assert [thread.status for thread in saver.threads()] == ["crashed"]
        graph = build(saver, tmp_path)
        assert [report.outcome for report in graph.recover()] == ["finished"]
        assert graph.get_state(THREAD).values == FINISHED
        assert [tuple(row) for row in ledger(saver)] == [(500,)]
    assert Counter(name for name, _ in trail(tmp_path)) == Counter([*PLACES, place])
    assert len({key for name, key in trail(tmp_path) if name == place}) == 1


def test_processes_that_recover_at_once_resume_a_thread_once(database, tmp_path):
    crash(database, tmp_path, "pack", "sync")
    processes = [launch(database, tmp_path, "", "recover") for _ in range(3)]
    assert "".join(process.communicate()[0] for process in processes).split() == ["finished"]
    assert Counter(name for name, _ in trail(tmp_path)) == Counter([*PLACES, "pack"])


def test_a_thread_that_keeps_killing_its_process_becomes_an_error(database, tmp_path):
    for action in ("sync", "recover", "recover", "recover"):
        crash(database, tmp_path, "pack", action)
    with open_saver(database) as saver:
        graph = build(saver, tmp_path)
        assert [report.outcome for report in graph.recover()] == ["error"]
        (thread,) = saver.threads()
        assert thread.status == "error" and "died" in thread.error
        assert graph.recover() == []
        assert graph.invoke(None, THREAD) == FINISHED
