import contextlib
import functools
import itertools
import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ormsgpack import packb, unpackb

from stepwell._storage import journal, pruning
from stepwell._storage.records import Answer, PendingTask, Question, TaskRecord
from stepwell.errors import CorruptDataError

ENVELOPE = 120
"""Generous for what a row holds besides values."""


@functools.cache
def blob(seed, size=600):
    return random.Random(seed).randbytes(size)


def done(*writes, key="0"):
    return TaskRecord(key, "node", "done", list(writes) or (), duration=0.25)


def edit(state, rng):
    """Change one key of `state` in place."""
    item = rng.randbytes(rng.choice([3, 80, 700]))
    items, table = state["items"], state["table"]
    at = rng.randint(0, len(items))
    match rng.randrange(9):
        case 0 | 1:
            items.append(item)
        case 2:
            items[:] = [*items[1:], item]
        case 3:
            items[at : at + rng.randrange(3)] = [item] * rng.randrange(3)
        case 4:
            table[str(rng.randrange(30))] = item
        case 5:
            table.pop(str(rng.randrange(30)), None)
        case 6:
            state["extra"] = item
        case 7:
            state.pop("extra", None)
        case 8:
            rng.shuffle(items)
    return item


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(seed=st.integers(0, 2**32), length=st.integers(1, 200), keep_last=st.integers(1, 70))
def test_random_edits_and_forks_read_back_equal(new_thread, seed, length, keep_last):
    rng, thread = random.Random(seed), new_thread()
    start = {"items": packb([]), "table": packb({}), "fixed": packb(blob(0, seed % 3 * 20_000))}
    written = [thread.add(start)]
    records = {written[0].id: {}}
    for _ in range(length):
        parent = written[-1]
        if rng.random() < 0.04:
            parent = thread.load(rng.choice(written))
            head = thread.add(parent.values, parent, source="fork")
        else:
            if rng.random() < 0.1:
                parent = thread.load(parent)
            state = {key: unpackb(data) for key, data in parent.values.items()}
            item = packb([edit(state, rng)])
            values = {key: packb(value) for key, value in state.items()}
            record = records[parent.id]["0"] = done(("items", item), ("table", values["table"]))
            if noted := rng.random() < 0.2:
                thread.note(parent, [record])
            if rng.random() < 0.2:
                values["items"] = packb([*state["items"], blob(length, 99)])
            tasks = [PendingTask("next", [("items", packb([blob(length, 99)]))])]
            source = rng.choice(["loop", "input"])
            results = () if noted else [record]
            head = thread.add(values, parent, tasks=tasks, source=source, results=results)
        written.append(head)
        records[head.id] = {}

    def facts(c, found=None):
        found = c.records if found is None else found
        return c.id, c.parent_id, c.step, c.source, c.created, c.values, [*c.tasks], found

    expected = [facts(c, records[c.id]) for c in reversed(written)]
    assert [facts(thread.load(c)) for c in reversed(written)] == expected
    assert [facts(c) for c in thread.walk()] == expected
    cut = rng.randrange(len(expected))
    assert [facts(c) for c in thread.walk(before=expected[cut][0])] == expected[cut + 1 :]
    assert pruning.verify(thread.rows) == []
    left = thread.pruned(keep_last)
    assert [facts(c) for c in left.walk()] == expected[:keep_last]
    assert [facts(left.load(c)) for c in written[::-1][:keep_last]] == expected[:keep_last]


def test_every_field_comes_back(thread):
    tasks = [
        PendingTask("plain"),
        PendingTask("send", [("x", b"\x01")]),
        PendingTask("empty", ()),
        PendingTask("carried", None, "some-id", (1.5, None, "auto"), True),
    ]
    asked = [Question("q", b"\xa1?", b"\x80", 12.5, True)]
    records = [
        TaskRecord("0", "plain", "done", [("x", b"\x02")], tasks, attempts=3, handler="rescue"),
        TaskRecord("1", "send", "paused", questions=asked),
        TaskRecord("2/0", "call", "failed", error="bad \ud800\0", traceback="line 1", duration=2.5),
    ]
    answers = [Answer("q", "given", b"\xc0"), Answer("r", "expired")]
    written = thread.add({"x": b"\x00"}, tasks=tasks, writers=["a", "b"], blank=True)
    thread.note(written, [TaskRecord("0", "plain", "failed", error="")], [Answer("q", "withdrawn")])
    thread.note(written, records, answers)
    read = thread.load(written)
    assert (read.tasks, read.writers, read.blank) == (tasks, ["a", "b"], True)
    assert list(read.records.values()) == records
    assert list(read.answers.values()) == answers


