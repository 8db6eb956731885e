"""Graphs and tools that the storage tests share, also with the processes they start."""

import multiprocessing
import operator
import socket
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from typing import Annotated, TypedDict

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.graph import START, StateGraph

SPAWN = multiprocessing.get_context("spawn")


class State(TypedDict):
    log: Annotated[list, operator.add]


def is_sqlite(target):
    return target.endswith(".db")


def open_saver(target, **options):
    if is_sqlite(target):
        return SqliteSaver(target, **options)
    from stepwell.checkpoint.postgres import PostgresSaver

    return PostgresSaver(target, **options)


def sql(target, statement, params=()):
    """Run a statement behind the saver's back."""
    if is_sqlite(target):
        connection = closing(sqlite3.connect(target, isolation_level=None))
    else:
        import psycopg

        connection, statement = (
            psycopg.connect(target, autocommit=True),
            statement.replace("?", "%s"),
        )
    with connection as opened:
        cursor = opened.execute(statement, params)
        return cursor.fetchall() if cursor.description else None


def config(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, **more}}


def chain(saver, names="ab", **actions):
    """Nodes in a row. Each logs its name, or whatever its action returns."""
    builder = StateGraph(State)
    for name in names:
        action = actions.get(name, lambda: None)
        builder.add_node(name, lambda _, n=name, act=action: {"log": [act() or n]})
    for source, target in pairwise([START, *names]):
        builder.add_edge(source, target)
    return builder.compile(checkpointer=saver)


def log_of(graph, thread_id="t", **more):
    return graph.get_state(config(thread_id, **more)).values.get("log")


def statuses(saver):
    return {thread.thread_id: thread.status for thread in saver.threads()}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


@contextmanager
def child(function, *args, context=SPAWN):
    """A process running `function(pipe, *args)`, and our end of the pipe."""
    ours, theirs = context.Pipe()
    process = context.Process(target=function, args=(theirs, *args))
    process.start()
    theirs.close()
    try:
        yield process, ours
    finally:
        process.kill()
        process.join()


def run_with_pause(pipe, target, lease_seconds):
    """Stay in node `b` until told to go on, then report how the run ended."""
    from stepwell._storage import leases

    leases.LEASE_SECONDS = lease_seconds
    with open_saver(target) as saver:
        graph = chain(saver, "abc", b=lambda: pipe.send("in b") or pipe.recv())
        try:
            pipe.send(graph.invoke({"log": []}, config()))
        except Exception as error:
            pipe.send(type(error).__name__)


def run_with_small_disk(pipe, target):
    import resource

    ran = []
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))
    with open_saver(target) as saver:
        try:
            bulky(saver, ran).invoke({"log": []}, config())
        except Exception as error:
            pipe.send((error, len(ran)))


def bulky(saver, ran):
    names = "abcdefghijkl"
    return chain(saver, names, **{n: lambda n=n: ran.append(n) or n * 30_000 for n in names})


def pay_then_die(pipe, target, moment):
    """Make a payment in a task's transaction, and end the process just before or after COMMIT."""
    import os

    from stepwell._storage.backend import Claim, Commit, Row

    backend = open_saver(target).backend
    lease = backend.perform(Claim("t")).lease
    with backend.transaction(lease) as transaction:
        transaction.connection.execute("INSERT INTO payments VALUES (5)")
        transaction.append(Commit(lease, [Row("", "1", 0, "", "", b"paid")], 1))
        if moment == "before":
            os._exit(0)
    os._exit(0)


class Proxy:
    """Relays loopback connections to a PostgreSQL server, and can lose an answer."""

    def __init__(self, dsn):
        from psycopg.conninfo import conninfo_to_dict, make_conninfo

        server = conninfo_to_dict(dsn)
        self.server = (server["host"], int(server.get("port", 5432)))
        self.listener = socket.create_server(("127.0.0.1", 0))
        port = self.listener.getsockname()[1]
        self.dsn = make_conninfo(dsn, host="127.0.0.1", port=port, sslmode="disable")
        self.cut_after = lambda request: False
        """Whether to close the connection instead of passing on the answer to a request."""
        self.on_cut = lambda: None
        self.cuts = 0
        self.requests = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        import select

        doomed = False
        with suppress(OSError), client, socket.create_connection(self.server) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 20):
                if source is client:
                    self.requests.append(data)
                    doomed = doomed or self.cut_after(data)
                    server.sendall(data)
                elif not doomed:
                    client.sendall(data)
                elif data.endswith(b"Z\0\0\0\5I"):  # Ready, and out of any transaction.
                    self.cuts += 1
                    self.on_cut()
                    return
