"""What code inside a task can reach without having it passed in."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepwell._engine.observer import ambient_config
from stepwell._engine.scope import require_scope
from stepwell._runtime import StreamWriter
from stepwell._values import Config

if TYPE_CHECKING:
    from stepwell.store.base import BaseStore

__all__ = ["get_config", "get_store", "get_stream_writer"]


def get_config() -> Config:
    """The config of the running task, or of the tool or chain that is running inside it."""
    ambient = ambient_config()
    return require_scope().config if ambient is None else ambient


def get_store() -> BaseStore:
    """The Store that the running graph was compiled with."""
    store: BaseStore = require_scope().run.store
    return store


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `custom` stream."""
    return require_scope().write
