import asyncio
import random
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from stepwell.errors import UnsavableValueError
from stepwell.store._sql_search import RECENT_WRITES
from stepwell.store.base import (
    BaseStore,
    GetOp,
    InvalidNamespaceError,
    Item,
    ListNamespacesOp,
    PutOp,
    SearchOp,
)
from stepwell.store.memory import InMemoryStore

NS = ("users", "ada")
AWKWARD = ["a", "a.b", "a_b", "a%", "A", "ab", "a\0", "a\0b", "a\1", "a\1\1", "é", "\ud800", "*"]
AWKWARD += ["ada@example.com", "'; DROP TABLE stepwell_items; --", ":now", "?", "@items", "%s"]


@dataclass
class Point:
    x: int


def keys(items):
    return [item.key for item in items]


def test_values_come_back_exactly(open_store):
    store = open_store()
    value = {"t": (1, {2}), "big": 2**80, "nul": "\0\ud800", "d": Decimal("1.10"), 3: Point(4)}
    store.put(NS, "k", value)
    item = store.get(NS, "k")
    assert (item.namespace, item.key, repr(item.value)) == (NS, "k", repr(value))
    assert store.search(NS) == [item]
    assert store.get(NS, "other") is None


def test_values_are_copies_both_ways(store):
    value = {"tags": ["a"]}
    store.put(NS, "k", value)
    value["tags"].append("after put")
    store.get(NS, "k").value["tags"].append("from get")
    store.search(NS, filter={"tags": ["a"]})[0].value["tags"].append("from search")
    assert store.search(NS, filter={"tags": ["a"]})[0].value == {"tags": ["a"]}


def test_created_at_survives_a_put_but_not_a_delete(store):
    store.put(NS, "k", {})
    first = store.get(NS, "k")
    assert abs((datetime.now(UTC) - first.created_at).total_seconds()) < 60
    store.put(NS, "k", {"n": 1})
    second = store.get(NS, "k")
    assert second.created_at == first.created_at < second.updated_at
    store.delete(NS, "k")
    assert store.get(NS, "k") is None
    store.put(NS, "k", {})
    assert store.get(NS, "k").created_at > second.updated_at


def test_any_text_is_a_label_or_key_and_labels_match_whole(store):
    store.batch([PutOp(("root", text), text, {text: text}) for text in AWKWARD])
    for text in AWKWARD:
        assert store.get(("root", text), text).value == {text: text}
        assert [(hit.namespace, hit.key) for hit in store.search(("root", text))] == [
            (("root", text), text)
        ]
        assert keys(store.search(("root",), filter={text: text})) == [text]
    assert store.list_namespaces() == sorted(("root", text) for text in AWKWARD)
    assert store.search(("roo",)) == []


def test_the_longest_address_works_and_a_longer_one_is_refused(store):
    key = random.Random(0).randbytes(1023).hex()
    store.put(("n",), key, {f"field{n}": key[n:] for n in range(30)})
    assert keys(store.search((), filter={"field3": key[3:]})) == [key]
    with pytest.raises(ValueError, match="2048 bytes"):
        store.put(("n",), key + "x", {})


@pytest.mark.parametrize("filter", [None, {"n": {"$ne": -1}}, {"n": {"$gte": 0}}])
def test_pages_run_from_the_latest_write(store, filter):
    store.batch([PutOp(NS[: 1 + n % 2], str(n), {"n": n}) for n in range(7)])
    store.put(NS, "1", {"n": 1})
    pages = [store.search(NS[:1], filter=filter, limit=3, offset=at) for at in (0, 3, 6, 9)]
    assert [keys(page) for page in pages] == [["1", "6", "5"], ["4", "3", "2"], ["0"], []]
    assert store.search(NS, filter=filter, limit=0) == []
    assert len(store.search((), filter=filter, limit=10**30)) == 7


def test_memory_lists_in_the_order_added_by_default():
    store = InMemoryStore()
    for key in "bacb":
        store.put(NS, key, {})
    assert keys(store.search(NS)) == ["b", "a", "c"]


def test_listing_namespaces(store):
    spaces = [("a",), ("a", "x", "end"), ("a", "y", "end"), ("a", "y", "z"), ("b", "x")]
    store.batch([PutOp(space, key, {}) for space in reversed(spaces) for key in "12"])
    assert store.list_namespaces() == spaces
    assert store.list_namespaces(prefix=("a", "y")) == spaces[2:4]
    assert store.list_namespaces(prefix=("*", "x")) == [spaces[1], spaces[4]]
    assert store.list_namespaces(prefix=("a",), suffix=("*", "end")) == spaces[1:3]
    assert store.list_namespaces(max_depth=2, offset=1, limit=2) == [("a", "x"), ("a", "y")]
    store.batch([PutOp(("b", "x"), key, None) for key in "12"])
    assert store.list_namespaces(max_depth=1) == [("a",)]


def test_listing_many_namespaces(store):
    spaces = [("u", f"{n:03}") for n in range(600)]
    store.batch([PutOp(space, "k", {}) for space in spaces])
    assert store.list_namespaces(limit=1000) == spaces


def test_delete_namespace(store):
    spaces = [("u", "a"), ("u", "a", "deep"), ("u", "ab"), ("u",)]
    store.batch([PutOp(space, "k", {}) for space in spaces])
    assert store.delete_namespace(("u", "a")) == 2
    assert store.list_namespaces() == [("u",), ("u", "ab")]
    with pytest.raises(InvalidNamespaceError, match="whole Store"):
        store.delete_namespace(())


