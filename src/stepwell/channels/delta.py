from collections.abc import Callable, Sequence
from typing import Any

from stepwell.channels.binop import BinaryOperatorAggregate


class DeltaChannel(BinaryOperatorAggregate):
    """A key whose reducer takes all of a step's writes at once: `reducer(value, writes)`.

    Every key is stored as changes, so `snapshot_frequency` has nothing to tune.
    """

    def __init__(
        self,
        reducer: Callable[[Any, Sequence[Any]], Any],
        typ: Any = None,
        *,
        snapshot_frequency: int | None = None,
    ) -> None:
        super().__init__(typ or list, reducer)
        self.batch = reducer
        self.operator = lambda current, write: reducer(current, [write])
