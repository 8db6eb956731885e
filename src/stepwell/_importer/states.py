"""The encoded state of each checkpoint, with `DeltaChannel` keys worked out from their writes."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from stepwell._codec import Codec, Tracker
from stepwell._engine.plan import Plan
from stepwell._importer.real import Unimportable
from stepwell._importer.steps import BRANCH, JOIN, SENDS, Step
from stepwell._importer.values import Snapshot
from stepwell._values import MISSING, Limits
from stepwell.channels import BinaryOperatorAggregate, Topic
from stepwell.constants import START

_NOT_STATE: Final = (SENDS, START, "__no_writes__")
_LONG: Final = 16


def is_state(channel: str) -> bool:
    return channel not in _NOT_STATE and not channel.startswith((BRANCH, JOIN))


class ThreadCodec(Codec):
    """Checkpoints, writes and inputs repeat a thread's long lists. Each item is encoded once."""

    def __init__(self, limits: Limits, plain: Codec) -> None:
        super().__init__(limits)
        self.plain = plain
        self._trackers: dict[tuple[str, bool], Tracker] = {}

    def encode(self, value: Any, key: str, *, is_replayed: bool = False) -> bytes:
        """What comes from the source never changes. A reducer may change what it replays."""
        if type(value) is not list or len(value) < _LONG:
            return self.plain.encode(value, key)
        if (key, is_replayed) not in self._trackers:
            self._trackers[key, is_replayed] = self.plain.tracker(key)
        return self._trackers[key, is_replayed].encode(value, not is_replayed)

    def decode(self, data: bytes) -> Any:
        return self.plain.decode(data)


class _Earlier(NamedTuple):
    step: Step
    encoded: dict[str, bytes]
    replayed: dict[str, Any]
    """Private copies, so a reducer may change them."""


class States:
    """Reads the checkpoints of one namespace, oldest first."""

    def __init__(self, saver: Any, codec: ThreadCodec) -> None:
        self._saver, self._codec = saver, codec
        self._earlier: _Earlier | None = None

    def read(self, step: Step, plan: Plan | None, is_last: bool) -> dict[str, bytes]:
        parent = (
            self._earlier if self._earlier and self._earlier.step.id == step.parent_id else None
        )
        channels = plan.channels if plan else {}
        deltas = step.saved.metadata.get("counters_since_delta_snapshot") or ()
        encoded: dict[str, bytes] = {}
        replayed: dict[str, Any] = {}
        for key in filter(is_state, {**step.versions, **step.channels}):
            value, channel = step.channels.get(key, MISSING), channels.get(key)
            is_delta = key in deltas or isinstance(channel, BinaryOperatorAggregate)
            if parent and key in parent.encoded and _is_unchanged(key, parent.step, step):
                encoded[key] = parent.encoded[key]
                replayed[key] = parent.replayed.get(key, MISSING)
                continue
            if value is MISSING and is_delta:
                value = replayed[key] = self._replay(step, key, plan, None if is_last else parent)
            elif type(value) is Snapshot:
                value = value.value
            if value is not MISSING and not (isinstance(channel, Topic) and not value):
                encoded[key] = self._codec.encode(value, key, is_replayed=key in replayed)
        self._earlier = _Earlier(step, encoded, replayed)
        return self._with_update(step, plan, encoded)

    def _replay(self, step: Step, key: str, plan: Plan | None, parent: _Earlier | None) -> Any:
        """The saver knows which writes count after a fork or an edit, but goes a long way back."""
        if not (plan and isinstance(plan.channels.get(key), BinaryOperatorAggregate)):
            raise Unimportable(
                f"Its key {key!r}{_where(step)} is a DeltaChannel, and no graph given has a "
                "reducer for it. Add a --graph that has."
            )
        if parent and step.source == "loop":
            writes, value = parent.step.saved.pending_writes, parent.replayed.get(key, MISSING)
            if value is MISSING and key in parent.encoded:
                value = self._codec.decode(parent.encoded[key])
        else:
            look_up = self._saver.get_delta_channel_history
            history = look_up(config=step.saved.config, channels=[key])[key]
            writes, value = history["writes"], history.get("seed", MISSING)
            if value is not MISSING:
                value = self._copy(value.value if type(value) is Snapshot else value, key)
        return self._merge(plan, key, value, [write for _, name, write in writes if name == key])

    def _with_update(
        self, step: Step, plan: Plan | None, encoded: dict[str, bytes]
    ) -> dict[str, bytes]:
        """LangGraph keeps the update of a resuming Command beside the checkpoint, and not in it."""
        encoded = dict(encoded)
        for key, write in step.command.writes:
            if plan and key in plan.channels:
                value = self._codec.decode(encoded[key]) if key in encoded else MISSING
                if (value := self._merge(plan, key, value, [write])) is not MISSING:
                    encoded[key] = self._codec.plain.encode(value, key)
        return encoded

    def _merge(self, plan: Plan, key: str, value: Any, writes: list[Any]) -> Any:
        channel = plan.channels[key]
        value = channel.initial() if value is MISSING else value
        try:
            return channel.merge(key, value, self._copy(writes, key)) if writes else value
        except Exception as error:
            raise Unimportable(f"The reducer of key {key!r} fails on it: {error!r}") from error

    def _copy(self, value: Any, key: str) -> Any:
        return self._codec.decode(self._codec.plain.encode(value, key))


def _is_unchanged(key: str, parent: Step, step: Step) -> bool:
    return parent.versions.get(key) == step.versions.get(key, MISSING) and not any(
        name == key for _, name, _ in parent.saved.pending_writes
    )


def _where(step: Step) -> str:
    return f" in subgraph {step.ns!r}" if step.ns else ""
