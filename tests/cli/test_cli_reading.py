import asyncio
import json
import os
import re
from dataclasses import dataclass

import pytest
from refunds_app import HOSTILE, config, orders
from tools_kit import call, call_json

from stepwell.graph import START, StateGraph
from stepwell.types import Command


def ids(threads):
    return [thread["thread_id"] for thread in threads]


def fork(app, thread_id, step, update):
    past = [s for s in app.get_state_history(config(thread_id)) if s.metadata["step"] == step]
    app.invoke(None, app.update_state(past[-1].config, update))


def test_threads_are_listed_newest_first_and_filtered(db):
    assert ids(call_json("threads", db)) == ["hostile", "failed", "waiting", "paid"]
    assert ids(call_json("threads", db, "-n", "1")) == ["hostile"]
    assert ids(call_json("threads", db, "--search", "ai", "--status", "idle")) == ["paid"]
    assert call_json("threads", db, "--graph-name", "other") == []
    (waiting,) = call_json("threads", db, "--owner", "acme")
    assert (waiting["status"], waiting["next"]) == ("interrupted", ["review"])
    assert waiting["interrupts"][0]["value"] == "Refund 500?"
    assert re.search(r"failed +error .* pay +RuntimeError", call("threads", db).stdout)


def test_a_long_listing_says_that_it_was_cut(db, app):
    for number in range(50):
        app.checkpointer.copy_thread("paid", f"copy-{number}")
    result = call("threads", db)
    assert len(result.stdout.splitlines()) == 51
    assert "--limit 0" in result.stderr
    assert len(call("threads", db, "--limit", "0").stdout.splitlines()) == 55
    assert len(call_json("threads", db)) == 54


def test_show_gives_the_state_questions_and_traceback(db):
    assert call_json("show", db, "paid")["values"] == {"amount": 20, "log": ["triaged", "paid 20"]}
    assert call_json("show", db, "paid", "--at", "1")["values"]["log"] == ["triaged"]
    assert "Refund 500?" in call("show", db, "waiting").stdout
    assert 'raise RuntimeError("the bank refused")' in call("show", db, "failed").stdout


def test_an_answer_stays_with_its_question(db, app):
    app.invoke(Command(resume=False), config("waiting", thread_owner="acme"))
    (task,) = call_json("show", db, "waiting", "--at", "1")["tasks"]
    assert [(q["value"], q["answer"]) for q in task["interrupts"]] == [("Refund 500?", False)]
    steps = call_json("history", db, "waiting")
    assert [(s["asked"], s["outcome"]) for s in steps if s["step"] == 1] == [(True, None)]


def test_history_is_a_tree_whose_ids_can_be_typed(db, app):
    fork(app, "paid", 1, {"amount": 30})
    fork(app, "paid", 1, {"amount": 40})
    lines = call("history", db, "paid").stdout.splitlines()[1:]
    drawn = [line[:5].rstrip() for line in lines]
    assert drawn == ["●", "●", "│ ●", "│ ●", "│ │ ●", "●─┴─╯", "●", "●"]
    oldest_tip = re.search(r"\w{4}-6\w{3}", lines[4])[0]
    assert call_json("show", db, "paid", "--at", oldest_tip)["values"]["amount"] == 20
    assert call_json("show", db, "paid", "--at", "2")["values"]["amount"] == 40
    assert "give more of the id" in call("show", db, "paid", "--at", "-").stderr


def test_history_matches_the_graphs_own_across_pages(db, app):
    builder = StateGraph(int).add_node("add", lambda n: n + 1).add_edge(START, "add")
    builder.add_conditional_edges("add", lambda n: "add" if n < 400 else [])
    graph = builder.compile(app.checkpointer)
    graph.invoke(0, config("long"), durability="async")
    own = list(graph.get_state_history(config("long")))
    steps = call_json("history", db, "long")
    assert [(s["checkpoint_id"], s["step"], tuple(s["next"])) for s in steps] == [
        (s.config["configurable"]["checkpoint_id"], s.metadata["step"], s.next) for s in own
    ]
    assert [s["duration"] for s in steps[:-2]] == [s.tasks[0].duration for s in own[1:-1]]


def test_diff(db, app):
    assert call_json("diff", db, "paid")["changes"] == [{"path": ["log", 1], "new": "paid 20"}]
    before = call_json("show", db, "paid")["checkpoint_id"]
    fork(app, "paid", 1, {"amount": 30})
    assert call("diff", db, "paid", "--from", before).stdout.splitlines()[1:] == [
        "- amount: 20",
        "+ amount: 30",
        '- log[1]: "paid 20"',
        '+ log[1]: "paid 30"',
    ]
    assert "are the same" in call("diff", db, "paid", "--from", "1", "--to", "1").stdout


