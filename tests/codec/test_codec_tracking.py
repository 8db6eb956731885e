"""A tracker gives the same results as its codec, whatever happens to the value in between."""

import collections
import dataclasses
import random
import weakref

import numpy as np
import pytest

from codec.samples import Colour, Frozen, Job, Open, Point, Slotted, conversation, exact
from stepwell._codec import Codec, blocks, identity, watching
from stepwell._codec import tracking as tracking_module
from stepwell._values import Limits
from stepwell.errors import UnsavableValueError

PADDING = "x" * 200


@pytest.fixture(autouse=True, params=["this Python's way", "portable"])
def way_to_compare(request, monkeypatch):
    if request.param == "portable":
        monkeypatch.setattr(watching, "version_of", None)
        for module in (blocks, tracking_module, watching):
            monkeypatch.setattr(module, "addresses", identity._one_by_one)


def tracking(codec, value):
    """A tracker that watches `value`; a first encoding only learns the size."""
    tracker = codec.tracker("key")
    tracker.encode(value)
    tracker.encode(value)
    return tracker


class Twin(Job):
    pass


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        ("[1]", "v[0] = True"),
        ("{'a': 1}", "v['a'] = 1.0"),
        ("[0.0]", "v[0] = -0.0"),
        ("['red']", "v[0] = Colour.RED"),
        ("[b'a']", "v[0] = bytearray(b'a')"),
        ("[{}]", "v[0] = collections.OrderedDict()"),
        ("[[]]", "v[0].append(None)"),
        ("[[1, 2], [3]]", "v[1].insert(0, v[0].pop())"),
        ("[{1, 2}, {3}]", "v[0].remove(2); v[1].add(2)"),
        ("[{'a': 1, 'b': 2}, {'c': 3}]", "v[1].clear(); v[1].update(b=v[0].pop('b'), c=3)"),
        ("[{}]", "v[0]['a'] = None"),
        ("[set()]", "v[0].add(None)"),
        ("[0] * 300", "v[200] = False"),
        ("[0] * 300", "v.pop()"),
        ("[*range(300), []]", "v[300].append(1)"),
        ("{'a': 1, 'b': 1}", "v['a'] = v.pop('a')"),
        ("{'a': 1}", "v['b'] = v.pop('a')"),
        ("{'red': 1}", "v[Colour.RED] = v.pop('red')"),
        ("{1: 1}", "v[True] = v.pop(1)"),
        ("{1}", "v.clear(); v.add(True)"),
        ("Point((Frozen([]),))", "v.x[0].item.append(1)"),
        ("Job(1)", "v.name = True"),
        ("Job(1)", "v.other = v.name; del v.name"),
        ("Job(1)", "v.__class__ = Twin"),
        ("Job(1)", "v.__dict__ = {'name': True}"),
        ("Slotted(1)", "v.first = True"),
        ("Slotted(1)", "del v.second"),
        ("Open()", "v.item = None"),
        ("Job(1)", "for it in [*(Job(0) for _ in range(99)), v]: vars(it); it.name = 2"),
        ("Open()", "v.more = 1"),
        ("Open()", "v.model_fields_set.add('item')"),
        ("conversation(1)[0]", "vars(v)['other'] = vars(v).popitem()[1]"),
        ("Open()", "v._note.append(1)"),
        ("conversation(1)[1]", "v.tool_calls[0]['args']['page'] = False"),
        ("bytearray(b'a')", "v[0] = 0"),
        ("bytearray(b'a')", "v.pop()"),
        ("np.zeros(2)", "v[0] = -0.0"),
        ("np.zeros(4)", "v.resize((2, 2), refcheck=False)"),
        ("np.zeros(2)", "v.__setstate__((1, (2,), np.dtype('i8'), False, bytes(16)))"),
        ("np.zeros(2, 'i8')", "v.__setstate__((1, (2,), np.dtype('M8[s]'), False, bytes(16)))"),
        ("np.zeros(2, 'M8[s]')", "v[0] = 1"),
        ("np.zeros(4)[::2]", "v.base[2] = 1"),
        ("np.zeros((2, 2), order='F')", "v[0, 1] = 1"),
        ("collections.deque([1])", "v.append(1)"),
        ("collections.OrderedDict(a=1, b=1)", "v.move_to_end('a')"),
    ],
)
@pytest.mark.parametrize("is_loaded", [False, True])
def test_every_edit_in_place_is_seen(make, edit, is_loaded):
    scope = {cls.__name__: cls for cls in (Colour, Frozen, Job, Open, Point, Slotted, Twin)}
    scope |= {"collections": collections, "np": np, "conversation": conversation}
    codec, part = Codec(), eval(make, scope)
    value = [PADDING, *range(60), part, *range(60)]
    tracker = tracking(codec, value)
    if is_loaded and ".base" not in edit and "resize" not in edit:
        value = tracker.decode(tracker.encode(value))
        part = value[61]
    before = tracker.encode(value)
    assert tracker.encode(value) is before
    exec(edit, scope, {"v": part})
    assert before != tracker.encode(value) == codec.encode(value, "key")


