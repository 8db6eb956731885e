"""Finding classes again, classes that have changed, and rows that cannot be trusted."""

import enum
import subprocess
import sys
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, NamedTuple, TypedDict

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ormsgpack import Ext, packb

from codec.samples import EXAMPLES, conversation
from stepwell._codec import Codec, describe, register_type, unpack
from stepwell._codec.wire import DATACLASS, ENUM, MODEL, NAMED_TUPLE, REGISTERED
from stepwell.errors import CorruptDataError, StorageError, UnknownTypeError, UnsavableValueError


def reload_as(value, cls):
    """Load `value` as a later release would, in which its class has become `cls`."""
    cls.__module__, cls.__qualname__ = type(value).__module__, type(value).__qualname__
    return Codec(schemas=[cls]).decode(Codec().encode(value, "key"))


def local_class():
    @dataclass
    class Item:
        number: int

    return Item


def test_the_class_last_encoded_wins_among_namesakes():
    codec, first, second = Codec(), local_class(), local_class()
    for cls in (first, second, first):
        assert type(codec.decode(codec.encode(cls(1), "key"))) is cls


def test_the_schema_wins_over_the_class_last_encoded():
    declared, other = local_class(), local_class()

    class Order(pydantic.BaseModel):
        items: dict[str, declared | None]

    class State(TypedDict):
        orders: Annotated[list[Order], max]
        unresolvable: "Elsewhere"  # noqa: F821

    assert type(Codec(schemas=[State]).decode(Codec().encode(other(1), "key"))) is declared


def test_another_process_finds_the_classes_it_has_loaded():
    prelude = """
import sys, dataclasses, typing, pydantic
from stepwell._codec import Codec
def make():
    @dataclasses.dataclass(slots=True)
    class Local:
        number: int
    return Local
Local, T = make(), typing.TypeVar("T")
class Box(pydantic.BaseModel, typing.Generic[T]):
    item: T
def value():
    return [Local(1), Box[int](item=1)]
"""
    write = "sys.stdout.buffer.write(Codec().encode(value(), 'key'))"
    read = """
loaded = Codec().decode(sys.stdin.buffer.read())
print(loaded == value(), type(loaded[1]) is Box[int])
"""
    data = subprocess.check_output([sys.executable, "-c", prelude + write])
    output = subprocess.check_output([sys.executable, "-c", prelude + read], input=data)
    assert output.split() == [b"True", b"True"]


def test_messages_load_in_a_process_that_has_not_imported_them():
    script = (
        "import sys; from stepwell._codec import Codec;"
        "print(Codec().decode(sys.stdin.buffer.read())[1].tool_calls[0]['name'])"
    )
    data = Codec().encode(conversation(1), "key")
    assert subprocess.check_output([sys.executable, "-c", script], input=data).strip() == b"search"


@pytest.mark.parametrize("slots", [False, True])
def test_a_dataclass_gains_fields_with_defaults(slots):
    old = make_dataclass("Old", ["kept", "dropped"], slots=slots)
    fields = ["kept", ("count", int, 3), ("tags", list, field(default_factory=list))]
    new = make_dataclass("New", fields, slots=slots)
    assert reload_as(old(1, 2), new) == new(1, 3, [])
    with pytest.raises(UnknownTypeError, match=r"Old.*'needed'"):
        reload_as(old(1, 2), make_dataclass("New", ["kept", "needed"], slots=slots))


def test_a_model_gains_fields_with_defaults():
    class Old(pydantic.BaseModel, extra="allow"):
        kept: int

    class New(pydantic.BaseModel, extra="allow"):
        kept: int
        promoted: int = 0
        tags: list[str] = ["new"]
        double: int = pydantic.Field(default_factory=lambda fields: fields["kept"] * 2)
        _cache: dict = pydantic.PrivateAttr(default_factory=dict)

    class Strict(pydantic.BaseModel):
        needed: int

    loaded = reload_as(Old(kept=1, promoted=7), New)
    assert loaded == New(kept=1, promoted=7)
    assert loaded.model_fields_set == {"kept", "promoted"}
    assert loaded.tags is not New.model_fields["tags"].default
    with pytest.raises(UnknownTypeError, match="'needed'"):
        reload_as(Old(kept=1), Strict)


def test_a_named_tuple_gains_fields_and_may_reorder_them():
    class Old(NamedTuple):
        x: int
        y: int

    class New(NamedTuple):
        y: int
        x: int
        z: int = 9

    assert reload_as(Old(1, 2), New) == New(x=1, y=2)


