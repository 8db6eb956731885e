"""Run a plain `@tool` without its callback machinery, when no handler would hear of it.

Most of the cost of `tool.invoke` is reading the same signatures again and reporting to nobody.
Arguments are still parsed, and replies still made, by langchain-core's own functions. Any tool
that is subclassed, instrumented or has options goes through `invoke`.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from inspect import signature
from operator import attrgetter
from types import FunctionType
from typing import Any

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tools import BaseTool, StructuredTool, base

from stepwell._engine.actions import Action
from stepwell._engine.driver import async_driver
from stepwell._langchain.handlers import UNTRACED, hears_tools

_SKIPPED = ("invoke", "ainvoke", "run", "arun", "_run", "_arun")
_skipped_methods = attrgetter(*_SKIPPED)
_OPTIONS = (
    "callbacks", "verbose", "tags", "metadata", "handle_tool_error", "handle_validation_error"
)  # fmt: skip
_options = attrgetter(*_OPTIONS)
_KNOWN_FIELDS = {
    *("name", "description", "args_schema", "return_direct", "extras", "func", "coroutine"),
    *_OPTIONS,
    "response_format",
}
_FILLED_BY_CORE = frozenset(("callbacks", "config", "run_manager"))
_PRIVATE_HELPERS = (
    (StructuredTool, "_to_args_and_kwargs", ["self", "tool_input", "tool_call_id"]),
    (base, "_format_output", ["content", "artifact", "tool_call_id", "name", "status"]),
    (base, "_get_runnable_config_param", ["func"]),
)
_CORE_IS_AS_KNOWN = _KNOWN_FIELDS.issuperset(StructuredTool.model_fields) and all(
    hasattr(owner, name) and list(signature(getattr(owner, name)).parameters) == parameters
    for owner, name, parameters in _PRIVATE_HELPERS
)


class DirectTool:
    """Stands in for a tool. A config of None says that the task's own holds, and is unheard."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool: Any = tool
        self._action = Action.plain(
            tool.name, getattr(tool, "func", None), getattr(tool, "coroutine", None)
        )
        functions = filter(None, (self._action.func, self._action.afunc))
        self._is_plain = (
            _CORE_IS_AS_KNOWN
            and type(tool) is StructuredTool
            and all(map(_takes_only_arguments, functions))
        )

    def invoke(self, call: dict[str, Any], config: Any) -> Any:
        if self._action.func is None or (context := self._context(call, config)) is None:
            return self.tool.invoke(call, config)
        args, kwargs = context.run(self.tool._to_args_and_kwargs, call["args"], call["id"])
        return self._reply(context.run(self._action.func, *args, **kwargs), call)

    async def ainvoke(self, call: dict[str, Any], config: Any) -> Any:
        if (context := self._context(call, config)) is None:
            return await self.tool.ainvoke(call, config)
        if self._action.afunc is None:
            return await async_driver().offload(self.invoke, call, config)
        args, kwargs = context.run(self.tool._to_args_and_kwargs, call["args"], call["id"])
        return self._reply(await async_driver().call(self._action, context, args, kwargs), call)

    def _reply(self, output: Any, call: dict[str, Any]) -> Any:
        return base._format_output(output, None, call["id"], self.tool.name, "success")

    def _context(self, call: dict[str, Any], config: Any) -> Context | None:
        """Where the function is to run, or None if this call has to go through `invoke`."""
        if not (self._is_plain and self._is_untouched()):
            return None
        if not _FILLED_BY_CORE.isdisjoint(call["args"]):
            return None
        context = copy_context()
        if config is not None:
            config = ensure_config(config)
            manager = CallbackManager.configure(config["callbacks"])
            if hears_tools(manager) or "run_id" in config or "run_name" in config:
                return None
            manager.parent_run_id = UNTRACED
            config["callbacks"] = manager
            context.run(var_child_runnable_config.set, config)
        return context

    def _is_untouched(self) -> bool:
        """Asked on each call, as tests and tracing libraries patch tools at any time."""
        tool, action = self.tool, self._action
        return (
            tool.func is action.func
            and tool.coroutine is action.afunc
            and tool.response_format == "content"
            and not any(_options(tool))
            and vars(tool).keys().isdisjoint(_SKIPPED)
            and all(map(_is_cores_own, _skipped_methods(StructuredTool)))
        )


def _is_cores_own(method: Any) -> bool:
    return type(method) is FunctionType and method.__globals__["__package__"] == base.__package__


def _takes_only_arguments(function: Any) -> bool:
    try:
        names = signature(function).parameters
    except ValueError:  # Some built-ins have no signature.
        return False
    return _FILLED_BY_CORE.isdisjoint(names) and not base._get_runnable_config_param(function)
