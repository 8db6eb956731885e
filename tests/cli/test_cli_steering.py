import asyncio
import json

from refunds_app import config, orders, poll
from tools_kit import GRAPH, call, call_json, spawn

LUCKY = ("--config", '{"configurable": {"lucky": true}}')


def spawn_json(*arguments, code=0):
    result = spawn(*arguments, "--json")
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def test_resume_answers_a_thread_that_has_an_owner(db):
    assert "waits for an answer" in spawn("resume", db, "waiting", *GRAPH).stderr
    done = spawn_json("resume", db, "waiting", *GRAPH, "--answer-json", "null")
    assert done["values"]["log"] == ["triaged", "verdict None", "paid 500"]
    again = spawn("resume", db, "waiting", *GRAPH, "--answer", "yes")
    assert (again.returncode, len(again.stderr.splitlines())) == (1, 1)


def test_resume_retries_and_replays(db):
    failed = spawn("resume", db, "failed", *GRAPH)
    assert (failed.returncode, failed.stderr) == (1, "stepwell: RuntimeError: the bank refused\n")
    assert spawn_json("resume", db, "failed", *GRAPH, *LUCKY)["thread"]["status"] == "idle"
    replayed = spawn_json("resume", db, "paid", *GRAPH, "--at", "1", "--update", '{"amount": 7}')
    assert replayed["values"]["log"] == ["triaged", "paid 7"]


def test_resume_reaches_an_async_node_in_a_subgraph(db, app):

    asyncio.run(
        orders.copy({"checkpointer": app.checkpointer}).ainvoke({"item": "tea"}, config("o"))
    )
    assert "graph named 'orders'" in spawn("resume", db, "o", *GRAPH, "--answer", "3").stderr
    command = ("resume", db, "o", "--graph", "refunds_app:orders", "--answer")
    assert "valid integer" in spawn(*command, "many").stderr
    assert spawn_json(*command, "3")["values"] == {"item": "TEA", "count": 3}


def test_one_of_several_questions_is_named_by_its_id(db, app):
    graph = poll.copy({"checkpointer": app.checkpointer})
    second = graph.invoke({"log": []}, config("poll"))["__interrupt__"][1]
    command = ("resume", db, "poll", "--graph", "refunds_app:poll", "--answer", "no")
    assert second.id in spawn(*command).stderr
    assert "whole id" in call(*command, "--question", second.id[:8]).stderr
    left = spawn_json(*command, "--question", second.id)["thread"]["interrupts"]
    assert [asked["value"] for asked in left] == ["tea?"]


def test_recover_finishes_a_thread_whose_process_died(db):
    assert spawn("resume", db, "failed", *GRAPH, "--update", '{"amount": 66}').returncode == 9
    assert call_json("stats", db)["statuses"]["crashed"] == 1
    due = {"thread_id": "failed", "outcome": "due", "error": None}
    assert spawn_json("recover", db, *GRAPH, "--dry-run") == [due]
    assert spawn_json("recover", db, *GRAPH, *LUCKY) == [due | {"outcome": "finished"}]


def test_check_names_the_threads_that_new_code_would_strand(db):
    assert spawn_json("check", db, *GRAPH) == []
    (problem,) = spawn_json("check", db, "--graph", "refunds_app:without_review", code=1)
    assert problem["thread_id"] == "waiting"
    assert "review" in problem["reason"]


def test_draw():
    assert "triage -.-> review" in spawn("draw", "--graph", "refunds_app:builder").stdout
    drawing = spawn_json("draw", "--graph", "refunds_app:orders", "--xray")
    assert "stock:pick" in [node["id"] for node in drawing["nodes"]]


def test_a_langgraph_program_brings_its_own_database(tmp_path):
    (tmp_path / "agent.py").write_text(
        "from langgraph.checkpoint.sqlite import SqliteSaver\n"
        "from langgraph.graph import StateGraph\n"
        "builder = StateGraph(dict).add_node('a', dict).add_edge('__start__', 'a')\n"
        "graph = builder.compile(SqliteSaver('own.db'))\n"
    )
    result = spawn("recover", "--graph", "agent.py:graph", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "No thread of graph 'LangGraph' is due.\n")


def test_a_graph_that_cannot_be_loaded():
    for name, word in (
        ("refunds_app", "MODULE:ATTRIBUTE"),
        ("nowhere:graph", "No module named 'nowhere'"),
        ("refunds_app:grpah", "no attribute 'grpah'"),
        ("refunds_app:HOSTILE", "not a graph"),
    ):
        (line,) = spawn("draw", "--graph", name).stderr.splitlines()
        assert word in line
