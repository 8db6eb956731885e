"""The real LangGraph, also in a process where stepwell answers to its name."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

from stepwell._alias import _ALIAS, _FOR_CHILDREN, _is_langgraph

_real_modules: dict[str, ModuleType] = {}


@contextmanager
def alias_set_aside() -> Iterator[None]:
    """In the block `import langgraph` gives LangGraph. Modules already loaded are unaffected."""
    if _ALIAS not in sys.meta_path:
        yield
        return
    aliased, path = _take_modules(), sys.path[:]
    sys.meta_path.remove(_ALIAS)
    sys.path[:] = [folder for folder in path if folder != _FOR_CHILDREN]
    sys.modules.update(_real_modules)
    try:
        yield
    finally:
        _real_modules.update(_take_modules())
        sys.modules.update(aliased)
        sys.path[:] = path
        sys.meta_path.insert(0, _ALIAS)


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _is_langgraph(name)}


def langgraph(module: str) -> Any:
    try:
        return import_module(f"langgraph.{module}")
    except ImportError as error:
        raise ImportError(
            f"Importing needs LangGraph's own savers ({error}). Run: pip install 'stepwell[import]'"
        ) from error


def first_question_id(task_ns: str) -> str:
    return str(langgraph("types").Interrupt.from_ns(None, task_ns).id)


class Unimportable(Exception):
    """Says why a thread cannot be taken whole."""