FIXED = packb(blob(0, 200_000))
SHAPES = {
    "list": lambda n: {"v": packb([blob(i, 200) for i in range(n)])},
    "window": lambda n: {"v": packb([blob(i, 200) for i in range(n, n + 100)])},
    "dict": lambda n: {"v": packb({f"k{i}": blob(i, 200) for i in range(n)})},
    "text": lambda n: {"v": packb("".join(blob(i, 100).hex() for i in range(n)))},
    "edit": lambda n: {"v": packb([blob((n - i) // 100 * 100 + i, 200) for i in range(100)])},
    "constant": lambda n: {"fixed": FIXED, "n": packb(n)},
    "many keys": lambda n: {f"a rather long key {i}": packb((n + i) // 200) for i in range(200)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_storage_is_linear_and_chains_are_bounded(thread, shape):
    head = thread.add(SHAPES[shape](0))
    first = thread.size()
    for n in range(1, 601):
        head = thread.add(SHAPES[shape](n), head)
        worth = sum(len(key) + len(data) + 3 for key, data in head.values.items())
        chain = thread.chain(head)
        assert sum(len(row.data) for row in chain[:-1]) <= 2 * worth + 4096
        assert len(chain) <= journal.MAX_STEPS + 1 + worth / journal.ROW_COST
    assert thread.size() - first < 600 * (4 * 200 + ENVELOPE)
    assert thread.load(head).values == head.values


def test_a_large_constant_beside_a_counter_over_a_long_thread(thread):
    head = None
    for n in range(100_000):
        head = thread.add({"fixed": FIXED, "n": packb(n)}, head)
    assert thread.size() < 100_000 * 200
    assert len(thread.chain(head)) < 100
    assert thread.load(head).values == head.values


def test_an_input_and_a_result_are_stored_once(thread):
    old, question, reply = [blob(0)], blob(1, 5000), blob(2, 5000)
    head = thread.add({"log": packb(old)})
    start = [PendingTask("__start__", [("log", packb([question]))])]
    head = thread.add(head.values, head, source="input", tasks=start)
    asked = thread.add({"log": packb([*old, question])}, head)
    result = done(("log", packb([reply])))
    head = thread.add({"log": packb([*old, question, reply])}, asked, results=[result])
    assert thread.size() < 10_600 + 4 * ENVELOPE
    assert thread.load(head).values == head.values
    assert thread.load(asked).records == {"0": result}


def test_the_results_of_a_wide_step_are_stored_once(thread):
    items = [blob(n) for n in range(500)]
    results = [done(("log", packb([item])), key=str(n)) for n, item in enumerate(items)]
    parent = thread.add({"log": packb([])})
    thread.add({"log": packb(items)}, parent, results=results)
    assert thread.size() < 500 * (600 + ENVELOPE)
    assert list(thread.load(parent).records.values()) == results


def test_passing_the_state_to_sends_and_subgraphs_does_not_store_it_again(thread):
    state = {"doc": FIXED, "log": packb([blob(n) for n in range(20)])}
    payload = [("log", state["log"])]
    root = thread.add(state, tasks=[PendingTask("child", payload)] * 20)
    stored = thread.size()
    assert stored < len(FIXED) + len(state["log"]) + 20 * ENVELOPE
    for n in range(20):
        ns, start = f"child:{n}", [PendingTask("__start__", payload)]
        first = thread.add(state, on=root, ns=ns, source="input", blank=True, tasks=start)
        head = thread.add(dict(payload), first, ns=ns)
    assert thread.size() - stored < 40 * ENVELOPE
    assert (thread.load(first).state(), thread.load(first).tasks) == ({}, start)
    assert thread.load(head).state() == dict(payload)


def test_results_are_readable_when_their_row_is_based_in_another_namespace(thread):
    parent = thread.add({"n": b"\x01"}, ns="child")
    root = thread.add({"doc": FIXED})
    result = done(("doc", FIXED))
    thread.add(root.values, parent, on=root, ns="child", results=[result])
    assert thread.load(parent).records == {"0": result}


def test_a_walk_shares_the_bytes_of_unchanged_keys(thread):
    head = None
    for n in range(300):
        log = packb([blob(i) for i in range(n // 50 + 1)])
        head = thread.add({"log": log, "small": packb(blob(0)), "n": packb(n)}, head)
    for newer, older in itertools.pairwise(thread.walk()):
        for key in ("log", "small"):
            assert (newer.values[key] is older.values[key]) == (
                newer.values[key] == older.values[key]
            )


def test_a_walk_holds_few_large_states_at_once(thread):
    head, text = None, blob(0, 4_000_000)
    for n in range(70):
        head = thread.add({"text": text + b"more" * n}, head)
    tracemalloc.start()
    sizes = [len(checkpoint.values["text"]) for checkpoint in thread.walk()]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sizes == [len(text) + 4 * n for n in reversed(range(70))]
    assert peak < 12 * len(text)


def test_a_walk_fetches_no_more_than_it_is_asked_for(thread):
    head = None
    for n in range(1000):
        head = thread.add({"n": packb(n)}, head)
    page, fetched = thread.backend.page, []

    class Counting:
        def page(self, *args, **kwargs):
            fetched.extend(rows := page(*args, **kwargs))
            return rows

    thread.backend = Counting()
    assert next(thread.walk()).id == head.id
    assert len(fetched) < 20


@pytest.fixture
def short_chain(thread):
    head = thread.add({"log": packb([blob(0, 150)])})
    start = [PendingTask("__start__", [("log", packb([blob(1, 70)]))])]
    head = thread.add(head.values, head, source="input", tasks=start)
    head = thread.add({"log": packb([blob(0, 150), blob(1, 70)])}, head)
    asked = TaskRecord("0", "ask", "paused", questions=[Question("q", b"\x01")])
    thread.note(head, [asked], [Answer("q", "given", b"\x02")])
    return thread.rows


def test_a_truncated_row_is_refused(short_chain):
    for at, row in enumerate(short_chain):
        for size in range(len(row.data)):
            rows = [*short_chain[:at], row._replace(data=row.data[:size]), *short_chain[at + 1 :]]
            with pytest.raises(CorruptDataError):
                journal.unpack(rows, "")


def test_an_altered_row_raises_nothing_but_corrupt_data(short_chain):
    """Noticing every alteration is the job of the backend's checksum."""
    rng = random.Random(0)
    for _ in range(20_000):
        rows, at = list(short_chain), rng.randrange(len(short_chain))
        data = bytearray(rows[at].data)
        data[rng.randrange(len(data))] = rng.randrange(256)
        rows[at] = rows[at]._replace(data=bytes(data))
        with contextlib.suppress(CorruptDataError):
            values = journal.unpack(rows, "").values
            assert all(type(value) is bytes for value in values.values())


def test_a_broken_chain_is_refused_and_reported(short_chain):
    first, second, third, note = short_chain
    cycle = [first, second._replace(base_id=third.checkpoint_id), third]
    for rows, reason in [([second, third], "missing"), (cycle, "cycle")]:
        with pytest.raises(CorruptDataError, match=reason):
            journal.unpack(rows, "")
        assert all(reason in problem for problem in pruning.verify(rows))
        assert len(pruning.verify(rows)) == 2
    assert pruning.verify([first, note]) == [
        f"Note {note.slot} belongs to checkpoint {third.checkpoint_id!r}, which is missing"
    ]
