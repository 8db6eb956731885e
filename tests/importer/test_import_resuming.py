"""Each scenario is begun under LangGraph, imported, and then finished under both libraries.

A scenario builds its graph and gives it with two lists of moves: before and after the import.
"""

import asyncio
import contextlib
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.tools import tool

SCENARIOS = {}
BEGIN = {"log": ["in"]}


def scenario(build):
    SCENARIOS[build.__name__] = build
    return build


class State(TypedDict):
    log: Annotated[list, operator.add]


def says(lib, name):
    def node(state):
        lib.log.append(name)
        return {"log": [name]}

    return node


def asks(lib, *questions):
    return lambda state: {"log": [lib.interrupt(question) for question in questions]}


def fail_if_broken(lib):
    if lib.broken:
        raise ValueError("broken")


def builder(lib, nodes, edges, state=State):
    graph = lib.StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node or says(lib, name), defer=name == "deferred")
    for source, target in edges:
        graph.add_edge(source, target)
    return graph


def chain(lib, saver, state=State, options=None, **nodes):
    edges = zip(["__start__", *nodes], nodes, strict=False)
    return builder(lib, nodes, edges, state).compile(saver, **options or {})


def run(input, **options):
    return lambda lib, graph, config: graph.invoke(input, config, **options)


def answer(value, **more):
    return lambda lib, graph, config: graph.invoke(lib.Command(resume=value, **more), config)


def answer_by_id(lib, graph, config):
    answers = {asked.id: f"re {asked.value}" for asked in graph.get_state(config).interrupts}
    return graph.invoke(lib.Command(resume=answers), config)


def edit(values, **options):
    return lambda lib, graph, config: graph.update_state(config, values, **options) and None


def at_step(graph, config, step):
    return [s for s in graph.get_state_history(config) if s.metadata["step"] == step][-1].config


def replay(step):
    return lambda lib, graph, config: graph.invoke(None, at_step(graph, config, step))


def fork(step, values):
    def move(lib, graph, config):
        return graph.invoke(None, graph.update_state(at_step(graph, config, step), values))

    return move


def edit_subgraph(lib, graph, config):
    graph.update_state(graph.get_state(config, subgraphs=True).tasks[0].state.config, BEGIN)


@scenario
def finished_runs(lib):
    return chain(lib, lib.saver, a=None, b=None), [run(BEGIN)] * 2, [run(BEGIN), replay(1)]


@scenario
def long_history(lib):
    return chain(lib, lib.saver, a=None), [run({"log": ["x" * 200]})] * 25, [fork(40, BEGIN)]


@scenario
def forks(lib):
    graph = chain(lib, lib.saver, a=None, b=asks(lib, "q"), c=None)
    return graph, [run(BEGIN), answer(1), replay(0), fork(1, BEGIN)], [answer_by_id, replay(2)]


@scenario
def several_questions(lib):
    graph = chain(lib, lib.saver, a=asks(lib, "same", "same", "same", "last"))
    return graph, [run(BEGIN), answer(1), answer(2)], [answer(3), answer_by_id]


@scenario
def asked_again_before_the_answer(lib):
    return chain(lib, lib.saver, a=asks(lib, "q")), [run(BEGIN)], [run(None), answer_by_id]


@scenario
def parallel_questions(lib):
    nodes = {"a": asks(lib, "a"), "b": asks(lib, "b"), "c": None, "after": None}
    edges = [*(("__start__", name) for name in "abc"), ("c", "after")]
    return builder(lib, nodes, edges).compile(lib.saver), [run(BEGIN)], [answer_by_id]


@scenario
def joins_and_deferred_nodes(lib):
    nodes = {"a+": None, "b": None, "ask": asks(lib, "q"), "joined": None, "deferred": None}
    edges = [("__start__", "a+"), ("__start__", "b"), ("b", "ask"), ("a+", "deferred")]
    graph = builder(lib, nodes, [*edges, (["a+", "ask"], "joined")]).compile(lib.saver)
    return graph, [run(BEGIN), answer(1), run(BEGIN)], [answer(2), run(BEGIN), answer(3)]


@scenario
def deferred_join_that_is_due(lib):
    nodes = {"a": None, "b": None, "deferred": asks(lib, "q")}
    edges = [("__start__", "a"), ("a", "b"), (["a", "b"], "deferred")]
    return builder(lib, nodes, edges).compile(lib.saver), [run(BEGIN)], [answer(1), run(BEGIN)]


