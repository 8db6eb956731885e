"""A cache in this process."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence

from stepwell.cache.base import BaseCache, FullKey, Namespace, ValueT


class InMemoryCache(BaseCache[ValueT]):
    """Keeps the `max_entries` most recently used results."""

    def __init__(self, *, max_entries: int = 100_000) -> None:
        self.max_entries = max_entries
        self._entries: OrderedDict[FullKey, tuple[ValueT, float]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        found, now = {}, time.monotonic()
        with self._lock:
            for key in keys:
                if (entry := self._entries.pop(key, None)) and now < entry[1]:
                    self._entries[key] = entry
                    found[key] = entry[0]
        return found

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, int | None]]) -> None:
        now = time.monotonic()
        with self._lock:
            for key, (value, ttl) in pairs.items():
                self._entries[key] = (value, math.inf if ttl is None else now + ttl)
                self._entries.move_to_end(key)
            while len(self._entries) > self.max_entries:
                self._entries.popitem(last=False)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        with self._lock:
            for key in list(self._entries):
                if namespaces is None or key[0] in namespaces:
                    del self._entries[key]
