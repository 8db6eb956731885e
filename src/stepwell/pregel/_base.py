"""The settings of a compiled graph. All but the plan may be assigned after compiling."""

from __future__ import annotations

from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from stepwell._engine.plan import Plan
from stepwell._values import Config
from stepwell.checkpoint._checking import ensure_valid_checkpointer

DEFAULT_NAME = "LangGraph"
"""Programs and traces match on it."""


class Settings:
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(
        self,
        plan: Plan | None = None,
        *,
        name: str | None = None,
        checkpointer: Any = None,
        store: Any = None,
        cache: Any = None,
        interrupt_before_nodes: Sequence[str] = (),
        interrupt_after_nodes: Sequence[str] = (),
        stream_mode: str | Sequence[str] = "updates",
        debug: bool = False,
        **hand_built: Any,
    ) -> None:
        if plan is None or hand_built:
            raise NotImplementedError(
                "stepwell has no hand-built Pregel. Use StateGraph or @entrypoint."
            )
        self.plan = plan
        self.name = name or DEFAULT_NAME
        self.checkpointer = checkpointer
        self.store, self.cache = store, cache
        self.interrupt_before_nodes = interrupt_before_nodes
        self.interrupt_after_nodes = interrupt_after_nodes
        self.stream_mode, self.debug = stream_mode, debug
        self.config: Config | None = None
        self.step_timeout: float | None = None

    @property
    def checkpointer(self) -> Any:
        return self._checkpointer

    @checkpointer.setter
    def checkpointer(self, saver: Any) -> None:
        self._checkpointer = ensure_valid_checkpointer(saver)

    @property
    def channels(self) -> dict[str, Any]:
        return self.plan.channels

    @property
    def context_schema(self) -> Any:
        return self.plan.context_schema

    @property
    def output_channels(self) -> str | list[str]:
        return self.plan.output.single or list(self.plan.output.keys)

    @property
    def stream_channels(self) -> str | list[str]:
        return self.plan.everything.single or list(self.plan.everything.keys)