def test_subgraphs_are_reached_by_their_namespace(db, app):
    graph = orders.copy({"checkpointer": app.checkpointer})
    asyncio.run(graph.ainvoke({"item": "tea"}, config("order")))
    (ns,) = call_json("show", db, "order")["tasks"][0]["subgraphs"]
    assert call_json("show", db, "order", "--ns", ns)["values"] == {"item": "TEA"}
    assert call_json("history", db, "order", "--ns", ns)[0]["outcome"] == "paused"
    assert {line["checkpoint_ns"] for line in call_json("export", db, "order")} == {"", ns}


def test_a_class_that_is_gone_is_still_shown(db, app):
    @dataclass
    class Parcel:
        kilos: float

    app.update_state(config("paid"), {"note": Parcel(2.5)})
    assert call_json("show", db, "paid")["values"]["note"] == {"$type": "Parcel", "kilos": 2.5}


def test_export(db, tmp_path):
    lines = [json.loads(line) for line in call("export", db, "paid").stdout.splitlines()]
    assert [line["step"] for line in lines] == [2, 1, 0, -1]
    assert lines[0] == call_json("show", db, "paid")
    assert len(call_json("export", db, "--latest")) == 4
    path = tmp_path / "acme.jsonl"
    assert call("export", db, "--owner", "acme", "--latest", "-o", str(path)).exit_code == 0
    assert json.loads(path.read_text())["thread"]["thread_id"] == "waiting"
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    assert "already exists" in call("export", db, "-o", str(path)).stderr


def test_stats_finds_the_large_thread_and_key(db, app):
    app.update_state(config("paid"), {"note": os.urandom(20_000).hex()})
    report = call_json("stats", db)
    assert (report["threads"], report["checkpoints"]) == (4, 15)
    assert report["statuses"] == {"error": 1, "idle": 2, "interrupted": 1}
    assert report["largest_threads"][0]["thread_id"] == "paid"
    assert report["largest_keys"][0]["key"] == "note"
    assert 40_000 < report["largest_keys"][0]["bytes"] < report["bytes"] < 45_000
    assert call("stats", db, "failed").stdout.startswith("1 thread, 3 checkpoints")


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE @rows SET data = substr(data, 1, 9) WHERE thread_id = 'paid'",
        "DELETE FROM @rows WHERE thread_id = 'paid'",
        "DELETE FROM @threads WHERE thread_id = 'paid'",
        "UPDATE @threads SET standing = substr(standing, 1, 9) WHERE thread_id = 'paid'",
    ],
)
def test_verify_names_a_damaged_thread_and_delete_removes_it(db, app, damage):
    assert call_json("verify", db) == {"threads": 4, "problems": []}
    app.checkpointer.backend.database.execute(damage)
    result = call("verify", db, "--json")
    assert result.exit_code == 1
    assert [each["thread_id"] for each in json.loads(result.stdout)["problems"]] == ["paid"]
    assert call("delete", db, "paid", "--yes").exit_code == 0
    assert call("verify", db).stdout == "Verified 3 threads: no damage.\n"


def test_stored_text_sends_no_control_codes(db, app):
    def fail(state):
        raise ValueError(HOSTILE)

    graph = StateGraph(dict).add_node(HOSTILE.replace(":", ""), fail)
    graph.add_edge(START, HOSTILE.replace(":", ""))
    named = config(HOSTILE, thread_owner=HOSTILE) | {"metadata": {HOSTILE: HOSTILE}}
    with pytest.raises(ValueError):
        graph.compile(app.checkpointer, name=HOSTILE).invoke({HOSTILE: HOSTILE}, named)
    for name, *rest in (
        ["threads"],
        ["threads", "--json"],
        ["show", HOSTILE],
        ["show", HOSTILE + "?"],
        ["history", HOSTILE],
        ["diff", HOSTILE],
        ["export"],
        ["stats"],
        ["prune", "--dry-run"],
        ["delete", HOSTILE, "--dry-run"],
    ):
        result = call(name, db, *rest, color=True)
        output = re.sub(r"\x1b\[\d+m", "", result.stdout + result.stderr)
        assert "owned" in output
        assert not re.search("[\x1b\x07\x9b\u202e]", output), name
    assert call_json("show", db, "hostile")["values"]["note"] == HOSTILE
