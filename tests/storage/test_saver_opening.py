"""Ways of opening a saver, its files and tables, and what it refuses."""

import asyncio
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from storage_kit import chain, config, log_of, open_saver, sql, statuses

from stepwell._storage import schema
from stepwell._storage.backend import Claim, Commit, Row
from stepwell.checkpoint.base import BaseCheckpointSaver
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.checkpoint.sqlite.aio import AsyncSqliteSaver
from stepwell.errors import CorruptDataError, FormatVersionError, StorageError


@pytest.mark.parametrize("in_memory", [False, True])
def test_the_callers_sqlite3_connection(tmp_path, in_memory):
    name = ":memory:" if in_memory else tmp_path / "a.db"
    with closing(sqlite3.connect(name, check_same_thread=not in_memory)) as connection:
        connection.row_factory = sqlite3.Row
        with SqliteSaver(connection) as saver:
            chain(saver).invoke({"log": []}, config())
        again = chain(SqliteSaver(connection))
        assert asyncio.run(again.ainvoke({"log": []}, config())) == {"log": [*"abab"]}
        assert connection.execute("SELECT status FROM stepwell_threads").fetchone()[0] == "idle"


@pytest.mark.parametrize("in_memory", [False, True])
def test_the_callers_aiosqlite_connection(tmp_path, in_memory):
    aiosqlite = pytest.importorskip("aiosqlite")

    async def main():
        async with aiosqlite.connect(":memory:" if in_memory else tmp_path / "a.db") as connection:
            for _ in range(2):
                async with AsyncSqliteSaver(connection) as saver:
                    await saver.setup()
                    result = await chain(saver).ainvoke({"log": []}, config())
            return result

    assert asyncio.run(main()) == {"log": [*"abab"]}


def test_files_are_private_and_may_have_any_name(tmp_path):
    with SqliteSaver.from_conn_string(tmp_path / "a b?#%.db") as saver:
        chain(saver).invoke({"log": []}, config())
        modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert {"a b?#%.db", "a b?#%.db-wal"} <= modes.keys()
    assert set(modes.values()) == {0o600}


def test_commits_wait_for_the_disk_and_claims_do_not(tmp_path):
    with SqliteSaver(tmp_path / "a.db") as saver:
        backend, database = saver.backend, saver.backend.database

        def synchronous():
            return database.run(database.writers, lambda s: s.query("PRAGMA synchronous"))[0][0]

        for name in "abc":
            lease = backend.perform(Claim(name)).lease
            assert synchronous() == 1
            backend.perform(Commit(lease, [Row("", "1", 0, "", "", b"")], 1))
            assert synchronous() == 2


def test_read_only_creates_and_changes_nothing(tmp_path, target):
    with pytest.raises(StorageError, match="absent"):
        SqliteSaver(tmp_path / "absent.db", read_only=True)
    assert os.listdir(tmp_path) == []
    sql(target, "CREATE TABLE other (x integer)")
    with open_saver(target, read_only=True) as reader, open_saver(target) as writer:
        with pytest.raises(FormatVersionError, match="no stepwell"):
            statuses(reader)
        chain(writer).invoke({"log": []}, config())
        assert log_of(chain(reader)) == [*"ab"]
        with pytest.raises(StorageError, match="reading only"):
            reader.delete_thread("t")
        with pytest.raises(StorageError, match="reading only"):
            chain(reader).invoke({"log": []}, config())


def test_a_file_that_is_not_a_database(tmp_path):
    (tmp_path / "a.db").write_text("plain text, and long enough to have a header " * 9)
    with pytest.raises(CorruptDataError, match="not a database"):
        SqliteSaver(tmp_path / "a.db").setup()


def test_a_damaged_schema(tmp_path):
    path = tmp_path / "a.db"
    with SqliteSaver(path) as saver:
        saver.setup()
    path.write_bytes(path.read_bytes().replace(b"tablestepwell_rows", b"table\xfftepwell_rows"))
    with pytest.raises(CorruptDataError, match="damaged"):
        SqliteSaver(path).setup()


def test_a_url_is_not_a_path():
    with pytest.raises(ValueError, match="not a URL"):
        SqliteSaver("sqlite:///threads.db")


def test_setup_can_be_raced(target):
    def set_up(_):
        with open_saver(target) as saver:
            saver.setup()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(set_up, range(8)))
    assert sql(target, "SELECT component, version FROM stepwell_versions") == [("saver", 1)]


def test_migrations_move_forward_and_a_newer_format_is_refused(target, monkeypatch):
    with open_saver(target) as saver:
        chain(saver).invoke({"log": []}, config())
    current, added = schema.migrations, ["CREATE TABLE @later (x INTEGER)"]
    with monkeypatch.context() as patch, open_saver(target) as newer:
        patch.setattr(schema, "migrations", lambda dialect: [*current(dialect), added])
        assert log_of(chain(newer)) == [*"ab"]
    assert sql(target, "SELECT * FROM stepwell_later") == []
    with open_saver(target) as older, pytest.raises(FormatVersionError, match="format 2"):
        log_of(chain(older))


def test_a_thread_in_langgraphs_tables_does_not_look_empty(target):
    sql(target, "CREATE TABLE checkpoints (thread_id text, checkpoint_id text)")
    sql(target, "INSERT INTO checkpoints VALUES ('t', '1')")
    with open_saver(target) as saver:
        graph = chain(saver)
        for ask in (
            lambda: graph.get_state(config()),
            lambda: graph.invoke({"log": []}, config()),
            lambda: list(graph.get_state_history(config())),
            lambda: list(saver.list(config())),
            lambda: saver.delete_thread("t"),
        ):
            with pytest.raises(FormatVersionError, match="stepwell import"):
                ask()
        assert graph.invoke({"log": []}, config("new")) == {"log": [*"ab"]}
        assert saver.backend.perform(Claim("t", importing=True)).rows == []


def test_langgraphs_extension_points_say_what_to_use():
    class Custom(BaseCheckpointSaver):
        def put(self, *args):
            pass

    with pytest.raises(TypeError, match="SqliteSaver"):
        Custom()
    with pytest.raises(TypeError, match="register_type"):
        InMemorySaver(serde=object())
    with pytest.raises(NotImplementedError, match="update_state"):
        InMemorySaver().put_writes({}, [], "task")


def test_a_closed_saver_says_so(target):
    with open_saver(target) as saver:
        saver.setup()
    with pytest.raises(StorageError, match="closed"):
        chain(saver).invoke({"log": []}, config())
