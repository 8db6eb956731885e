"""Dataclasses, pydantic models, named tuples and enums: taken apart and rebuilt field by field.

No constructor, validator or `__setattr__` runs. A field that the class has gained since the row was
written gets its default.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from enum import Flag
from functools import lru_cache
from types import MemberDescriptorType
from typing import Any, Final

from ormsgpack import Ext

from stepwell._codec.classes import class_name
from stepwell._codec.shapes import Shape
from stepwell._codec.wire import DATACLASS, ENUM, MODEL, NAMED_TUPLE, Builder, Refusal, Writer
from stepwell.errors import UnknownTypeError

_MODEL_SLOTS: Final = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_DICT_OR_NONE: Final = (dict, type(None))
_NOT_DICTS: Final = "a model's extras and private attributes must be dicts"
_SHAPES_PER_CLASS: Final = 256


def slots_of(cls: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(cls.__mro__)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    }


def _require_plain_layout(cls: type) -> None:
    try:
        object.__new__(cls)
    except TypeError:
        raise Refusal(
            f"{cls.__qualname__} extends a built-in type, so its fields are not all of it"
        ) from None


def _new_fields(shape: Shape, declared: Iterable[str]) -> list[str]:
    return [name for name in declared if name not in shape.fields and name not in shape.unset]


def is_current(cls: Any, code: int, shape: Shape) -> bool:
    """Whether rows of this shape surely load as they are, and would be written again so."""
    if shape.name != class_name(cls):
        return False
    if code == MODEL:
        return not _new_fields(shape, [*cls.model_fields, *cls.__private_attributes__])
    if code == DATACLASS:
        return {field.name for field in dataclasses.fields(cls)} == {*shape.fields, *shape.unset}
    return code == ENUM or tuple(shape.fields) == cls._fields


def _no_default(shape: Shape, field: str) -> UnknownTypeError:
    return UnknownTypeError(
        f"A stored {shape.name!r} has no value for the new field {field!r}; give it a default"
    )


# Dataclasses


def _dataclass_writer(cls: type) -> Writer:
    _require_plain_layout(cls)
    slots, has_dict = slots_of(cls), bool(cls.__dictoffset__)
    declared = [field.name for field in dataclasses.fields(cls)]

    @lru_cache(_SHAPES_PER_CLASS)
    def marker(*names: str) -> Ext:
        unset = [name for name in declared if name not in names]
        return Shape(class_name(cls), names, (), unset).marker(DATACLASS)

    def write(value: Any) -> tuple[Ext, Iterable[Any]]:
        state = value.__dict__ if has_dict else {}
        if slots or "__orig_class__" in state:
            state = state.copy()
            state.pop("__orig_class__", None)  # Left by `Box[int](...)`, for type checkers.
            for name, slot in slots.items():
                try:
                    state[name] = slot.__get__(value)
                except AttributeError:
                    continue
        return marker(*state), state.values()

    return write


def _dataclass_builder(cls: Any, shape: Shape) -> Builder:
    slots, has_dict = slots_of(cls), bool(cls.__dictoffset__)
    declared = {field.name: field for field in dataclasses.fields(cls)}
    added = {name: _default_of(declared[name], shape) for name in _new_fields(shape, declared)}
    name_parts = _part_namer(shape.fields)

    def build(row: list[Any]) -> Any:
        state = name_parts(row)
        for name, default in added.items():
            state[name] = default()
        value = object.__new__(cls)
        for name, slot in slots.items():
            if name in state:
                slot.__set__(value, state.pop(name))
        if has_dict:
            object.__setattr__(value, "__dict__", state)
        return value

    return build


def _default_of(field: dataclasses.Field[Any], shape: Shape) -> Callable[[], Any]:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory
    default = field.default
    if default is dataclasses.MISSING:
        raise _no_default(shape, field.name)
    if type(default).__module__ == "pydantic.fields":  # `Field(...)` in a pydantic dataclass.
        if default.is_required():
            raise _no_default(shape, field.name)
        return lambda: default.get_default(call_default_factory=True)
    return lambda: default


# Pydantic models: the fields, then the extras, then the private attributes.


def _model_writer(cls: Any) -> Writer:
    _require_plain_layout(cls)
    if own_slots := slots_of(cls).keys() - _MODEL_SLOTS:
        raise Refusal(f"the model {cls.__qualname__} has slots of its own: {sorted(own_slots)}")
    declared = [*cls.model_fields, *cls.__private_attributes__]

    @lru_cache(_SHAPES_PER_CLASS)
    def marker(given: frozenset[str], private: tuple[str, ...], *names: str) -> Ext:
        unset = [name for name in declared if name not in names and name not in private]
        return Shape(class_name(cls), names, sorted(given), unset).marker(MODEL)

    def write(value: Any) -> tuple[Ext, Iterable[Any]]:
        state, private = value.__dict__, value.__pydantic_private__
        given, extra = frozenset(value.__pydantic_fields_set__), value.__pydantic_extra__
        if type(extra) not in _DICT_OR_NONE or type(private) not in _DICT_OR_NONE:
            raise Refusal(f"in {cls.__qualname__}, {_NOT_DICTS}")
        return (
            marker(given, tuple(private) if private else (), *state),
            (*state.values(), extra, private),
        )

    return write


def _model_builder(cls: Any, shape: Shape) -> Builder:
    from pydantic import BaseModel

    set_state, set_given, set_extra, set_private = (
        vars(BaseModel)[slot].__set__ for slot in ("__dict__", *_MODEL_SLOTS)
    )
    name_parts, given, new = _part_namer(shape.fields, 2), set(shape.given).copy, object.__new__

    def build(row: list[Any]) -> Any:
        value, extra, private = new(cls), row[-2], row[-1]
        if type(extra) not in _DICT_OR_NONE or type(private) not in _DICT_OR_NONE:
            raise ValueError(_NOT_DICTS)
        set_state(value, name_parts(row))
        set_given(value, given())
        set_extra(value, extra)
        set_private(value, private)
        return value

    added = {name: cls.model_fields[name] for name in _new_fields(shape, cls.model_fields)}
    private = _new_fields(shape, cls.__private_attributes__)
    if not added and not private:
        return build
    return lambda row: _fill_model(build(row), shape, added, private)


def _fill_model(value: Any, shape: Shape, added: dict[str, Any], private: list[str]) -> Any:
    from pydantic_core import PydanticUndefined

    state, extra = value.__dict__, value.__pydantic_extra__ or {}
    # A RootModel reads these two from its `__dict__`, which has not been checked.
    if type(extra) is not dict or type(value.__pydantic_private__) not in _DICT_OR_NONE:
        raise ValueError(_NOT_DICTS)
    for name, field in added.items():
        if name in extra:
            state[name] = extra.pop(name)
        elif field.is_required():
            raise _no_default(shape, name)
        else:
            state[name] = field.get_default(call_default_factory=True, validated_data=state)
    if private and value.__pydantic_private__ is None:
        object.__setattr__(value, "__pydantic_private__", {})
    for name in private:
        if name not in value.__pydantic_private__:
            attribute = value.__private_attributes__[name]
            default = (attribute.default_factory or attribute.get_default)()
            if default is not PydanticUndefined:
                value.__pydantic_private__[name] = default
    return value


def _part_namer(names: Sequence[str], spare: int = 0) -> Callable[[list[Any]], dict[str, Any]]:
    """A function from a row, which ends in `spare` other parts, to a dict of its fields."""
    return _namer_factory(len(names), spare)(*names)  # type: ignore[no-any-return]


@lru_cache(128)
def _namer_factory(count: int, spare: int) -> Any:
    # A dict display is three times as fast as dict(zip(...)). The source depends on the two
    # counts alone: stored names reach it only as arguments.
    keys = [f"k{index}" for index in range(count)]
    source = (
        f"def factory({', '.join(keys)}):\n"
        f" def name_parts(row):\n"
        f"  [_, {''.join(f'v{key}, ' for key in keys)}{'_, ' * spare}] = row\n"
        f"  return {{{', '.join(f'{key}: v{key}' for key in keys)}}}\n"
        f" return name_parts"
    )
    namespace: dict[str, Any] = {}
    exec(source, namespace)
    return namespace["factory"]


# Named tuples and enums


def _named_tuple_writer(cls: Any) -> Writer:
    marker = Shape(class_name(cls), cls._fields).marker(NAMED_TUPLE)

    def write(value: Any) -> tuple[Ext, Iterable[Any]]:
        if getattr(value, "__dict__", None) or tuple.__len__(value) != len(cls._fields):
            raise Refusal(f"this {cls.__qualname__} holds more than its fields")
        return marker, tuple.__iter__(value)

    return write


def _named_tuple_builder(cls: Any, shape: Shape) -> Builder:
    defaults, name_parts = getattr(cls, "_field_defaults", {}), _part_namer(shape.fields)
    for name in _new_fields(shape, cls._fields):
        if name not in defaults:
            raise _no_default(shape, name)
    return lambda row: tuple.__new__(cls, map((defaults | name_parts(row)).get, cls._fields))


def _enum_writer(cls: Any) -> Writer:
    marker, members = Shape(class_name(cls)).marker(ENUM), cls.__members__

    def write(member: Any) -> tuple[Ext, Iterable[Any]]:
        if members.get(member._name_) is member:
            return marker, (member._name_,)
        if isinstance(member, Flag):
            return marker, (member._value_,)
        raise Refusal(f"{member!r} is not one of the members that {cls.__qualname__} defines")

    return write


def _enum_builder(cls: Any, shape: Shape) -> Builder:
    members = cls.__members__

    def build(row: list[Any]) -> Any:
        _, name = row
        if type(name) is int and issubclass(cls, Flag):
            return cls(name)
        if name not in members:
            raise UnknownTypeError(f"The enum {shape.name!r} no longer has the member {name!r}")
        return members[name]

    return build


FAMILIES: Final[dict[int, tuple[Callable[[Any], Writer], Callable[[Any, Shape], Builder]]]] = {
    DATACLASS: (_dataclass_writer, _dataclass_builder),
    MODEL: (_model_writer, _model_builder),
    NAMED_TUPLE: (_named_tuple_writer, _named_tuple_builder),
    ENUM: (_enum_writer, _enum_builder),
}
