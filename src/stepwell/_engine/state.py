"""A graph's values: how writes merge into them, and how they become bytes and back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stepwell._engine.plan import Plan, Values, Writes
from stepwell._storage.records import RESERVED, VERSION, Checkpoint, Parts
from stepwell._values import MISSING, ROOT
from stepwell.errors import GraphChangedError

if TYPE_CHECKING:
    from stepwell._codec import Codec, Tracker

_SCALARS = frozenset((str, int, float, bool, bytes, type(None)))
_WORTH_TRACKING = 1024


def blame(error: BaseException, key: str) -> None:
    """Mark an error as the rejection of what was written to `key`."""
    vars(error).setdefault("_rejected_key", key)


def rejected_key(error: BaseException | None) -> str | None:
    return getattr(error, "_rejected_key", None)


def complete(plan: Plan, values: Values) -> Values:
    """`values` in the schema's order, with unwritten reducer keys at their empty value."""
    for key, channel in plan.starts_full:
        if key not in values:
            values[key] = channel.initial()
    return {key: values[key] for key in plan.channels if key in values}


def merge(
    plan: Plan, values: Values, writes: Writes, *, trial: bool = False, ends_step: bool = True
) -> Values:
    """The values after `writes`. Unless it is a `trial`, reducers may change the old ones."""
    merged = values.copy()
    if plan.transient and ends_step:
        for key in plan.transient:
            merged.pop(key, None)
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        if key in grouped:
            grouped[key].append(value)
        else:
            grouped[key] = [value]
    channels, has_new_key = plan.channels, False
    for key, batch in grouped.items():
        channel, current = channels[key], merged.get(key, MISSING)
        if current is MISSING:
            has_new_key = True
        if trial and not channel.pure:
            current, batch = _scratch_copy(current), _scratch_copy(batch)
        try:
            merged[key] = value = channel.merge(key, current, batch)
        except Exception as error:
            blame(error, key)
            error.add_note(f"While merging what was written to key {key!r}")
            raise
        if value is MISSING:
            del merged[key]
    return {key: merged[key] for key in channels if key in merged} if has_new_key else merged


def _scratch_copy(value: Any) -> Any:
    """A copy of all that a reducer is likely to change: containers and data classes."""
    kind = type(value)
    if kind is list or kind is tuple:
        return kind([item if type(item) in _SCALARS else _scratch_copy(item) for item in value])
    if kind is dict:
        return {k: v if type(v) in _SCALARS else _scratch_copy(v) for k, v in value.items()}
    fields = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", ())
    is_container = hasattr(kind, "__setitem__") or isinstance(value, set)
    if not (fields or is_container):
        return value
    from copy import copy

    twin = copy(value)
    for name in fields:
        if type(held := getattr(twin, name, None)) not in _SCALARS:
            object.__setattr__(twin, name, _scratch_copy(held))
    if isinstance(twin, dict):
        for key, held in twin.items():
            twin[key] = _scratch_copy(held)
    return twin


def detach(plan: Plan, codec: Codec, writes: Writes) -> tuple[Writes, Parts]:
    """The writes as a resumed run would load them, and as they are stored."""
    copies, parts = [], []
    for write in writes:
        key, value = write
        if key not in plan.untracked:
            data = codec.encode(value, key)
            parts.append((key, data))
            if type(value) not in _SCALARS:
                write = (key, codec.decode(data))
        copies.append(write)
    return copies, parts


def load_writes(plan: Plan, codec: Codec, parts: Parts, task: str) -> Writes:
    for key, _ in parts:
        if key not in plan.channels:
            raise GraphChangedError(
                f"Task {task!r} has finished with a write to key {key!r}, which this graph's "
                "state does not have. Keep the key until its threads have moved on."
            )
    return [(key, codec.decode(data)) for key, data in parts]


class Trackers(dict[str, "Tracker"]):
    """For each key, a codec whose cost follows what changed since it last saw the value."""

    def __init__(self, codec: Codec, slot: Hashable) -> None:
        self.codec, self._slot = codec, slot

    def __missing__(self, key: str) -> Tracker:
        tracker = self[key] = self.codec.tracker(key, self._slot)
        return tracker

    def load(self, key: str, data: bytes) -> Any:
        """For a value that will be encoded again."""
        return self[key].decode(data)

    def read(self, key: str, data: bytes) -> Any:
        return self[key].read(data)

    def release(self) -> None:
        for tracker in self.values():
            tracker.release()


