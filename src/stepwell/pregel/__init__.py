"""`Pregel`, the type of every compiled graph and entrypoint."""

from stepwell._internal._left_out import left_out
from stepwell.pregel.main import Pregel

NodeBuilder = left_out("NodeBuilder", "Use StateGraph.")

__all__ = ["NodeBuilder", "Pregel"]
