"""The shapes of the chunks that `stream(..., version="v2")` gives."""

from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeVar

from typing_extensions import TypeAliasType

from stepwell._values import Config, Interrupt
from stepwell.typing import OutputT, StateT

__all__ = [
    "CheckpointPayload",
    "CheckpointStreamPart",
    "CheckpointTask",
    "CustomStreamPart",
    "DebugPayload",
    "DebugStreamPart",
    "MessagesStreamPart",
    "StreamPart",
    "TaskPayload",
    "TaskResultPayload",
    "TasksStreamPart",
    "ToolsPayload",
    "ToolsStreamPart",
    "UpdatesStreamPart",
    "ValuesStreamPart",
]

T = TypeVar("T")


class _ToolStarted(TypedDict):
    event: Literal["tool-started"]
    tool_call_id: str
    tool_name: str
    input: NotRequired[dict[str, Any]]


class _ToolOutputDelta(TypedDict):
    event: Literal["tool-output-delta"]
    tool_call_id: str
    delta: Any


class _ToolFinished(TypedDict):
    event: Literal["tool-finished"]
    tool_call_id: str
    output: Any


class _ToolError(TypedDict):
    event: Literal["tool-error"]
    tool_call_id: str
    message: str


ToolsPayload = _ToolStarted | _ToolOutputDelta | _ToolFinished | _ToolError


class TaskPayload(TypedDict):
    id: str
    name: str
    input: Any
    triggers: tuple[str, ...]
    metadata: NotRequired[dict[str, Any]]


class TaskResultPayload(TypedDict):
    id: str
    name: str
    error: BaseException | None
    result: dict[str, Any]
    interrupts: list[dict[str, Any]]


class CheckpointTask(TypedDict):
    id: str
    name: str
    state: Any
    error: NotRequired[str]
    result: NotRequired[Any]
    interrupts: NotRequired[tuple[dict[str, Any], ...]]


class CheckpointPayload(TypedDict, Generic[T]):
    config: Config
    parent_config: Config | None
    values: T
    metadata: dict[str, Any]
    next: list[str]
    tasks: list[CheckpointTask]


class DebugPayload(TypedDict):
    step: int
    timestamp: str
    type: Literal["checkpoint", "task", "task_result"]
    payload: Any


class _Part(TypedDict):
    ns: tuple[str, ...]


class ValuesStreamPart(_Part, Generic[T]):
    type: Literal["values"]
    data: T
    interrupts: tuple[Interrupt[Any], ...]


class UpdatesStreamPart(_Part):
    type: Literal["updates"]
    data: dict[str, Any]


class MessagesStreamPart(_Part):
    type: Literal["messages"]
    data: tuple[Any, dict[str, Any]]


class CustomStreamPart(_Part):
    type: Literal["custom"]
    data: Any


class ToolsStreamPart(_Part):
    type: Literal["tools"]
    data: ToolsPayload


class CheckpointStreamPart(_Part, Generic[T]):
    type: Literal["checkpoints"]
    data: CheckpointPayload[T]


class TasksStreamPart(_Part):
    type: Literal["tasks"]
    data: TaskPayload | TaskResultPayload


class DebugStreamPart(_Part):
    type: Literal["debug"]
    data: DebugPayload


StreamPart = TypeAliasType(
    "StreamPart",
    ValuesStreamPart[OutputT]
    | UpdatesStreamPart
    | MessagesStreamPart
    | CustomStreamPart
    | ToolsStreamPart
    | CheckpointStreamPart[StateT]
    | TasksStreamPart
    | DebugStreamPart,
    type_params=(StateT, OutputT),
)
