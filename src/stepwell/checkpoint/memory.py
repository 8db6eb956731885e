"""A saver for tests and experiments: threads last as long as the object."""

from __future__ import annotations

from stepwell._storage.memory import MemoryBackend
from stepwell._values import Limits
from stepwell.checkpoint.base import BaseCheckpointSaver

__all__ = ["InMemorySaver", "MemorySaver"]


class InMemorySaver(BaseCheckpointSaver[str]):
    """Keeps threads in memory, encoded exactly as a database would hold them."""

    def __init__(self, *, limits: Limits | None = None, serde: None = None) -> None:
        super().__init__(MemoryBackend(), limits=limits, serde=serde)


MemorySaver = InMemorySaver