@scenario
def sends(lib):
    def work(number):
        answered = lib.interrupt(number) if number % 5 == 1 else lib.log.append(number)
        return lib.Command(update={"log": [answered]}, goto=lib.Send("after", {"log": [number]}))

    graph = builder(lib, {"work": work, "after": lambda sent: sent}, [])
    graph.add_conditional_edges("__start__", lambda _: [lib.Send("work", n) for n in range(12)])
    return graph.compile(lib.saver), [run(BEGIN)], [answer_by_id]


@scenario
def breakpoint_before(lib):
    graph = chain(lib, lib.saver, options={"interrupt_before": ["b"]}, a=None, b=None)
    return graph, [run(BEGIN)], [edit(BEGIN), run(None)]


@scenario
def failure_beside_a_finished_node(lib):
    def fails(state):
        threading.Event().wait(0.05)
        fail_if_broken(lib)

    graph = builder(lib, {"a": None, "b": fails}, [("__start__", "a"), ("__start__", "b")])
    return graph.compile(lib.saver), [run(BEGIN)], [run(None)]


@scenario
def failure_after_an_answer(lib):
    def node(state):
        return {"log": [lib.interrupt("q"), fail_if_broken(lib)]}

    return chain(lib, lib.saver, a=node), [run(BEGIN), answer(1)], [run(None)]


@scenario
def error_handler_that_asks(lib):
    def fails(state):
        lib.log.append("tried")
        raise ValueError("broken")

    graph = lib.StateGraph(State).add_node("a", fails, error_handler=asks(lib, "q", "r"))
    graph = graph.add_edge("__start__", "a").compile(lib.saver)
    return graph, [run(BEGIN), answer(1)], [answer(2)]


@scenario
def update_with_an_answer(lib):
    graph = chain(lib, lib.saver, a=asks(lib, "q", "r"), b=None)
    return graph, [run(BEGIN), answer(1, update={"log": ["update"]})], [answer(2)]


@scenario
def edited_while_waiting(lib):
    graph = chain(lib, lib.saver, a=None, b=asks(lib, "q"))
    return graph, [run(BEGIN), edit({"log": ["edit"]})], [answer(1)]


def nested(lib, inner_saver, outer_saver=None):
    inner = chain(lib, inner_saver, first=None, ask=asks(lib, "q", "r"))
    return chain(lib, lib.saver, a=None, outer=chain(lib, outer_saver, b=None, inner=inner))


@scenario
def subgraphs(lib):
    return nested(lib, None), [run(BEGIN), answer(1)], [answer_by_id, run(BEGIN)]


@scenario
def subgraphs_that_keep_state(lib):
    before = [run(BEGIN), answer(1), answer(2), run(BEGIN), answer(3)]
    return nested(lib, True, True), before, [answer_by_id, run(BEGIN), answer(5), answer(6)]


@scenario
def kept_state_inside_a_plain_subgraph(lib):
    return nested(lib, True), [run(BEGIN), answer(1)], [answer_by_id]


@scenario
def subgraph_that_saves_nothing(lib):
    graph = chain(lib, lib.saver, sub=chain(lib, False, ask=asks(lib, "q")))
    return graph, [run(BEGIN)], [run(None)]


@scenario
def edited_subgraph(lib):
    graph = chain(lib, lib.saver, sub=chain(lib, None, first=None, ask=asks(lib, "q")))
    return graph, [run(BEGIN), edit_subgraph], [answer(1)]


@scenario
def edited_above_kept_state(lib):
    graph = chain(lib, lib.saver, a=None, sub=chain(lib, True, first=None, ask=asks(lib, "q")))
    return graph, [run(BEGIN), edit({"log": ["edit"]})], [answer(1)]


@scenario
def forked_above_kept_state(lib):
    graph = chain(lib, lib.saver, a=None, sub=chain(lib, True, first=None))
    return graph, [run(BEGIN), run(BEGIN), replay(1)], [run(BEGIN)]


@scenario
def breakpoints_in_sent_subgraphs(lib):
    sub = chain(lib, None, options={"interrupt_before": ["b"]}, a=None, b=None)
    graph = builder(lib, {"sub": sub}, [])
    graph.add_conditional_edges(
        "__start__", lambda _: [lib.Send("sub", {"log": [n]}) for n in range(3)]
    )
    return graph.compile(lib.saver), [run(BEGIN)], [run(None)]


@scenario
def failure_in_a_subgraph_after_an_answer(lib):
    sub = chain(lib, None, ask=asks(lib, "q"), b=None, fails=lambda _: fail_if_broken(lib))
    return chain(lib, lib.saver, sub=sub), [run(BEGIN), answer(1)], [run(None)]


