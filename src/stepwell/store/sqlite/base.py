"""The SQLite Store and its settings, under the module name that LangGraph uses."""

from stepwell.store.sqlite import SqliteIndexConfig, SqliteStore

__all__ = ["SqliteIndexConfig", "SqliteStore"]
