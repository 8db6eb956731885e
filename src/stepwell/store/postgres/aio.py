"""The async PostgreSQL Store, under the module name that LangGraph uses."""

from stepwell.store.postgres import AsyncPostgresStore

__all__ = ["AsyncPostgresStore"]
