"""Values of every supported type, and a comparison that is stricter than `==`."""

import collections
import datetime as dt
import enum
import ipaddress
import pathlib
import re
import struct
import types
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
from hypothesis import strategies as st
from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
)

from stepwell._values import Command, Interrupt, Overwrite, Send

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    ONE = 1


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: Any
    y: Any = 0


@dataclass
class Job:
    name: Any
    tries: Any = field(init=False, default=0)


@dataclass(frozen=True, slots=True)
class Frozen:
    item: Any


@dataclass(slots=True)
class Slotted:
    first: Any
    second: Any = None


class Open(pydantic.BaseModel, extra="allow"):
    item: Any = None
    other: Any = None
    _note: Any = pydantic.PrivateAttr(default_factory=list)


class Price(pydantic.BaseModel):
    cents: Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
    max_calls: int = pydantic.Field(0, alias="maxCalls")


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Numbers(pydantic.RootModel[list[int]]):
    _source: str = "unknown"


@pydantic.dataclasses.dataclass
class Checked:
    count: int


def conversation(turns):
    messages = []
    for turn in range(turns):
        call = {"name": "search", "args": {"page": turn}, "id": f"call-{turn}"}
        messages += [
            HumanMessage(f"question {turn}", id=f"h{turn}"),
            AIMessage("", tool_calls=[call], id=f"c{turn}"),
            ToolMessage(f"finding {turn}", tool_call_id=f"call-{turn}", id=f"t{turn}"),
            AIMessage(f"answer {turn}", id=f"a{turn}"),
        ]
    return messages


BERLIN = ZoneInfo("Europe/Berlin")
EXAMPLES = [
    *(None, True, 1, 1.0, -0.0, float("nan"), float("-inf"), 2**64 - 1, 2**64, -(2**63) - 1),
    *("", "a\0b", "cut \ud83d", "\ud83d\ude00", b"\0", bytearray(b"ab"), 1j, range(1, 2**70, 3)),
    *([], {}, (), set(), frozenset({1}), [(1, [2, (3,)])], [2**80, *range(40)], [0.5] * 40),
    *({1: "a", "1": "b"}, {(4, 5): 1}, {"\udfff": 2**70}, {Colour.RED: 1}, {None: {True: 1.0}}),
    {"nested": [bytearray(b"x")], "mixed": {1, "a", (2,), 2**70}},
    collections.OrderedDict(b=1, a=2),
    collections.Counter(a=0, b=-1),
    collections.defaultdict(list, a=[1]),
    collections.defaultdict(None),
    collections.deque([1], maxlen=3),
    collections.ChainMap({"a": 1}, {"a": 2}),
    *(collections.UserDict(a=1), collections.UserList([1]), collections.UserString("a")),
    types.SimpleNamespace(a=(1,)),
    dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=BERLIN),
    dt.datetime(1, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=2, microseconds=1), "east")),
    pydantic.TypeAdapter(dt.datetime).validate_python("2024-01-01T00:00:00+05:30"),
    *(dt.datetime.max, dt.date(2024, 2, 29), dt.time(1, 2, tzinfo=dt.UTC), dt.timedelta.min),
    *(Decimal("1.10"), Decimal("-sNaN7"), Fraction(2**70, 7), uuid.UUID(int=7)),
    *(re.compile("a+", re.I), re.compile(b"a"), pathlib.Path("/a/\udcff")),
    *(pathlib.PureWindowsPath("C:/a"), pathlib.PurePosixPath("a")),
    *map(ipaddress.ip_address, ("192.0.2.1", "2001:db8::1%2")),
    *map(ipaddress.ip_network, ("192.0.2.0/24", "2001:db8::/32")),
    *map(ipaddress.ip_interface, ("192.0.2.1/24", "2001:db8::1/32")),
    *(pydantic.SecretStr("hunter2"), pydantic.SecretBytes(b"hunter2")),
    AIMessage("hello").text,
    *(pydantic.AnyUrl("s3://bucket/key"), pydantic.HttpUrl("https://example.com/a?b")),
    *(Colour.RED, Level.ONE, Access.READ | Access.WRITE, Access(0), Access(64)),
    *(Point(1, [2]), Job("a"), Frozen((1,)), Slotted([1]), Checked(1)),
    *(Open(item=(1,), more={2}), Price(cents=3, maxCalls=5), Box[int](item=1), Numbers([1])),
    Price.model_construct(),
    *conversation(1),
    *(AIMessageChunk("a", id="1"), RemoveMessage("1"), Document("text", metadata={"page": 1})),
    *(Send("node", {"x": (1,)}, timeout=2), Interrupt("why?", "1"), Overwrite([1])),
    *(Command(resume=None), Command(update={"a": 1}, goto=[Send("node", 1)])),
    *(np.arange(6).reshape(2, 3), np.asfortranarray(np.eye(2, 3)), np.arange(9.0)[::2]),
    *(np.array(1.5), np.zeros((0, 3)), np.array(["a", "bc"]), np.array([1], ">i2")),
    np.array([(1, (2.0, 3.0))], [("a", "u1"), ("b", "f4", (2,))]),
    np.array(["2024-01-01"], "datetime64[D]"),
    *(np.float64(1), np.float32("nan"), np.int8(-1), np.bool_(True), np.str_("a")),
]


def exact(value):
    """A tree that is equal for two values only if they agree in every type, order and field."""
    kind = type(value)
    if kind is float:
        content = struct.pack("d", value)
    elif isinstance(value, enum.Enum):
        content = repr(value)
    elif isinstance(value, set | frozenset):
        content = sorted(map(exact, value), key=ascii)
    elif isinstance(value, dict):
        items = [(exact(key), exact(item)) for key, item in value.items()]
        content = items, getattr(value, "default_factory", None)
    elif isinstance(value, list | tuple | collections.deque):
        content = list(map(exact, value)), getattr(value, "maxlen", None)
    elif isinstance(value, np.ndarray | np.generic):
        content = value.dtype, value.shape, value.tobytes(), value.flags.fnc
    elif isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        content = value.get_secret_value()
    elif isinstance(value, pydantic.BaseModel):
        hidden = value.model_fields_set, value.model_extra, value.__pydantic_private__
        content = exact((vars(value), *hidden))
    elif hasattr(value, "__dataclass_fields__"):
        slots = [getattr(value, name, "unset") for name in getattr(kind, "__slots__", ())]
        content = exact((getattr(value, "__dict__", None), slots))
    else:
        content = ascii(value)
    return kind, content


_text = st.text(st.characters(exclude_categories=()), max_size=8)
_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**70), 2**70),
    st.floats(),
    _text,
    st.binary(max_size=8),
    st.datetimes(timezones=st.sampled_from([None, dt.UTC, BERLIN])),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.sampled_from([Colour.RED, Level.ONE, Access(3), "\ud800"]),
)
_hashable = st.recursive(
    _leaves,
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3) | inner.map(Frozen),
    max_leaves=4,
)
values = st.recursive(
    _hashable | st.sampled_from(EXAMPLES),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.tuples(inner),
        st.sets(_hashable, max_size=4),
        st.dictionaries(_text, inner, max_size=4),
        st.dictionaries(_hashable, inner, max_size=3),
        st.lists(inner, max_size=3).map(collections.deque),
        st.builds(Point, inner, inner),
        st.builds(Job, inner),
        st.builds(Open, item=inner, more=inner),
    ),
    max_leaves=12,
)
