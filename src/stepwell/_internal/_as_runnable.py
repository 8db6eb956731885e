"""Be a LangChain Runnable once langchain-core is loaded, without ever importing it first."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepwell._internal._core import require_core

_RUNNABLE_API = frozenset(
    """InputType OutputType abatch abatch_as_completed as_tool assign astream_events astream_log
    atransform batch batch_as_completed bind config_schema config_specs get_config_jsonschema
    get_input_schema get_name get_output_schema get_prompts input_schema map output_schema pick
    pipe stream_events transform with_alisteners with_fallbacks with_listeners with_retry
    with_types""".split()  # noqa: SIM905
)


def _core_is_loaded() -> bool:
    return hasattr(sys.modules.get("langchain_core.runnables.base"), "Runnable")


def _borrowed(graph: Any, name: str) -> Any:
    require_core()
    return import_module("stepwell._langchain.runnable").borrow(graph, name)


class ActsAsRunnable:
    """A base for compiled graphs. What a subclass does not define, it borrows from `Runnable`."""

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            # `isinstance` reads this first, which is the last moment to register as a Runnable.
            if "stepwell._langchain.runnable" not in sys.modules and _core_is_loaded():
                import_module("stepwell._langchain.runnable")
            return type(self)

    def __getattr__(self, name: str) -> Any:
        is_helper = name.startswith("_") and not name.startswith("__") and _core_is_loaded()
        if name in _RUNNABLE_API or is_helper:
            return _borrowed(self, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __or__(self, other: Any) -> Any:
        return _borrowed(self, "__or__")(other)

    def __ror__(self, other: Any) -> Any:
        return _borrowed(self, "__ror__")(other)
