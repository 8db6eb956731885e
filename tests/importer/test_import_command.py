"""`stepwell import` as users run it."""

import operator
import os
import signal
import subprocess
import sys
import textwrap
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypedDict

import pytest
from click.testing import CliRunner
from langgraph.store.base import PutOp

from stepwell._cli.group import cli
from stepwell._importer.copying import open_source
from stepwell._importer.items import copy_items
from stepwell._storage.sql import SqlBackend
from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import FormatVersionError
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore
from stepwell.types import Command

APP = """
    import operator, os
    from typing import Annotated, TypedDict
    from stepwell.graph import StateGraph
    from stepwell.types import interrupt

    class State(TypedDict):
        log: Annotated[list, operator.add]

    class Fatal(TypedDict):
        log: Annotated[list, lambda old, new: os.kill(os.getpid(), 9)]

    def build(node, schema=State):
        ask = lambda state: {"log": [interrupt("q"), interrupt("r")]}
        return StateGraph(schema).add_node(node, ask).add_edge("__start__", node)

    graph, other = build("ask"), build("other").compile(name="other")
    fatal = build("ask", Fatal)

    def embed(texts):
        embedded.extend(texts)
        return [[t.count("a"), t.count("b") + 0.1] for t in texts]

    index, embedded = {"dims": 2, "embed": embed}, []
"""


class State(TypedDict):
    log: Annotated[list, operator.add]


def asking(lib, node="ask"):
    def ask(state):
        return {"log": [lib.interrupt("q"), lib.interrupt("r")]}

    return lib.StateGraph(State).add_node(node, ask).add_edge("__start__", node).compile(lib.saver)


def at(thread_id):
    return {"configurable": {"thread_id": thread_id}}


@pytest.fixture(autouse=True)
def app_folder(tmp_path, monkeypatch):
    (tmp_path / "imported_app.py").write_text(textwrap.dedent(APP))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("imported_app", None)


def command(source, *more):
    result = CliRunner().invoke(cli, ["import", source, "--graph", "imported_app:graph", *more])
    return result.exit_code, result.output


def begin(database, *thread_ids, node="ask"):
    old = database.library("langgraph")
    graph = asking(old, node)
    for thread_id in thread_ids:
        graph.invoke({"log": [thread_id]}, at(thread_id) | {"metadata": {"user": thread_id}})
    return old, graph


def langgraph_tables(database):
    sql = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if database.is_postgres:
        sql = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    names = [name for (name,) in database.sql(sql) if not name.startswith(("stepwell", "sqlite"))]
    return {name: sorted(database.sql(f"SELECT * FROM {name}"), key=str) for name in names}


def test_in_place_import_leaves_langgraphs_tables_alone(own_database):
    begin(own_database, "a", "b'; --")
    own_database.open("langgraph", "store", ttl={"default_ttl": 60}).put(("n",), "k", {"v": 1})
    before = langgraph_tables(own_database)
    assert command(own_database.target) == (
        0,
        "Imported and verified 2 threads (4 checkpoints).\nImported and verified 1 Store item.\n",
    )
    assert langgraph_tables(own_database) == before

    graph = asking(own_database.library("stepwell"))
    (listed,) = graph.checkpointer.threads(metadata={"user": "a"})
    assert (listed.thread_id, listed.status, listed.next) == ("a", "interrupted", ("ask",))
    assert [asked.value for asked in listed.interrupts] == ["q"]
    assert graph.get_state(at("a")).metadata["user"] == "a"


def test_import_to_another_database_with_a_key(own_database, monkeypatch, tmp_path):
    begin(own_database, "secret")
    own_database.open("langgraph", "store").put(("n",), "k", {"v": "secret"})
    monkeypatch.setenv("STEPWELL_ENCRYPTION_KEY", "11" * 32)
    assert command(own_database.target, "--to", "new.db")[0] == 0
    with SqliteSaver("new.db", encryption_key=b"\x11" * 32) as saver:
        graph = sys.modules["imported_app"].graph.compile(saver)
        graph.invoke(Command(resume=1), at("secret"))
        assert graph.invoke(Command(resume=2), at("secret")) == {"log": ["secret", 1, 2]}
    with SqliteStore("new.db", encryption_key=b"\x11" * 32) as store:
        assert store.get(("n",), "k").value == {"v": "secret"}


