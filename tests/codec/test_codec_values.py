"""Values come back exactly, or saving them is refused."""

import collections
import datetime as dt
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import ormsgpack
import pytest
from hypothesis import given, settings

from codec.samples import EXAMPLES, Job, Open, Point, conversation, exact, values
from stepwell._codec import Codec, describe
from stepwell._values import Command, Limits
from stepwell.errors import UnsavableValueError

codec = Codec()
T = TypeVar("T")


def check_round_trip(value):
    data = codec.encode(value, "key")
    loaded = codec.decode(data)
    assert exact(loaded) == exact(value)
    assert codec.encode(loaded, "key") == data
    json.dumps(describe(data), allow_nan=False, ensure_ascii=False).encode()


@pytest.mark.parametrize("value", EXAMPLES, ids=lambda value: type(value).__name__)
def test_each_type_comes_back_exactly(value):
    check_round_trip(value)
    check_round_trip([value, value])
    check_round_trip({"in": [0, (value,)]})


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(values)
def test_any_mixture_comes_back_exactly(value):
    check_round_trip(value)


def test_a_none_answer_is_still_an_answer():
    assert codec.decode(codec.encode(Command(resume=None), "key")).has_answer
    assert not codec.decode(codec.encode(Command(), "key")).has_answer


def test_a_generic_dataclass_may_be_built_through_its_alias():
    @dataclass
    class Wrapper(Generic[T]):
        item: T

    assert codec.decode(codec.encode(Wrapper[int](1), "key")) == Wrapper(1)


def test_loaded_values_share_nothing():
    shared = list(range(200))
    data = codec.encode([shared, shared, *conversation(2), np.zeros(2)], "key")
    first = codec.decode(data)
    first[0].clear()
    first[2].name = "changed"
    first[2].additional_kwargs["a"] = 1
    first[-1][0] = 1
    assert first[1] == shared
    assert (first[6].model_fields_set, first[6].additional_kwargs) == ({"content", "id"}, {})
    assert codec.encode(codec.decode(data), "key") == data


def test_sets_have_the_same_bytes_under_any_hash_seed():
    script = (
        "from stepwell._codec import Codec;"
        "print(Codec().encode({*'abcdefgh', frozenset('xyz'), ('t', 1)}, 'key'))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("item", [(1,), 2**70, "\ud800", Job("a")], ids=ascii)
def test_appending_changes_only_the_header_and_the_tail(item):
    messages = conversation(5)
    assert codec.encode([*messages, item], "key")[3:].startswith(codec.encode(messages, "key")[3:])
    index = {message.id: message for message in messages}
    assert codec.encode(index | {"z": item}, "key")[3:].startswith(codec.encode(index, "key")[3:])


def test_a_message_costs_little_beyond_its_text():
    message = conversation(1)[-1]
    assert len(codec.encode(message, "key")) < len(message.content + message.id) + 35


def test_plain_values_import_nothing_heavy():
    script = (
        "import sys; from stepwell._codec import Codec; c = Codec();"
        "c.decode(c.encode([(1,), {2}, {3: 2**80}], 'key'));"
        "print({'pydantic', 'numpy', 'langchain_core', 'asyncio', 'decimal'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_describe_needs_no_classes_and_hides_secrets():
    from pydantic import SecretStr

    value = {"job": Job(Point(dt.date(2024, 2, 29), {1})), "open": Open(key=SecretStr("hunter2"))}
    assert describe(codec.encode(value, "key")) == {
        "job": {"$type": "Job", "name": {"$type": "Point", "x": "2024-02-29", "y": [1]}},
        "open": {"$type": "Open", "item": None, "other": None, "key": "**********"},
    }
    assert describe(codec.encode({1: "a", "1": "b"}, "key"))["items"] == [[1, "a"], ["1", "b"]]


@dataclass
class Failure(Exception):
    code: int


def labelled():
    counts = collections.Counter()
    counts.label = "lost"
    return counts


REFUSED = [
    *[(type("Custom", (base,), {})(), "Custom") for base in (str, int, float, bytes, tuple)],
    *[(type("Custom", (base,), {})(), "Custom") for base in (list, dict, set, object)],
    (type("Custom", (dt.date,), {})(2024, 1, 1), "Custom"),
    (dt.time(tzinfo=type("Zone", (dt.tzinfo,), {})()), "Zone"),
    ({type("Key", (str,), {})("a"): 1}, "Key"),
    (memoryview(b"a"), "memoryview"),
    (ormsgpack.Ext(1, b""), "Ext"),
    (Job(threading.Lock()), "lock"),
    (len, "builtin_function"),
    (Job, "type"),
    (Failure(1), "Failure"),
    (labelled(), "Counter"),
    (collections.defaultdict(lambda: 1), "defaultdict"),
    (np.array([object()]), "object"),
    (np.ma.array([1]), "MaskedArray"),
    (np.str_("a\0"), "str_"),
]


@pytest.mark.parametrize(("value", "name"), REFUSED, ids=[name for _, name in REFUSED])
def test_what_would_change_is_refused_with_key_place_and_type(value, name):
    with pytest.raises(UnsavableValueError, match=rf"'notes' \(at \['a'\]\[1\]\).*{name}"):
        codec.encode({"a": [0, value]}, "notes")


def nested(wrap, depth):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}, lambda v: (v,), Job])
def test_depth_limit(wrap):
    data = codec.encode(nested(wrap, 200), "key")
    assert codec.encode(codec.decode(data), "key") == data
    with pytest.raises(UnsavableValueError, match=r"'key'.*200 levels \(Limits.depth\)"):
        codec.encode(nested(wrap, 201), "key")


