"""What differs between two states, as paths into their described values."""

from __future__ import annotations

import marshal
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from itertools import compress, count, zip_longest
from operator import ne
from typing import Any

from stepwell._codec import describe
from stepwell._operating.reading import Json, split

Path = list[str | int]


def compare(old: dict[str, bytes], new: dict[str, bytes]) -> Iterator[Json]:
    """Each difference has a `path`, and `old`, `new` or both."""
    for key in sorted(old.keys() | new.keys()):
        if key not in old:
            yield {"path": [key], "new": describe(new[key])}
        elif key not in new:
            yield {"path": [key], "old": describe(old[key])}
        elif old[key] != new[key]:
            before, after = split(old[key]), split(new[key])
            if before is None or after is None:
                yield from _differ([key], describe(old[key]), describe(new[key]))
            else:
                yield from _differ_items([key], before, after, describe)


def fingerprint(shown: Any) -> bytes:
    """Tells 1 from True and 1.0, as `==` does not. Version 2 ignores which objects are shared."""
    return marshal.dumps(shown, 2)


def align(old: list[bytes], new: list[bytes]) -> Iterator[tuple[int | None, int | None]]:
    """Pairs of indexes, in order, with None where an item has no partner."""
    shorter = min(len(old), len(new))
    start = next(compress(count(), map(ne, old, new)), shorter)
    yield from zip(range(start), range(start), strict=True)
    for _, i, stop_i, j, stop_j in SequenceMatcher(None, old[start:], new[start:]).get_opcodes():
        yield from zip_longest(range(start + i, start + stop_i), range(start + j, start + stop_j))


def _differ_items(
    path: Path, old: list[bytes], new: list[bytes], show: Callable[[bytes], Any]
) -> Iterator[Json]:
    for i, j in align(old, new):
        if i is not None and j is not None:
            if old[i] == new[j]:
                continue
            if _is_same_item(before := show(old[i]), after := show(new[j])):
                yield from _differ([*path, j], before, after)
                continue
        if i is not None:
            yield {"path": [*path, i], "old": show(old[i])}
        if j is not None:
            yield {"path": [*path, j], "new": show(new[j])}


def _differ(path: Path, old: Any, new: Any) -> list[Json]:
    """The values are known to differ, even if they are described alike, as two secrets are."""
    return [*_differ_parts(path, old, new)] or [{"path": path, "old": old, "new": new}]


def _differ_parts(path: Path, old: Any, new: Any) -> Iterator[Json]:
    if type(old) is type(new) is list:
        before, after = [*map(fingerprint, old)], [*map(fingerprint, new)]
        shown = dict(zip(before + after, old + new, strict=True))
        yield from _differ_items(path, before, after, shown.__getitem__)
    elif type(old) is type(new) is dict and old.get("$type") == new.get("$type"):
        for key in old | new:
            if key not in old:
                yield {"path": [*path, key], "new": new[key]}
            elif key not in new:
                yield {"path": [*path, key], "old": old[key]}
            elif fingerprint(old[key]) != fingerprint(new[key]):
                yield from _differ([*path, key], old[key], new[key])


def _is_same_item(old: Any, new: Any) -> bool:
    """Two messages that differ in their id and more read better whole than field by field."""
    if type(old) is type(new) is dict and old.get("id") != new.get("id"):
        return bool({**old, "id": None} == {**new, "id": None})
    return True
