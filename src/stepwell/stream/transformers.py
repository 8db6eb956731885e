"""Stand-ins: see `stepwell.stream`."""

from stepwell.stream import SubgraphStatus, _TasksLifecycleBase

__all__ = ["SubgraphStatus", "_TasksLifecycleBase"]