def random_item(rng):
    number = rng.choice([0, 1, True, 1.0, None, "a", 2**70, "\ud800"])
    makers = [lambda n: n, lambda n: [n], lambda n: {"a": [n]}, lambda n: ([n],), Job, Slotted]
    return rng.choice([*makers * 9, lambda n: Open(item=[n]), lambda n: bytearray(1)])(number)


def edit_list(rng, items):
    place, action = rng.randrange(len(items) + 1), rng.randrange(8)
    if action == 0:
        items += [random_item(rng) for _ in range(rng.randrange(60))]
    elif action == 1:
        items.insert(place, random_item(rng))
    elif action == 2:
        del items[: rng.randrange(5)]
    elif action == 3:
        del items[place : place + rng.randrange(40)]
    elif action == 4:
        items += items[place : place + 1]
    elif action == 5 and place < len(items):
        item = items[place]
        if isinstance(item, Job):
            item.name = random_item(rng)
        elif isinstance(item, list | bytearray):
            item.append(1)
        elif isinstance(item, dict | tuple):
            item["a" if isinstance(item, dict) else 0].append(1)


@pytest.mark.parametrize("shape", [list, lambda items: {f"k{n}": v for n, v in enumerate(items)}])
@pytest.mark.parametrize("seed", range(10))
def test_random_edits(seed, shape):
    rng, codec = random.Random(seed), Codec()
    items = [random_item(rng) for _ in range(200)]
    tracker = codec.tracker("key")
    for _ in range(80):
        edit_list(rng, items)
        assert tracker.encode(shape(items)) == codec.encode(shape(items), "key")


@pytest.mark.parametrize("seed", range(10))
def test_random_runs_never_touch_what_a_caller_kept(seed):
    rng, codec = random.Random(seed), Codec()
    versions = [codec.encode([random_item(rng) for _ in range(200)], "key")]
    kept = []
    for _ in range(30):
        tracker = codec.tracker("key", "thread")
        data = versions[-1] if rng.random() < 0.8 else rng.choice(versions)
        items = tracker.decode(data)
        assert exact(items) == exact(codec.decode(data))
        items = [*items[rng.randrange(2) :], random_item(rng)]
        assert tracker.encode(items, is_untouched=True) == codec.encode(items, "key")
        for _ in range(3):
            edit_list(rng, items)
            versions.append(tracker.encode(items))
            assert versions[-1] == codec.encode(items, "key")
        tracker.release()
        assert all(exact(part) == then for part, then in kept)
        if rng.random() < 0.3:
            edit_list(rng, items)
        kept += [(part, exact(part)) for part in rng.sample(items, min(len(items), 1))]
        del items


def finish_run(codec, value):
    """Shelve a fresh copy of `value`, and return that copy with its bytes."""
    tracker, data = codec.tracker("key", "thread"), codec.encode(value, "key")
    loaded = tracker.decode(data)
    tracker.encode(loaded)
    tracker.release()
    return loaded, data


@pytest.mark.parametrize(
    "value",
    [
        conversation(40),
        [{"a": (Slotted([n]), {n}), "b": Job([])} for n in range(40)],
        [[*range(300), [n]] for n in range(5)],
    ],
    ids=["chat", "mix", "long"],
)
def test_objects_that_nobody_holds_are_reused(value):
    codec = Codec()
    loaded, data = finish_run(codec, value)
    places = list(map(id, loaded))
    del loaded
    again = codec.tracker("key", "thread").decode(data)
    assert list(map(id, again)) == places
    assert exact(again) == exact(value)


@pytest.mark.parametrize(
    "hold",
    [
        lambda message: message,
        weakref.ref,
        vars,
        lambda message: message.additional_kwargs,
        lambda message: message.model_fields_set,
        lambda message: weakref.ref(message.model_fields_set),
        lambda message: message.model_extra,
        lambda message: message.tool_calls[0]["args"].items(),
        lambda message: iter(message.tool_calls),
    ],
)
@pytest.mark.parametrize("index", [1, 97])
def test_an_object_is_not_reused_while_any_part_is_held(hold, index):
    codec = Codec()
    loaded, data = finish_run(codec, conversation(30))
    # The shelf keeps the old objects alive during the load, so an equal address means reuse.
    held, place = hold(loaded[index]), id(loaded[index].tool_calls[0]["args"])
    del loaded
    again = codec.tracker("key", "thread").decode(data)
    assert id(again[index].tool_calls[0]["args"]) != place
    assert codec.encode(again, "key") == data
    del held


def test_an_object_changed_after_its_run_is_not_reused():
    codec = Codec()
    loaded, data = finish_run(codec, conversation(10))
    loaded[3].content = "changed"
    del loaded
    assert codec.tracker("key", "thread").decode(data) == conversation(10)


