"""A background thread that frees the space of expired items."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future


class Sweeper:
    def __init__(self, sweep: Callable[[], object], seconds: float) -> None:
        self.finished: Future[None] = Future()
        """Done once the thread has stopped. Cancelling it stops the thread."""
        self._stopping = threading.Event()
        self.finished.add_done_callback(lambda _: self._stopping.set())
        self._thread = threading.Thread(
            target=self._run, args=(sweep, seconds), name="stepwell-sweeper", daemon=True
        )
        self._thread.start()

    def stop(self, timeout: float | None) -> bool:
        self._stopping.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _run(self, sweep: Callable[[], object], seconds: float) -> None:
        while not self._stopping.wait(seconds):
            try:
                sweep()
            except Exception:  # The database may be back by the next round.
                logging.getLogger("stepwell.store").exception("Could not sweep expired items")
        if self.finished.set_running_or_notify_cancel():
            self.finished.set_result(None)
