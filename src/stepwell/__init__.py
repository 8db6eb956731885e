"""Durable, stateful agent graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stepwell._alias import replace_langgraph
    from stepwell._codec import register_type
    from stepwell._values import Limits

__all__ = ["Limits", "register_type", "replace_langgraph"]
__version__ = "0.1.0"

_HOMES = {"Limits": "_values", "register_type": "_codec", "replace_langgraph": "_alias"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"stepwell.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
