"""An ordinary LangChain program. It must print the same on LangGraph and on stepwell."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command
from pydantic import BaseModel
from scripted_model import Scripted

CONFIG = {"configurable": {"thread_id": "t"}}
failures = []


class Verdict(BaseModel):
    good: bool


@tool
def flaky(runtime: ToolRuntime) -> str:
    """Fail every other time."""
    failures.append(None)
    if len(failures) % 2:
        raise ConnectionError
    runtime.store.put(("n",), "k", {})
    return f"{len(runtime.state['messages'])} for {runtime.context['user']}"


@tool
def pay(euros: int) -> str:
    """Pay."""
    return f"paid {euros}"


@tool
def delegate() -> str:
    """Ask another agent, which needs an approval."""
    guard = mw.HumanInTheLoopMiddleware({"pay": True})
    inner = create_agent(Scripted(calls=[("pay", {"euros": 1})]), [pay], middleware=[guard])
    return inner.invoke({"messages": ["inner"]})["messages"][-1].text


@mw.dynamic_prompt
def prompt(request):
    return f"serve {request.runtime.context['user']}"


@mw.before_model(can_jump_to=["end"])
def stop(state, runtime):
    return {"jump_to": "end"} if state["messages"][-1].type == "tool" else None


def agents():
    def agent(calls, *middleware, **options):
        tools = [flaky, pay, delegate]
        options |= {"checkpointer": InMemorySaver(), "store": InMemoryStore()}
        return create_agent(Scripted(calls=calls), tools, middleware=middleware, **options)

    paying = [("pay", {"euros": 30})]
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"euros": 5}}}
    retry = mw.ToolRetryMiddleware(initial_delay=0, jitter=False)
    for decision in (edit, {"type": "reject", "message": "no"}):
        guard = mw.HumanInTheLoopMiddleware({"pay": True})
        yield agent([("flaky", {}), *paying], guard, retry, prompt), decision
    yield agent([("delegate", {})]), {"type": "approve"}
    yield agent(paying, stop, mw.PIIMiddleware("email")), None
    yield agent(paying, mw.ToolCallLimitMiddleware(thread_limit=1), mw.ModelRetryMiddleware()), None
    yield agent(paying, mw.ModelCallLimitMiddleware(thread_limit=3, run_limit=2)), None
    summary = mw.SummarizationMiddleware(Scripted(), trigger=("messages", 4), keep=("messages", 2))
    yield agent(paying, summary, mw.ContextEditingMiddleware()), None
    todos = {"todos": [{"content": "pay", "status": "pending"}]}
    yield agent([("write_todos", todos)], mw.TodoListMiddleware()), None
    yield agent([("Verdict", {"good": True})], response_format=ToolStrategy(Verdict)), None


async def transcript(agent, request, is_async):
    options = {"stream_mode": ["messages", "updates"], "context": {"user": "ann"}}
    if is_async:
        parts = [part async for part in agent.astream(request, CONFIG, **options)]
    else:
        parts = list(agent.stream(request, CONFIG, **options))
    print(sorted(part[0].text for mode, part in parts if mode == "messages")[:30])
    print([name for mode, part in parts if mode == "updates" for name in part])
    state = agent.get_state(CONFIG)
    print([(m.type, m.text[:60]) for m in state.values.pop("messages")], state.next)
    print(sorted(item for item in state.values.items() if "fingerprints" not in item[0]))


async def main():
    for is_async in (False, True):
        for agent, decision in agents():
            assert type(agent).__module__.startswith(sys.argv[1])
            await transcript(agent, {"messages": ["write to a@b.example"]}, is_async)
            again = (
                Command(resume={"decisions": [decision]}) if decision else {"messages": ["more"]}
            )
            await transcript(agent, again, is_async)


asyncio.run(main())
