"""Throwaway PostgreSQL and PgBouncer servers on loopback, for the tests and the benchmarks.

STEPWELL_TEST_PG_BIN    the folder that holds initdb and pg_ctl
STEPWELL_TEST_PG_DSN    an existing server to use instead; its role needs CREATEDB
STEPWELL_TEST_NO_SKIPS  set to 1 to fail where a missing server would skip
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

# Neither server agrees to run as root.
SERVER_USER = "postgres" if hasattr(os, "geteuid") and os.geteuid() == 0 else None


def find_postgres():
    """The folder of the newest installed PostgreSQL, or None."""
    if chosen := os.environ.get("STEPWELL_TEST_PG_BIN"):
        return Path(chosen)
    debian = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = debian[-1] if debian else shutil.which("initdb")
    return Path(initdb).resolve().parent if initdb else None


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def server_folder():
    folder = Path(tempfile.mkdtemp(prefix="stepwell-server-"))
    if SERVER_USER:
        shutil.chown(folder, SERVER_USER)
    return folder


class PostgresServer:
    """A running server in which databases can be made."""

    def __init__(self, dsn):
        self.dsn = dsn

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.dsn, autocommit=True) as connection:
            connection.execute(statement)

    @contextmanager
    def database(self):
        """The DSN of a new, empty database, which is dropped afterwards."""
        from psycopg.conninfo import make_conninfo

        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"CREATE DATABASE {name}")
        try:
            yield make_conninfo(self.dsn, dbname=name)
        finally:
            self.execute(f"DROP DATABASE {name} WITH (FORCE)")


class PostgresCluster(PostgresServer):
    """A cluster of its own, alive inside a `with` block. Keywords are server settings."""

    def __init__(self, binaries=None, **settings):
        self.binaries = Path(binaries) if binaries else find_postgres()
        self.port = free_port()
        self.settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            **settings,
        }
        super().__init__(f"postgresql://postgres@127.0.0.1:{self.port}/postgres")

    def __enter__(self):
        self.folder = server_folder()
        try:
            options = "--username=postgres --auth=trust --encoding=UTF8 --no-locale --no-sync"
            self._run("initdb", *options.split())
            with (self.folder / "data/postgresql.conf").open("a") as conf:
                conf.writelines(f"{name} = '{value}'\n" for name, value in self.settings.items())
            self.start()
        except BaseException:
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *exception):
        if (self.folder / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def stop(self, mode="fast"):
        """Mode "immediate" is a crash: the next start recovers from the write-ahead log."""
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def restart(self, mode="fast"):
        self.stop(mode)
        self.start()

    def _run(self, program, *arguments):
        command = [self.binaries / program, "--pgdata", self.folder / "data", *arguments]
        done = subprocess.run(
            command, user=SERVER_USER, cwd=self.folder, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")


@contextmanager
def pgbouncer(program, dsn):
    """The DSN of a PgBouncer in transaction mode in front of `dsn`."""
    from psycopg.conninfo import conninfo_to_dict

    target = conninfo_to_dict(dsn)
    known = [key for key in ("host", "port", "dbname", "user", "password") if key in target]
    folder, port = server_folder(), free_port()
    (folder / "ini").write_text(
        f"[databases]\npooled = {' '.join(f'{key}={target[key]}' for key in known)}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
        "server_round_robin = 1\n"
    )
    process = subprocess.Popen([program, "--quiet", folder / "ini"], user=SERVER_USER, cwd=folder)
    try:
        while process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.01)
        yield f"postgresql://postgres@127.0.0.1:{port}/pooled"
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(folder)


def missing(reason):
    """Skip the test, unless the environment allows no skips."""
    if os.environ.get("STEPWELL_TEST_NO_SKIPS") == "1":
        pytest.fail(f"{reason}, and STEPWELL_TEST_NO_SKIPS is set")
    pytest.skip(reason)


@pytest.fixture(scope="session")
def postgres_binaries():
    return find_postgres() or missing("PostgreSQL is not installed")


@pytest.fixture(scope="session")
def postgres_server(request):
    if dsn := os.environ.get("STEPWELL_TEST_PG_DSN"):
        yield PostgresServer(dsn)
        return
    # No test cuts the power, and dropping a database waits for a checkpoint.
    with PostgresCluster(request.getfixturevalue("postgres_binaries"), fsync="off") as cluster:
        yield cluster


@pytest.fixture
def postgres_dsn(postgres_server):
    with postgres_server.database() as dsn:
        yield dsn


@pytest.fixture
def pgbouncer_dsn(postgres_dsn):
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    with pgbouncer(program or missing("PgBouncer is not installed"), postgres_dsn) as dsn:
        yield dsn
