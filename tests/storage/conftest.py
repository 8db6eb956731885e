import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    """A path or a DSN that other savers and processes can open too."""
    if request.param == "sqlite":
        return str(tmp_path / "threads.db")
    return request.getfixturevalue("postgres_dsn")


@pytest.fixture(params=["memory", "sqlite-memory", "sqlite", "postgres"])
def any_saver(request, tmp_path):
    if request.param == "postgres":
        from stepwell.checkpoint.postgres import PostgresSaver

        saver = PostgresSaver(request.getfixturevalue("postgres_dsn"))
    elif request.param == "memory":
        saver = InMemorySaver()
    else:
        saver = SqliteSaver(tmp_path / "threads.db" if request.param == "sqlite" else ":memory:")
    with saver:
        yield saver
