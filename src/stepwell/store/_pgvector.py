"""Embeddings in a pgvector table, ranked by the server.

A row repeats its item's sketch, so that filtering needs no join, and its `updated` time, so that
a row left behind by a writer without an index is ignored.

Ranking is exact, with one exception: an unfiltered search of more than `EXACT_UP_TO` embeddings
asks the HNSW index first.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stepwell._storage.sealing import Sealer
from stepwell.errors import StorageError
from stepwell.store._shelf import Query, Record, Space
from stepwell.store._sql import NO_EMBEDDINGS, SqlShelf
from stepwell.store._sql_search import COLUMNS, UNDER, Census, Params, Row, span, widening
from stepwell.store._sql_vectors import check_dims

if TYPE_CHECKING:
    from stepwell._storage.database import Database

EXACT_UP_TO = 10_000
_HNSW_RESULTS = 40
"""What one scan of the index yields under pgvector's default `hnsw.ef_search`."""
_OPERATORS = {"cosine": "<=>", "inner_product": "<#>", "l2": "<->"}
_OPERATOR_CLASSES = {"cosine": "cosine_ops", "inner_product": "ip_ops", "l2": "l2_ops"}
_MOST_INDEXED_DIMS = {"vector": 2000, "halfvec": 4000}

_MIGRATIONS = [
    [
        "CREATE EXTENSION IF NOT EXISTS vector",
        """CREATE TABLE @item_vectors (
            ns BYTEA NOT NULL, key BYTEA NOT NULL, updated BIGINT NOT NULL,
            bits BIGINT NOT NULL, sketch BYTEA, embedding vector({dims}) NOT NULL,
            FOREIGN KEY (ns, key) REFERENCES @items ON DELETE CASCADE)""",
        "ALTER TABLE @item_vectors ALTER embedding SET STORAGE MAIN",
        "CREATE INDEX stepwell_item_vectors_by_item ON @item_vectors (ns, key)",
    ]
]
_WITH_VECTORS = """
    WITH item AS ({} RETURNING ns, key, updated, bits, sketch),
    gone AS (
        DELETE FROM @item_vectors WHERE ns = :ns AND key = :key AND EXISTS (SELECT FROM item)),
    added AS (
        INSERT INTO @item_vectors (ns, key, updated, bits, sketch, embedding)
        SELECT item.*, CAST(numbers AS vector)
        FROM item, unnest(string_to_array(:embeddings, ';')) AS numbers)
    SELECT 1 FROM item"""
_STORED_DIMS = """
    SELECT atttypmod FROM pg_attribute JOIN pg_type ON attrelid = typrelid
    WHERE attname = 'embedding' AND pg_type.oid = pg_typeof(CAST(NULL AS @item_vectors))"""
# The cosine of a zero vector is NaN. Mending that also keeps the planner off the HNSW index.
_EXACT = f"""
    SELECT ns, key, updated, coalesce(nullif({{distance}}, 'NaN'), 1) AS distance
    FROM @item_vectors WHERE {UNDER} {{sketch}} ORDER BY distance LIMIT {{count}}"""
_APPROXIMATE = f"""
    SELECT * FROM (
        SELECT ns, key, updated, {{distance}} AS distance
        FROM @item_vectors ORDER BY {{indexed}} LIMIT {_HNSW_RESULTS}) AS near
    WHERE {UNDER} AND distance <> 'NaN' LIMIT {{count}}"""
_WITH_ITEMS = f"""
    SELECT {COLUMNS}, hit.distance FROM ({{}}) AS hit LEFT JOIN @items AS item
    ON item.ns = hit.ns AND item.key = hit.key AND item.updated = hit.updated AND expires > :now
    ORDER BY hit.distance"""