@scenario
def subgraphs_called_by_a_node_that_asks_too(lib):
    first, second = chain(lib, None, a=None), chain(lib, None, b=None, ask=asks(lib, "inner"))

    def node(state):
        log = [lib.interrupt("before"), *first.invoke(BEGIN)["log"], *second.invoke(BEGIN)["log"]]
        return {"log": [*log, lib.interrupt("after")]}

    graph = chain(lib, lib.saver, node=node)
    return graph, [run(BEGIN), answer_by_id], [answer_by_id, answer_by_id]


def logged_task(lib):
    @lib.task
    def double(number):
        lib.log.append(number)
        return number * 2 or None

    return double


@scenario
def entrypoint_with_tasks(lib):
    double = logged_task(lib)

    @lib.task
    def review(number):
        return [double(number).result(), lib.interrupt("q"), lib.interrupt("r")]

    @lib.entrypoint(lib.saver)
    def main(number, previous):
        done = [double(0).result(), lib.interrupt("own"), review(number).result(), previous]
        return lib.entrypoint.final(value=[*done, double(7).result()], save=number)

    before = [run(1), *[answer_by_id] * 3, run(2), answer_by_id, answer_by_id]
    return main, before, [answer_by_id, run(3), *[answer_by_id] * 3]


@scenario
def subgraph_inside_a_task(lib):
    sub = chain(lib, None, first=None, ask=asks(lib, "q"))
    call = lib.task(lambda: sub.invoke(BEGIN))
    graph = chain(lib, lib.saver, a=lambda state: call().result())
    return graph, [run(BEGIN)], [answer_by_id]


@scenario
def entrypoint_as_a_subgraph(lib):
    double = logged_task(lib)

    @lib.entrypoint()
    def inner(state):
        return {"log": [double(2).result(), lib.interrupt("q")]}

    return chain(lib, lib.saver, inner=inner), [run(BEGIN)], [answer(1)]


def with_tool(lib, function, *numbers):
    calls = [{"name": "work", "args": {"number": n}, "id": f"call{n}"} for n in numbers]
    node = lib.ToolNode([tool("work", description="Works.")(function)])
    graph = chain(lib, lib.saver, lib.MessagesState, tools=node)
    return graph, run({"messages": [AIMessage("", tool_calls=calls, id="ai")]})


@scenario
def tool_that_asks_twice(lib):
    double = logged_task(lib)

    def work(number: int):
        return str([double(number).result(), lib.interrupt(("q",)), lib.interrupt(("r",))])

    graph, begin = with_tool(lib, work, 1)
    return graph, [begin, answer("one")], [answer("two")]


@scenario
def several_tools_that_ask(lib):
    def work(number: int):
        threading.Event().wait(0.03 * number)
        return lib.interrupt(number) if number else "quiet"

    graph, begin = with_tool(lib, work, 0, 1, 2)
    return graph, [begin, answer("one")], [answer("two")]


@scenario
def agent_as_a_tool(lib):
    sub = chain(lib, None, first=None, ask=asks(lib, "q", "r"))

    def work(number: int):
        return str(sub.invoke(BEGIN))

    graph, begin = with_tool(lib, work, 1)
    return graph, [begin, answer(1)], [answer_by_id]


def extend(value, writes):
    return value + [item for write in writes for item in write]


def delta_state(lib):
    return TypedDict(
        "Delta", {"log": Annotated[list, lib.DeltaChannel(extend, snapshot_frequency=7)]}
    )


@scenario
def delta_channel(lib):
    def reset(state):
        return {"log": lib.Overwrite(["reset"]) if len(state["log"]) == 9 else ["kept"]}

    nodes = {"b": None, "a": None, "reset": reset, "ask": asks(lib, "q")}
    edges = [("__start__", "a"), ("__start__", "b"), ("a", "reset"), ("reset", "ask")]
    graph = builder(lib, nodes, edges, delta_state(lib)).compile(lib.saver)
    turn = [run(BEGIN), answer(1)]
    before = [*turn * 3, edit(BEGIN, as_node="ask"), fork(2, BEGIN), run(BEGIN), run(BEGIN)]
    return graph, before, [answer(2), *turn]


@scenario
def delta_channel_in_a_subgraph(lib):
    sub = chain(lib, True, delta_state(lib), a=None, ask=asks(lib, "q"))
    return chain(lib, lib.saver, sub=sub), [run(BEGIN), answer(1), run(BEGIN)], [answer(2)]


