"""Type variables for annotating graphs."""

from typing import TypeVar

from stepwell._runtime import ContextT

__all__ = ["ContextT", "InputT", "NodeInputT", "OutputT", "StateT"]

StateT = TypeVar("StateT")
InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")
NodeInputT = TypeVar("NodeInputT")
