"""The PostgresSaver under the name that async programs open it by."""

from stepwell.checkpoint._sql import AsyncSetup
from stepwell.checkpoint.postgres import PostgresSaver

__all__ = ["AsyncPostgresSaver"]


class AsyncPostgresSaver(AsyncSetup, PostgresSaver):
    """Serves sync callers too."""
