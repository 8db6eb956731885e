import uuid

import pytest

from stepwell.checkpoint.postgres import PostgresSaver


@pytest.fixture
def schema():
    return f"s{uuid.uuid4().hex}"


@pytest.fixture
def saver(shared_postgres_dsn, schema):
    """With a queue of its own, so that no test's worker takes another's runs."""
    with PostgresSaver(shared_postgres_dsn, schema=schema) as opened:
        yield opened
