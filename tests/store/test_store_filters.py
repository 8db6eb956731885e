import operator
import random
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction

import pytest

from stepwell.store.base import PutOp
from stepwell.store.memory import InMemoryStore

LONG = "x" * 32
NUMBERS = [0, -0.0, 1, 1.0, -1, 8, 70, 0.1, Decimal("0.1"), Fraction(1, 2), 0.5, 2**60, 2**60 + 1]
NUMBERS += [10**400, -(10**400), float("inf"), -2.5]
TEXTS = ["", "a", "ab", "a\0", "a\0b", "b", "8", "é", "\ud800", "\U0001f600", "t", "\xff"]
TEXTS += [LONG, LONG + "a", LONG + "b", LONG[1:] + "é"]
OTHERS = [None, True, False, float("nan"), [], [1], [True], ["a", [1.0]], {}]
FIELDS = ["a", "b", "a.b", "é'"]
ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


class Colour(StrEnum):
    RED = "red"


# The definition in docs/store.md, written without the product's code.


def kind(value):
    return "number" if type(value) in (int, float, Decimal, Fraction) else type(value)


def same(left, right):
    if kind(left) != kind(right):
        return False
    if type(left) is list:
        return len(left) == len(right) and all(map(same, left, right))
    if type(left) is dict:
        return set(left) == set(right) and all(same(left[key], right[key]) for key in left)
    return left == right


def field(value, name):
    if type(value) is not dict:
        return None
    if name in value or "." not in name:
        return value.get(name)
    first, rest = name.split(".", 1)
    return field(value.get(first), rest)


def holds(value, name, operand):
    if name in ("$eq", "$ne"):
        return same(value, operand) == (name == "$eq")
    if name == "$in":
        return any(same(value, option) for option in operand)
    if name in ORDERINGS:
        comparable = kind(value) == kind(operand) and value == value
        return comparable and ORDERINGS[name](value, operand)
    return passes(field(value, name), operand)


def passes(value, condition):
    if type(condition) is not dict:
        return same(value, condition)
    if not condition:
        return type(value) is dict
    return all(holds(value, name, operand) for name, operand in condition.items())


def some_value(rng, depth=0):
    if depth < 2 and rng.random() < 0.25:
        return some_object(rng, depth + 1)
    return rng.choice(rng.choice([NUMBERS, TEXTS, OTHERS]))


def some_object(rng, depth=0):
    return {name: some_value(rng, depth) for name in FIELDS if rng.random() < 0.6}


def some_condition(rng, depth):
    name = rng.choice(["plain", "nested", "$eq", "$ne", "$in", *ORDERINGS])
    if name == "nested" and depth < 2:
        return some_filter(rng, depth + 1)
    if name == "$in":
        return {name: [some_value(rng) for _ in range(rng.randrange(6))]}
    if name in ORDERINGS:
        pool = rng.choice([NUMBERS, TEXTS])
        return {name: rng.choice(pool) for name in [name, rng.choice(list(ORDERINGS))]}
    return {name: some_value(rng)} if name.startswith("$") else some_value(rng, 2)


def some_filter(rng, depth=0):
    return {name: some_condition(rng, depth) for name in rng.sample(FIELDS, rng.choice([1, 1, 2]))}


def test_every_backend_agrees_with_the_definition(open_store):
    store, rng = open_store(), random.Random(5)
    values = [some_object(rng) for _ in range(120)]
    for value in values[::10]:
        value.update({f"padding{n}": n for n in range(100)})  # Too many fields for a sketch.
    store.batch([PutOp(("n", str(n % 3)), str(n), value) for n, value in enumerate(values)])
    answered = 0
    for _ in range(300):
        filter = some_filter(rng)
        offset, limit = rng.choice([(0, 200), (0, 200), (0, 3), (2, 4)])
        expected = [str(n) for n in reversed(range(120)) if passes(values[n], filter)]
        found = store.search(("n",), filter=filter, limit=limit, offset=offset)
        assert [item.key for item in found] == expected[offset : offset + limit], ascii(filter)
        answered += bool(found)
    assert answered > 100  # Or the filters were too strict to show much.


def test_every_scalar_orders_and_equals_every_other(store):
    values = NUMBERS + TEXTS
    store.batch([PutOp(("n",), str(n), {"v": value}) for n, value in enumerate(values)])
    for name in "$eq", *ORDERINGS:
        for operand in values:
            found = store.search(("n",), filter={"v": {name: operand}}, limit=100)
            expected = {str(n) for n, value in enumerate(values) if holds(value, name, operand)}
            assert {item.key for item in found} == expected, ascii((name, operand))


def test_richer_types(store):
    import numpy as np

    when = datetime(2026, 1, 1, tzinfo=UTC)
    value = {"colour": Colour.RED, "at": when, "pair": (1, 2), "array": np.ones(3)}
    store.put(("n",), "k", value)
    for filter in {"colour": "red"}, {"at": {"$gte": when}}, {"pair": [1, 2]}, {"at": when}:
        assert store.search(("n",), filter=filter)
    for filter in {"at": {"$gt": datetime(2020, 1, 1)}}, {"array": 1}, {"array": [1, 1, 1]}:
        assert not store.search(("n",), filter=filter)


def test_a_match_behind_many_near_misses_is_found(store):
    store.batch([PutOp(("n",), str(n), {"id": 2**70 + n}) for n in range(700)])
    assert [item.key for item in store.search(("n",), filter={"id": 2**70})] == ["0"]


@pytest.mark.parametrize(
    ("filter", "text"),
    [
        ({"a": {"$like": "x"}}, "Unsupported operator '\\$like'"),
        ({"$or": []}, "Unsupported operator"),
        ({"$gt": 1}, "needs a field"),
        ({"a": {"$in": "abc"}}, "takes a list"),
        ({"a": {"$gt": None}}, "takes a number"),
    ],
)
def test_a_bad_filter_is_an_error_even_in_an_empty_store(filter, text):
    with pytest.raises(ValueError, match=text):
        InMemoryStore().search(("n",), filter=filter)
