"""Stored values get their classes back, or their thread is refused."""

import collections
import dataclasses
import datetime
import decimal
import enum
import ipaddress
import pathlib
import re
import sys
import types
import uuid
import zoneinfo
from typing import Any, TypedDict

import numpy
import pydantic
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from stepwell.errors import FormatVersionError


class State(TypedDict):
    value: Any


@dataclasses.dataclass
class Box:
    content: Any
    size: int = dataclasses.field(init=False, default=0)


class Colour(enum.Enum):
    RED = "red"


class Line(pydantic.BaseModel):
    unit_price: decimal.Decimal = pydantic.Field(alias="unitPrice")


class Order(pydantic.BaseModel, extra="forbid"):
    lines: list[Line]
    colour: Colour

    @pydantic.computed_field
    def count(self) -> int:
        return len(self.lines)


Point = collections.namedtuple("Point", "x y")


def keeper(lib, state=State):
    graph = lib.StateGraph(state).add_node("a", lambda state: None)
    return graph.add_edge("__start__", "a").compile(lib.saver)


def write(database, thread, value):
    keeper(database.library("langgraph")).invoke({"value": value}, thread)
    return keeper(database.library("stepwell"))


def every_kind(lib):
    now = datetime.datetime(2026, 1, 2, 3, 4, 5, 6, datetime.UTC)
    box = Box(lib.Send("node", {"colour": Colour.RED}, timeout=3))
    box.size = 4
    store = __import__(f"{lib.package}.store.base", fromlist=["Item"])
    return [
        *(None, b"\0", 1.0, {(1, 2): {3}}, frozenset("a"), collections.deque([1]), Point(1, 2)),
        *(now, now.date(), now.timetz(), now - now, zoneinfo.ZoneInfo("Europe/Paris")),
        *(decimal.Decimal("1.10"), uuid.UUID(int=7), pathlib.Path("/a/b"), re.compile("a", re.I)),
        *(ipaddress.ip_network("10.0.0.0/8"), pydantic.SecretStr("hidden"), Document("text")),
        Order(lines=[Line(unitPrice="2.50")], colour=Colour.RED),
        AIMessage("hi", id="1", tool_calls=[{"name": "t", "args": {"a": 1}, "id": "c"}]),
        ToolMessage("done", id="2", tool_call_id="c", artifact={"rows": [1]}),
        RemoveMessage("3"),
        box,
        lib.Command(update={"log": lib.Overwrite([1])}, goto=[lib.Send("node", 1)]),
        lib.Interrupt("question", "id"),
        store.Item(namespace=("a",), key="k", value={"v": 1}, created_at=now, updated_at=now),
    ]


def test_every_kind_of_value_has_its_class(database, thread):
    graph = write(database, thread, every_kind(database.library("langgraph")))
    assert database.copy(thread, graph).reason == ""
    found, expected = (
        graph.get_state(thread).values["value"],
        every_kind(database.library("stepwell")),
    )
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))
    assert not found[-3].has_answer


def test_arrays(database, thread):
    array = numpy.asfortranarray(numpy.arange(6, dtype="float32").reshape(2, 3))
    graph = write(database, thread, array)
    database.copy(thread, graph)
    numpy.testing.assert_array_equal(graph.get_state(thread).values["value"], array, strict=True)


def test_local_class_is_found_in_the_schema(database, thread):
    @dataclasses.dataclass
    class Local:
        number: int

    write(database, thread, Local(1))
    graph = keeper(database.library("stepwell"), TypedDict("Typed", {"value": Local}))
    database.copy(thread, graph)
    assert graph.get_state(thread).values == {"value": Local(1)}


@pytest.fixture
def models(monkeypatch):
    module = types.ModuleType(f"models_{uuid.uuid4().hex}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module


def test_class_that_is_gone_refuses_the_thread_unless_taken_as_data(database, thread, models):
    gone = pydantic.create_model("Gone", number=(int, ...), __module__=models.__name__)
    graph = write(database, thread, [Box(gone(number=1))])
    gone.__qualname__ = gone.__name__ = "Renamed"

    outcome = database.copy(thread, graph)
    assert outcome.status == "refused"
    assert f"--as-data {models.__name__}.Gone" in outcome.reason
    with pytest.raises(FormatVersionError, match="stepwell import"):
        graph.get_state(thread)

    assert database.copy(thread, graph, as_data=[f"{models.__name__}.Gone"]).status == "imported"
    assert graph.get_state(thread).values == {"value": [Box({"number": 1})]}


def test_class_that_no_longer_fits_is_named_without_quoting_the_data(database, thread, models):
    old = pydantic.create_model("User", name=(str, ...), __module__=models.__name__)
    graph = write(database, thread, old(name="private"))
    models.User = pydantic.create_model("User", name=(int, ...), __module__=models.__name__)
    reason = database.copy(thread, graph).reason
    assert "User does not fit the class as it is now (name: " in reason
    assert "private" not in reason


def test_stored_name_is_never_imported(database, thread, tmp_path, monkeypatch):
    (tmp_path / "never_loaded.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    thing = dataclasses.make_dataclass("Thing", [])
    thing.__module__ = "never_loaded"
    graph = write(database, thread, thing())
    thing.__qualname__ = "Renamed"
    assert "never_loaded.Thing" in database.copy(thread, graph).reason
    assert "never_loaded" not in sys.modules


def test_pickle_is_refused(database, thread):
    old = database.library("langgraph")
    old.saver.serde = JsonPlusSerializer(pickle_fallback=True)
    keeper(old).invoke({"value": [range(3)]}, thread)
    assert "'pickle'" in database.copy(thread, keeper(database.library("stepwell"))).reason


def test_encrypted_thread_needs_its_key(database, thread, monkeypatch):
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    old = database.library("langgraph")
    old.saver.serde = EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)
    keeper(old).invoke({"value": [Colour.RED]}, thread)
    graph = keeper(database.library("stepwell"))
    assert "LANGGRAPH_AES_KEY" in database.copy(thread, graph).reason
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "x" * 16)
    assert "MAC check failed" in database.copy(thread, graph).reason
    monkeypatch.setenv("LANGGRAPH_AES_KEY", "k" * 16)
    database.copy(thread, graph)
    assert graph.get_state(thread).values == {"value": [Colour.RED]}


def test_damaged_value_is_refused(own_database, thread):
    graph = write(own_database, thread, [1])
    own_database.sql(
        r"UPDATE checkpoint_blobs SET blob = '\x93'"
        if own_database.is_postgres
        else "UPDATE checkpoints SET checkpoint = substr(checkpoint, 1, 30)"
    )
    assert "damaged" in own_database.copy(thread, graph).reason
