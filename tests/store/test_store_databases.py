import asyncio
import sqlite3
from contextlib import closing

import aiosqlite
import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool

from stepwell.errors import CorruptDataError, EncryptionKeyError, FormatVersionError
from stepwell.store.base import PutOp
from stepwell.store.postgres import PostgresStore
from stepwell.store.postgres.aio import AsyncPostgresStore
from stepwell.store.sqlite import SqliteStore
from stepwell.store.sqlite.aio import AsyncSqliteStore

NS = ("users", "ada")
OLD, NEW = b"o" * 32, b"n" * 32
INDEX = {"dims": 2, "embed": lambda texts: [[len(t), 1234.5] for t in texts], "fields": ["text"]}


class Place:
    """An empty database, and ways to open it."""

    def __init__(self, kind, address):
        self.kind, self.address = kind, address

    def open(self, **options):
        return self.kind.from_conn_string(self.address, **options)

    def sql(self, statement):
        connect = sqlite3.connect if self.kind is SqliteStore else psycopg.connect
        with closing(connect(self.address)) as connection, connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "sqlite":
        return Place(SqliteStore, str(tmp_path / "db"))
    return Place(PostgresStore, request.getfixturevalue("pgvector_dsn"))


def test_encryption_hides_values_and_embeddings(place):
    def readable():
        rows = place.sql("SELECT * FROM stepwell_items")
        cells = b"".join(cell for row in rows for cell in row if isinstance(cell, bytes))
        return [word for word in (b"diagnosis", b"measles", b"\0\x50\x9a\x44") if word in cells]

    with place.open(index=INDEX) as store:
        store.put(NS, "k", {"diagnosis": "measles", "text": "abc"})
    assert len(readable()) == (3 if place.kind is SqliteStore else 2)
    with place.open(encryption_key=[NEW, None]) as store:
        assert store.rotate_key() == 1
    with place.open(index=INDEX, encryption_key=NEW) as store:
        store.put(NS, "later", {"diagnosis": "measles", "text": "abcd"})
        assert len(store.search(NS, query="a", filter={"diagnosis": "measles"})) == 2
    assert readable() == []
    if place.kind is SqliteStore:
        with open(place.address, "rb") as file:
            assert b"measles" not in file.read()
    else:
        assert place.sql("SELECT count(*) FROM stepwell_item_vectors") == [(0,)]


def test_rotation_from_key_to_key_to_none(place):
    with place.open(index=INDEX, encryption_key=OLD) as store:
        store.batch([PutOp(NS, str(n), {"text": "x" * (n + 1)}, ttl=60) for n in range(210)])
        before = store.search(NS, limit=300)
    for keys in [NEW, OLD], [None, NEW]:
        with place.open(index=INDEX, encryption_key=keys) as store:
            assert store.rotate_key() == 210
        with place.open(index=INDEX, encryption_key=keys[0]) as store:
            assert store.search(NS, limit=300) == before
            assert store.search(NS, query="xx", filter={"text": "xx"})[0].score > 0.99
        with pytest.raises(EncryptionKeyError):
            place.open(encryption_key=keys[1]).get(NS, "1")


@pytest.mark.parametrize(
    ("written", "given", "text"),
    [(OLD, NEW, "another key"), (OLD, None, "is encrypted"), (None, NEW, "not encrypted")],
)
def test_the_wrong_key_is_refused_on_opening(place, written, given, text):
    with place.open(encryption_key=written) as store:
        store.put(NS, "k", {})
    with pytest.raises(EncryptionKeyError, match=text), place.open(encryption_key=given):
        pass


def test_a_plain_row_in_an_encrypted_database_is_refused(place):
    with place.open(encryption_key=OLD) as store:
        with place.open(encryption_key=[None, OLD]) as careless:
            careless.put(NS, "k", {})
        with pytest.raises(EncryptionKeyError, match="not encrypted"):
            store.get(NS, "k")


@pytest.mark.parametrize("key", [None, OLD])
def test_a_value_moved_to_another_row_is_noticed(place, key):
    with place.open(encryption_key=key) as store:
        store.put(NS, "k", {"role": "guest"})
        store.put(("users", "root"), "k", {"role": "admin"})
        latest = "SELECT data FROM stepwell_items ORDER BY updated DESC LIMIT 1"
        place.sql(f"UPDATE stepwell_items SET data = ({latest})")
        with pytest.raises(CorruptDataError, match="ada"):
            store.get(NS, "k")