@scenario
def saved_only_at_exit(lib):
    sub = chain(lib, None, b=None, ask=asks(lib, "q"))
    graph = chain(lib, lib.saver, delta_state(lib), a=None, sub=sub)

    def finish(lib, graph, config):
        return graph.invoke(lib.Command(resume=1), config, durability="exit")

    begin = run(BEGIN, durability="exit")
    return graph, [begin, finish, begin], [finish]


@scenario
def topics_and_ephemeral_keys(lib):
    keys = {"log": Annotated[list, lib.Topic(str)], "now": Annotated[int, lib.EphemeralValue]}

    def read(state):
        return {"log": [lib.interrupt(state)]}

    state = TypedDict("Transient", keys)
    graph = chain(lib, lib.saver, state, a=lambda _: {"log": "a", "now": 1}, read=read, end=None)
    return graph, [run(BEGIN), answer("x"), run(BEGIN)], [answer_by_id]


@scenario
def one_value_as_the_state(lib):
    state = Annotated[list, lib.add_messages]
    graph = chain(lib, lib.saver, state, a=lambda _: [AIMessage(lib.interrupt("q"))])
    return graph, [run([HumanMessage("hello")])], [answer("hi")]


def plain(value):
    """Without the ids that are made anew, and the classes in which the libraries differ."""
    if isinstance(value, BaseMessage):
        return value.type, value.content
    if type(value).__name__ == "Interrupt":
        return "asks", plain(value.value)
    if type(value).__name__ == "Overwrite":
        return "overwrites", plain(value.value)
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def history(graph, config):
    return [
        (
            snapshot.config["configurable"]["checkpoint_id"],
            snapshot.parent_config and snapshot.parent_config["configurable"]["checkpoint_id"],
            snapshot.metadata.get("source", "input"),
            snapshot.metadata["step"],
            snapshot.created_at[:23],
            plain(snapshot.values),
            snapshot.next,
        )
        for snapshot in graph.get_state_history(config)
    ]


def begun(database, build, thread):
    old = database.library("langgraph")
    graph, before, after = build(old)
    for move in before:
        with contextlib.suppress(ValueError):
            move(old, graph, thread)
    old.log.clear()
    old.broken = False
    return old, graph, after


def imported(database, build, thread):
    new = database.library("stepwell")
    graph, _, after = build(new)
    new.broken = False
    outcome = database.copy(thread, graph)
    assert outcome.status == "imported", outcome.reason
    return new, graph, after


def assert_same_ending(thread, *sides):
    endings = [
        ([plain(move(lib, graph, thread)) for move in moves], sorted(lib.log, key=str))
        for lib, graph, moves in sides
    ]
    assert endings[1] == endings[0]


@pytest.mark.parametrize("name", SCENARIOS)
def test_thread_goes_on_as_under_langgraph(database, thread, name):
    old, new = begun(database, SCENARIOS[name], thread), imported(database, SCENARIOS[name], thread)
    assert history(new[1], thread) == history(old[1], thread)
    shown = [[asked.id for asked in side[1].get_state(thread).interrupts] for side in (old, new)]
    if name.startswith("failure"):  # LangGraph still shows a question that has been answered.
        assert shown[1] == []
    elif not name.startswith(("edited", "error_handler")):  # There it hides an open one.
        assert shown[1] == shown[0]
    assert_same_ending(thread, old, new)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "name", ["sends", "joins_and_deferred_nodes", "deferred_join_that_is_due", "subgraphs"]
)
def test_file_from_a_saver_that_stored_no_task_paths(database, thread, name):
    old = begun(database, SCENARIOS[name], thread)
    database.sql("ALTER TABLE writes DROP COLUMN task_path")
    new = imported(database, SCENARIOS[name], thread)
    assert (
        "task_path" not in database.sql("SELECT sql FROM sqlite_master WHERE name='writes'")[0][0]
    )
    old[0].saver.is_setup = False
    assert_same_ending(thread, old, new)


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_task_results_that_cannot_be_placed_are_refused(database, thread):
    begun(database, entrypoint_with_tasks, thread)
    database.sql("ALTER TABLE writes DROP COLUMN task_path")
    graph, _, _ = entrypoint_with_tasks(database.library("stepwell"))
    assert "whose place LangGraph did not save" in database.copy(thread, graph).reason


def test_history_shows_tasks_and_subgraphs(database, thread):
    def tasks(graph, config):
        found = []
        for snapshot in graph.get_state_history(config):
            for task in snapshot.tasks:
                found.append((task.id, task.name, task.result, [i.id for i in task.interrupts]))
                found += tasks(graph, task.state) if task.state else []
        return found

    old, new = begun(database, subgraphs, thread), imported(database, subgraphs, thread)
    assert len(tasks(old[1], thread)) == 9
    assert tasks(new[1], thread) == tasks(old[1], thread)


