"""Callback handlers that turn what one task's models and tools do into stream chunks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager

from stepwell._langchain import messages
from stepwell.constants import TAG_HIDDEN, TAG_NOSTREAM
from stepwell.errors import GraphDrained, GraphInterrupt

if TYPE_CHECKING:
    from langchain_core.outputs import LLMResult

    from stepwell._engine.scope import Scope

T = TypeVar("T")

UNTRACED = UUID(int=0)
"""Stands for a chain run where there is none: `dispatch_custom_event` insists on one."""


class TaskHandler(BaseCallbackHandler):
    run_inline = True  # Keeps chunks in order, and spares each one a trip to a thread.
    ignore_chain = ignore_retriever = ignore_custom_event = True

    def __init__(self, scope: Scope) -> None:
        self.scope = scope


def handlers_for(scope: Scope) -> list[BaseCallbackHandler]:
    return [kind(scope) for mode, kind in _BY_MODE.items() if scope.wants(mode)]


def foreign(handlers: list[BaseCallbackHandler]) -> list[BaseCallbackHandler]:
    """The application's handlers, without those that serve one task's stream."""
    return [handler for handler in handlers if not isinstance(handler, TaskHandler)]


def hears_tools(manager: BaseCallbackManager) -> bool:
    return any(type(handler) is not _TokenHandler for handler in manager.handlers)


def tools_go_unheard(scope: Scope) -> bool:
    """A traced task's manager cannot tell: a `with` block's handler joins each run afresh."""
    manager = scope.config["callbacks"]
    return manager is None or (manager.parent_run_id is UNTRACED and not hears_tools(manager))


class _TokenHandler(TaskHandler):
    ignore_agent = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._metadata: dict[UUID, dict[str, Any]] = {}
        self._last_chunk: dict[UUID, Any] = {}

    # A model streams under `invoke` only if some handler has these two methods.
    def tap_output_iter(self, run_id: UUID, output: T) -> T:
        return output

    def tap_output_aiter(self, run_id: UUID, output: T) -> T:
        return output

    def on_chat_model_start(self, *_: Any, run_id: UUID, **details: Any) -> None:
        tags = details.get("tags") or ()
        if TAG_NOSTREAM not in tags:
            metadata = self._metadata[run_id] = dict(details.get("metadata") or {})
            if own_tags := [tag for tag in tags if not tag.startswith("seq:step")]:
                metadata["tags"] = own_tags

    def on_llm_new_token(self, *_: Any, run_id: UUID, chunk: Any = None, **__: Any) -> None:
        metadata = self._metadata.get(run_id)
        if metadata is None or (message := getattr(chunk, "message", None)) is None:
            self.scope.touch()
            return
        last = self._last_chunk.get(run_id)
        if last is None or last.id != message.id:
            messages.mark_seen(self.scope, message)
            self._last_chunk[run_id] = message
        self.scope.emit("messages", (message, metadata))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        metadata = self._metadata.pop(run_id, None)
        was_streamed = self._last_chunk.pop(run_id, None) is not None
        replies = response.generations[0] if response.generations else ()
        if metadata is None or not replies or not hasattr(replies[0], "message"):
            return
        if was_streamed:
            messages.mark_seen(self.scope, replies[0].message)
        else:
            messages.show(self.scope, replies[0].message, metadata)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._metadata.pop(run_id, None)
        self._last_chunk.pop(run_id, None)


class _ToolHandler(TaskHandler):
    ignore_llm = ignore_chat_model = True

    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._call_ids: dict[UUID, str] = {}

    def on_tool_start(
        self, serialized: Any, input_str: str, *, run_id: UUID, **details: Any
    ) -> None:
        if not {TAG_NOSTREAM, TAG_HIDDEN}.isdisjoint(details.get("tags") or ()):
            return
        call_id = self._call_ids[run_id] = details.get("tool_call_id") or str(run_id)
        event = {"event": "tool-started", "tool_call_id": call_id}
        event["tool_name"] = (serialized or {}).get("name") or details.get("name", "")
        if details.get("inputs") is not None:
            event["input"] = details["inputs"]
        self.scope.emit("tools", event)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self._end(run_id, "tool-finished", output=output)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if isinstance(error, GraphInterrupt | GraphDrained):  # The call goes on in a later run.
            self._call_ids.pop(run_id, None)
        self._end(run_id, "tool-error", message=str(error))

    def _end(self, run_id: UUID, event: str, **outcome: Any) -> None:
        if (call_id := self._call_ids.pop(run_id, None)) is not None:
            self.scope.emit("tools", {"event": event, "tool_call_id": call_id, **outcome})


_BY_MODE: dict[str, type[TaskHandler]] = {"messages": _TokenHandler, "tools": _ToolHandler}