@pytest.mark.parametrize("own_database", ["sqlite"], indirect=True)
def test_import_from_a_file_to_a_postgres_schema(own_database, postgres_dsn):
    begin(own_database, "a")
    own_database.open("langgraph", "store").put(("n",), "k", {"v": 1})
    assert command(own_database.target, "--to", postgres_dsn, "--schema", "agents")[0] == 0
    with PostgresSaver(postgres_dsn, schema="agents") as saver:
        assert sys.modules["imported_app"].graph.compile(saver).get_state(at("a")).next == ("ask",)
    with PostgresStore(postgres_dsn, schema="agents") as store:
        assert store.get(("n",), "k").value == {"v": 1}


def test_running_again_takes_only_what_is_new_and_overwrites_no_work(own_database):
    old, old_graph = begin(own_database, "untouched", "old moved", "new moved", "both moved")
    command(own_database.target)
    new_graph = asking(own_database.library("stepwell"))
    for thread_id in ("old moved", "both moved"):
        old_graph.invoke(old.Command(resume="old"), at(thread_id))
    for thread_id in ("new moved", "both moved"):
        new_graph.invoke(Command(resume="new"), at(thread_id))

    code, output = command(own_database.target)
    assert code == 1
    assert "Not imported: thread 'both moved'. Since it was imported it has run under" in output
    assert "1 thread (2 checkpoints), 2 already imported, 1 not imported." in output
    for thread_id, first in ("old moved", "old"), ("new moved", "new"), ("both moved", "new"):
        assert new_graph.invoke(Command(resume=2), at(thread_id))["log"] == [thread_id, first, 2]


def test_thread_that_the_destination_made_itself_is_kept(own_database):
    asking(own_database.library("stepwell")).invoke({"log": ["own"]}, at("a"))
    begin(own_database, "a")
    assert "The destination has another thread with this id." in command(own_database.target)[1]
    assert asking(own_database.library("stepwell")).get_state(at("a")).values == {"log": ["own"]}


def test_threads_of_several_graphs(own_database):
    begin(own_database, "a")
    begin(own_database, "b\x1b[2J", node="other")
    code, output = command(own_database.target)
    assert code == 1
    assert r"thread 'b\x1b[2J'. It belongs to another graph, with the nodes ['other']" in output
    assert command(own_database.target, "--graph", "imported_app:other")[0] == 0
    saver = own_database.open("stepwell", "checkpoint")
    assert [thread.thread_id for thread in saver.threads(graph="other")] == ["b\x1b[2J"]


def test_pending_node_that_the_graph_lacks_is_named(database, thread):
    old = database.library("langgraph")
    graph = old.StateGraph(State).add_sequence([("ask", lambda _: None), ("gone", lambda _: None)])
    graph.add_edge("__start__", "ask").compile(old.saver, interrupt_before=["gone"]).invoke(
        {"log": []}, thread
    )
    reason = database.copy(thread, asking(database.library("stepwell"))).reason
    assert "waiting for node 'gone'" in reason


def test_chosen_threads(own_database):
    begin(own_database, "a", "b")
    code, output = command(own_database.target, "--thread", "a", "--thread", "typo")
    assert code == 1
    assert "'typo'. The source has no such thread." in output
    assert [t.thread_id for t in own_database.open("stepwell", "checkpoint").threads()] == ["a"]


def test_thread_that_reads_back_differently_is_removed(own_database, monkeypatch):
    begin(own_database, "a")
    rows = SqlBackend.rows
    monkeypatch.setattr(SqlBackend, "rows", lambda *args: rows(*args)[1:])
    assert "gave back other rows" in command(own_database.target)[1]
    assert own_database.sql("SELECT count(*) FROM stepwell_rows") == [(0,)]


