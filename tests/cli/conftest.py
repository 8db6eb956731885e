import uuid

import pytest
from refunds_app import populate
from tools_kit import open_saver


@pytest.fixture(params=["sqlite", "postgres"])
def blank(request, tmp_path):
    """A database with no tables, as the command line takes it."""
    if request.param == "sqlite":
        return str(tmp_path / "threads.db")
    import psycopg
    from psycopg.conninfo import make_conninfo

    dsn, schema = request.getfixturevalue("shared_postgres_dsn"), f"cli_{uuid.uuid4().hex}"
    with psycopg.connect(dsn) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return make_conninfo(dsn, options=f"-csearch_path={schema}")


@pytest.fixture
def app(blank):
    with open_saver(blank) as saver:
        yield populate(saver)


@pytest.fixture
def db(blank, app):
    return blank
