"""The encoder and decoder that a graph uses."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Final

from ormsgpack import packb

from stepwell._codec.blocks import Shelf
from stepwell._codec.kinds import Builders, Names
from stepwell._codec.lowering import to_bytes, too_large
from stepwell._codec.tracking import Tracker
from stepwell._codec.wire import Builder, Refusal, build, parse
from stepwell._values import Limits
from stepwell.errors import CorruptDataError, StorageError, UnsavableValueError

_SCALARS: Final = frozenset({str, int, float, bool, type(None), bytes})
_LONGEST_PATH: Final = 8
_DEFAULT_LIMITS: Final = Limits()


class Codec:
    """Safe to share between threads. The same content always gives the same bytes."""

    def __init__(self, limits: Limits = _DEFAULT_LIMITS, schemas: Iterable[Any] = ()) -> None:
        self.limits = limits
        self._most_bytes = limits.value_bytes
        self._builders = Builders(schemas)
        self._shelf = Shelf()

    @property
    def has_adapted(self) -> bool:
        """Whether some value may have been loaded into a class that has changed since."""
        return self._builders.has_adapted

    def tracker(self, key: str, slot: Hashable = None) -> Tracker:
        """For a key that is encoded at every step. Runs with equal `slot` load similar values."""
        return Tracker(self, key, self._shelf, slot)

    def encode(self, value: Any, key: str) -> bytes:
        """Raises `UnsavableValueError`, naming `key`, unless `value` will come back exactly."""
        try:
            if type(value) in _SCALARS:
                try:
                    data = packb(value)
                except TypeError:
                    data = to_bytes([value], self.limits)[1:]
            else:
                data = to_bytes(value, self.limits)
            if len(data) > self._most_bytes:
                raise too_large(value, self.limits)
        except Refusal as refusal:
            raise UnsavableValueError(f"Cannot save {_place(key, refusal)}: {refusal}.") from None
        except Exception as error:
            raise UnsavableValueError(
                f"Cannot save {key!r}, of type {type(value).__qualname__}: {error!r}"
            ) from error
        return data

    def decode(self, data: bytes) -> Any:
        """A new value that shares nothing mutable with any other."""
        known = self._builders
        if known.version != Names.version:
            known.forget()
        found: list[Builder] = []
        failures: list[Exception] = []

        def read_marker(code: int, payload: bytes) -> Builder:
            try:
                builder = known[code, payload]
            except Exception as error:
                failures.append(error)  # The parser would replace it with an error of its own.
                raise
            found.append(builder)
            return builder

        try:
            tree = parse(data, read_marker)
            return build(tree, found) if found else tree
        except Exception as error:
            cause = failures[0] if failures else error
            if isinstance(cause, RecursionError):
                raise StorageError(
                    "A stored value is nested too deeply for Python's recursion limit"
                ) from None
            if isinstance(cause, StorageError):
                raise cause from cause.__cause__
            raise CorruptDataError(f"A stored value is damaged: {cause!r}") from cause


def _place(key: str, refusal: Refusal) -> str:
    steps = "".join(f"[{step!r:.40}]" for step in refusal.path[::-1][:_LONGEST_PATH])
    more = "..." if len(refusal.path) > _LONGEST_PATH else ""
    return f"{key!r} (at {steps}{more})" if steps else repr(key)
