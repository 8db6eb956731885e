"""The Store's logic, for every backend and for blocking and async callers alike.

A call has three stages. It is checked and encoded into a plan; the plan's texts are embedded;
the plan is carried out on a shelf. Async callers await the second and move the third to a thread.
"""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from stepwell.store import _namespaces
from stepwell.store._filters import Filter
from stepwell.store._items import (
    NOT_PROVIDED,
    Fields,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Namespace,
    NotProvided,
    Op,
    PutOp,
    Restored,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    microseconds_of,
)
from stepwell.store._namespaces import InvalidNamespaceError, check_address, checked
from stepwell.store._shelf import NEVER, Query, Record, Shelf
from stepwell.store._turns import Turns, pauses
from stepwell.store.base import AsyncEdit, BaseStore, Edit, Minutes, Value, validate_op_namespace

if TYPE_CHECKING:
    from concurrent.futures import Future

    from stepwell.store._index import Embedded, Index
    from stepwell.store._sweeper import Sweeper

T = TypeVar("T")

_MINUTE = 60_000_000
_LARGEST = NEVER // 4
"""Counts and durations are capped so that their sums fit a database's integers."""


class Search(NamedTuple):
    query: Query
    text: str | None
    refresh: bool


class Plan:
    """Reads see the Store as it was before the plan. Of writes to one item, the last counts."""

    __slots__ = ("queries", "reads", "writes")

    def __init__(self) -> None:
        self.reads: list[GetOp | Search | ListNamespacesOp | None] = []
        self.writes: dict[tuple[Namespace, str], tuple[Record, Sequence[str]]] = {}
        self.queries: list[str] = []

    def documents(self) -> list[str]:
        return [text for _, texts in self.writes.values() for text in texts]

    def records(self, embedded: Embedded | None) -> list[Record]:
        if embedded:
            for record, texts in self.writes.values():
                record.vectors = b"".join([embedded.documents[text] for text in texts])
        return [record for record, _ in self.writes.values()]


