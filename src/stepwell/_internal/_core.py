"""langchain-core as an optional dependency."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any


def require_core(module: str = "langchain_core") -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "langchain_core":
            raise
        raise ModuleNotFoundError(
            "Messages, tools and callbacks need langchain-core: pip install 'stepwell[langchain]'",
            name=error.name,
        ) from None


class LazyCoreModule:
    """A module of langchain-core that is imported when a name of it is first read."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(require_core(self._module), name)
        setattr(self, name, value)
        return value
