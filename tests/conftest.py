"""Fixtures that run one scenario on every backend, through the blocking and the async interface."""

import asyncio
import contextlib
import inspect
import uuid

import pytest

from stepwell.checkpoint.memory import InMemorySaver

pytest_plugins = ["servers"]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def saver(request, tmp_path):
    if request.param == "memory":
        opening = contextlib.nullcontext(InMemorySaver())
    elif request.param == "sqlite":
        from stepwell.checkpoint.sqlite import SqliteSaver

        opening = SqliteSaver.from_conn_string(str(tmp_path / "threads.db"))
    else:
        from stepwell.checkpoint.postgres import PostgresSaver

        opening = PostgresSaver.from_conn_string(request.getfixturevalue("shared_postgres_dsn"))
    with opening as opened:
        yield opened


@pytest.fixture(scope="session")
def shared_postgres_dsn(postgres_server):
    """One database for the many tests that keep to threads of their own."""
    with postgres_server.database() as dsn:
        yield dsn


@pytest.fixture
def thread():
    """The config of a thread that no other test uses."""
    return {"configurable": {"thread_id": uuid.uuid4().hex}}


class Blocking:
    def __init__(self, graph):
        self.graph = graph

    def __getattr__(self, name):
        def call(*args, **kwargs):
            result = getattr(self.graph, name)(*args, **kwargs)
            return list(result) if inspect.isgenerator(result) else result

        return call


class Async(Blocking):
    def __getattr__(self, name):
        async def call(*args, **kwargs):
            result = getattr(self.graph, f"a{name}")(*args, **kwargs)
            return [item async for item in result] if inspect.isasyncgen(result) else await result

        return lambda *args, **kwargs: asyncio.run(call(*args, **kwargs))


@pytest.fixture(params=[Blocking, Async], ids=["sync", "async"])
def via(request):
    """`via(graph).invoke(...)` calls `invoke` or `ainvoke`. Streams come back as lists."""
    return request.param
