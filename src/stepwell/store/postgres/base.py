"""The PostgreSQL Store and its settings, under the module name that LangGraph uses."""

from stepwell.store.postgres import ANNIndexConfig, PoolConfig, PostgresIndexConfig, PostgresStore

__all__ = ["ANNIndexConfig", "HNSWConfig", "PoolConfig", "PostgresIndexConfig", "PostgresStore"]

HNSWConfig = ANNIndexConfig
