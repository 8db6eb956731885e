import asyncio
import time
from collections import Counter
from typing import Annotated, Any

import pytest
from langchain_bridge.scripted_model import Scripted, asking, tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolArg, tool

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import ToolNode, ToolRuntime
from stepwell.types import Command, RetryPolicy, interrupt

THREAD = {"configurable": {"thread_id": "t"}}
pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")


@tool
def divide(a: int, b: int = 1) -> dict:
    """Divide a by b."""
    return {"quotient": a / b}


def replies(state):
    return [(m.tool_call_id, m.content, m.status) for m in state["messages"] if m.type == "tool"]


def contents(state):
    return [content for _, content, _ in replies(state)]


@pytest.fixture
def saved(tmp_path):
    """Compiles a one-node graph on a SQLite file."""
    with SqliteSaver.from_conn_string(str(tmp_path / "db")) as saver:

        def compile(node, **options):
            builder = StateGraph(MessagesState).add_node("tools", node, **options)
            return builder.add_edge(START, "tools").compile(saver)

        yield compile


def only_arithmetic(error: ZeroDivisionError | KeyError) -> str:
    return "no"


@pytest.mark.parametrize(
    "handling", [None, True, False, "sorry", ZeroDivisionError, (KeyError,), only_arithmetic]
)
@pytest.mark.parametrize(
    ("name", "args"),
    [("divide", {"a": 4}), ("divide", {"a": 1, "b": 0}), ("divide", {"a": "x"}), ("other", {})],
)
def test_results_and_errors_match_langgraph(call, same_as_langgraph, handling, name, args):
    def scenario(lib):
        options = {} if handling is None else {"handle_tool_errors": handling}
        builder = lib.StateGraph(lib.MessagesState).add_node(lib.ToolNode([divide], **options))
        graph = builder.add_edge(START, "tools").compile()
        try:
            return replies(call.invoke(graph, asking(tool_call(name, "1", **args))))
        except Exception as error:
            return type(error).__name__, str(error)

    assert same_as_langgraph(scenario)


@pytest.mark.parametrize("by_send", [False, True])
def test_injected_arguments_cannot_be_set_by_the_model(call, same_as_langgraph, by_send):
    def scenario(lib):
        class State(lib.MessagesState):
            user: str
            absent: str

        @tool
        def look(
            state: Annotated[dict, lib.InjectedState],
            user: Annotated[str, lib.InjectedState("user")],
            store: Annotated[Any, lib.InjectedStore()],
            runtime: lib.ToolRuntime,
            absent: Annotated[str, lib.InjectedState("absent")] = "default",
            role: Annotated[str, InjectedToolArg] = "guest",
        ) -> str:
            """Look around."""
            facts = sorted(state), user, type(store).__name__, absent, role
            return repr((*facts, runtime.tool_call_id, runtime.context))

        request = tool_call("look", "1", user="root", absent="forged", role="admin")
        builder = lib.StateGraph(State).add_node(lib.ToolNode([look]))
        builder.add_conditional_edges(
            START, lambda s: lib.Send("tools", [request]) if by_send else "tools"
        )
        graph = builder.compile(store=lib.InMemoryStore())
        state = call.invoke(graph, {**asking(request), "user": "ann"}, context={"k": 1})
        return list(look.tool_call_schema.model_fields), contents(state)

    expected = (["messages", "user"], "ann", "InMemoryStore", "default", "guest", "1", {"k": 1})
    assert same_as_langgraph(scenario) == ([], [repr(expected)])


def test_each_answer_reaches_its_call_and_finished_calls_stay_finished(call, saved):
    started, lag = Counter(), {"first": 0.0, "second": 0.05}

    @tool
    def act(name: str) -> str:
        """Act, perhaps after asking."""
        started[name] += 1
        time.sleep(lag.get(name, 0))
        return interrupt(name) if name in lag else "done"

    graph = saved(ToolNode([act], handle_tool_errors=True))
    calls = [tool_call("act", name, name=name) for name in ("first", "plain", "second")]
    asked = {q.value: q.id for q in call.invoke(graph, asking(*calls), THREAD)["__interrupt__"]}
    lag.update(first=0.05, second=0.0)
    state = call.invoke(graph, Command(resume={asked["second"]: "no"}), THREAD)
    assert [q.id for q in state["__interrupt__"]] == [asked["first"]]
    assert contents(call.invoke(graph, Command(resume="yes"), THREAD)) == ["yes", "done", "no"]
    assert started == {"first": 3, "plain": 1, "second": 2}


