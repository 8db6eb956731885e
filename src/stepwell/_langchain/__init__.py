"""The bridge to langchain-core. Nothing here is imported until a program needs that."""

from stepwell._internal._core import require_core
from stepwell._values import Command

# A tool's output is turned into text unless it has this base, which Command cannot import itself.
Command.__bases__ = (
    require_core("langchain_core.messages.tool").ToolOutputMixin,
    *Command.__bases__,
)