def test_delete_namespace_leaves_no_trace_in_a_sqlite_file(tmp_path):
    with SqliteStore.from_conn_string(tmp_path / "db") as store:
        store.put(NS, "k", {"diagnosis": "measles"})
        store.delete_namespace(NS)
        assert not any(b"measles" in file.read_bytes() for file in tmp_path.iterdir())


def test_a_store_joins_a_transaction_on_its_database(place):
    def work(store):
        store.batch([PutOp(NS, key, {"text": key}) for key in "ab"])
        asyncio.run(store.aput(NS, "c", {"text": "c"}))
        store.update(NS, "a", lambda value: {**value, "seen": True})
        assert len(store.search(NS, query="a")) == 3
        assert place.sql("SELECT count(*) FROM stepwell_items") == [(0,)]

    with place.open(index=INDEX) as store, place.open() as other:
        transaction = other._shelf.database.shared_transaction
        with pytest.raises(ZeroDivisionError), transaction():
            work(store)
            raise ZeroDivisionError
        assert store.search(NS) == []
        with transaction():
            work(store)
        assert other.get(NS, "a").value == {"text": "a", "seen": True}


def test_first_use_inside_a_transaction_that_rolls_back(place):
    with closing(place.open()) as store:
        with pytest.raises(ZeroDivisionError), store._shelf.database.shared_transaction():
            store.put(NS, "k", {})
            raise ZeroDivisionError
        assert store.get(NS, "k") is None


def test_langgraphs_items_do_not_look_absent(place):
    from langgraph.store import postgres, sqlite

    kind = sqlite.SqliteStore if place.kind is SqliteStore else postgres.PostgresStore
    with kind.from_conn_string(place.address) as theirs:
        theirs.setup()
        theirs.put(NS, "k", {"n": 1})
        items = theirs.search(NS)
    with place.open() as store:
        for read in lambda: store.get(NS, "k"), lambda: store.search(NS[:1]), store.list_namespaces:
            with pytest.raises(FormatVersionError, match="stepwell import"):
                read()
        assert store.get(NS, "other") is None
        assert store.search(("user",)) == []
        store.restore(items)
        assert store.get(NS, "k").value == {"n": 1}
        store.delete(NS, "k")
    with place.open() as store:
        assert store.get(NS, "k") is None


async def exercise(store):
    await store.setup()
    stopped = await store.start_ttl_sweeper()
    await store.aput(NS, "k", {"n": 1})
    assert (await store.aget(NS, "k")).value == store.get(NS, "k").value == {"n": 1}
    assert await store.sweep_ttl() == 0
    assert await store.stop_ttl_sweeper()
    await stopped


def test_ways_to_open_sqlite(tmp_path):
    async def main():
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await exercise(store)
        async with aiosqlite.connect(tmp_path / "db") as conn, AsyncSqliteStore(conn) as store:
            await exercise(store)

    asyncio.run(main())
    with closing(sqlite3.connect(tmp_path / "db")) as conn, SqliteStore(conn) as store:
        assert store.get(NS, "k").value == {"n": 1}


def test_ways_to_open_postgres(postgres_dsn):
    async def main():
        opening = AsyncPostgresStore.from_conn_string(postgres_dsn, pool_config={"max_size": 2})
        async with opening as store:
            await exercise(store)
        assert store.conn.closed
        async with AsyncConnectionPool(postgres_dsn) as pool, AsyncPostgresStore(pool) as store:
            await exercise(store)

    asyncio.run(main())
    with psycopg.connect(postgres_dsn) as conn, PostgresStore(conn) as store:
        assert store.get(NS, "k").value == {"n": 1}


def test_schemas_keep_stores_apart(pgvector_dsn):
    for schema in "one", 'the "other\'s"':
        with PostgresStore.from_conn_string(pgvector_dsn, schema=schema, index=INDEX) as store:
            store.put(NS, schema, {"text": "a"})
            assert [item.key for item in store.search(NS, query="a")] == [schema]


def test_behind_pgbouncer(pgbouncer_dsn):
    with PostgresStore.from_conn_string(pgbouncer_dsn) as store:
        for n in range(12):
            store.update(NS, "k", lambda _, n=n: {"n": n})
            assert store.search(NS, filter={"n": n})
