"""Choose, once for each run, the least work that keeps LangChain code inside it whole.

With nobody listening, a task only gets its config into langchain-core's context variable.
The stream modes `messages` and `tools` add a handler for each task. Any other handler, a tracer
included, also sees a chain run for the graph, each task and each router.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from langchain_core.callbacks import CallbackManager
from langchain_core.runnables.config import (
    get_callback_manager_for_config,
    var_child_runnable_config,
)

from stepwell._engine.observer import Observer, Proceed
from stepwell._langchain import messages
from stepwell._langchain.handlers import UNTRACED, foreign, handlers_for
from stepwell.errors import ParentCommand

if TYPE_CHECKING:
    from stepwell._engine.run import Run
    from stepwell._engine.scope import Scope


def observe(run: Run) -> Observer:
    # Only configuring a manager reveals tracing that the environment or a `with` block turned on.
    if foreign(CallbackManager.configure(run.config["callbacks"]).handlers):
        from stepwell._langchain.tracing import Tracing

        return Tracing(get_callback_manager_for_config(run.config))  # type: ignore[arg-type]
    # An enclosing task's handlers would stream this graph's tokens as that task's own.
    run.config["callbacks"] = None
    if "messages" in run.modes or "tools" in run.modes:
        return Streaming()
    return Streaming() if run.caller and run.caller.wants("messages") else _UNWATCHED


class _LazyConfig(Mapping[str, Any]):
    """A task's config, built only if LangChain code inside the task asks for it."""

    __slots__ = ("_config", "_scope")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._config: dict[str, Any] | None = None

    def _built(self) -> dict[str, Any]:
        if self._config is None:
            config = self._scope.config
            callbacks = config["callbacks"] or CallbackManager([], parent_run_id=UNTRACED)
            self._config = {**config, "callbacks": callbacks}
        return self._config

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, key: str) -> Any:
        return self._built()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._built())

    def __len__(self) -> int:
        return len(self._built())

    def items(self) -> Any:
        return self._built().items()

    def copy(self) -> dict[str, Any]:
        return self._built().copy()


class _Unwatched(Observer):
    wraps = False

    def enter(self, scope: Scope) -> None:
        var_child_runnable_config.set(_LazyConfig(scope))  # type: ignore[arg-type]


_UNWATCHED = _Unwatched()


class Streaming(_Unwatched):
    wraps = True

    async def around_run(self, run: Run, input: Any, proceed: Proceed) -> Any:
        try:
            return await proceed()
        except ParentCommand as hand_off:
            if run.caller:
                messages.mark_seen(run.caller, hand_off.args[0])
            raise

    async def around_task(self, scope: Scope, input: Any, proceed: Proceed) -> Any:
        if handlers := handlers_for(scope):
            manager = CallbackManager(handlers, list(handlers), UNTRACED)
            scope.config["callbacks"] = manager
        messages.mark_seen(scope, input)
        return await proceed()

    def announce(self, scope: Scope, result: Any) -> None:
        messages.show_result(scope, result)
