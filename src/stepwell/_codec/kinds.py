"""Chooses the writer for a class and the builder for a marker, and remembers the choice."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Final, NamedTuple, TypeVar

from stepwell._codec.classes import ClassFinder, class_name, family, last_encoded
from stepwell._codec.objects import FAMILIES, is_current
from stepwell._codec.shapes import Shape
from stepwell._codec.standard import standard_builder, standard_code, standard_writer
from stepwell._codec.wire import DATACLASS, REGISTERED, Builder, Refusal, Writer
from stepwell.errors import UnknownTypeError

T = TypeVar("T")

_MOST_BUILDERS: Final = 4096


class _Registration(NamedTuple):
    name: str
    encode: Callable[[Any], Any]


registered: Final[dict[type, _Registration]] = {}
_decoders: Final[dict[str, Callable[[Any], Any]]] = {}

writers: Final[dict[type, Writer]] = {}
"""Holds one class per name, so encoding a namesake goes through `find_writer` again."""


class Names:
    version = 0
    """Goes up when a stored name may have come to mean another class."""


def register_type(
    cls: type[T],
    encode: Callable[[T], Any],
    decode: Callable[[Any], T],
    *,
    name: str | None = None,
) -> None:
    """Let instances of exactly `cls` be saved.

    `encode` turns one into any savable value and `decode` turns that back. `name` stands for the
    class in storage; it defaults to the module and qualified name.
    """
    if not isinstance(cls, type) or not callable(encode) or not callable(decode):
        raise TypeError("register_type takes a class, an encode function and a decode function")
    if cls in (str, int, float, bool, type(None), bytes, list, dict, tuple, set, frozenset):
        raise ValueError(f"{cls.__name__} is built into the encoding and cannot be registered")
    name = name or class_name(cls)
    for other, registration in registered.items():
        if registration.name == name and class_name(other) != class_name(cls):
            raise ValueError(f"The name {name!r} is already registered for {class_name(other)}")
    registered[cls] = _Registration(name, encode)
    _decoders[name] = decode
    writers.pop(cls, None)
    Names.version += 1


def find_writer(cls: type) -> Writer:
    if cls in registered:
        writer = _registered_writer(*registered[cls])
    elif (code := standard_code(cls)) is not None:
        writer = standard_writer(code)
    elif (code := family(cls)) is not None:
        writer = FAMILIES[code][0](cls)
        _note_encoded(cls)
    else:
        raise Refusal(
            f"the type {cls.__module__}.{cls.__qualname__} cannot be stored exactly. Convert the "
            "value, or teach stepwell the type with stepwell.register_type"
        )
    writers[cls] = writer
    return writer


def _registered_writer(name: str, encode: Callable[[Any], Any]) -> Writer:
    marker = Shape(name).marker(REGISTERED)
    return lambda value: (marker, (encode(value),))


def _note_encoded(cls: type) -> None:
    name = class_name(cls)
    previous = last_encoded.get(name)
    if previous is not cls:
        last_encoded[name] = cls
        if previous is not None:
            writers.pop(previous, None)
        Names.version += 1


class Builders(dict[tuple[int, bytes], Builder]):
    """The builder for each marker that one graph has met."""

    def __init__(self, schemas: Iterable[Any]) -> None:
        self._classes = ClassFinder(schemas)
        self.has_adapted = False
        self.version = Names.version

    def forget(self) -> None:
        self.version = Names.version
        self.clear()

    def __missing__(self, marker: tuple[int, bytes]) -> Builder:
        if len(self) >= _MOST_BUILDERS:
            self.clear()
        builder = self[marker] = self._make(*marker)
        return builder

    def _make(self, code: int, payload: bytes) -> Builder:
        if code < DATACLASS and not payload:
            return standard_builder(code)
        shape = Shape.read(payload)
        if code == REGISTERED:
            return _registered_builder(shape.name)
        if code not in FAMILIES:
            raise ValueError(f"unknown marker {code}")
        cls = self._classes.find(shape.name)
        if family(cls) != code:
            raise UnknownTypeError(f"{shape.name!r} is not the kind of class it was when stored")
        if not is_current(cls, code, shape):
            self.has_adapted = True
        return FAMILIES[code][1](cls, shape)


def _registered_builder(name: str) -> Builder:
    if name not in _decoders:
        raise UnknownTypeError(
            f"A stored value has the type {name!r}; call stepwell.register_type for it first"
        )
    decode = _decoders[name]

    def build(row: list[Any]) -> Any:
        _, part = row
        try:
            return decode(part)
        except Exception as error:
            raise UnknownTypeError(
                f"The decode function registered for {name!r} failed: {error!r}"
            ) from error

    return build
