"""A support agent that tracks orders, refunds them and remembers what customers tell it."""

from dataclasses import dataclass

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import ToolException, tool

from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import ToolNode, ToolRuntime, tools_condition
from stepwell.runtime import Runtime
from stepwell.types import interrupt

APPROVAL_ABOVE = 100
ORDERS = {
    "A7": {"item": "kettle", "price": 40, "status": "ships tomorrow"},
    "B2": {"item": "bicycle", "price": 900, "status": "was delivered on Monday"},
}
PROMPT = "You are a shop's support agent. Be brief. Use your tools, and never guess at an order."


@dataclass
class Customer:
    id: str


def find_order(order_id: str) -> dict:
    if order_id not in ORDERS:
        raise ToolException(f"there is no order {order_id}")
    return ORDERS[order_id]


@tool
async def track(order_id: str) -> str:
    """Say where an order is."""
    order = find_order(order_id)
    return f"the {order['item']} {order['status']}"


@tool
async def refund(order_id: str, runtime: ToolRuntime[Customer]) -> str:
    """Refund an order in full."""
    price = find_order(order_id)["price"]
    # The run stops here and is saved. Once answered, this call starts again from the top.
    if price > APPROVAL_ABOVE and not interrupt({"refund": order_id, "amount": price}):
        return f"a supervisor declined the refund of {order_id}"
    # Keyed by the order, so that writing it twice refunds once.
    await runtime.store.aput(("refunds",), order_id, {"to": runtime.context.id, "amount": price})
    return f"{price} refunded for {order_id}"


@tool
async def remember(fact: str, runtime: ToolRuntime[Customer]) -> str:
    """Keep a fact about the customer for later conversations."""
    await runtime.store.aput(("facts", runtime.context.id), fact, {"fact": fact})
    return "noted"


def explain(error: ToolException) -> str:
    return str(error)


def build(model: BaseChatModel) -> StateGraph:
    tools = [track, refund, remember]
    model_with_tools = model.bind_tools(tools)

    async def agent(state: MessagesState, runtime: Runtime[Customer]) -> dict:
        known = await runtime.store.asearch(("facts", runtime.context.id), limit=50)
        facts = "; ".join(sorted(item.value["fact"] for item in known)) or "nothing"
        system = SystemMessage(f"{PROMPT}\nKnown about this customer: {facts}")
        return {"messages": [await model_with_tools.ainvoke([system, *state["messages"]])]}

    builder = StateGraph(MessagesState, context_schema=Customer)
    builder.add_node(agent)
    builder.add_node(ToolNode(tools, handle_tool_errors=explain))
    builder.add_edge(START, "agent")
    builder.add_conditional_edges("agent", tools_condition)
    builder.add_edge("tools", "agent")
    return builder