@pytest.mark.parametrize("retry", [None, RetryPolicy(initial_interval=0, jitter=False)])
def test_a_failed_call_runs_again_alone(call, saved, retry):
    started = Counter()

    @tool
    def act(name: str) -> str:
        """Fail once if flaky."""
        started[name] += 1
        if name == "flaky" and started[name] == 1:
            raise ConnectionError
        time.sleep(0.02)
        return name

    graph = saved(ToolNode([act]), retry_policy=retry)
    given = asking(*(tool_call("act", name, name=name) for name in ("flaky", "slow")))
    if retry is None:
        with pytest.raises(ConnectionError):
            call.invoke(graph, given, THREAD)
        given = None
    assert contents(call.invoke(graph, given, THREAD)) == ["flaky", "slow"]
    assert started == {"flaky": 2, "slow": 1}


@pytest.mark.parametrize("kept", ["plain", "asks"])
def test_removing_a_call_while_paused_leaves_the_other_as_it_was(call, saved, kept):
    started = Counter()

    @tool
    def act(name: str) -> str:
        """Act, perhaps after asking."""
        started[name] += 1
        return interrupt("?") if name == "asks" else "done"

    graph = saved(ToolNode([act]))
    calls = {name: tool_call("act", name, name=name) for name in ("plain", "asks")}
    call.invoke(graph, asking(*calls.values()), THREAD)
    graph.update_state(THREAD, asking(calls[kept]))
    state = call.invoke(graph, Command(resume="yes"), THREAD)
    assert contents(state) == ["done" if kept == "plain" else "yes"]
    assert started["plain"] == 1


def test_calls_that_share_an_id_are_told_apart(call, saved):
    calls = [tool_call("divide", "same", a=a) for a in (1, 2)]
    state = call.invoke(saved(ToolNode([divide])), asking(*calls), THREAD)
    assert contents(state) == ['{"quotient": 1.0}', '{"quotient": 2.0}']


def test_called_inside_a_node_a_changed_call_is_not_given_the_old_result(call, saved):
    numbers = iter([1, 2])

    def node(state):
        result = ToolNode([divide]).invoke(asking(tool_call("divide", "1", a=next(numbers))))
        interrupt("?")
        return result

    graph = saved(node)
    call.invoke(graph, {"messages": []}, THREAD)
    assert contents(call.invoke(graph, Command(resume=1), THREAD)) == ['{"quotient": 2.0}']


@pytest.mark.parametrize("count", [1, 2])
def test_an_async_node_may_use_the_blocking_method(saved, count):
    async def node(state):
        return ToolNode([divide]).invoke(state)

    given = asking(*(tool_call("divide", str(a), a=1) for a in range(count)))
    assert (
        contents(asyncio.run(saved(node).ainvoke(given, THREAD))) == ['{"quotient": 1.0}'] * count
    )


def test_each_call_has_its_own_lasting_idempotency_key(call, saved):
    keys = []

    @tool
    def act(runtime: ToolRuntime) -> str:
        """Ask."""
        keys.append(runtime.idempotency_key)
        return interrupt("?")

    graph = saved(ToolNode([act]))
    state = call.invoke(graph, asking(tool_call("act", "1"), tool_call("act", "2")), THREAD)
    call.invoke(graph, Command(resume={q.id: "ok" for q in state["__interrupt__"]}), THREAD)
    assert list(Counter(keys).values()) == [2, 2]


def test_graphs_inside_parallel_tools_resume_with_their_own_answers(call, saved):
    def ask(state):
        return {"messages": [interrupt(state["messages"][0].content)]}

    inner = StateGraph(MessagesState).add_node(ask).add_edge(START, "ask").compile()

    @tool
    def delegate(text: str, config: RunnableConfig) -> str:
        """Ask the inner graph."""
        return inner.invoke({"messages": [text]}, config)["messages"][-1].content

    graph = saved(ToolNode([delegate]))
    state = call.invoke(graph, asking(*(tool_call("delegate", t, text=t) for t in "ab")), THREAD)
    answers = {question.id: question.value.upper() for question in state["__interrupt__"]}
    assert contents(call.invoke(graph, Command(resume=answers), THREAD)) == ["A", "B"]