def encode_state(
    plan: Plan,
    trackers: Trackers,
    values: Values,
    before: Values,
    encoded: Mapping[str, bytes],
    is_untouched: bool,
) -> dict[str, bytes]:
    """Every value that could have changed is looked at again, so edits in place are seen too.

    `is_untouched` says that no code which could make one has had the values since `encoded`.
    """
    fresh = dict(encoded)
    for key in plan.transient:
        if key not in values:
            fresh.pop(key, None)
    try:
        for key, value in values.items():
            if type(value) not in _SCALARS:
                if key not in plan.untracked:
                    fresh[key] = trackers[key].encode(value, is_untouched)
            elif (
                value is not before.get(key, MISSING) or key not in fresh
            ) and key not in plan.untracked:
                fresh[key] = trackers.codec.encode(value, key)
    except Exception as error:
        blame(error, key)
        raise
    return fresh


def decode_state(
    plan: Plan,
    codec: Codec,
    encoded: Mapping[str, bytes],
    live: Values,
    decode_large: Callable[[str, bytes], Any] | None = None,
) -> Values:
    """A private copy of the state. Untracked values come from `live`, uncopied."""
    values = {}
    for key in plan.channels:
        if (data := encoded.get(key)) is not None:
            is_large = decode_large and len(data) > _WORTH_TRACKING
            values[key] = decode_large(key, data) if is_large else codec.decode(data)  # type: ignore[misc]
    if plan.untracked:
        values.update((key, live[key]) for key in plan.untracked if key in live)
    elif len(values) == len(plan.channels):
        return values
    return complete(plan, values)


def current_encoding(plan: Plan, codec: Codec, checkpoint: Checkpoint) -> dict[str, bytes]:
    """A checkpoint's values, brought up to the graph's version."""
    stored = checkpoint.values
    version = codec.decode(stored[VERSION]) if VERSION in stored else 1
    if version == plan.version and not checkpoint.blank:
        return stored
    encoded = {key: data for key, data in stored.items() if key[:1] == RESERVED}
    state = checkpoint.state()
    if state and version != plan.version:
        values = _migrate(plan, {key: codec.decode(data) for key, data in state.items()}, version)
        state = {key: codec.encode(value, key) for key, value in values.items()}
    if version != plan.version:
        encoded[VERSION] = codec.encode(plan.version, "version")
    return encoded | state


def _migrate(plan: Plan, values: Values, version: int) -> Values:
    if version > plan.version:
        raise GraphChangedError(
            f"The thread was saved by version {version} of this graph, and this is version "
            f"{plan.version}."
        )
    for old in range(version, plan.version):
        if old not in plan.migrations:
            raise GraphChangedError(
                f"The thread was saved by version {version} of this graph, and there is no "
                f"migration from version {old}. Add compile(migrations={{{old}: function}})."
            )
        values = plan.migrations[old](values)
        if not isinstance(values, dict):
            raise TypeError(f"The migration from version {old} must return the new state as a dict")
    return values


def encode_payload(plan: Plan, codec: Codec, arg: Any, name: str, seen: dict[int, bytes]) -> Parts:
    """A task's input, by key if it has keys. `seen` holds values that earlier payloads share."""
    if type(arg) is not dict or ROOT in arg or not all(type(key) is str for key in arg):
        return [(ROOT, codec.encode(arg, f"input of {name}"))]
    parts = []
    for key, value in arg.items():
        if key not in plan.untracked:
            data = seen.get(id(value))
            if data is None:
                data = seen[id(value)] = codec.encode(value, key)
            parts.append((key, data))
    return parts


def decode_payload(codec: Codec, parts: Sequence[tuple[str, bytes]], original: Any) -> Any:
    """A private copy of a task's input. Untracked values come from `original`, if it is known."""
    if len(parts) == 1 and parts[0][0] == ROOT:
        return codec.decode(parts[0][1])
    arg = dict(original) if type(original) is dict else {}
    for key, data in parts:
        if type(arg.get(key, MISSING)) not in _SCALARS:
            arg[key] = codec.decode(data)
    return arg
