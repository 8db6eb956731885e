"""How close a run is to its recursion limit."""

from typing import Annotated, Any


class ManagedValue:
    """Marks a key that nodes read but never write, and that is not stored."""

    @staticmethod
    def get(steps_left: int) -> Any:
        raise NotImplementedError


class IsLastStepManager(ManagedValue):
    @staticmethod
    def get(steps_left: int) -> bool:
        return steps_left == 1


class RemainingStepsManager(ManagedValue):
    @staticmethod
    def get(steps_left: int) -> int:
        return steps_left


IsLastStep = Annotated[bool, IsLastStepManager]
RemainingSteps = Annotated[int, RemainingStepsManager]