def test_a_lost_enum_member_or_a_changed_kind_is_named():
    member = enum.Enum("Size", "SMALL LARGE").LARGE
    with pytest.raises(UnknownTypeError, match=r"Size.*LARGE"):
        reload_as(member, enum.Enum("Size", "SMALL"))
    with pytest.raises(UnknownTypeError, match=r"Size.*kind of class"):
        reload_as(member, local_class())


def test_loading_runs_no_constructor_or_hook():
    calls = []

    @dataclass
    class Noisy:
        number: int

        def __post_init__(self):
            calls.append("init")

        def __setattr__(self, name, value):
            calls.append("set")
            super().__setattr__(name, value)

    data = Codec().encode(Noisy(1), "key")
    calls.clear()
    assert Codec().decode(data).number == 1
    assert calls == []


@pytest.mark.parametrize("code", [DATACLASS, MODEL, NAMED_TUPLE, ENUM, REGISTERED])
@pytest.mark.parametrize("name", ["this:s", "builtins:print", "argparse:Namespace"])
def test_a_row_cannot_import_or_call_by_name(code, name, capsys):
    with pytest.raises(UnknownTypeError, match=name):
        Codec().decode(packb([Ext(code, packb([name, ["a"]])), "argument"]))
    assert "this" not in sys.modules
    assert capsys.readouterr().out == ""


def test_stored_field_names_are_never_source_code():
    cls, name = local_class(), "'}; 1 / 0 #\n"
    value = cls(1)
    setattr(value, name, 2)
    assert vars(Codec().decode(Codec().encode(value, "key"))) == {"number": 1, name: 2}


def test_registered_types():
    class Money:
        def __init__(self, amount):
            self.amount = amount

    codec = Codec()
    with pytest.raises(UnsavableValueError, match=r"Money.*register_type"):
        codec.encode(Money(1), "key")
    register_type(Money, lambda money: (money.amount,), lambda row: Money(1 / row[0]), name="money")
    data = codec.encode([Money(2)], "key")
    assert codec.decode(data)[0].amount == 0.5
    assert describe(data) == [{"$type": "money", "value": [2]}]
    with pytest.raises(UnknownTypeError, match=r"'money'.*ZeroDivisionError"):
        codec.decode(codec.encode(Money(0), "key"))
    with pytest.raises(UnsavableValueError, match=r"'key'.*Money.*AttributeError"):
        codec.encode(object.__new__(Money), "key")
    with pytest.raises(ValueError, match="already registered"):
        register_type(local_class(), str, str, name="money")
    with pytest.raises(ValueError, match="built into"):
        register_type(dict, str, str)


def test_truncated_or_extended_bytes_raise():
    codec = Codec()
    for value in EXAMPLES:
        data = codec.encode(value, "key")
        for damaged in [*(data[:end] for end in range(len(data))), data + b"\0"]:
            with pytest.raises(StorageError):
                codec.decode(damaged)
    with pytest.raises(CorruptDataError):
        unpack(b"\x92\x01")


def test_a_model_with_damaged_private_attributes_raises():
    data = Codec().encode(conversation(1)[0], "key")
    with pytest.raises(CorruptDataError, match="private"):
        Codec().decode(data[:-1] + Codec().encode(range(2**60), "key"))


MARKER = Ext(0, b"")


@pytest.mark.parametrize(
    "tree",
    [MARKER, [1, MARKER], {"a": MARKER}, [MARKER, MARKER], [[MARKER, MARKER], 1], [Ext(99, b"")]],
)
def test_misplaced_and_unknown_markers_raise(tree):
    for read in (Codec().decode, describe):
        with pytest.raises(CorruptDataError):
            read(packb(tree))


@pytest.mark.filterwarnings("ignore")  # Altered patterns and dtypes may be deprecated ones.
@settings(derandomize=True, max_examples=1000, deadline=None, database=None)
@given(st.sampled_from(range(len(EXAMPLES))), st.integers(0, 999), st.binary(max_size=3))
def test_altered_bytes_raise_only_storage_errors(example, place, patch):
    data = bytearray(Codec().encode(EXAMPLES[example], "key"))
    place %= len(data)
    data[place : place + 1] = patch
    for read in (Codec().decode, describe):
        try:
            read(bytes(data))
        except Exception as error:
            assert isinstance(error, StorageError)
