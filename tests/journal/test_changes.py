import random
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ormsgpack import packb

from stepwell._storage.changes import apply, apply_all, diff, excerpt

WORDS = [f"{random.Random(n).getrandbits(4 * (2 + n % 6)):x}" for n in range(500)]


def prose(n):
    text = " ".join(random.Random(n).choices(WORDS, k=60))
    return {"content": text, "additional_kwargs": {}, "response_metadata": {}, "id": f"m{n}"}


def padded(n):
    return {"n": n, "text": "x" * 400}


def noise(n):
    return random.Random(n).randbytes(400)


EDITS = {
    "append": lambda items, new: [*items, new[0]],
    "prepend": lambda items, new: [new[0], *items],
    "slide": lambda items, new: [*items[1:], new[0]],
    "slide by three": lambda items, new: [*items[3:], *new],
    "keep the first and slide": lambda items, new: [items[0], *items[2:], new[0]],
    "replace in the middle": lambda items, new: [*items[:150], new[0], *items[151:]],
    "insert in the middle": lambda items, new: [*items[:77], new[0], *items[77:]],
    "delete in the middle": lambda items, new: items[:100] + items[110:],
    "keep a tenth": lambda items, new: items[-30:],
    "move to the front": lambda items, new: [items[-1], *items[:-1]],
    "move to the back": lambda items, new: [*items[:150], *items[151:], items[150]],
    "scattered": lambda items, new: [*items[:9], new[0], *items[12:200], new[1], *items[200:-5]],
}


@pytest.mark.parametrize("item", [prose, padded, noise])
@pytest.mark.parametrize("edit", EDITS)
def test_a_list_edit_costs_about_its_new_items(edit, item):
    items, new = [item(n) for n in range(300)], [item(n) for n in range(300, 303)]
    before, after = packb(items), packb(EDITS[edit](items, new))
    patch = diff(before, after)
    assert apply(before, patch) == after
    assert len(packb(patch)) < len(packb(new)) + 100


@pytest.mark.parametrize("count", [15, 31, 255, 65535])
def test_growing_past_a_wider_length_field(count):
    for make in (lambda n: [f"item {i}" for i in range(n)], lambda n: "ab" * 40 + "c" * (n - 80)):
        before, after = packb(make(count)), packb(make(count + 1))
        patch = diff(before, after)
        assert apply(before, patch) == after
        assert len(packb(patch)) < 50


def test_fifty_scattered_edits_to_a_dict():
    table = {f"key {n}": prose(n) for n in range(1000)}
    before = packb(table)
    for n in random.Random(0).sample(range(1000), 50):
        table[f"key {n}"]["id"] += " edited"
    patch = diff(before, packb(table))
    assert apply(before, patch) == packb(table)
    assert len(packb(patch)) < 50 * 80


def test_unrelated_values_have_no_patch():
    assert diff(random.Random(1).randbytes(50_000), random.Random(2).randbytes(50_000)) is None


def test_an_excerpt_is_found_anywhere_in_its_source():
    source = packb([prose(n) for n in range(20)])
    for n in (0, 7, 19):
        part = packb([prose(n)])
        assert apply(source, excerpt(source, part, 0)) == part
    assert excerpt(source, packb([prose(20)]), 0) is None


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(0, 2**32), st.sampled_from([100, 3000, 400_000]), st.sampled_from([1, 2, 256]))
def test_any_chain_of_splices_is_rebuilt(seed, size, alphabet):
    rng = random.Random(seed)
    table = bytes(n % alphabet for n in range(256))
    first = value = rng.randbytes(size).translate(table)
    patches = []
    for _ in range(rng.randint(1, 12)):
        edited = bytearray(value)
        for _ in range(rng.randint(1, 4)):
            start = rng.choice([0, len(edited), rng.randint(0, len(edited))])
            data = rng.randbytes(rng.choice([0, 1, 90])).translate(table)
            edited[start : start + rng.choice([0, 1, 70, size // 9])] = data
        patches.append(diff(value, bytes(edited)) or [0, len(value), bytes(edited)])
        assert apply(value, patches[-1]) == edited
        value = bytes(edited)
    assert apply_all(first, patches) == value


def test_a_long_chain_of_inserts_holds_few_copies():
    value = random.Random(0).randbytes(4_000_000)
    patches = [[1000 * n, 1000 * n, b"new"] for n in range(500)]
    tracemalloc.start()
    result = apply_all(value, patches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert all(result[1000 * n : 1000 * n + 3] == b"new" for n in range(500))
    assert len(result) == len(value) + 1500
    assert peak < 3 * len(value)


@pytest.mark.parametrize(
    "patch",
    [[0, 11, b""], [-1, 2, b""], [5, 4, b""], [4, 6, b"", 5, 7, b""], [0, 1], [0, 1, [7]]],
)
def test_a_patch_that_does_not_fit_is_refused(patch):
    with pytest.raises(ValueError, match=r"patch|shorter"):
        apply(b"0123456789", patch)
    with pytest.raises(ValueError, match="patch"):
        apply_all(b"0123456789", [[], patch])
