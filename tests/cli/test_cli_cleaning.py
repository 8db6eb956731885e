import threading

import pytest
from refunds_app import config
from tools_kit import call, call_json

from stepwell.graph import START, StateGraph
from stepwell.types import Command

ERASING = [("prune",), ("expire", "--older-than", "0s"), ("delete", "paid")]


def remaining(db):
    return sorted(thread["thread_id"] for thread in call_json("threads", db))


@pytest.mark.parametrize("command", ERASING, ids=lambda command: command[0])
def test_nothing_is_erased_without_consent(db, command):
    name, *rest = command
    before = call_json("export", db)
    rehearsal = call(name, db, *rest, "--dry-run")
    assert rehearsal.exit_code == 0
    assert "paid" in rehearsal.stdout
    for typed in ("n\n", "\n", ""):
        refused = call(name, db, *rest, input=typed)
        assert refused.exit_code == 1
        assert "Nothing was erased" in refused.stderr
    assert call_json("export", db) == before
    assert call(name, db, *rest, input="y\n").exit_code == 0
    assert call_json("export", db) != before


def test_prune_keeps_threads_resumable(db, app):
    expected = {"failed": 1, "hostile": 2, "paid": 2, "waiting": 1}
    assert call_json("prune", db, "--keep-last", "2", "--dry-run")["dropped"] == expected
    assert call_json("prune", db, "--keep-last", "2", "--yes")["dropped"] == expected
    assert call_json("prune", db, "waiting", "--yes")["dropped"] == {"waiting": 1}
    assert len(call_json("history", db, "paid")) == 2
    assert call_json("diff", db, "waiting")["from"] is None
    done = app.invoke(Command(resume=True), config("waiting", thread_owner="acme"))
    assert done["log"] == ["triaged", "verdict True", "paid 500"]


def test_expire_spares_recent_and_unfinished_threads(db):
    assert call_json("expire", db, "--older-than", "1h", "--yes")["erased"] == 0
    assert call("expire", db, "--older-than", "0s", "--yes").stdout == "Erased 2 threads.\n"
    assert remaining(db) == ["failed", "waiting"]
    call("expire", db, "--older-than", "0s", "--include-unfinished", "--yes")
    assert remaining(db) == []


def test_a_live_run_is_neither_pruned_nor_expired(db, app):
    started, finish = threading.Event(), threading.Event()

    def wait(state):
        started.set()
        finish.wait(30)

    graph = StateGraph(dict).add_node(wait).add_edge(START, "wait").compile(app.checkpointer)
    run = threading.Thread(target=graph.invoke, args=({}, config("live")))
    run.start()
    try:
        started.wait(30)
        assert call_json("stats", db)["statuses"]["busy"] == 1
        assert call_json("prune", db, "--yes")["busy"] == ["live"]
        call("expire", db, "--older-than", "0s", "--include-unfinished", "--yes")
    finally:
        finish.set()
        run.join()
    assert remaining(db) == ["live"]


def test_delete_takes_threads_or_an_owner(db):
    mistyped = call("delete", db, "paid", "piad", "--yes")
    assert (mistyped.exit_code, mistyped.stderr) == (1, "stepwell: There is no thread 'piad'.\n")
    assert call("delete", db, "--yes").exit_code == 2
    assert call("delete", db, "--owner", "", "--yes").exit_code == 2
    assert len(remaining(db)) == 4
    assert call_json("delete", db, "--owner", "acme", "--yes")["threads"] == ["waiting"]
    assert call_json("delete", "paid", "failed", "--yes", STEPWELL_DATABASE=db)["erased"] == 2
    assert remaining(db) == ["hostile"]
