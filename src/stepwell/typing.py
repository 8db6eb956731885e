"""Type variables for annotating graphs."""

from typing import TYPE_CHECKING, TypeVar

__all__ = ["ContextT", "InputT", "NodeInputT", "OutputT", "StateT"]

if TYPE_CHECKING:
    from stepwell._runtime import ContextT
else:
    import typing_extensions

    # LangChain's generic classes list it after parameters that have defaults.
    ContextT = typing_extensions.TypeVar("ContextT", default=None)

StateT = TypeVar("StateT")
InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")
NodeInputT = TypeVar("NodeInputT")