class ShelfStore(BaseStore):
    supports_ttl = True
    supports_any_label = True

    def __init__(self, shelf: Shelf, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        if unknown := set(ttl or ()) - set(TTLConfig.__annotations__):
            raise ValueError(f"Unknown ttl settings: {', '.join(sorted(unknown))}.")
        self.ttl_config = ttl
        self.index_config = index
        self._shelf = shelf
        self._encode, self._decode = shelf.codec.encode, shelf.codec.decode
        self._index: Index | None = None
        if index:
            from stepwell.store import _index

            self._index = _index.Index(index)
        self.embeddings = self._index.embeddings if self._index else None
        self._turns = Turns()
        self._sweeper: Sweeper | None = None
        self._last_tick = 0
        # The commonest calls skip `batch`, unless a subclass has its own and expects to see them.
        self._direct = type(self).batch is ShelfStore.batch

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        plan = self._plan(ops)
        return self._carry_out(plan, self._embed(plan))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        plan = self._plan(ops)
        return await self._off_loop(self._carry_out, plan, await self._aembed(plan))

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        if self._direct:
            return self._get(checked(namespace), str(key), refresh_ttl)
        return super().get(namespace, key, refresh_ttl=refresh_ttl)

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Value,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> None:
        if self._index or not self._direct:
            return super().put(namespace, key, value, index, ttl=ttl)
        record = self._record(namespace, key, value, self._lifetime(ttl))
        self._shelf.write((record,), _now())

    def update(
        self,
        namespace: Namespace,
        key: str,
        fn: Edit,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> Value | None:
        op = self._put_op(namespace, key, None, index, ttl)
        with self._turns.take(op[:2]):
            waits = pauses(op[:2])
            while True:
                seen = self._shelf.get(op.namespace, op.key, _now())
                value = fn(self._decode(seen.data) if seen else None)
                plan = self._plan_update(op, value, seen, ttl)
                if self._swap(plan, self._embed(plan), seen):
                    return value
                time.sleep(next(waits))

    async def aupdate(
        self,
        namespace: Namespace,
        key: str,
        fn: AsyncEdit,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> Value | None:
        import asyncio

        op = self._put_op(namespace, key, None, index, ttl)
        async with self._turns.atake(op[:2]):
            waits = pauses(op[:2])
            while True:
                seen = await self._off_loop(self._shelf.get, op.namespace, op.key, _now())
                outcome = fn(self._decode(seen.data) if seen else None)
                value = await outcome if isinstance(outcome, Awaitable) else outcome
                plan = self._plan_update(op, value, seen, ttl)
                if await self._off_loop(self._swap, plan, await self._aembed(plan), seen):
                    return value
                await asyncio.sleep(next(waits))

    def delete_namespace(self, prefix: Namespace) -> int:
        prefix = checked(prefix)
        if not prefix:
            raise InvalidNamespaceError("An empty prefix would delete the whole Store.")
        return self._shelf.drop(prefix, _now())

    async def adelete_namespace(self, prefix: Namespace) -> int:
        return await self._off_loop(self.delete_namespace, prefix)

    def restore(self, items: Iterable[Item], *, ttl: Minutes = NOT_PROVIDED) -> int:
        """Put items from another Store, keeping their times, and say how many there were.

        Items are embedded afresh and written a few hundred at a time.
        """
        items, total, minutes = iter(items), 0, self._lifetime(ttl)
        while page := {(item.namespace, item.key): item for item in islice(items, 500)}:
            self._put_restored([Restored(item, minutes) for item in page.values()])
            total += len(page)
        self._shelf.mark_imported()
        return total

    def _put_restored(self, page: Sequence[Restored]) -> None:
        """No two may have the same address."""
        plan = self._plan(
            PutOp(item.namespace, item.key, item.value, index, ttl) for item, ttl, index, _ in page
        )
        for (record, _), (item, *_, expires_at) in zip(plan.writes.values(), page, strict=True):
            record.created = microseconds_of(item.created_at)
            record.updated = microseconds_of(item.updated_at)
            if expires_at:
                record.expires = microseconds_of(expires_at)
        self._carry_out(plan, self._embed(plan))

    def sweep_ttl(self) -> int:
        """Free the space of expired items, and say how many there were."""
        return self._shelf.sweep(_now())

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep in the background, every five minutes by default, until stopped."""
        from stepwell.store._sweeper import Sweeper

        if self._sweeper is None or self._sweeper.finished.done():
            configured = (self.ttl_config or {}).get("sweep_interval_minutes")
            seconds = _microseconds(sweep_interval_minutes or configured or 5) / 1e6
            self._sweeper = Sweeper(lambda: ShelfStore.sweep_ttl(self), seconds)
        return self._sweeper.finished

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """False if a sweep was still under way after `timeout` seconds."""
        return self._sweeper is None or self._sweeper.stop(timeout)

    def close(self) -> None:
        ShelfStore.stop_ttl_sweeper(self)

    async def aclose(self) -> None:
        await self._off_loop(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return await self._off_loop(self.__enter__)

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    # Planning

    def _plan(self, ops: Iterable[Op]) -> Plan:
        plan = Plan()
        for op in ops:
            if isinstance(op, PutOp):
                record = self._record(op.namespace, op.key, op.value, op.ttl)
                texts = self._index.texts(op.value, op.index) if self._index and record.data else ()
                plan.writes[record.namespace, record.key] = record, texts
                plan.reads.append(None)
            elif isinstance(op, GetOp):
                plan.reads.append(GetOp(checked(op.namespace), str(op.key), op.refresh_ttl))
            elif isinstance(op, SearchOp):
                plan.reads.append(_plan_search(op))
                if op.query:
                    plan.queries.append(op.query)
            elif isinstance(op, ListNamespacesOp):
                plan.reads.append(_plan_listing(op))
            else:
                raise TypeError(f"Not a Store operation: {op!r}")
        return plan

    def _plan_update(self, op: PutOp, value: Any, seen: Record | None, ttl: Minutes) -> Plan:
        if seen and isinstance(ttl, NotProvided):
            op = op._replace(ttl=seen.ttl / _MINUTE or None)
        return self._plan([op._replace(value=value)])

    def _record(self, namespace: Namespace, key: str, value: Any, ttl: float | None) -> Record:
        namespace, key = checked(namespace), str(key)
        check_address(namespace, key)
        if type(value) is not dict and value is not None:
            if not isinstance(value, Mapping):
                raise TypeError(f"The value of {key!r} must be a dict, not {type(value).__name__}.")
            value = dict(value)
        data = b"" if value is None else self._encode(value, key)
        # Writes in one microsecond, as in a batch, still get times in the order they were made.
        now = _now()
        self._last_tick = tick = now if now > self._last_tick else self._last_tick + 1
        record = Record(namespace, key, data, 0, tick, tick)
        if ttl is not None:
            record.ttl = _microseconds(ttl)
            record.expires = now + record.ttl
        return record

    def _embed(self, plan: Plan) -> Embedded | None:
        return self._index.embed(plan.documents(), plan.queries) if self._index else None

    async def _aembed(self, plan: Plan) -> Embedded | None:
        return await self._index.aembed(plan.documents(), plan.queries) if self._index else None

    # Carrying out

    async def _off_loop(self, work: Callable[..., T], *args: Any) -> T:
        if not self._shelf.blocks:
            return work(*args)
        import asyncio

        return await asyncio.to_thread(work, *args)

    def _carry_out(self, plan: Plan, embedded: Embedded | None) -> list[Result]:
        results: list[Result] = []
        for read in plan.reads:
            if read is None:
                results.append(None)
            elif isinstance(read, GetOp):
                results.append(self._get(*read))
            elif isinstance(read, Search):
                results.append(self._search(read, embedded))
            else:
                namespaces = self._shelf.namespaces(_namespaces.fixed_prefix(read), _now())
                results.append(_namespaces.select(namespaces, read))
        if plan.writes:
            self._shelf.write(plan.records(embedded), _now())
        return results

    def _swap(self, plan: Plan, embedded: Embedded | None, seen: Record | None) -> bool:
        (record,) = plan.records(embedded)
        return not (seen or record.data) or self._shelf.swap(record, seen, _now())

    def _get(self, namespace: Namespace, key: str, refresh: bool | None) -> Item | None:
        now = _now()
        record = self._shelf.get(namespace, key, now)
        if record is None:
            return None
        if record.ttl and self._refreshes(refresh):
            self._shelf.refresh((record,), now)
        item = Item.__new__(Item)  # A call with keywords would be a third of a read from memory.
        item.namespace, item.key, item.value = namespace, key, self._decode(record.data)
        item._created, item._updated = record.created, record.updated
        return item

    def _search(self, search: Search, embedded: Embedded | None) -> list[SearchItem]:
        now, decode = _now(), self._decode
        if search.text and embedded and self._index:
            vector = embedded.queries[search.text]
            found = self._shelf.nearest(search.query, vector, self._index.space, now)
        else:
            found = [(record, None) for record in self._shelf.find(search.query, now)]
        if search.refresh and (mortal := [record for record, _ in found if record.ttl]):
            self._shelf.refresh(mortal, now)
        return [
            SearchItem(hit.namespace, hit.key, decode(hit.data), hit.created, hit.updated, score)
            for hit, score in found
        ]


def _now() -> int:
    return time.time_ns() // 1000


def _microseconds(minutes: Any) -> int:
    if not isinstance(minutes, int | float) or not minutes > 0:
        raise ValueError(f"Expected a positive number of minutes, not {minutes!r}.")
    return max(1, round(min(minutes * _MINUTE, _LARGEST)))


def _count(name: str, number: Any) -> int:
    if not isinstance(number, int) or number < 0:
        raise ValueError(f"{name} must be a whole number, zero or more, not {number!r}.")
    return min(int(number), _LARGEST)


def _plan_search(op: SearchOp) -> Search:
    if op.query is not None and not isinstance(op.query, str):
        raise TypeError(f"A query is a string, not {type(op.query).__name__}.")
    prefix, filter = checked(op.namespace_prefix), Filter(op.filter) if op.filter else None
    query = Query(prefix, filter, _count("limit", op.limit), _count("offset", op.offset))
    return Search(query, op.query, op.refresh_ttl)


def _plan_listing(op: ListNamespacesOp) -> ListNamespacesOp:
    validate_op_namespace(op)
    for kind, _ in op.match_conditions or ():
        if kind not in ("prefix", "suffix"):
            raise ValueError(f"A match_type is 'prefix' or 'suffix', not {kind!r}.")
    depth = None if op.max_depth is None else _count("max_depth", op.max_depth)
    return op._replace(
        max_depth=depth, limit=_count("limit", op.limit), offset=_count("offset", op.offset)
    )
