"""PostgreSQL notifications for any number of subscribers, over one connection.

They only ever make things faster: whoever subscribes also polls. An empty payload means "look at
the database", and is also what a subscriber gets whenever listening starts or starts again.
"""

from __future__ import annotations

import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, Final

from stepwell._storage import forks
from stepwell._storage.database import Database

Subscriber = Callable[[str], object]

_LINGER_SECONDS: Final = 5.0
_POLL_SECONDS: Final = 0.25


class Listener:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_pooled = False
        self.reset_after_fork()
        forks.reset_after_fork(self)

    def reset_after_fork(self) -> None:
        # Reentrant, because collecting an abandoned stream unsubscribes at any allocation.
        self._lock = threading.RLock()
        self._subscribers: dict[str, list[Subscriber]] = {}
        self._newcomers: list[Subscriber] = []
        self._bell: socket.socket | None = None

    @contextmanager
    def subscribe(self, channel: str, subscriber: Subscriber) -> Iterator[None]:
        """`subscriber(payload)` is called from another thread, and must not block."""
        with self._lock:
            self._subscribers.setdefault(channel, []).append(subscriber)
            self._newcomers.append(subscriber)
            self._ring()
        try:
            yield
        finally:
            with self._lock:
                if subscriber in (others := self._subscribers.get(channel, [])):
                    others.remove(subscriber)
                if not others:
                    self._subscribers.pop(channel, None)

    def _ring(self) -> None:
        if self._bell is None:
            self._bell, heard = socket.socketpair()
            self._bell.setblocking(False)
            serve = threading.Thread(target=self._serve, args=(heard,), name="stepwell-listen")
            serve.daemon = True
            serve.start()
        with suppress(BlockingIOError):
            self._bell.send(b"!")

    def _serve(self, heard: socket.socket) -> None:
        with heard:
            while not self._retire():
                try:
                    if not self._is_pooled:
                        self._listen(heard)
                except Exception as error:
                    logging.getLogger("stepwell").debug("Not listening: %r", type(error))
                if self._subscribers:
                    self._tell(self._everyone(), "")
                    time.sleep(_POLL_SECONDS)

    def _retire(self) -> bool:
        with self._lock:
            self._newcomers = []
            if self._bell and not self._subscribers:
                self._bell.close()
                self._bell = None
            return self._bell is None

    def _listen(self, heard: socket.socket) -> None:
        connection = self._database.lenders.connect().connection
        with closing(connection), selectors.DefaultSelector() as selector:
            if connection.prepare_threshold is None:  # A pooler would give LISTEN to other clients.
                self._is_pooled = True
                return
            connection.prepare_threshold = None
            connection.add_notify_handler(lambda note: self._pass_on(note.channel, note.payload))
            selector.register(heard, selectors.EVENT_READ)
            selector.register(connection.fileno(), selectors.EVENT_READ)
            with self._lock:
                self._newcomers = self._everyone()
            channels: set[str] = set()
            while True:
                channels = self._tune(connection, channels)
                connection.pgconn.consume_input()
                while note := connection.pgconn.notifies():
                    self._pass_on(note.relname.decode(), note.extra.decode())
                ready = [key.fileobj for key, _ in selector.select(_LINGER_SECONDS)]
                if heard in ready:
                    heard.recv(4096)
                elif not ready and not self._subscribers:
                    return

    def _tune(self, connection: Any, channels: set[str]) -> set[str]:
        from psycopg.sql import SQL, Identifier

        with self._lock:
            wanted, newcomers, self._newcomers = set(self._subscribers), self._newcomers, []
        changes = [SQL("LISTEN {}").format(Identifier(name)) for name in wanted - channels]
        changes += [SQL("UNLISTEN {}").format(Identifier(name)) for name in channels - wanted]
        if changes:
            connection.execute(SQL(";").join(changes))
        self._tell(newcomers, "")
        return wanted

    def _everyone(self) -> list[Subscriber]:
        with self._lock:
            return [each for group in list(self._subscribers.values()) for each in group]

    def _pass_on(self, channel: str, payload: str) -> None:
        self._tell(list(self._subscribers.get(channel, ())), payload)

    def _tell(self, subscribers: list[Subscriber], payload: str) -> None:
        for subscriber in subscribers:
            with suppress(RuntimeError):  # Its event loop has closed.
                subscriber(payload)
