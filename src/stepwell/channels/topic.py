from typing import Any

from stepwell._values import MISSING
from stepwell.channels.base import BaseChannel


class Topic(BaseChannel):
    """A list of the last step's writes, or with `accumulate` of every step's."""

    def __init__(self, typ: Any = Any, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.transient = not accumulate

    def merge(self, key: str, current: Any, writes: list[Any]) -> Any:
        items = [] if current is MISSING else list(current)
        for write in writes:
            items += write if isinstance(write, list) else [write]
        return items or MISSING
