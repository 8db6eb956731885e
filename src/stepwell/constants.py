"""Names with a fixed meaning in graphs, streams and traces."""

from typing import Final

from stepwell._values import Interrupt, Send

__all__ = [
    "CONF",
    "END",
    "INTERRUPT",
    "START",
    "TAG_HIDDEN",
    "TAG_NOSTREAM",
    "TASKS",
    "Interrupt",
    "Send",
]

START: Final = "__start__"
END: Final = "__end__"
INTERRUPT: Final = "__interrupt__"
TASKS: Final = "__pregel_tasks"
CONF: Final = "configurable"
TAG_NOSTREAM: Final = "nostream"
TAG_HIDDEN: Final = "langsmith:hidden"
