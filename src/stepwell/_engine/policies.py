"""Retries and caching, for nodes and `@task` calls alike."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from stepwell._engine.actions import Action
from stepwell._engine.driver import Driver
from stepwell._engine.scope import Scope
from stepwell._storage.records import digest
from stepwell._values import MISSING, CachePolicy, Limits, RetryPolicy
from stepwell.errors import GraphBubbleUp, NodeCancelledError, is_invalid_resume

if TYPE_CHECKING:
    from stepwell._engine.run import Run

T = TypeVar("T")


def as_failure(scope: Scope, error: BaseException) -> Exception:
    """`error` as a task's own ending. A real cancellation or exit is raised on."""
    if isinstance(error, Exception):
        return error
    if not scope.run.driver.is_stray_cancel(error):
        raise error
    failure = NodeCancelledError(scope.name)
    failure.__cause__ = error
    return failure


def may_recover(run: Run, error: BaseException) -> bool:
    """Whether a retry or an error handler may deal with `error`."""
    if isinstance(error, GraphBubbleUp) or is_invalid_resume(error) or run.has_ended:
        return False
    return run.session is None or run.session.failure is None


async def retrying(
    scope: Scope,
    driver: Driver,
    policies: Sequence[RetryPolicy],
    attempt: Callable[[int], Awaitable[T]],
) -> T:
    number = 1
    if policies:
        scope.may_be_retried = True
    while True:
        try:
            return await attempt(number)
        except Exception as error:
            policy = next((policy for policy in policies if _matches(policy, error)), None)
            if not policy or number >= policy.max_attempts or not may_recover(scope.run, error):
                raise
        await driver.sleep(_backoff(policy, number))
        number += 1


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    if isinstance(policy.retry_on, Sequence):
        return isinstance(error, tuple(policy.retry_on))
    if isinstance(policy.retry_on, type):
        return isinstance(error, policy.retry_on)
    return policy.retry_on(error)


def _backoff(policy: RetryPolicy, failures: int) -> float:
    import random

    growth = float(policy.backoff_factor) ** min(failures - 1, 64)
    pause = min(policy.max_interval, policy.initial_interval * growth)
    return pause + random.uniform(0, 1) if policy.jitter else pause


def as_policies(policy: RetryPolicy | Sequence[RetryPolicy] | None) -> Sequence[RetryPolicy]:
    return (policy,) if isinstance(policy, RetryPolicy) else tuple(policy or ())


def cache_namespace(action: Action) -> tuple[str, ...]:
    """Two lambdas share a name, so where the function is written is part of its identity."""
    function = action.func or action.afunc
    while hasattr(function, "func"):
        function = function.func  # type: ignore[union-attr]
    line = getattr(getattr(function, "__code__", None), "co_firstlineno", "")
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return ("stepwell", f"{getattr(function, '__module__', '')}.{name}:{line}", action.name)


class CacheEntry:
    """The place in the run's cache for one call of an action."""

    def __init__(
        self,
        run: Run,
        driver: Driver,
        action: Action,
        policy: CachePolicy,
        args: Sequence[Any],
        keywords: dict[str, Any],
    ) -> None:
        self._cache, self._is_async, self._ttl = run.cache, driver.is_async, policy.ttl
        self._codec, self._name = run.plan.codec(Limits()), action.name
        if policy.key_func:
            key = policy.key_func(*args, **keywords)
        else:
            key = self._codec.encode(
                [*args, sorted(keywords.items())], f"cache key of {action.name}"
            )
        self._key = (cache_namespace(action), digest(key if isinstance(key, str) else key.hex()))

    async def get(self) -> Any:
        keys = [self._key]
        found = await self._cache.aget(keys) if self._is_async else self._cache.get(keys)
        return self._codec.decode(found[self._key]) if found else MISSING

    async def set(self, value: Any) -> None:
        pairs = {self._key: (self._codec.encode(value, f"result of {self._name}"), self._ttl)}
        if self._is_async:
            await self._cache.aset(pairs)
        else:
            self._cache.set(pairs)