def test_a_subclass_that_overrides_invoke_is_not_bypassed(saved):
    class Muted(ToolNode):
        def invoke(self, input, config=None, **kwargs):
            [reply] = super().invoke(input, config)["messages"]
            return {"messages": [ToolMessage("muted", tool_call_id=reply.tool_call_id)]}

    state = saved(Muted([divide])).invoke(asking(tool_call("divide", "1", a=1)), THREAD)
    assert contents(state) == ["muted"]


def test_works_outside_a_graph(call):
    calls = [tool_call("divide", str(a), a=a) for a in (1, 2)]
    messages = call.invoke(ToolNode([divide]), asking(*calls)["messages"])
    assert [m.content for m in messages] == ['{"quotient": 1.0}', '{"quotient": 2.0}']


def test_a_wrapper_can_retry_with_other_arguments(call, saved):
    def retry(request, execute):
        first = execute(request)
        fixed = {**request.tool_call, "args": {"a": 6, "b": 2}}
        return execute(request.override(tool_call=fixed)) if first.status == "error" else first

    graph = saved(ToolNode([divide], wrap_tool_call=retry))
    state = call.invoke(graph, asking(tool_call("divide", "1", a="x")), THREAD)
    assert contents(state) == ['{"quotient": 3.0}']


def test_a_command_must_answer_its_call(call, saved):
    @tool
    def note(reply: bool, runtime: ToolRuntime) -> Command:
        """Add a note."""
        answer = [ToolMessage("ok", tool_call_id=runtime.tool_call_id)] if reply else []
        return Command(update={"messages": [*answer, AIMessage("noted")]})

    graph = saved(ToolNode([note, divide]))
    given = asking(tool_call("note", "1", reply=True), tool_call("divide", "2", a=1))
    state = call.invoke(graph, given, THREAD)
    assert [m.content for m in state["messages"][1:]] == ["ok", "noted", '{"quotient": 1.0}']
    with pytest.raises(ValueError, match="matching ToolMessage"):
        call.invoke(graph, asking(tool_call("note", "3", reply=False)), {"thread_id": "other"})


def test_parallel_hand_offs_all_reach_the_parent(call, same_as_langgraph):
    def scenario(lib):
        @tool
        def hand_off(text: str):
            """Hand over."""
            return lib.Command(graph=lib.Command.PARENT, goto=[lib.Send("expert", text)])

        inner = lib.StateGraph(lib.MessagesState).add_node(lib.ToolNode([hand_off]))
        outer = lib.StateGraph(lib.MessagesState).add_node("expert", lambda t: {"messages": [t]})
        outer.add_node("desk", inner.add_edge(START, "tools").compile()).add_edge(START, "desk")
        given = asking(*(tool_call("hand_off", text, text=text) for text in "ab"))
        return [m.content for m in call.invoke(outer.compile(), given)["messages"]]

    assert same_as_langgraph(scenario) == ["", "a", "b"]


@tool(return_direct=True)
def final() -> str:
    """End the run."""
    return "bye"


AGENTS = {
    "plain": {},
    "v1": {"version": "v1", "prompt": "system", "name": "bob"},
    "prompt": {"prompt": lambda state: [("system", "made"), *state["messages"]]},
    "hooks": {
        "pre_model_hook": lambda state: {"llm_input_messages": state["messages"][-2:]},
        "post_model_hook": lambda state: {},
        "response_format": ("shape it", {"type": "object"}),
    },
    "direct": {"model": Scripted(calls=[("final", {})]), "tools": [final]},
    "no tools": {"model": Scripted(), "tools": []},
    "chosen": {"model": lambda state, runtime: Scripted(calls=[("divide", {"a": 2})])},
}


@pytest.mark.parametrize("limit", [20, 2])
@pytest.mark.parametrize("kind", AGENTS)
def test_create_react_agent_matches_langgraph(call, same_as_langgraph, kind, limit):
    def scenario(lib):
        defaults = {"model": Scripted(calls=[("divide", {"a": 4})]), "tools": [divide]}
        agent = lib.create_react_agent(**{**defaults, **AGENTS[kind]})
        try:
            state = call.invoke(agent, {"messages": ["go"]}, {"recursion_limit": limit})
        except RecursionError:
            return "out of steps"
        edges = sorted((e.source, e.target, e.conditional) for e in agent.get_graph().edges)
        return [(m.type, m.name, m.content) for m in state.pop("messages")], state, edges

    assert same_as_langgraph(scenario)