def test_killed_import_leaves_whole_threads_and_goes_on(own_database):
    old, graph = begin(own_database, "a", "b", "c")
    graph.invoke(old.Command(resume=1, update={"log": ["update"]}), at("b"))
    arguments = ["import", own_database.target, "--graph", "imported_app:fatal"]
    assert subprocess.call([sys.executable, "-m", "stepwell", *arguments]) == -signal.SIGKILL
    assert own_database.sql("SELECT DISTINCT thread_id FROM stepwell_rows") == [("a",)]
    assert command(own_database.target) == (
        0,
        "Imported and verified 2 threads (4 checkpoints), 1 already imported.\n",
    )
    graph = asking(own_database.library("stepwell"))
    assert graph.invoke(Command(resume=2), at("b")) == {"log": ["b", "update", 1, 2]}


def test_store_items_keep_their_times_and_later_changes(own_database):
    old = own_database.open("langgraph", "store")
    old.batch([PutOp(("users", f"u{n % 7}"), f"k{n}", {"n": n, "text": "é"}) for n in range(620)])
    old.put(("brief",), "gone", {}, ttl=1)
    old.put(("brief",), "kept", {}, ttl=60)
    own_database.sql("UPDATE store SET expires_at = '2020-01-01 00:00:00' WHERE key = 'gone'")
    assert command(own_database.target) == (
        0,
        "Imported and verified 621 Store items, 1 expired.\n",
    )

    new = own_database.open("stepwell", "store")
    before, after = (store.get(("users", "u3"), "k10") for store in (old, new))
    assert after.value == before.value
    assert after.created_at == before.created_at.replace(tzinfo=after.created_at.tzinfo)
    assert len(new.search(("users",), limit=1000)) == 620
    assert [item.key for item in new.search(("brief",))] == ["kept"]

    new.put(("users", "u3"), "k10", {"changed": True})
    old.put(("users", "u4"), "k11", {"changed": "under LangGraph"})
    assert "1 Store item, 620 already imported" in command(own_database.target)[1]
    assert new.get(("users", "u3"), "k10").value == {"changed": True}
    assert new.get(("users", "u4"), "k11").value == {"changed": "under LangGraph"}


def embedded(database, items):
    """Puts `items`, each a value with the names under which LangGraph files its embeddings."""
    old = database.open("langgraph", "store")
    database.sql("CREATE TABLE store_vectors (prefix text, key text, field_name text)")
    for key, (value, names) in items.items():
        old.put(("n",), key, value)
        for name in names:
            database.sql(f"INSERT INTO store_vectors VALUES ('n', '{key}', '{name}')")


@pytest.mark.parametrize("own_database", ["sqlite"], indirect=True)
def test_store_with_embeddings_needs_its_index(own_database):
    embedded(own_database, {"as": ({"text": "aaa"}, ["$"]), "bs": ({"text": "bbb"}, ["$"])})
    code, output = command(own_database.target)
    assert (code, "--index" in output) == (1, True)
    assert "not a dict" in command(own_database.target, "--index", "imported_app:build")[1]
    assert command(own_database.target, "--index", "imported_app:index")[0] == 0
    new = own_database.open("stepwell", "store", index=sys.modules["imported_app"].index)
    assert [item.key for item in new.search(("n",), query="b")] == ["bs", "as"]


def test_only_what_was_embedded_goes_to_the_model(own_database):
    items = {
        "hidden": ({"text": "private"}, []),
        "one": ({"text": "a", "pin": "private"}, ["text"]),
        "several": ({"parts": [{"t": "b"}, {"t": "c"}]}, ["parts[*].t.0", "parts[*].t.1"]),
    }
    embedded(own_database, items)
    assert command(own_database.target, "--to", "new.db", "--index", "imported_app:index")[0] == 0
    assert sorted(sys.modules["imported_app"].embedded) == ["a", "b", "c"]


