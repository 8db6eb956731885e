"""Items in a SQL table, for SQLite and PostgreSQL alike.

Namespaces and keys are bytes, so that any text is safe and both databases sort them the same way.
The index by recency also holds each item's sketch, so a search reads only the rows it returns.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

from stepwell._storage.sealing import Sealer
from stepwell.errors import EncryptionKeyError
from stepwell.store import _sketch
from stepwell.store._items import Namespace
from stepwell.store._legacy import Legacy
from stepwell.store._namespaces import from_bytes, to_bytes, utf8
from stepwell.store._shelf import NEVER, Query, Record, Shelf, Space

if TYPE_CHECKING:
    from stepwell._storage.database import Database, Session

Params: TypeAlias = dict[str, Any]
Row: TypeAlias = Sequence[Any]

_MIGRATIONS = [
    [
        """CREATE TABLE @items (
            ns BYTEA NOT NULL, key BYTEA NOT NULL,
            ttl BIGINT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
            expires BIGINT NOT NULL, dims INTEGER NOT NULL,
            sketch BYTEA, data BYTEA NOT NULL, vectors BYTEA,
            PRIMARY KEY (ns, key))""",
        "CREATE INDEX stepwell_items_by_recency ON @items (ns, updated, key, expires, sketch)",
        "CREATE INDEX stepwell_items_by_expiry ON @items (expires) WHERE ttl > 0",
        "CREATE TABLE @item_imports (source TEXT NOT NULL)",
    ]
]
_INDEX_ENTRY_BYTES = 2500
_PAGE = 256
_SWEEP_PAGE = 2000

COLUMNS = "item.ns, item.key, item.data, item.ttl, item.created, item.updated"
UNDER = "ns >= :start AND ns < :stop"
_AT = "ns = :ns AND key = :key"
_GET = f"SELECT data, ttl, created, updated FROM @items WHERE {_AT} AND expires > :now"
_PUT = """
    INSERT INTO @items AS old (ns, key, ttl, created, updated, expires, dims, sketch, data, vectors)
    VALUES (:ns, :key, :ttl, :created, :updated, :expires, :dims, :sketch, :data, :vectors)
    ON CONFLICT (ns, key) DO UPDATE SET
        created = CASE WHEN old.expires > :now THEN old.created ELSE excluded.created END,
        ttl = excluded.ttl, updated = excluded.updated, expires = excluded.expires,
        dims = excluded.dims, sketch = excluded.sketch, data = excluded.data,
        vectors = excluded.vectors"""
_ADD = f"{_PUT} WHERE old.expires <= :now"
_REPLACE = f"""
    UPDATE @items SET ttl = :ttl, updated = :updated, expires = :expires, dims = :dims,
        sketch = :sketch, data = :data, vectors = :vectors
    WHERE {_AT} AND data = :seen AND expires > :now"""
_DELETE = f"DELETE FROM @items WHERE {_AT}"
_REFRESH = f"UPDATE @items SET expires = :now + ttl WHERE {_AT} AND ttl > 0 AND expires > :now"
_SWEEP = f"""
    DELETE FROM @items WHERE expires <= :now AND (ns, key) IN (
        SELECT ns, key FROM @items WHERE ttl > 0 AND expires <= :now LIMIT {_SWEEP_PAGE})"""
# The prefix's own namespace is asked apart from those below it: the index has it in order.
_FIND = f"""
    SELECT {COLUMNS} FROM (
        SELECT * FROM (
            SELECT ns, key, updated FROM @items WHERE ns = :start AND {{live}}
            ORDER BY updated DESC, key DESC LIMIT {{end}}) AS own
        UNION ALL SELECT * FROM (
            SELECT ns, key, updated FROM @items WHERE ns > :start AND ns < :stop AND {{live}}
            ORDER BY updated DESC, key DESC, ns DESC LIMIT {{end}}) AS below
        ORDER BY updated DESC, key DESC, ns DESC LIMIT {{limit}} OFFSET {{offset}}
    ) AS hit CROSS JOIN @items AS item WHERE item.ns = hit.ns AND item.key = hit.key
    ORDER BY hit.updated DESC, hit.key DESC, hit.ns DESC"""
_VECTORS = f"""
    SELECT ns, key, updated, dims, vectors FROM @items
    WHERE {UNDER} AND {{live}} AND dims > 0"""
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
        self._reads_plain = _reads_plain(sealer)
        self._space = space
        self._legacy = Legacy(database)
        self._ready = False

    def setup(self) -> None:
        self._migrate()
        self._legacy.look()
        self._ready = not self.database.joined  # A task's transaction may yet roll back.

    def _migrate(self) -> None:
        self.database.migrate("store", _MIGRATIONS, self.sealer)

    @property
    def _db(self) -> Database:
        if not self._ready:
            self.setup()
        return self.database

    # Reading

    def get(self, namespace: Namespace, key: str, now: int) -> Record | None:
        ns, name = to_bytes(namespace), utf8(key)
        for data, *times in self._db.query(_GET, {"ns": ns, "key": name, "now": now}):
            record = Record(namespace, key, self.sealer.unseal(data, _place(ns, name)), *times)
            record.stored = data
            return record
        self._legacy.refuse_if_holds(namespace, key)
        return None

    def find(self, query: Query, now: int) -> list[Record]:
        params = span(query.prefix, now)
        live = "expires > :now" + self._narrowing(query, params)
        # With a filter, candidates may still fail, so SQL cannot skip the offset for us.
        skipped = 0 if query.filter else query.offset
        start, end = query.offset - skipped, query.offset - skipped + query.limit
        for count in widening(end):
            sql = _FIND.format(live=live, end=skipped + count, limit=count, offset=skipped)
            rows = self._db.query(sql, params)
            found = list(islice(self.passing(map(self.record, rows), query.filter), end))
            if len(found) == end or len(rows) < count:
                break
        if not rows:
            self._legacy.refuse_if_holds(query.prefix)
        return found[start:]

    def nearest(
        self, query: Query, vector: bytes, space: Space, now: int
    ) -> Sequence[tuple[Record, float | None]]:
        from stepwell.store._ranking import best_first, score

        params = span(query.prefix, now)
        live = "expires > :now" + self._narrowing(query, params)
        rows = self._db.query(_VECTORS.format(live=live), params)
        if not rows:
            self._legacy.refuse_if_holds(query.prefix)
        scores = score(self._open_vectors(rows, space), vector, space)
        end, done = query.offset + query.limit, 0
        found: list[tuple[Record, float | None]] = []
        for count in widening(end):
            best = best_first(scores, count)
            for start in range(done, len(best), _PAGE):
                page = {rows[at][:2]: scores[at] for at in best[start : start + _PAGE]}
                found += self._fetch(page, query, now)
                if len(found) >= end:
                    break
            done = len(best)
            if len(found) >= end or done == len(rows):
                break
        return found[query.offset : end]

    def namespaces(self, prefix: Namespace, now: int) -> Iterator[Namespace]:
        params = span(prefix, now)
        rows = self._db.query(_NAMESPACES, params)
        if not rows:
            self._legacy.refuse_if_holds(prefix)
        while rows:
            yield from (from_bytes(ns) for (ns,) in rows)
            params["start"] = rows[-1][0] + b"\0"
            rows = self._db.query(_NAMESPACES, params) if len(rows) == _PAGE else []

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
        rows = {row[:2]: row for row in self._db.query(sql, params)}
        scored = {self.record(rows[at]): score for at, score in scores.items() if at in rows}
        return [(record, scored[record]) for record in self.passing(scored, query.filter)]

    def record(self, row: Row) -> Record:
        ns, key, data, ttl, created, updated = row[:6]
        data = self.sealer.unseal(data, _place(ns, key))
        name = key.decode("utf-8", "surrogatepass")
        return Record(from_bytes(ns), name, data, ttl, created, updated)

    def _open_vectors(self, rows: Sequence[Row], space: Space) -> list[bytes]:
        for dims in {row[3] for row in rows}:
            check_dims(dims, space)
        vectors = [row[4] for row in rows]
        if self._reads_plain and not any(size % (4 * space.dims) for size in {*map(len, vectors)}):
            return vectors
        return [self.unseal_vectors(ns, key, dims, blob) for ns, key, _, dims, blob in rows]

    def unseal_vectors(self, ns: bytes, key: bytes, dims: int, blob: bytes) -> bytes:
        """Plain embeddings are stored bare, since checking them would double a search's time.

        Sealing adds an odd number of bytes, which tells the two apart.
        """
        if self._reads_plain and not len(blob) % (4 * dims):
            return blob
        return self.sealer.unseal(blob, _place(ns, key, "vectors"))

    # Writing

    def write(self, records: Sequence[Record], now: int) -> None:
        database = self._db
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
        return self._db.execute(sql, params, repeatable=False) > 0

    def refresh(self, records: Sequence[Record], now: int) -> None:
        addresses = sorted((to_bytes(record.namespace), utf8(record.key)) for record in records)
        rows = [{"ns": ns, "key": key, "now": now} for ns, key in addresses]
        if len(rows) == 1:
            self._db.execute(_REFRESH, rows[0])
        else:
            self._db.transact(lambda session: session.executemany(_REFRESH, rows), repeatable=True)

    def drop(self, prefix: Namespace, now: int) -> int:
        def work(session: Session) -> int:
            params = span(prefix, now)
            live = session.execute(f"DELETE FROM @items WHERE {UNDER} AND expires > :now", params)
            session.execute(f"DELETE FROM @items WHERE {UNDER} AND expires <= :now", params)
            return live

        count = self._db.transact(work)
        self.database.scrub()
        return count

    def sweep(self, now: int) -> int:
        total = 0
        while count := self._db.execute(_SWEEP, {"now": now}):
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
        if not record.data:
            return {"ns": ns, "key": key, "now": now}
        sketch, vectors = None, record.vectors or None
        if not sealer.encrypts:
            room = _INDEX_ENTRY_BYTES - len(ns) - len(key)
            sketch = _sketch.sketch(self.codec.decode(record.data), room)
        elif vectors:
            vectors = sealer.seal(vectors, _place(ns, key, "vectors"))
        return {
            "ns": ns,
            "key": key,
            "now": now,
            "ttl": record.ttl,
            "created": record.created,
            "updated": record.updated,
            "expires": record.expires,
            "dims": self._space.dims if vectors and self._space else 0,
            "sketch": sketch,
            "data": sealer.seal(record.data, _place(ns, key)),
            "vectors": vectors,
        }


def span(prefix: Namespace, now: int) -> Params:
    start = to_bytes(prefix)
    return {"start": start, "stop": start + b"\xff", "now": now}


def widening(count: int) -> Iterator[int]:
    """How many candidates to ask for, each time that too few of them passed."""
    while True:
        yield count
        count = min(max(count * 32, 512), NEVER // 2)


def check_dims(stored: int, space: Space) -> None:
    if stored != space.dims:
        raise ValueError(
            f"index['dims'] is {space.dims}, but this database holds embeddings of {stored}. "
            "After a change of model, copy the items to a new database with restore()."
        )


def _reads_plain(sealer: Sealer) -> bool:
    try:
        sealer.unseal(Sealer().seal(b"", ""), "")
    except EncryptionKeyError:
        return False
    return True


def _place(ns: bytes, key: bytes, part: str = "item") -> str:
    """What a sealed value is bound to, so that it cannot be moved to another row."""
    return f"{part} {ns!r} {key!r}"