def test_a_batch_reads_before_it_writes_and_the_last_write_counts(store):
    store.put(NS, "old", {})
    ops = [PutOp(NS, "k", {"n": 1}), PutOp(NS, "old", None), PutOp(NS, "k", {"n": 2})]
    *puts, got, found, listed = store.batch(
        [*ops, GetOp(NS, "k"), SearchOp(NS), ListNamespacesOp()]
    )
    assert (puts, got, keys(found), listed) == ([None] * 3, None, ["old"], [NS])
    assert [item.value for item in store.search(NS)] == [{"n": 2}]


def test_a_batch_with_a_bad_value_writes_nothing(store):
    with pytest.raises(UnsavableValueError, match="bad"):
        store.batch([PutOp(NS, "good", {}), PutOp(NS, "bad", {"f": lambda: 1})])
    assert store.search(()) == []


def test_items_can_be_saved_as_values():
    store = InMemoryStore()
    store.put(NS, "k", {"pair": (1, 2)})
    found = [store.get(NS, "k"), *store.search(NS)]
    store.put(NS, "found", {"items": found})
    assert repr(store.get(NS, "found").value["items"]) == repr(found)


def test_restore_keeps_times(store):
    then = datetime(2020, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
    item = Item(value={"n": 1}, key="k", namespace=NS, created_at=then, updated_at=then)
    assert store.restore([item]) == 1
    assert store.get(NS, "k") == item


def test_async_forms(store):
    async def main():
        await asyncio.gather(*(store.aput(NS, str(n), {"n": n}) for n in range(5)))
        await store.adelete(NS, "0")
        assert (await store.aget(NS, "1")).value == {"n": 1}
        assert keys(await store.asearch(NS, filter={"n": {"$lt": 2}})) == ["1"]
        assert await store.alist_namespaces() == [NS]
        assert await store.adelete_namespace(NS) == 4

    asyncio.run(main())


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda s: s.put((), "k", {}), InvalidNamespaceError, "cannot be empty"),
        (lambda s: s.put(("a", ""), "k", {}), InvalidNamespaceError, "empty strings"),
        (lambda s: s.get(("a", None), "k"), InvalidNamespaceError, "holds None"),
        (lambda s: s.search("users"), InvalidNamespaceError, "tuple of labels"),
        (lambda s: s.put(NS, "k", "text"), TypeError, "must be a dict"),
        (lambda s: s.put(NS, "k", {}, ttl=-1), ValueError, "minutes"),
        (lambda s: s.search(NS, limit=-1), ValueError, "limit"),
        (lambda s: s.search(NS, offset="1; --"), ValueError, "offset"),
        (lambda s: s.batch([("get", NS)]), TypeError, "Not a Store operation"),
        (lambda s: InMemoryStore(ttl={"default": 1}), ValueError, "Unknown ttl"),
    ],
)
def test_bad_input_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call(InMemoryStore())


def test_a_subclass_needs_only_batch_and_abatch():
    class Recorder(BaseStore):
        def __init__(self):
            self.ops = []

        def batch(self, ops):
            self.ops += ops
            return [None]

        async def abatch(self, ops):
            return self.batch(ops)

    store = Recorder()
    store.put(NS, 1, {"a": 1})
    asyncio.run(store.aget(NS, "k"))
    store.search(NS, query="q")
    store.delete(NS, "k")
    assert store.ops == [
        PutOp(NS, "1", {"a": 1}),
        GetOp(NS, "k"),
        SearchOp(NS, query="q"),
        PutOp(NS, "k", None),
    ]
    with pytest.raises(InvalidNamespaceError, match="periods"):
        store.get(("a.b",), "k")
    with pytest.raises(NotImplementedError, match="TTL"):
        store.put(NS, "k", {}, ttl=1)
    with pytest.raises(NotImplementedError, match="update"):
        store.update(NS, "k", dict)


def test_a_subclass_of_a_built_in_store_sees_gets_and_puts_in_batch():
    seen = []

    class Audited(InMemoryStore):
        def batch(self, ops):
            seen.extend(map(type, ops))
            return super().batch(ops)

    store = Audited()
    store.put(NS, "k", {})
    assert store.get(NS, "k").value == {}
    assert seen == [PutOp, GetOp]


def test_importing_the_interface_loads_nothing_heavy():
    program = "import sys, stepwell.store.base; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"asyncio", "numpy", "sqlite3", "json", "ormsgpack", "decimal"} & set(loaded)


def test_a_crowded_prefix_is_paged_like_any_other(store):
    size = RECENT_WRITES + 200
    store.batch([PutOp(("u", str(n % 7)), str(n), {"n": n, "m": n % 50}) for n in range(size)])
    store.put(("uv",), "neighbour", {"m": 3})
    for filter, offset, expected in [
        (None, 5, range(size - 6, size - 16, -1)),
        (None, size - 3, [2, 1, 0]),
        ({"m": 3}, 0, range(size - 47, size - 547, -50)),
        ({"n": {"$in": [0, size - 1]}}, 0, [size - 1, 0]),
    ]:
        assert keys(store.search(("u",), filter=filter, offset=offset)) == list(map(str, expected))