class PgvectorShelf(SqlShelf):
    _space: Space

    def __init__(
        self, database: Database, sealer: Sealer, space: Space, ann: Mapping[str, Any]
    ) -> None:
        super().__init__(database, sealer, space)
        # Half precision halves the index, and suits directions, which cannot overflow it.
        default = "halfvec" if space.distance == "cosine" else "vector"
        kind, precision = ann.get("kind", "hnsw"), ann.get("vector_type", default)
        if kind not in ("hnsw", "ivfflat", "flat") or precision not in _MOST_INDEXED_DIMS:
            raise ValueError(
                "ann_index_config takes a kind of 'hnsw' or 'flat' and a vector_type of 'vector' "
                f"or 'halfvec', not {dict(ann)!r}."
            )
        if space.dims > _MOST_INDEXED_DIMS[precision]:
            precision = "halfvec"
        self._precision = precision
        self._has_hnsw = kind != "flat" and space.dims <= _MOST_INDEXED_DIMS[precision]
        self._tuning = int(ann.get("m", 16)), int(ann.get("ef_construction", 64))
        self._numbers = struct.Struct(f"<{space.dims}f")
        self._literal = f"[{','.join(['%.9g'] * space.dims)}]"
        self._census = Census(database, "@item_vectors", EXACT_UP_TO)

    def _migrate(self) -> None:
        super()._migrate()
        database, (dims, distance) = self.database, self._space
        if not database.query("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            raise StorageError("index= needs the pgvector extension, which this server lacks.")
        steps = [[statement.format(dims=dims) for statement in step] for step in _MIGRATIONS]
        database.migrate("store_vectors", steps)
        check_dims(database.query(_STORED_DIMS)[0][0], self._space)
        if self._has_hnsw:
            name = f"{self._precision}_{_OPERATOR_CLASSES[distance]}"
            create = f"""
                CREATE INDEX stepwell_item_{name} ON @item_vectors
                USING hnsw (({self._as_indexed("embedding")}) {name})
                WITH (m = {self._tuning[0]}, ef_construction = {self._tuning[1]})"""
            database.migrate(f"store_{name}", [[create]])

    def nearest(
        self, query: Query, vector: bytes, space: Space, now: int
    ) -> Sequence[tuple[Record, float | None]]:
        database, params = self._prepare(), span(query.prefix, now)
        end = query.offset + query.limit
        params["vector"] = self._as_text(vector)
        for sql, count in self._attempts(query, params):
            rows = database.query(_WITH_ITEMS.format(sql), params)
            # An item with several embeddings is ranked by the first of them to appear.
            best: dict[Row, Row] = {}
            for row in rows:
                best.setdefault(row[:2], row)
            distances = {self.record(row): row[6] for row in best.values() if row[0] is not None}
            found = list(self.passing(distances, query.filter))
            if len(found) >= end or len(rows) < count:
                break
        if not rows:
            self._legacy.refuse_if_holds(query.prefix)
        top = 1.0 if space.distance == "cosine" else 0.0
        return [(record, top - distances[record]) for record in found[query.offset : end]]

    def _attempts(self, query: Query, params: Params) -> Iterator[tuple[str, int]]:
        """Ever wider rankings, each with the number of rows below which none are left."""
        sign, end = _OPERATORS[self._space.distance], query.offset + query.limit
        distance = f"embedding {sign} CAST(:vector AS vector)"
        may_estimate = self._has_hnsw and not query.filter and end <= _HNSW_RESULTS
        if may_estimate and self._census.is_crowded(params):
            indexed = sign.join(map(self._as_indexed, ("embedding", "CAST(:vector AS vector)")))
            for count in end, _HNSW_RESULTS:
                yield _APPROXIMATE.format(distance=distance, indexed=indexed, count=count), 0
        sketch = self._narrowing(query, params)
        for count in widening(end):
            yield _EXACT.format(distance=distance, sketch=sketch, count=count), count

    def _as_indexed(self, vector: str) -> str:
        if self._space.distance == "cosine":
            vector = f"l2_normalize({vector})"
        return f"CAST({vector} AS {self._precision}({self._space.dims}))"

    def _storing(self, statement: str) -> str:
        return _WITH_VECTORS.format(statement)

    def _embedding_params(self, record: Record, ns: bytes, key: bytes) -> Params:
        return {**NO_EMBEDDINGS, "embeddings": self._as_text(record.vectors)}

    def _as_text(self, vectors: bytes) -> str:
        return ";".join([self._literal % numbers for numbers in self._numbers.iter_unpack(vectors)])
