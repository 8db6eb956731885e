from contextlib import ExitStack

import pytest
from servers import missing

from stepwell.store import _store
from stepwell.store.memory import InMemoryStore
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore

KEY = bytes(range(32))


@pytest.fixture
def pgvector_dsn(postgres_dsn):
    import psycopg

    with psycopg.connect(postgres_dsn) as connection:
        available = connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'")
        if not available.rowcount:
            missing("This PostgreSQL has no pgvector; set STEPWELL_TEST_PG_BIN to one that does")
    return postgres_dsn


@pytest.fixture
def open_on(request, tmp_path):
    """Opens a Store on the named backend. Within a test, one name means one database."""
    with ExitStack() as stack:

        def open_on(backend, **options):
            if backend == "memory":
                return stack.enter_context(InMemoryStore(like_database=True, **options))
            if backend.endswith("-encrypted"):
                options["encryption_key"] = KEY
            if backend.startswith("sqlite"):
                opening = SqliteStore.from_conn_string(str(tmp_path / backend), **options)
            else:
                fixture = "pgvector_dsn" if "index" in options else "postgres_dsn"
                opening = PostgresStore.from_conn_string(
                    request.getfixturevalue(fixture), **options
                )
            return stack.enter_context(opening)

        yield open_on


@pytest.fixture(params=["memory", "sqlite", "postgres", "sqlite-encrypted", "postgres-encrypted"])
def open_store(request, open_on):
    return lambda **options: open_on(request.param, **options)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, open_on):
    return open_on(request.param)


@pytest.fixture
def wait_minutes(monkeypatch):
    """Moves the Store's clock forward."""

    def wait(minutes):
        before = _store._now
        monkeypatch.setattr(_store, "_now", lambda: before() + int(minutes * 60_000_000))

    return wait
