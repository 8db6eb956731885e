"""Building graphs."""

from typing import TYPE_CHECKING, Any

from stepwell.constants import END, START
from stepwell.graph.state import StateGraph

if TYPE_CHECKING:
    from stepwell.graph.message import MessageGraph, MessagesState, add_messages

__all__ = ["END", "START", "MessageGraph", "MessagesState", "StateGraph", "add_messages"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        from stepwell.graph import message

        return getattr(message, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