def test_node_whose_router_failed_runs_again(database, thread):
    def build(lib):
        graph = builder(lib, {"a": None, "b": None}, [("__start__", "a")])
        graph.add_conditional_edges("a", lambda state: fail_if_broken(lib) or "b")
        return graph.compile(lib.saver), [run(BEGIN)], []

    begun(database, build, thread)
    _, graph, _ = imported(database, build, thread)
    assert graph.get_state(thread).tasks[0].error == "ValueError('broken')"
    assert graph.invoke(None, thread) == {"log": ["in", "a", "b"]}


def test_new_answer_replaces_one_that_a_task_failed_on(database, thread):
    begun(database, failure_after_an_answer, thread)
    lib, graph, _ = imported(database, failure_after_an_answer, thread)
    assert answer(2)(lib, graph, thread) == {"log": ["in", 2, None]}


@pytest.mark.parametrize("is_async", [False, True])
def test_answer_settles_one_of_several_identical_tool_questions(database, thread, is_async):
    def build(lib):
        def work(number: int):
            return lib.interrupt("Approve?")

        graph, begin = with_tool(lib, work, 1, 2)
        return graph, [begin], []

    def invoke(input):
        return (
            asyncio.run(graph.ainvoke(input, thread)) if is_async else graph.invoke(input, thread)
        )

    (old_question,) = begun(database, build, thread)[1].get_state(thread).interrupts
    lib, graph, _ = imported(database, build, thread)
    first, second = invoke(None)["__interrupt__"]
    assert first.id == old_question.id != second.id
    assert invoke(lib.Command(resume={first.id: "yes"}))["__interrupt__"] == [second]
    assert invoke(None)["__interrupt__"] == [second]
    assert [m.content for m in invoke(lib.Command(resume="no"))["messages"][1:]] == ["yes", "no"]


def test_tool_that_asks_something_else_does_not_get_the_answer(database, thread):
    def build(lib):
        def work(number: int):
            return "quiet" if number == 1 and lib.broken else lib.interrupt(number)

        graph, begin = with_tool(lib, work, 1, 2)
        return graph, [begin], []

    begun(database, build, thread)
    lib, graph, _ = imported(database, build, thread)
    assert [asked.value for asked in answer("two")(lib, graph, thread)["__interrupt__"]] == [1]
    assert plain(answer("one")(lib, graph, thread))["messages"][1:] == [
        ("tool", "one"),
        ("tool", "two"),
    ]


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_process_that_died_between_results_and_their_checkpoint(database, thread, lost):
    def build(lib):
        return chain(lib, lib.saver, a=None, b=None), [run(BEGIN)], [run(None)]

    old = begun(database, build, thread)
    for checkpoint_id, *_ in history(old[1], thread)[:lost]:
        for table in "checkpoints", "checkpoint_writes" if database.is_postgres else "writes":
            database.sql(f"DELETE FROM {table} WHERE checkpoint_id = '{checkpoint_id}'")
    assert_same_ending(thread, old, imported(database, build, thread))


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_chat_through_a_subgraph_takes_linear_space(database):
    def build(lib):
        reply = chain(lib, None, lib.MessagesState, a=lambda _: {"messages": AIMessage("a" * 500)})
        graph = chain(lib, lib.saver, lib.MessagesState, reply=reply)
        return graph, [run({"messages": "q" * 100})] * turns, []

    sizes = []
    for turns in 20, 40:
        thread = {"configurable": {"thread_id": str(turns)}}
        old, new = begun(database, build, thread), imported(database, build, thread)
        assert new[1].get_state(thread).values == old[1].get_state(thread).values
        sizes.append(sum(len(row.data) for row in new[0].saver.backend.rows(str(turns))))
    assert sizes[1] < 2.3 * sizes[0]


def test_delta_key_of_a_hidden_subgraph_needs_that_graph(database, thread):
    def build(lib):
        lib.by_name = {"sub": chain(lib, None, delta_state(lib), b=None, ask=asks(lib, "q"))}
        graph = chain(lib, lib.saver, a=lambda state: lib.by_name["sub"].invoke(state))
        return graph, [run(BEGIN)], [answer(1)]

    old, lib = begun(database, build, thread), database.library("stepwell")
    graph, _, after = build(lib)
    assert "Add a --graph that has" in database.copy(thread, graph).reason
    assert database.copy(thread, graph, lib.by_name["sub"]).reason == ""
    assert_same_ending(thread, old, (lib, graph, after))