def test_depth_limit_can_be_raised_past_that_of_the_packer():
    roomy, value = Codec(Limits(depth=300)), nested(lambda v: [v], 300)
    assert roomy.decode(roomy.encode(value, "key")) == value


def test_a_shared_part_is_held_to_the_depth_of_each_place():
    part = [list(range(300))]
    with pytest.raises(UnsavableValueError, match=r"Limits\.depth"):
        Codec(Limits(depth=3)).encode([part, [part]], "key")


def test_size_limit_is_exact():
    small = Codec(Limits(value_bytes=100))
    for fits, too_long in [("a" * 98, "a" * 99), (["é" * 48 + "a"], ["é" * 49])]:
        assert len(small.encode(fits, "key")) == 100
        with pytest.raises(UnsavableValueError, match=r"'key'.*100 bytes.*value_bytes"):
            small.encode(too_long, "key")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nested(lambda v: [v, v], 100),
        lambda: nested(lambda v: {"a": v, "b": Job(v)}, 60),
        lambda: ["a" * 2**20] * 100_000,
        lambda: [{"k" * 2**20: 1}] * 100_000,
        lambda: [[0.5] * 100_000] * 100_000,
        lambda: np.broadcast_to(0.0, (10**6, 10**6)),
    ],
)
def test_a_value_that_would_fill_memory_is_refused_before_it_does(make):
    with pytest.raises(UnsavableValueError, match="value_bytes"):
        codec.encode(make(), "key")


def test_cycles_are_named():
    job = Job([])
    job.name.append({"owner": job})
    with pytest.raises(UnsavableValueError, match=r"'key'.*Job is cyclic"):
        codec.encode(job, "key")


class Shouted(str):
    pass


@pytest.mark.parametrize(
    "odd", [bytearray(b"x"), (1,), 2**70, "\ud800", {1: 2}, {b"k": 1}, {"\ud800": 1}, {1.5}]
)
def test_one_odd_value_deep_in_many_plain_records_comes_back_exactly(odd):
    records = [{"id": n, "tags": ["a", {"deep": [n]}]} for n in range(40)]
    records[23]["tags"][1]["deep"] = odd
    for value in (records, {str(n): record for n, record in enumerate(records)}):
        assert repr(Codec().decode(Codec().encode(value, "key"))) == repr(value)


def test_a_key_of_a_str_subclass_among_many_plain_records_is_refused():
    with pytest.raises(UnsavableValueError, match="Shouted"):
        Codec().encode([{"a": 1}] * 40 + [{Shouted("a"): 1}], "key")


def test_many_records_that_repeat_a_long_key_are_refused_before_they_are_packed():
    with pytest.raises(UnsavableValueError, match="value_bytes"):
        Codec().encode([{"k" * 2**24: 1}] * 100_000, "key")
