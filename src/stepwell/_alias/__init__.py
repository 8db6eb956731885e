"""Answer every import of `langgraph` with the stepwell module of the same name."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "for_children")


def _own_name(name: str) -> str:
    return "stepwell" + name.removeprefix("langgraph")


def _is_langgraph(name: str) -> bool:
    return name.partition(".")[0] == "langgraph"


class _Alias:
    """A finder and loader. It raises where it has no module, so the real package is never tried."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not _is_langgraph(name):
            return None
        from importlib.util import find_spec

        if find_spec(_own_name(name)) is None:
            raise ModuleNotFoundError(
                f"{name} has no counterpart in stepwell, which replaces LangGraph in this process. "
                "docs/differences.md lists what is left out and what to use.",
                name=name,
            )
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Swapping the entry gives both names one module, and so one copy of each class.
        sys.modules[module.__name__] = import_module(_own_name(module.__name__))


_ALIAS = _Alias()


def replace_langgraph() -> None:
    """Make `import langgraph` give stepwell, for this process and its `multiprocessing` children.

    Call it before anything imports `langgraph`, as `langchain.agents` and `langchain.tools` do.
    Calling it again does nothing.
    """
    if _ALIAS in sys.meta_path:
        return
    if any(map(_is_langgraph, list(sys.modules))):
        raise RuntimeError(
            "LangGraph is already imported, so stepwell cannot replace it. Call "
            "stepwell.replace_langgraph() before importing langgraph, langchain.agents or "
            "langchain.tools, or start the program with `python -m stepwell run`."
        )
    sys.meta_path.insert(0, _ALIAS)
    # A spawned child starts without the finder, but it is handed this process's sys.path.
    if _FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOR_CHILDREN)
