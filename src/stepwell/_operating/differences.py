"""What differs between two states, as paths into their described values."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from stepwell._codec import describe
from stepwell._operating.reading import Json

Path = list[str | int]


def compare(
    old: dict[str, bytes], new: dict[str, bytes], show: Callable[[bytes], Any] = describe
) -> Iterator[Json]:
    """Each difference has a `path`, and `old`, `new` or both."""
    for key in sorted(old.keys() | new.keys()):
        if key not in old:
            yield {"path": [key], "new": show(new[key])}
        elif key not in new:
            yield {"path": [key], "old": show(old[key])}
        elif old[key] != new[key]:
            before, after = show(old[key]), show(new[key])
            # Two secrets, or a list and a tuple, are described alike.
            yield from [*_differ([key], before, after)] or [
                {"path": [key], "old": before, "new": after}
            ]


def fingerprint(shown: Any) -> bytes:
    """Tells 1 from True and 1.0, as `==` does not. Version 2 ignores which objects are shared."""
    return marshal.dumps(shown, 2)


def align(old: list[Any], new: list[Any]) -> Iterator[tuple[int | None, int | None, bool]]:
    """Pairs of indexes, None where a side has no partner, and whether the two items are equal."""
    left, right = list(map(fingerprint, old)), list(map(fingerprint, new))
    start = next(
        (at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b),
        min(len(left), len(right)),
    )
    yield from ((at, at, True) for at in range(start))
    for _, i, stop_i, j, stop_j in SequenceMatcher(None, left[start:], right[start:]).get_opcodes():
        pairs = zip_longest(range(start + i, start + stop_i), range(start + j, start + stop_j))
        for a, b in pairs:
            yield a, b, a is not None and b is not None and left[a] == right[b]


def _differ(path: Path, old: Any, new: Any) -> Iterator[Json]:
    if type(old) is type(new) is list:
        for i, j, is_equal in align(old, new):
            if is_equal:
                continue
            if i is not None and j is not None and _is_same_item(old[i], new[j]):
                yield from _differ([*path, j], old[i], new[j])
                continue
            if i is not None:
                yield {"path": [*path, i], "old": old[i]}
            if j is not None:
                yield {"path": [*path, j], "new": new[j]}
    elif type(old) is type(new) is dict and old.get("$type") == new.get("$type"):
        for key in old | new:
            if key not in old:
                yield {"path": [*path, key], "new": new[key]}
            elif key not in new:
                yield {"path": [*path, key], "old": old[key]}
            elif fingerprint(old[key]) != fingerprint(new[key]):
                yield from _differ([*path, key], old[key], new[key])
    else:
        yield {"path": path, "old": old, "new": new}


def _is_same_item(old: Any, new: Any) -> bool:
    """Two messages that differ in their id and more read better whole than field by field."""
    if type(old) is type(new) is dict and old.get("id") != new.get("id"):
        return bool({**old, "id": None} == {**new, "id": None})
    return True
