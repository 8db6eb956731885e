"""A list of chat messages as a state key: new ids are appended, known ids are replaced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, TypeAlias
from uuid import UUID, uuid4, uuid5

from stepwell._internal._core import LazyCoreModule
from stepwell._internal._left_out import left_out

if TYPE_CHECKING:
    from langchain_core import messages as _lc_messages
    from langchain_core.messages import BaseMessage
    from typing_extensions import TypedDict
else:
    _lc_messages = LazyCoreModule("langchain_core.messages")
    try:  # Before Python 3.12, pydantic accepts no other TypedDict.
        from typing_extensions import TypedDict
    except ImportError:
        from typing import TypedDict

__all__ = [
    "REMOVE_ALL_MESSAGES",
    "MessageGraph",
    "Messages",
    "MessagesState",
    "add_messages",
    "input_message_id",
    "push_message",
]

REMOVE_ALL_MESSAGES: Final = "__remove_all__"

Messages: TypeAlias = Any
"""A message, anything langchain-core can turn into one, or a list of those."""

_id_of = attrgetter("id")


def add_messages(
    left: Messages = None,
    right: Messages = None,
    *,
    format: Literal["langchain-openai"] | None = None,
) -> Any:
    """Merge `right` into `left` by id and return a new list.

    A message without an id is given one, in place. `RemoveMessage(id)` deletes a message, and
    `RemoveMessage(REMOVE_ALL_MESSAGES)` deletes all that came before it.
    `add_messages(format="langchain-openai")` is a reducer that also converts to OpenAI's layout.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"Unrecognized {format=}. Expected one of 'langchain-openai', None.")
    if left is None and right is None:
        return add_messages if format is None else _reducer(partial(add_messages, format=format))
    if left is None or right is None:
        raise ValueError(
            "Must specify non-null arguments for both 'left' and 'right'. "
            f"Only received: {'right' if left is None else 'left'!r}."
        )
    merged = _merge(_as_messages(left), _as_messages(right))
    return merged if format is None else _in_openai_layout(merged)


def _messages_delta_reducer(state: Messages, writes: Sequence[Messages]) -> list[BaseMessage]:
    """`add_messages` for a `DeltaChannel`. Removing an unknown id does nothing."""
    return _merge_writes(state, writes, strict=False)


def _merge_writes(
    current: Messages, writes: Sequence[Messages], strict: bool = True
) -> list[BaseMessage]:
    """Merge a step's writes into the state, reading each old message once."""
    if any(write is None for write in writes):
        add_messages(current, None)
    batches = [_as_messages(write) for write in writes]
    added = [message for batch in batches for message in batch]
    ids = {None, *map(_id_of, added)}
    if type(current) is list and len(ids) > len(added) and not any(map(_is_removal, added)):
        try:
            if ids.isdisjoint(map(_id_of, current)):
                return current + added
        except AttributeError:  # An Overwrite left dicts or strings in the list.
            pass
    # The engine counts on the old messages staying as they are, so a copy gets any missing id.
    old = list(map(_as_message, current if isinstance(current, list) else [current]))
    merged = [m if m.id is not None else m.model_copy(update={"id": str(uuid4())}) for m in old]
    for batch in batches:
        merged = _merge(merged, batch, strict)
    return merged


def _merge(
    old: list[BaseMessage], new: list[BaseMessage], strict: bool = True
) -> list[BaseMessage]:
    merged = list(old)
    places = {message.id: place for place, message in enumerate(merged)}
    removed: set[str | None] = set()
    for at in reversed(range(len(new))):
        if new[at].id == REMOVE_ALL_MESSAGES and _is_removal(new[at]):
            return _merge([], new[at + 1 :], strict=False)
    for message in new:
        if _is_removal(message):
            if strict and message.id not in places:
                raise ValueError(
                    f"Attempting to delete a message with an ID that doesn't exist ({message.id!r})"
                )
            removed.add(message.id)
            continue
        removed.discard(message.id)
        place = places.setdefault(message.id, len(merged))
        merged[place : place + 1] = [message]
    return [message for message in merged if message.id not in removed] if removed else merged


def _is_removal(message: BaseMessage) -> bool:
    return _lc_messages.RemoveMessage in type(message).__mro__


def _as_message(value: Any) -> BaseMessage:
    # The MRO is several times faster to search than isinstance() is on a pydantic class.
    bases = type(value).__mro__
    if _lc_messages.BaseMessage in bases and _lc_messages.BaseMessageChunk not in bases:
        return value  # type: ignore[no-any-return]
    return _lc_messages.message_chunk_to_message(_lc_messages.convert_to_messages([value])[0])


def _as_messages(value: Messages) -> list[BaseMessage]:
    """Whole messages, each with an id."""
    messages = list(map(_as_message, value)) if isinstance(value, list) else [_as_message(value)]
    for message in messages:
        if message.id is None:
            message.id = str(uuid4())
    return messages


def _in_openai_layout(messages: list[BaseMessage]) -> list[BaseMessage]:
    converted = []
    for message in messages:
        # One message may become several, as tool results do. The first keeps the id.
        parts = _as_messages(_lc_messages.convert_to_openai_messages([message]))
        for part in parts[:1]:
            part.id = message.id
        converted += parts
    return converted


def input_message_id(run_id: str | UUID, key: str, index: int) -> str:
    """The id given to the `index`th input message of `key`, when `configurable` has a `run_id`."""
    try:
        namespace = run_id if isinstance(run_id, UUID) else UUID(run_id)
    except (ValueError, AttributeError):
        namespace = uuid5(UUID(int=0), str(run_id))
    return str(uuid5(namespace, f"input:{key}:{index}"))


def _prepare(write: Messages, seed: tuple[str, str | UUID | None] | None) -> Messages:
    """Give ids before a write is saved, so that a replay sees the same ones.

    `seed` is the key and the run id of a graph's input, and None for any other write.
    Those keep their shape, because streams show them as the node returned them.
    """
    items = write if isinstance(write, list) else [write]
    if seed is None:
        for item in items:
            if _lc_messages.BaseMessage in type(item).__mro__ and item.id is None:
                item.id = str(uuid4())
        return write
    try:
        messages = [_as_message(item) for item in items]
    except (ValueError, NotImplementedError):  # Not messages: the reducer will judge them.
        return write
    key, run_id = seed
    for index, message in enumerate(messages):
        if message.id is None:
            message.id = str(uuid4()) if run_id is None else input_message_id(run_id, key, index)
    return messages if isinstance(write, list) else messages[0]


def _reducer(function: Callable[..., Any], **abilities: Any) -> Callable[..., Any]:
    vars(function).update(pure=True, prepare=_prepare, **abilities)
    return function


_reducer(add_messages, batch=_merge_writes)
_reducer(_messages_delta_reducer)


class MessagesState(TypedDict):
    """A state with one key, `messages`. Subclass it to add others."""

    messages: Annotated[list[_lc_messages.AnyMessage], add_messages]


MessageGraph = left_out(
    "MessageGraph", "Use StateGraph(MessagesState), or StateGraph(Annotated[list, add_messages])."
)


def push_message(message: Any, *, state_key: str | None = "messages") -> BaseMessage:
    """From inside a node, stream `message` now and add it to `state_key` when the node ends."""
    from stepwell._langchain.messages import push

    pushed = _lc_messages.convert_to_messages([message])[0]
    if pushed.id is None:
        raise ValueError("Message ID is required")
    push(pushed, state_key)
    return pushed
