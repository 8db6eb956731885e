"""The SqliteSaver under the name that async programs open it by."""

from stepwell.checkpoint._sql import AsyncSetup
from stepwell.checkpoint.sqlite import SqliteSaver

__all__ = ["AsyncSqliteSaver"]


class AsyncSqliteSaver(AsyncSetup, SqliteSaver):
    """Serves sync callers too."""
