"""Items in a SQL table, for SQLite and PostgreSQL alike.

Namespaces and keys are bytes, so that any text is safe and both databases sort them the same way.
The index by namespace also holds each item's sketch, so a search reads only the rows it returns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from hashlib import blake2s
from itertools import islice
from typing import TYPE_CHECKING, Any

from stepwell._storage.sealing import Sealer
from stepwell.store import _sketch
from stepwell.store._items import Namespace
from stepwell.store._legacy import Legacy
from stepwell.store._namespaces import from_bytes, seal_context, to_bytes, utf8
from stepwell.store._shelf import Query, Record, Shelf, Space
from stepwell.store._sql_search import COLUMNS, UNDER, Finder, Params, Row, span, widening
from stepwell.store._sql_vectors import StoredVectors

if TYPE_CHECKING:
    from stepwell._storage.database import Database, Session

_MIGRATIONS = [
    [
        """CREATE TABLE @items (
            ns BYTEA NOT NULL, key BYTEA NOT NULL,
            ttl BIGINT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
            expires BIGINT NOT NULL, bits BIGINT NOT NULL, stamp BIGINT, dims INTEGER,
            sketch BYTEA, data BYTEA NOT NULL, vectors BYTEA,
            PRIMARY KEY (ns, key))""",
        """CREATE INDEX stepwell_items_by_namespace
            ON @items (ns, updated, key, expires, bits, stamp, sketch)""",
        "CREATE INDEX stepwell_items_by_recency ON @items (updated)",
        "CREATE INDEX stepwell_items_by_expiry ON @items (expires) WHERE ttl > 0",
        "CREATE TABLE @item_imports (source TEXT NOT NULL)",
    ]
]
_INDEX_ENTRY_BYTES = 2500
NO_EMBEDDINGS: Params = {"vectors": None, "stamp": None, "dims": None}
_PAGE = 256
_SWEEP_PAGE = 2000

_AT = "ns = :ns AND key = :key"
_GET = "SELECT data, ttl, created, updated FROM @items WHERE ns = ? AND key = ? AND expires > ?"
_CONTENT = ("ttl", "updated", "expires", "bits", "stamp", "dims", "sketch", "data", "vectors")
_PUT = f"""
    INSERT INTO @items AS old (ns, key, created, {", ".join(_CONTENT)})
    VALUES (:ns, :key, :created, :{", :".join(_CONTENT)})
    ON CONFLICT (ns, key) DO UPDATE SET
        created = CASE WHEN old.expires > :now THEN old.created ELSE excluded.created END,
        {", ".join(f"{column} = excluded.{column}" for column in _CONTENT)}"""
_ADD = f"{_PUT} WHERE old.expires <= :now"
_REPLACE = f"""
    UPDATE @items SET {", ".join(f"{column} = :{column}" for column in _CONTENT)}
    WHERE {_AT} AND data = :seen AND expires > :now"""
_DELETE = f"DELETE FROM @items WHERE {_AT}"
_REFRESH = f"UPDATE @items SET expires = :now + ttl WHERE {_AT} AND ttl > 0 AND expires > :now"
_SWEEP = f"""
    DELETE FROM @items WHERE expires <= :now AND (ns, key) IN (
        SELECT ns, key FROM @items WHERE ttl > 0 AND expires <= :now LIMIT {_SWEEP_PAGE})"""
# Hops from one namespace to the next through the index, past all the items between.
_NEXT_NAMESPACE = """(
    SELECT ns FROM @items WHERE ns {} AND ns < :stop AND expires > :now ORDER BY ns LIMIT 1)"""
_NAMESPACES = f"""
    WITH RECURSIVE found (label, n) AS (
        SELECT {_NEXT_NAMESPACE.format(">= :start")}, 1
        UNION ALL SELECT {_NEXT_NAMESPACE.format("> label")}, n + 1
        FROM found WHERE label IS NOT NULL AND n < {_PAGE})
    SELECT label FROM found WHERE label IS NOT NULL ORDER BY n"""


class SqlShelf(Shelf):
    def __init__(self, database: Database, sealer: Sealer, space: Space | None) -> None:
        super().__init__()
        self.database = database
        self.sealer = sealer
        self.blocks = database.blocks
        self._finder = Finder(database)
        self._vectors = StoredVectors(database, sealer, space) if space else None
        self._space = space
        self._legacy = Legacy(database)
        self._ready = False

    def setup(self) -> None:
        self._migrate()
        self._legacy.look()
        self._ready = not self.database.joined  # A task's transaction may yet roll back.

    def _migrate(self) -> None:
        self.database.migrate("store", _MIGRATIONS, self.sealer)

    def _prepare(self) -> Database:
        if not self._ready:
            self.setup()
        return self.database

    # Reading

    def get(self, namespace: Namespace, key: str, now: int) -> Record | None:
        ns, name = to_bytes(namespace), utf8(key)
        for data, ttl, created, updated in self._prepare().query(_GET, (ns, name, now)):
            record = Record(
                namespace,
                key,
                self.sealer.unseal(data, seal_context("item", ns, name)),
                ttl,
                created,
                updated,
            )
            record.stored = data
            return record
        self._legacy.refuse_if_holds(namespace, key)
        return None

    def find(self, query: Query, now: int) -> list[Record]:
        self._prepare()
        params = span(query.prefix, now)
        live = "expires > :now" + self._narrowing(query, params)
        # With a filter, candidates may still fail, so SQL cannot skip the offset for us.
        skipped = 0 if query.filter else query.offset
        start, end = query.offset - skipped, query.offset - skipped + query.limit
        for count in widening(end):
            rows = self._finder.latest(params, live, count, skipped)
            found = list(islice(self.passing(map(self.record, rows), query.filter), end))
            if len(found) == end or len(rows) < count:
                break
        if not rows:
            self._legacy.refuse_if_holds(query.prefix)
        return found[start:]

    def nearest(
        self, query: Query, vector: bytes, space: Space, now: int
    ) -> Sequence[tuple[Record, float | None]]:
        from stepwell.store._ranking import best_first

        assert self._vectors
        self._prepare()
        params = span(query.prefix, now)
        addresses, scores = self._vectors.score(params, self._narrowing(query, params), vector)
        if not addresses:
            self._legacy.refuse_if_holds(query.prefix)
        end, done = query.offset + query.limit, 0
        found: list[tuple[Record, float | None]] = []
        for count in widening(end):
            best = best_first(scores, count)
            while done < len(best) and len(found) < end:
                page = {addresses[at]: scores[at] for at in best[done : done + _PAGE]}
                found += self._fetch(page, query, now)
                done += len(page)
            if len(found) >= end or done == len(addresses):
                break
        return found[query.offset : end]

    def namespaces(self, prefix: Namespace, now: int) -> Iterator[Namespace]:
        params = span(prefix, now)
        rows = self._prepare().query(_NAMESPACES, params)
        if not rows:
            self._legacy.refuse_if_holds(prefix)
        while rows:
            yield from (from_bytes(ns) for (ns,) in rows)
            params["start"] = rows[-1][0] + b"\0"
            rows = self._prepare().query(_NAMESPACES, params) if len(rows) == _PAGE else []

    def _narrowing(self, query: Query, params: Params) -> str:
        return _sketch.condition(query.filter, self.database.dialect, params)

    def _fetch(
        self, scores: dict[Any, float], query: Query, now: int
    ) -> list[tuple[Record, float]]:
        """The items at these addresses that pass the filter, in the same order."""
        sql = f"""
            WITH hit (ns, key) AS (VALUES {", ".join(["(?, ?)"] * len(scores))})
            SELECT {COLUMNS} FROM hit CROSS JOIN @items AS item
            WHERE item.ns = hit.ns AND item.key = hit.key AND item.expires > ?"""
        params = [*(part for address in scores for part in address), now]
        rows = {row[:2]: row for row in self._prepare().query(sql, params)}
        scored = {self.record(rows[at]): score for at, score in scores.items() if at in rows}
        return [(record, scored[record]) for record in self.passing(scored, query.filter)]

    def record(self, row: Row) -> Record:
        ns, key, data, ttl, created, updated = row[:6]
        data = self.sealer.unseal(data, seal_context("item", ns, key))
        name = key.decode("utf-8", "surrogatepass")
        return Record(from_bytes(ns), name, data, ttl, created, updated)

    # Writing

    def write(self, records: Sequence[Record], now: int) -> None:
        database = self._prepare()
        if len(records) == 1:
            sql = self._storing(_PUT) if records[0].data else _DELETE
            database.execute(sql, self._params(records[0], now))
            return
        # Batches that lock their rows in one order cannot deadlock.
        records = sorted(records, key=lambda record: (record.namespace, record.key))
        puts = [self._params(record, now) for record in records if record.data]
        deletes = [self._params(record, now) for record in records if not record.data]

        def work(session: Session) -> None:
            for sql, rows in (self._storing(_PUT), puts), (_DELETE, deletes):
                if rows:
                    session.executemany(sql, rows)

        database.transact(work, repeatable=True)

    def swap(self, record: Record, seen: Record | None, now: int) -> bool:
        params = self._params(record, now)
        if seen is None:
            sql = self._storing(_ADD)
        else:
            params["seen"] = seen.stored
            sql = self._storing(_REPLACE) if record.data else f"{_DELETE} AND data = :seen"
        # Sent twice, it would find its own write and report a lost race.
        return self._prepare().execute(sql, params, repeatable=False) > 0

    def refresh(self, records: Sequence[Record], now: int) -> None:
        addresses = sorted((to_bytes(record.namespace), utf8(record.key)) for record in records)
        rows = [{"ns": ns, "key": key, "now": now} for ns, key in addresses]
        if len(rows) == 1:
            self._prepare().execute(_REFRESH, rows[0])
        else:
            self._prepare().transact(
                lambda session: session.executemany(_REFRESH, rows), repeatable=True
            )

    def drop(self, prefix: Namespace, now: int) -> int:
        def work(session: Session) -> int:
            params = span(prefix, now)
            live = session.execute(f"DELETE FROM @items WHERE {UNDER} AND expires > :now", params)
            session.execute(f"DELETE FROM @items WHERE {UNDER} AND expires <= :now", params)
            return live

        count = self._prepare().transact(work)
        if self._vectors:
            self._vectors.forget()
        self.database.scrub()
        return count

    def sweep(self, now: int) -> int:
        total = 0
        while count := self._prepare().execute(_SWEEP, {"now": now}):
            total += count
        return total

    def rewrite(self, session: Session, record: Record, dims: int) -> None:
        """Store a record again as it is, under the current key."""
        params = {**self._params(record, 0), "seen": record.stored}
        if params["vectors"]:
            params["dims"] = dims
        session.execute(self._storing(_REPLACE), params)

    def mark_imported(self) -> None:
        self.setup()
        self._legacy.dismiss()

    def _storing(self, statement: str) -> str:
        """A statement that writes an item, extended to write whatever belongs with it."""
        return statement

    def _params(self, record: Record, now: int) -> Params:
        ns, key, sealer = to_bytes(record.namespace), utf8(record.key), self.sealer
        params: Params = {"ns": ns, "key": key, "now": now}
        if not record.data:
            return params
        room = _INDEX_ENTRY_BYTES - len(ns) - len(key)
        summary = _sketch.UNKNOWN
        if not sealer.encrypts:
            summary = _sketch.sketch(self.codec.decode(record.data), room)
        params["sketch"], params["bits"] = summary
        params["ttl"], params["expires"] = record.ttl, record.expires
        params["created"], params["updated"] = record.created, record.updated
        params["data"] = sealer.seal(record.data, seal_context("item", ns, key))
        return params | self._embedding_params(record, ns, key)

    def _embedding_params(self, record: Record, ns: bytes, key: bytes) -> Params:
        if not record.vectors:
            return NO_EMBEDDINGS
        sealed = self.sealer.seal(record.vectors, seal_context("vectors", ns, key))
        stamp = int.from_bytes(blake2s(sealed, digest_size=4).digest())
        return {"vectors": sealed, "stamp": stamp, "dims": self._space and self._space.dims}
