"""A small application for the command line and the inspector to look at and steer."""

import operator
import os
from typing import Annotated, Literal, TypedDict

from stepwell.graph import END, START, StateGraph
from stepwell.types import Send, interrupt

HOSTILE = '<img src=x onerror="document.title=1"><b>bold</b>\x1b]0;owned\x07\x9b31m\u202e[red]x'


class Refund(TypedDict, total=False):
    amount: int
    note: str
    log: Annotated[list[str], operator.add]


def review(state):
    schema = {"type": "boolean"} if state["amount"] < 1000 else None
    verdict = interrupt(f"Refund {state['amount']}?", response_schema=schema)
    return {"log": [f"verdict {verdict!r}"]}


def pay(state, config):
    if state["amount"] == 13 and not config["configurable"].get("lucky"):
        raise RuntimeError("the bank refused")
    if state["amount"] == 66 and not config["configurable"].get("lucky"):
        os._exit(9)
    print("paying")
    return {"log": [f"paid {state['amount']}"]}


def needs_review(state) -> Literal["review", "pay"]:
    return "review" if state["amount"] > 100 else "pay"


builder = StateGraph(Refund)
builder.add_node("triage", lambda state: {"log": ["triaged"]})
builder.add_node(review).add_node(pay)
builder.add_edge(START, "triage").add_conditional_edges("triage", needs_review)
builder.add_edge("review", "pay").add_edge("pay", END)
graph = builder.compile(name="refunds")


def without_review():
    return StateGraph(Refund).add_node(pay).add_edge(START, "pay").compile(name="refunds")


class Order(TypedDict, total=False):
    item: str
    count: int


async def ask_count(state):
    return {"count": interrupt("How many?", response_schema=int)}


def _nested():
    inner = StateGraph(Order).add_node("pick", lambda state: {"item": state["item"].upper()})
    inner.add_node(ask_count).add_edge(START, "pick").add_edge("pick", "ask_count")
    outer = StateGraph(Order).add_node("stock", inner.compile())
    return outer.add_edge(START, "stock").compile(name="orders")


orders = _nested()


FEEDBACK = {"mood": Literal["glad", "sad"], "stars": int, "tags": list[str]}


def ask_feedback(state):
    from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

    return interrupt("How was it?", response_schema=TypedDict("Feedback", FEEDBACK))


survey = (
    StateGraph(dict).add_node(ask_feedback).add_edge(START, "ask_feedback").compile(name="survey")
)


poll = (
    StateGraph(Refund)
    .add_node("ask", lambda drink: {"log": [interrupt(f"{drink}?")]})
    .add_conditional_edges(START, lambda state: [Send("ask", "tea"), Send("ask", "coffee")])
    .compile(name="poll")
)


def config(thread_id, **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def populate(saver):
    """Threads `paid`, `waiting` (which has an owner), `failed` and `hostile`, oldest first."""
    app = graph.copy({"checkpointer": saver})
    app.invoke({"amount": 20}, config("paid"))
    app.invoke({"amount": 500}, config("waiting", thread_owner="acme"))
    try:
        app.invoke({"amount": 13}, config("failed"))
    except RuntimeError:
        app.invoke({"amount": 1, "note": HOSTILE}, config("hostile"))
    return app
