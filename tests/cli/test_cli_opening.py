import base64
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from refunds_app import populate
from servers import free_port
from tools_kit import GRAPH, call, call_json, open_saver

READING = [
    ("threads",),
    ("show", "paid"),
    ("history", "paid"),
    ("diff", "paid"),
    ("stats",),
    ("verify",),
    ("export",),
    ("prune", "--dry-run"),
]
OTHERS = [
    ("prune", "-y"),
    ("expire", "--older-than", "1d", "-y"),
    ("delete", "paid", "-y"),
    ("resume", "paid", *GRAPH),
    ("recover", *GRAPH),
    ("check", *GRAPH),
    ("ui",),
]


def assert_refused(result, *words):
    assert result.exit_code in (1, 2)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert all(word in result.stderr for word in words), result.stderr


@pytest.mark.parametrize("command", READING + OTHERS, ids=lambda command: command[0])
def test_a_mistyped_path_creates_nothing(tmp_path, command):
    assert_refused(call(command[0], str(tmp_path / "typo.db"), *command[1:]), "typo.db", "No such")
    assert list(tmp_path.iterdir()) == []


def test_reading_leaves_the_file_and_its_folder_alone(tmp_path):
    path = tmp_path / "threads.db"
    with open_saver(str(path)) as saver:
        populate(saver)
    before = path.read_bytes(), path.stat().st_mtime_ns, sorted(tmp_path.iterdir())
    for name, *rest in READING:
        assert call(name, str(path), *rest).exit_code == 0
    assert (path.read_bytes(), path.stat().st_mtime_ns, sorted(tmp_path.iterdir())) == before


def test_reading_needs_no_right_to_write(postgres_dsn):
    from psycopg.conninfo import make_conninfo

    with open_saver(postgres_dsn, schema="desk") as saver:
        populate(saver)
    dsn = make_conninfo(postgres_dsn, options="-cdefault_transaction_read_only=on")
    for name, *rest in READING:
        assert call(name, dsn, *rest, "--schema", "desk").exit_code == 0
    assert_refused(call("prune", postgres_dsn, "--yes"), "no stepwell saver tables")


def test_files_that_are_not_ours(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, " * 100)
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as connection:
        connection.execute("CREATE TABLE checkpoints (thread_id, checkpoint_id)")
    assert_refused(call("threads", str(tmp_path / "notes.db")), "not a database")
    assert_refused(call("prune", str(tmp_path / "theirs.db"), "-y"), "stepwell import")
    assert_refused(call("threads", str(tmp_path)), "is a folder")


def test_passwords_are_never_repeated():
    for scheme in ("postgresql", "postgresql+psycopg", "mysql"):
        url = f"{scheme}://me:hunter2@127.0.0.1:{free_port()}/app"
        for result in (call("threads", url), call("stats", url), call("show", url)):
            assert_refused(result)
            assert "hunter2" not in result.stderr


def test_the_database_may_come_from_the_environment(db):
    assert len(call_json("threads", STEPWELL_DATABASE=db)) == 4
    assert call_json("show", "paid", STEPWELL_DATABASE=db)["step"] == 2
    assert call_json("verify", db, "paid", STEPWELL_DATABASE="other.db")["threads"] == 1
    assert_refused(call("show", "paid"), "STEPWELL_DATABASE")
    assert_refused(call("prune", "typo.db", "-y", STEPWELL_DATABASE=db), "no thread 'typo.db'")


def test_an_encrypted_database(blank):
    key = bytes(range(224, 256))
    with open_saver(blank, encryption_key=key) as saver:
        populate(saver)
    encoded = base64.b64encode(key).decode(), base64.urlsafe_b64encode(key).decode()
    for text in (key.hex(), *encoded, f"{os.urandom(32).hex()}, {key.hex()},none"):
        assert call_json("show", blank, "paid", STEPWELL_ENCRYPTION_KEY=text)["step"] == 2
    assert_refused(call("threads", blank), "encrypted", "STEPWELL_ENCRYPTION_KEY")
    assert_refused(call("threads", blank, STEPWELL_ENCRYPTION_KEY="00" * 32), "another key")
    assert_refused(call("threads", blank, STEPWELL_ENCRYPTION_KEY="short"), "32 bytes")


def test_mistakes_get_one_line(db):
    for arguments, word in (
        (("threads", db, "--status", "paused"), "'interrupted'"),
        (("threads", db, "extra"), "too many"),
        (("show", db, "nobody"), "no thread 'nobody'"),
        (("show", db, "paid", "--at", "99"), "no step 99"),
        (("history", db, "paid", "--ns", "x"), "namespace 'x'"),
        (("verify", db, "nobody"), "no thread"),
        (("expire", db, "--older-than", "30"), "30d"),
        (("prune", db, "--keep-last", "0"), "--keep-last"),
        (("resume", db, "paid", *GRAPH, "--answer-json", "{"), "not JSON"),
        (("thread",), "No such command"),
    ):
        assert_refused(call(*arguments), word)


def test_help_lists_the_commands():
    assert all(f"  {name} " in call("--help").stdout for name, *_ in READING + OTHERS)


def test_run_needs_no_extra_and_the_rest_say_what_to_install(tmp_path):
    (tmp_path / "app.py").write_text("import langgraph.graph as g; print(g.__name__)")
    main = "import sys; sys.modules['click'] = sys.modules['rich'] = None;"
    main += "from stepwell.__main__ import main; main()"

    def bare(*arguments):
        command = [sys.executable, "-c", main, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert bare("run", "app.py").stdout == "stepwell.graph\n"
    assert "stepwell[cli]" in bare("threads", "app.db").stderr
