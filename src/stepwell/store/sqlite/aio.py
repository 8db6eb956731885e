"""The async SQLite Store, under the module name that LangGraph uses."""

from stepwell.store.sqlite import AsyncSqliteStore

__all__ = ["AsyncSqliteStore"]
