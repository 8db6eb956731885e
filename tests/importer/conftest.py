"""Databases that the real LangGraph writes, and the same graphs built with either library."""

import contextlib
import sqlite3
from importlib import import_module

import psycopg
import pytest

from stepwell._importer.copying import copy_thread, open_source

_MODULES = ("graph", "types", "func", "channels", "prebuilt")


class Library:
    """Every public name of `langgraph` or `stepwell`, and a log of what the graph's code did."""

    def __init__(self, package, saver):
        self.package, self.saver, self.log, self.broken = package, saver, [], True

    def __getattr__(self, name):
        for module in _MODULES:
            if hasattr(found := import_module(f"{self.package}.{module}"), name):
                return getattr(found, name)
        raise AttributeError(name)


class Database:
    def __init__(self, target, is_postgres, stack):
        self.target, self.is_postgres, self._stack = target, is_postgres, stack

    def open(self, package, kind, **options):
        """A saver or a store, by `kind`."""
        module, name = ("postgres", "Postgres") if self.is_postgres else ("sqlite", "Sqlite")
        suffix = "Saver" if kind == "checkpoint" else "Store"
        cls = getattr(import_module(f"{package}.{kind}.{module}"), name + suffix)
        opened = self._stack.enter_context(cls.from_conn_string(self.target, **options))
        opened.setup()
        return opened

    def library(self, package):
        return Library(package, self.open(package, "checkpoint"))

    def sql(self, statement):
        if self.is_postgres:
            connection = psycopg.connect(self.target, autocommit=True)
        else:
            connection = sqlite3.connect(self.target, isolation_level=None)
        with contextlib.closing(connection):
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def copy(self, thread, *graphs, **options):
        """Import one thread in place."""
        with open_source(self.target, self.is_postgres, graphs, **options) as source:
            thread_id = thread["configurable"]["thread_id"]
            return copy_thread(source, graphs[0].checkpointer, graphs, thread_id)


def _database(request, tmp_path, postgres_fixture):
    is_postgres = request.param == "postgres"
    target = request.getfixturevalue(postgres_fixture) if is_postgres else str(tmp_path / "old.db")
    with contextlib.ExitStack() as stack:
        yield Database(target, is_postgres, stack)


@pytest.fixture(scope="session")
def langgraph_dsn(postgres_server):
    with postgres_server.database() as dsn:
        yield dsn


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """May hold the threads of other tests."""
    yield from _database(request, tmp_path, "langgraph_dsn")


@pytest.fixture(params=["sqlite", "postgres"])
def own_database(request, tmp_path):
    yield from _database(request, tmp_path, "postgres_dsn")
