"""The options of `stepwell worker`."""

import os
import secrets
import subprocess
import sys

import pytest
from worker_kit import chain, wait_until

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.types import sleep

APP = """
import os

from worker_kit import chain

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.types import sleep
from stepwell.workers import Schedule


def nap(state, config, runtime):
    sleep(0.1)
    return {"log": [config["configurable"].get("model"), runtime.context]}


bare = chain({"nap": nap})
sealed = chain({"nap": nap}, PostgresSaver(os.environ["DSN"], encryption_key=bytes(32)))
apart = chain({"nap": nap}, PostgresSaver(os.environ["DSN"], schema="apart"))
ticks = Schedule("tick", bare, "* * * * * *", {"log": []}, context="scheduled")
sealed_ticks = Schedule("tick", sealed, "* * * * * *", {"log": []})
config = {"configurable": {"model": "large"}}
context = str.upper
"""


@pytest.fixture
def start(tmp_path, postgres_dsn):
    (tmp_path / "app.py").write_text(APP)
    started = []

    def start(*arguments, **variables):
        variables |= {"DSN": postgres_dsn, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-m", "stepwell", "worker", *arguments]
        options = {"cwd": tmp_path, "env": os.environ | variables, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_schedules_and_woken_threads_on_an_encrypted_database(start, postgres_dsn):
    key = secrets.token_bytes(32)
    with PostgresSaver(postgres_dsn, encryption_key=key) as saver:
        graph = chain({"nap": lambda state: sleep(0.1)}, saver)
        graph.invoke({"log": []}, {"thread_id": "direct"})
        settings = ("--config", "app:config", "--context", "app:context", "--quiet")
        worker = start(
            "app:bare", "app:ticks", "--db", postgres_dsn, *settings,
            STEPWELL_ENCRYPTION_KEY=key.hex(),
        )  # fmt: skip
        tick, *_ = wait_until(lambda: list(saver.threads(status="idle", search="tick/")))
        wait_until(lambda: list(saver.threads(status="idle", search="direct")))
        worker.terminate()
        assert (worker.wait(20), worker.stderr.read()) == (0, "")
        assert graph.get_state({"thread_id": "direct"}).values == {"log": ["large", "DIRECT"]}
        assert graph.get_state({"thread_id": tick.thread_id}).values == {"log": [None, "scheduled"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("app:bare", "need a PostgreSQL checkpointer"),
        ("app:bare --db threads.db", "Workers need PostgreSQL"),
        ("app:apart --schema other", "--schema goes with --db"),
        ("app:apart --db DSN", "give --schema"),
        ("app:sealed_ticks --db DSN", "set STEPWELL_ENCRYPTION_KEY"),
    ],
)
def test_a_worker_that_would_serve_the_wrong_tables_does_not_start(
    start, postgres_dsn, arguments, message
):
    worker = start(*(postgres_dsn if word == "DSN" else word for word in arguments.split()))
    assert message in worker.communicate(timeout=30)[1]
    assert worker.returncode != 0
    with PostgresSaver(postgres_dsn) as saver:
        assert not saver.backend.database.columns("@versions")
