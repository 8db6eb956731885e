"""The difference between two byte strings, as splices.

A patch is a flat list `[start, stop, data, start, stop, data, ...]`: each hunk replaces
`old[start:stop]` with `data`. Hunks ascend and never overlap, so a patch cannot yield more bytes
than it and the old value hold together.

Nothing here knows the encoding of values. Python only chooses where to look; `startswith` and
`find` do the comparing.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any, Final

Patch = list[Any]
Match = tuple[int, int, int]
"""Equal bytes: where they start on each side, and how many there are."""

HEADER: Final = 8
"""The bytes at the front of a value that may hold its length."""
SMALL: Final = 64
"""A value, or a gap between matches, up to this size is not worth searching."""

_HUNK_COST: Final = 12
_NEAR: Final = 4096
_PROBES: Final = (4, 0, 8, 2, 6, 1, 7, 3, 5)
"""Where to sample a range, in eighths."""
_CHEAP_MOVE: Final = 65536
"""Moving this many bytes costs about as much as composing one patch."""


def diff(old: bytes, new: bytes) -> Patch | None:
    """A patch that turns `old` into `new`, or None if it would save too little."""
    old_size, new_size = len(old), len(new)
    if old_size <= SMALL or new_size <= SMALL:
        return None
    body = memoryview(old)[HEADER:]
    for start in (HEADER, HEADER + 2, HEADER + 1):  # A length field widens now and then.
        if new.startswith(body, start):
            return [0, HEADER, new[:start], old_size, old_size, new[start + len(body) :]]
    matches = _Search(old, new).matches()
    if sum(size - _HUNK_COST for _, _, size in matches) < SMALL // 2:
        return None
    patch: Patch = []
    old_at = new_at = 0
    for old_start, new_start, size in (*matches, (old_size, new_size, 0)):
        if old_start > old_at or new_start > new_at:
            patch += (old_at, old_start, new[new_at:new_start])
        old_at, new_at = old_start + size, new_start + size
    return patch


class _Search:
    """Finds a long match, then does the same on each side of it, within a linear budget."""

    def __init__(self, old: bytes, new: bytes) -> None:
        self.old, self.new = old, new
        self.probes_left = 64 + len(new) // 256
        self.scan_left = 8 * (len(old) + len(new)) + 16 * _NEAR

    def matches(self) -> list[Match]:
        found = []
        gaps = deque([(0, len(self.old), 0, len(self.new))])
        while gaps and self.probes_left > 0:
            old_from, old_to, new_from, new_to = gaps.popleft()
            old_size, new_size = old_to - old_from, new_to - new_from
            if old_size <= SMALL or new_size <= SMALL:
                continue
            # More of the shorter side is likely to be in the longer one than the reverse.
            if old_size <= new_size:
                i, j, size = self._longest(self.old, old_from, old_to, self.new, new_from, new_to)
            else:
                j, i, size = self._longest(self.new, new_from, new_to, self.old, old_from, old_to)
            if size:
                found.append((i, j, size))
                gaps += ((old_from, i, new_from, j), (i + size, old_to, j + size, new_to))
        return sorted(found)

    def _longest(self, a: bytes, a_from: int, a_to: int, b: bytes, b_from: int, b_to: int) -> Match:
        """The best match among a few samples of `a`; its size is 0 if there is none."""
        span = a_to - a_from
        width = 48 if span > 512 else 24
        best, hits = (0, 0, 0), 0
        spots = [a_from + (span - width) * eighth // 8 for eighth in _PROBES[: 3 + span // 128]]
        for at in spots:
            self.probes_left -= 1
            hit = self._locate(a[at : at + width], b, b_from, b_to, b_from + at - a_from)
            if hit < 0:
                continue
            before = _agreement(a, at, b, hit, min(at - a_from, hit - b_from), backwards=True)
            after = _agreement(a, at, b, hit, min(a_to - at, b_to - hit), backwards=False)
            if before + after > best[2]:
                best = (at - before, hit - before, before + after)
            hits += 1
            if best[2] * 4 >= span or hits == 3:
                break
            # A short match may be what all items of a list share. Where it ends, they differ.
            spots.insert(spots.index(at) + 1, min(at + after - width // 4, a_to - width))
        return best

    def _locate(self, sample: bytes, data: bytes, low: int, high: int, expected: int) -> int:
        """The occurrence of `sample` in `data[low:high]` nearest to `expected`, or -1."""
        width = len(sample)
        for reach in (_NEAR, high - low):
            ahead = data.find(sample, expected, min(high, expected + reach + width))
            if ahead >= 0:
                reach = ahead - expected
            behind = data.rfind(sample, max(low, expected - reach), expected + width)
            self.scan_left -= min(2 * reach, high - low)
            if behind >= 0 or ahead >= 0:
                return behind if behind >= 0 else ahead
            if high - low <= _NEAR or self.scan_left < 0:
                break
        return -1


def _agreement(a: bytes, i: int, b: bytes, j: int, limit: int, *, backwards: bool) -> int:
    """How many bytes, up to `limit`, are equal from `a[i]` and `b[j]` on, or just before them."""
    view = memoryview(a)
    done, step, bounded = 0, 1024, False
    while limit - done > 128:
        step = (limit - done) // 2 if bounded else min(step * 8, limit - done)
        offset = -done - step if backwards else done
        if b.startswith(view[i + offset : i + offset + step], j + offset):
            done += step
        else:
            limit, bounded = done + step, True
    rest = limit - done
    offset = -limit if backwards else done
    left, right = a[i + offset : i + offset + rest], b[j + offset : j + offset + rest]
    if backwards:
        unequal = int.from_bytes(left, "little") ^ int.from_bytes(right, "little")
    else:
        unequal = int.from_bytes(left) ^ int.from_bytes(right)
    return limit - (unequal.bit_length() + 7) // 8


def excerpt(source: bytes, part: bytes, start: int) -> Patch | None:
    """A patch that cuts `part`, but for its header, out of `source[start:]`, if it is there."""
    body = memoryview(part)[HEADER:]
    size = len(source)
    at = size - len(body) if source.endswith(body) else source.find(body, start)
    return None if at < 0 else [0, at, part[:HEADER], at + len(body), size, b""]


def apply(value: bytes, patch: Patch) -> bytes:
    """`value` after one patch. Raises `ValueError` or `TypeError` if the patch does not fit."""
    return b"".join(_pieces(memoryview(value), patch))


def apply_all(value: bytes, patches: Sequence[Patch]) -> bytes:
    """`value` after each patch in turn, without a copy of it for each."""
    if len(patches) == 1:
        return apply(value, patches[0])
    # A bytearray grows at its end and shrinks at either end in place, which covers most chains.
    buffer = bytearray(value)
    may_move = 4 * len(value) + _CHEAP_MOVE * len(patches)
    for patch in patches:
        limit = len(buffer)
        if len(patch) % 3:
            raise ValueError("a patch is cut short")
        for at in range(len(patch) - 3, -1, -3):
            start, stop, data = patch[at : at + 3]
            if not 0 <= start <= stop <= limit or type(data) is not bytes:
                raise ValueError("a patch does not fit its value")
            growth = len(data) - stop + start
            if growth > 0 or (growth and start):
                may_move -= len(buffer) - stop
                if may_move < 0:
                    return _apply_composed(value, patches)
            buffer[start:stop] = data
            limit = start
    return bytes(buffer)


def _pieces(old: memoryview | range, patch: Patch) -> list[Any]:
    """The slices of `old` and the new bytes that make up the patched value."""
    pieces: list[Any] = []
    at = 0
    hunks = iter(patch)
    for start, stop, data in zip(hunks, hunks, hunks, strict=True):
        if not at <= start <= stop <= len(old) or type(data) is not bytes:
            raise ValueError("a patch does not fit its value")
        pieces += (old[at:start], data)
        at = stop
    pieces.append(old[at:])
    return pieces


def _apply_composed(value: bytes, patches: Sequence[Patch]) -> bytes:
    """Merges neighbouring patches until one is left, so the cost follows hunks and not bytes."""
    layers: list[list[Any]] = [[memoryview(value)]]
    size = len(value)
    for patch in patches:
        pieces = _pieces(range(size), patch)
        layers.append([p if type(p) is range else memoryview(p) for p in pieces if p])
        size = sum(map(len, pieces))
    while len(layers) > 1:
        odd = layers[len(layers) & ~1 :]
        layers = [*map(_compose, layers[::2], layers[1::2]), *odd]
    return b"".join(layers[0])


def _compose(earlier: list[Any], later: list[Any]) -> list[Any]:
    """`later`, with each of its ranges replaced by the pieces of `earlier` that it covers."""
    pieces = []
    index = offset = 0
    for piece in later:
        if type(piece) is not range:
            pieces.append(piece)
            continue
        at = piece.start
        while at < piece.stop:
            end = offset + len(earlier[index])
            if at < end:
                pieces.append(earlier[index][at - offset : piece.stop - offset])
                at = end
            if end <= piece.stop:
                index, offset = index + 1, end
    return pieces
