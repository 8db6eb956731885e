from typing import Any

from stepwell.channels.base import SingleWrite


class AnyValue(SingleWrite):
    """Holds the last of a step's writes, which are taken to be equal, for the next step."""

    transient = True

    def __init__(self, typ: Any = Any) -> None:
        super().__init__(typ, guard=False)