def test_an_object_that_occurs_twice_is_loaded_as_two():
    codec, value = Codec(), conversation(10)
    value.append(value[0])
    tracker = tracking(codec, value)
    data = tracker.encode(value)
    tracker.release()
    del value
    loaded = codec.tracker("key").decode(data)
    assert loaded[0] is not loaded[-1]


@pytest.mark.parametrize("keep", [False, True])
def test_reading_history_backwards(keep):
    codec, messages = Codec(), conversation(30)
    tracker, kept = codec.tracker("key"), []
    for length in range(120, -1, -3):
        snapshot = tracker.read(codec.encode(messages[:length], "key"))
        assert exact(snapshot) == exact(messages[:length])
        if snapshot and length % 4 == 0:
            snapshot[-1].additional_kwargs["seen"] = True
            snapshot[0].content = "edited"
        if keep:
            kept += snapshot
    assert len(set(map(id, kept))) == len(kept)


def test_only_new_items_are_encoded_again(monkeypatch):
    codec, window = Codec(), conversation(200)
    tracker, encoded, encode = tracking(codec, window), [], codec.encode
    monkeypatch.setattr(codec, "encode", lambda v, key: encoded.extend(v) or encode(v, key))
    extra = conversation(1)
    tracker.encode(window + extra)
    assert encoded == extra
    for start in range(1, 200):
        tracker.encode(window[start:] + extra)
    assert len(encoded) < 200 * 8
    encoded.clear()
    for message in conversation(50):
        window[-1].content = "edited"
        window.append(message)
        tracker.encode(window)
    assert len(encoded) < 200 * 8


@pytest.mark.parametrize(
    "value",
    [conversation(40), list(range(500)), {f"k{n}": [n] for n in range(99)}, Job([PADDING])],
    ids=["chat", "numbers", "dict", "object"],
)
def test_a_loaded_value_is_not_encoded_again(value, monkeypatch):
    codec = Codec()
    tracker, data = codec.tracker("key"), codec.encode(value, "key")
    loaded = tracker.decode(data)
    monkeypatch.delattr(Codec, "encode")
    assert tracker.encode(loaded) is data


def test_a_window_is_not_encoded_whole_in_each_run(monkeypatch):
    codec, encoded, messages = Codec(), [], conversation(60)
    data, encode = codec.encode(messages[:200], "key"), codec.encode
    monkeypatch.setattr(codec, "encode", lambda v, key: encoded.extend(v) or encode(v, key))
    for start in range(1, 40):
        tracker = codec.tracker("key", "thread")
        result = [*tracker.decode(data)[1:], messages[199 + start].model_copy(deep=True)]
        data = tracker.encode(result)
        tracker.release()
        assert data == encode(messages[start : 200 + start], "key")
    assert len(encoded) < 200 + 39 * 8


def test_a_default_filled_in_on_loading_is_saved():
    def define(*fields):
        cls = dataclasses.make_dataclass("Ticket", ["text", *fields])
        Codec().encode(cls(""), "key")
        return cls

    data = Codec().encode([define()(PADDING)], "key")
    define(("serial", float, dataclasses.field(default_factory=random.random)))
    codec = Codec()
    tracker = codec.tracker("key")
    loaded = tracker.decode(data)
    assert codec.decode(tracker.encode(loaded)) == loaded


def test_an_array_is_never_reused():
    codec = Codec()
    loaded, data = finish_run(codec, [np.zeros(2000)])
    base = loaded[0].base
    del loaded
    again = codec.tracker("key", "thread").decode(data)
    base[0] = 1
    assert not again[0].any()


def test_the_shelf_is_bounded():
    codec, survivors = Codec(), weakref.WeakValueDictionary()
    data = codec.encode(conversation(5), "key")
    for thread in range(300):
        tracker = codec.tracker("key", thread)
        loaded = tracker.decode(data)
        tracker.encode(loaded)
        tracker.release()
        survivors[thread] = loaded[0]
    assert 1 < len(survivors) <= 64


def test_refusals_name_the_place_and_leave_the_tracker_usable():
    codec, value = Codec(Limits(value_bytes=9000)), [[n] for n in range(200)]
    tracker = tracking(codec, value)
    for bad, reason in [(len, r"\[150\]\[1\]"), (value, "cyclic"), ("a" * 8900, "value_bytes")]:
        value[150].append(bad)
        with pytest.raises(UnsavableValueError, match=reason):
            tracker.encode(value)
        value[150].pop()
        assert tracker.encode(value) == codec.encode(value, "key")


def test_watching_gives_up_on_an_enormous_value():
    with pytest.raises(watching.Unwatchable):
        watching.Watch().add([[[0] * 100_000] * 100_000])


def test_addresses_are_the_ids():
    for objects in [(), (None,), tuple(conversation(3))]:
        assert list(memoryview(identity.addresses(objects)).cast("P")) == list(map(id, objects))