def test_item_expires_when_it_would_have(own_database, monkeypatch):
    own_database.open("langgraph", "store").put(("n",), "k", {}, ttl=600)
    soon = datetime.now(UTC) + timedelta(minutes=5)
    own_database.sql(f"UPDATE store SET expires_at = '{soon}'")
    command(own_database.target, "--to", "new.db")
    with SqliteStore("new.db") as store:
        assert store.get(("n",), "k", refresh_ttl=False)
        monkeypatch.setattr("stepwell.store._store._now", lambda: int(soon.timestamp() + 1) * 10**6)
        assert store.get(("n",), "k", refresh_ttl=False) is None


def test_items_that_a_stopped_import_has_not_reached_do_not_look_absent(own_database):
    old, new = (own_database.open(package, "store") for package in ("langgraph", "stepwell"))
    old.batch([PutOp(("n",), f"{n:03}", {"n": n}) for n in range(501)])
    with open_source(own_database.target, own_database.is_postgres, []) as source:
        next(copy_items(source, new))
    assert new.get(("n",), "000").value == {"n": 0}
    with pytest.raises(FormatVersionError, match="stepwell import"):
        new.get(("n",), "500")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.db", "There is no SQLite file 'missing.db'."),
        ("imported_app.py", "as a SQLite database"),
        ("empty.db", "none of LangGraph's tables"),
        ("mysql://user:password@127.0.0.1/db", "a plain SQLite path or a postgresql:// URL"),
    ],
)
def test_bad_source(source, message, tmp_path):
    (tmp_path / "empty.db").touch()
    code, output = command(source, "--to", "new.db")
    assert code != 0
    assert message in output
    assert "password" not in output
    assert sorted(path.name for path in tmp_path.glob("*.db")) == ["empty.db"]


AGENT = """
    import dataclasses, sqlite3, sys
    from langchain.agents import AgentState, create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command, interrupt

    @dataclasses.dataclass
    class Customer:
        name: str

    class State(AgentState):
        customer: object

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def refund(amount: int):
        "Refunds."
        return f"{amount} by {interrupt('How?')}"

    def agent(reply=None):
        return create_agent(
            Model(messages=iter([reply])),
            [refund],
            state_schema=State,
            middleware=[HumanInTheLoopMiddleware({"refund": True})],
            checkpointer=SqliteSaver(sqlite3.connect("agent.db", check_same_thread=False)),
        )

    if __name__ == "__main__":
        calls = [{"name": "refund", "args": {"amount": n}, "id": f"c{n}"} for n in (1, 2)]
        approve = Command(resume={"decisions": [{"type": "approve"}] * 2})
        first, second = ({"configurable": {"thread_id": name}} for name in "ab")
        if sys.argv[1] == "begin":
            for config in first, second:
                graph = agent(AIMessage("", tool_calls=calls))
                graph.invoke({"messages": "Refund me", "customer": Customer("a")}, config)
            graph.invoke(approve, second)
            print(*(asked.id for asked in graph.get_state(second).interrupts))
        else:
            print(len(agent().invoke(approve, first)["__interrupt__"]))
            answers = dict(zip(sys.argv[1:], ["card", "cash"]))
            state = agent(AIMessage("Done")).invoke(Command(resume=answers), second)
            print([m.content for m in state["messages"][2:]], state["customer"] == Customer("a"))
"""


def test_unmodified_agent_script_moves_over(tmp_path):
    def python(*arguments):
        environment = os.environ | {"STEPWELL_DEBUG": "1"}
        return subprocess.check_output([sys.executable, *arguments], text=True, env=environment)

    (tmp_path / "agent.py").write_text(textwrap.dedent(AGENT))
    question_ids = python("agent.py", "begin").split()
    assert "2 threads" in python("-m", "stepwell", "import", "agent.db", "--graph", "agent:agent")
    output = python("-m", "stepwell", "run", "agent.py", *question_ids)
    assert output == "2\n['1 by card', '2 by cash', 'Done'] True\n"
