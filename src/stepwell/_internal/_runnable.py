"""`RunnableCallable`: a node with both a blocking and an async body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langchain_core.runnables.config import run_in_executor

from stepwell._engine.actions import Action
from stepwell._engine.scope import current_scope, scope_in
from stepwell._internal._agent_routers import only_reads_state
from stepwell._runtime import Runtime


class RunnableCallable(Runnable[Any, Any]):
    """As a node or a router, the engine calls `func` or `afunc` directly.

    They may ask for `config`, `runtime`, `store` and `writer`, as any node may. With `trace`,
    `invoke` reports a chain run of its own.
    """

    def __init__(
        self,
        func: Callable[..., Any] | None,
        afunc: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        tags: Sequence[str] | None = None,
        trace: bool = True,
        **kwargs: Any,
    ) -> None:
        if func is None and afunc is None:
            raise ValueError("At least one of func or afunc must be provided.")
        own_name = getattr(func or afunc, "__name__", None)
        self.name = name or (None if own_name == "<lambda>" else own_name)
        self.func, self.afunc, self.tags, self.trace = func, afunc, tags, trace
        self.kwargs = {key: value for key, value in kwargs.items() if key != "recurse"}

    @property
    def is_plain_callable(self) -> bool:
        """Whether going round `invoke` and `ainvoke` would skip nothing."""
        kind = type(self)
        overrides = (kind.invoke, kind.ainvoke) != (
            RunnableCallable.invoke,
            RunnableCallable.ainvoke,
        )
        return not (overrides or self.kwargs)

    @property
    def never_blocks(self) -> bool:
        return only_reads_state(self.func)

    @cached_property
    def _action(self) -> Action:
        return Action(self.func or self.afunc, self.get_name())

    def _call(self, function: Any, input: Any, config: RunnableConfig, extra: Any) -> Any:
        given: dict[str, Any] = {"config": config}
        if scope := scope_in(config) or current_scope():
            keywords = self._action.arguments(scope)
        else:
            runtime: Runtime[Any] = Runtime()
            given |= {"runtime": runtime, "writer": runtime.stream_writer}
            keywords = {name: None for name, _, optional in self._action.injected if not optional}
        wanted = {name: given[name] for name, _, _ in self._action.injected if name in given}
        return function(input, **{**keywords, **wanted, **self.kwargs, **extra})

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        function = self.func or self._action.blocking()

        def call(input: Any, config: RunnableConfig) -> Any:
            return self._call(function, input, config, kwargs)

        if self.trace:
            return self._call_with_config(call, input, config)  # type: ignore[arg-type]
        return call(input, ensure_config(config))

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if self.afunc is None:
            return await run_in_executor(config, self.invoke, input, config, **kwargs)

        async def call(input: Any, config: RunnableConfig) -> Any:
            return await self._call(self.afunc, input, config, kwargs)

        if self.trace:
            return await self._acall_with_config(call, input, config)  # type: ignore[arg-type]
        return await call(input, ensure_config(config))
