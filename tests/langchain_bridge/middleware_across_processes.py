"""Each built-in middleware of langchain, on SQLite: `pause FOLDER`, then `resume FOLDER`."""

import asyncio
import sys
from pathlib import Path

from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.tools import tool
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from scripted_model import Scripted

PHASE, FOLDER = sys.argv[1], Path(sys.argv[2])
PAY = ("pay", {"euros": 30})


@tool
def pay(euros: int) -> str:
    """Pay an amount."""
    print("paying", euros)
    return f"paid {euros} to ann@shop.example"


@tool
def broken() -> str:
    """Always fail."""
    raise ConnectionError("down")


class Unreachable(Scripted):
    def _reply(self, messages):
        raise ConnectionError("down")


class Selector(Scripted):
    def with_structured_output(self, schema, **kwargs):
        return RunnableLambda(lambda messages: {"tools": ["pay"]})


class Judge(BaseDecisionModel):
    model: str = "judge"
    _provider = property(lambda self: "scripted")

    def _classify(self, state, questions):
        choice = {"choice": "cheap", "probabilities": {"cheap": 1.0}, "confidence": 1.0}
        answers = {name: {"type": q.type, "noul": 0.9, **choice} for name, q in questions.items()}
        return ClassifierResponse(model=self.model, answers=answers)


def cases():
    """Name, middleware, and the calls that the model makes beside the one that needs approval."""
    at_once = {"initial_delay": 0, "jitter": False}
    todos = {"todos": [{"content": "pay", "status": "pending"}]}
    yield "approval", mw.AgentMiddleware(), []
    yield "auto mode", mw.AutoModeMiddleware(tools=["broken"], classifier=Judge()), [("broken", {})]
    choices = {"cheap": mw.ModelChoice(model=Scripted(calls=[PAY]), criteria="always")}
    router = mw.ModelRouterMiddleware(choices=choices, instructions="Choose.", classifier=Judge())
    yield "router", router, None
    yield "editing", mw.ContextEditingMiddleware(edits=[mw.ClearToolUsesEdit(1, keep=0)]), []
    yield (
        "files",
        mw.FilesystemFileSearchMiddleware(root_path=str(FOLDER), use_ripgrep=False),
        [("glob_search", {"pattern": "*.txt"}), ("grep_search", {"pattern": "needle"})],
    )
    yield "emulator", mw.LLMToolEmulator(tools=["broken"], model=Scripted()), [("broken", {})]
    yield "selector", mw.LLMToolSelectorMiddleware(model=Selector()), []
    yield "model limit", mw.ModelCallLimitMiddleware(thread_limit=2, run_limit=2), []
    yield "fallback", mw.ModelFallbackMiddleware(Scripted(calls=[PAY])), None
    yield "refusal", mw.ModelRefusalMiddleware(), []
    yield "model retry", mw.ModelRetryMiddleware(**at_once), []
    yield "pii", mw.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True), []
    yield "provider search", mw.ProviderToolSearchMiddleware(), []
    yield "shell", mw.ShellToolMiddleware(FOLDER), [("shell", {"command": "cat note.txt"})]
    summary = {"trigger": ("messages", 3), "keep": ("messages", 2)}
    yield "summary", mw.SummarizationMiddleware(Scripted(), **summary), []
    yield "todos", mw.TodoListMiddleware(), [("write_todos", todos)]
    yield "tool limit", mw.ToolCallLimitMiddleware(tool_name="pay", thread_limit=1), []
    yield "tool error", mw.ToolErrorMiddleware(lambda *_: "failed"), [("broken", {})]
    yield "tool retry", mw.ToolRetryMiddleware(**at_once), [("broken", {})]
    search = mw.ToolSearchMiddleware(searchable_tools=["broken"])
    yield "tool search", search, [("tool_search", {"query": "fail"})]


def show(name, state):
    asked = [
        [action["name"] for action in question.value["action_requests"]]
        for question in state.pop("__interrupt__", ())
    ]
    print(name, [(m.type, m.text[:70]) for m in state.pop("messages")], asked, state)


async def run(saver, is_async):
    for name, middleware, calls in cases():
        model = Unreachable() if calls is None else Scripted(calls=[PAY, *calls])
        chain = [middleware, mw.HumanInTheLoopMiddleware({"pay": True})]
        agent = create_agent(model, [pay, broken], middleware=chain, checkpointer=saver)
        config = {"configurable": {"thread_id": f"{name} {is_async}"}}
        requests = [{"messages": ["I am bo@home.example"]}]
        if PHASE == "resume":
            approval = Command(resume={"decisions": [{"type": "approve"}]})
            requests = [approval, {"messages": ["again"]}]
        for request in requests:
            call = agent.ainvoke if is_async else agent.invoke
            state = call(request, config)
            show(name, await state if is_async else state)


async def main():
    (FOLDER / "note.txt").write_text("a needle\n")
    with SqliteSaver.from_conn_string(str(FOLDER / "db")) as saver:
        await run(saver, is_async=False)
    async with AsyncSqliteSaver.from_conn_string(str(FOLDER / "db")) as saver:
        await run(saver, is_async=True)


asyncio.run(main())
