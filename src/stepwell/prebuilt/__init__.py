"""Ready-made nodes and agents for LangChain tools. Needs the `langchain` extra."""

from stepwell._internal._core import require_core

require_core()

from stepwell._internal._left_out import left_out  # noqa: E402
from stepwell.prebuilt.chat_agent_executor import create_react_agent  # noqa: E402
from stepwell.prebuilt.tool_node import (  # noqa: E402
    InjectedState,
    InjectedStore,
    ToolNode,
    ToolRuntime,
    tools_condition,
)
from stepwell.stream import ToolCallTransformer  # noqa: E402

__all__ = [
    "InjectedState",
    "InjectedStore",
    "ToolCallTransformer",
    "ToolNode",
    "ToolRuntime",
    "ValidationNode",
    "create_react_agent",
    "tools_condition",
]

ValidationNode = left_out(
    "ValidationNode", "Use ToolNode, which returns invalid arguments to the model as an error."
)
