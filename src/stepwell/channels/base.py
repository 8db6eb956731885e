"""A channel is the rule by which one state key takes in the writes of a step."""

from __future__ import annotations

from collections.abc import Callable
from types import GenericAlias
from typing import Any

from stepwell._values import MISSING, Overwrite
from stepwell.errors import InvalidUpdateError


class BaseChannel:
    """Holds no value itself, so one instance serves every run."""

    tracked = True
    """Whether checkpoints store the key."""
    transient = False
    """Whether the key is emptied before each step's writes."""
    pure = True
    """Whether `merge` is known to leave its arguments unchanged."""
    prepare: Callable[[Any, Any], Any] | None = None
    """Puts a write into its lasting form before it is saved. For a graph's input the second
    argument is `(key, run_id)`, and otherwise None."""

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def __init__(self, typ: Any = Any) -> None:
        self.typ = typ

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    # `typing` caches `Annotated[...]` by equality, and would hand one schema another's channel.
    __hash__ = None  # type: ignore[assignment]

    def initial(self) -> Any:
        """The value before any write, or `MISSING`."""
        return MISSING

    def merge(self, key: str, current: Any, writes: list[Any]) -> Any:
        """The value after `writes`, which are in the step's fixed order and never empty."""
        raise NotImplementedError(
            f"{type(self).__name__} does not define merge(key, current, writes). "
            "For most keys a reducer is enough: Annotated[type, function]."
        )


class SingleWrite(BaseChannel):
    """Keeps the last write. With `guard`, a second write in one step is an error."""

    def __init__(self, typ: Any = Any, guard: bool = True) -> None:
        super().__init__(typ)
        self.guard = guard

    def merge(self, key: str, current: Any, writes: list[Any]) -> Any:
        if len(writes) > 1 and self.guard:
            raise InvalidUpdateError(
                f"At key '{key}': Can receive only one value per step. To combine several, give "
                f"the key a reducer, as in `{key}: Annotated[list, operator.add]`."
            )
        value = writes[-1]
        return value.value if type(value) is Overwrite else value
