"""Comparing described values, and carrying edits of them back."""

import copy
from collections import deque
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage
from pydantic import SecretStr

from stepwell._codec import Codec, describe
from stepwell._operating.differences import compare
from stepwell._operating.revising import revise

encode = Codec().encode
values = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.0, "", "a"]),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["a", "id"]), inner)
    ),
    max_leaves=10,
)


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class Login:
    user: str
    password: SecretStr


def changes(old, new):
    return list(compare({"k": encode(old, "k")}, {"k": encode(new, "k")}))


def edited(value, change):
    shown = describe(encode(value, "k"))
    return revise(value, shown, change(copy.deepcopy(shown)), "k")


def test_a_sliding_window_differs_only_at_its_ends():
    assert changes(list(range(1000)), list(range(1, 1001))) == [
        {"path": ["k", 0], "old": 0},
        {"path": ["k", 999], "new": 1000},
    ]


def test_differences_that_equality_or_the_description_hides():
    assert changes({"a": [1]}, {"a": [True]}) == [{"path": ["k", "a", 0], "old": 1, "new": True}]
    (change,) = changes(SecretStr("old"), SecretStr("new"))
    assert change["old"] == change["new"] == "**********"


def test_a_message_differs_by_field_unless_it_is_another():
    old = [AIMessage("a", id="1")]
    assert [c["path"] for c in changes(old, [AIMessage("b", id="1")])] == [["k", 0, "content"]]
    assert [c["path"] for c in changes(old, [AIMessage("b", id="2")])] == [["k", 0], ["k", 0]]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(values, values)
def test_any_json_can_be_edited_into_any_other(old, new):
    assert repr(edited(old, lambda _: new)) == repr(new)
    assert bool(changes(old, new)) == (repr(old) != repr(new))


@pytest.mark.parametrize(
    ("value", "change", "expected"),
    [
        ((1, (2, 3)), lambda s: [1, [2, 4]], (1, (2, 4))),
        (deque([1], 2), lambda s: [1, 2], deque([1, 2], 2)),
        ({1, 2}, lambda s: [3], {3}),
        ({1: date(2026, 1, 1)}, lambda s: {"1": "2027-02-03"}, {1: date(2027, 2, 3)}),
        (Decimal("1.10"), lambda s: "2.50", Decimal("2.50")),
        (Size.SMALL, lambda s: s | {"value": "l"}, Size.LARGE),
        (Point(1, 2), lambda s: s | {"y": 5}, Point(1, 5)),
        ([Point(1, 2), Size.SMALL], lambda s: s[::-1], [Size.SMALL, Point(1, 2)]),
        (Login("a", SecretStr("pw")), lambda s: s | {"user": "b"}, Login("b", SecretStr("pw"))),
    ],
)
def test_an_edit_keeps_types_and_secrets(value, change, expected):
    assert encode(edited(value, change), "k") == encode(expected, "k")


def test_messages_can_be_changed_removed_and_added():
    chat = [HumanMessage("hi", id="1"), AIMessage("hello", id="2"), HumanMessage("bye", id="3")]
    result = edited(chat, lambda s: [s[0] | {"content": "hey"}, s[2], s[1] | {"id": "4"}])
    assert result == [HumanMessage("hey", id="1"), chat[2], AIMessage("hello", id="4")]
    assert chat[0].content == "hi"


def test_a_secret_is_never_given_to_the_wrong_item():
    logins = [Login("a", SecretStr("first")), Login("b", SecretStr("second"))]
    assert edited(logins, lambda s: s[1:]) == logins[1:]
    with pytest.raises(ValueError, match="hidden"):
        edited(logins, lambda s: [s[1] | {"user": "c"}])
    with pytest.raises(ValueError, match="hidden"):
        edited([SecretStr("first"), SecretStr("second")], lambda s: s[1:])
    with pytest.raises(ValueError, match="hidden"):
        edited({"old": SecretStr("first")}, lambda s: {"new": s["old"]})


@pytest.mark.parametrize(
    ("value", "change", "complaint"),
    [
        ([], lambda s: [{"$type": "Point", "x": 1}], r"new Point .* k\[0\]"),
        ({"day": date(2026, 1, 1)}, lambda s: {"day": "soon"}, "k.day is a date"),
        (Point(1, 2), lambda s: s | {"z": 3}, "Keep the fields"),
        (b"ab", lambda s: s | {"hex": "00"}, "k is a bytes"),
    ],
)
def test_an_edit_that_cannot_be_exact_is_refused(value, change, complaint):
    with pytest.raises(ValueError, match=complaint):
        edited(value, change)
