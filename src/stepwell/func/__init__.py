"""Durable workflows as plain functions: `@entrypoint` and `@task`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, overload

from stepwell._engine.actions import Action
from stepwell._engine.calls import Call, start_call
from stepwell._engine.driver import only_async_timeouts
from stepwell._engine.plan import Node, Plan, Reader, Writes
from stepwell._engine.policies import as_policies, cache_namespace
from stepwell._engine.scope import PREVIOUS, require_scope
from stepwell._values import CachePolicy, RetryPolicy, Seconds, TimeoutPolicy
from stepwell.channels import LastValue
from stepwell.constants import END, START
from stepwell.pregel.main import Pregel

__all__ = ["entrypoint", "task"]

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")
_Retries = RetryPolicy | Sequence[RetryPolicy] | None


class TaskFunction(Generic[P, R]):
    """Calling it gives a future: use `.result()`, or `await` it in an async function."""

    is_task = True
    is_plain_callable = False

    def __init__(self, function: Callable[P, R], call: Call) -> None:
        functools.update_wrapper(self, function)
        self.func, self._call = function, call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        scope = require_scope()
        scope.pending.node.calls_tasks = True
        return start_call(scope, self._call, args, kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def clear_cache(self, cache: Any) -> None:
        cache.clear([cache_namespace(self._call.action)])

    async def aclear_cache(self, cache: Any) -> None:
        await cache.aclear([cache_namespace(self._call.action)])


@overload
def task(function: Callable[P, R], /, **options: Any) -> TaskFunction[P, R]: ...
@overload
def task(**options: Any) -> Callable[[Callable[P, R]], TaskFunction[P, R]]: ...
def task(  # type: ignore[misc]
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    retry_policy: _Retries = None,
    cache_policy: CachePolicy | None = None,
    timeout: Seconds | TimeoutPolicy | None = None,
    transactional: bool = False,
    retry: _Retries = None,
) -> Any:
    """Make a function's result durable: once it has returned, a resumed run does not call it again.

    A `transactional` task gets a connection to the saver's database as its first argument, and its
    SQL commits together with its result. `retry` is an older name for `retry_policy`.
    """
    if transactional and (timeout or cache_policy):
        raise ValueError("A transactional task can have neither a timeout nor a cache_policy.")

    def decorate(function: Callable[..., Any]) -> TaskFunction[Any, Any]:
        action = Action(function, name or _name_of(function), first_injectable=0)
        call = Call(
            name=action.name,
            action=action,
            retry=as_policies(retry_policy or retry),
            cache=cache_policy,
            timeout=_timeout(action, timeout),
            transactional=transactional,
        )
        return TaskFunction(function, call)

    return decorate if function is None else decorate(function)


class entrypoint:
    """Turn a function of one input into a graph. A `previous` parameter gets what it last saved."""

    @dataclass(frozen=True, kw_only=True)
    class final(Generic[R, S]):
        """Return `value` to the caller, and `save` for the next run's `previous`."""

        value: R
        save: S

    def __init__(
        self,
        checkpointer: Any = None,
        store: Any = None,
        cache: Any = None,
        context_schema: Any = None,
        cache_policy: CachePolicy | None = None,
        retry_policy: _Retries = None,
        timeout: Seconds | TimeoutPolicy | None = None,
        *,
        config_schema: Any = None,
        retry: _Retries = None,
    ) -> None:
        if inspect.isfunction(checkpointer):
            raise TypeError("Write @entrypoint() with its parentheses.")
        self.checkpointer, self.store, self.cache = checkpointer, store, cache
        self.context_schema = context_schema or config_schema
        self.cache_policy, self.retry_policy = cache_policy, retry_policy or retry
        self.timeout = timeout

    def __call__(self, function: Callable[..., Any]) -> Pregel:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise NotImplementedError(
                "Generators are not supported in the Functional API. Use get_stream_writer()."
            )
        if not inspect.signature(function).parameters:
            raise ValueError("Entrypoint function must have at least one parameter")
        action, returned = Action(function, _name_of(function)), Reader((END,), END)
        node = Node(
            action.name,
            action,
            returned,
            retry=as_policies(self.retry_policy),
            cache=self.cache_policy,
            timeout=_timeout(action, self.timeout),
            triggers=(START,),
            is_entry=True,
            calls_tasks=True,
        )
        plan = Plan(
            {node.name: node},
            node,
            {END: LastValue(), PREVIOUS: LastValue()},
            state=returned,
            input=returned,
            output=returned,
            everything=returned,
            schemas=[hint for hint in inspect.get_annotations(function).values() if callable(hint)],
            collect=_collect,
            context_schema=self.context_schema,
        )
        return Pregel(
            plan, name=node.name, checkpointer=self.checkpointer, store=self.store, cache=self.cache
        )


def _collect(result: Any) -> Writes:
    if isinstance(result, entrypoint.final):
        return [(END, result.value), (PREVIOUS, result.save)]
    return [(END, result), (PREVIOUS, result)]


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _timeout(action: Action, timeout: Seconds | TimeoutPolicy | None) -> TimeoutPolicy | None:
    if timeout is not None and not action.afunc:
        raise only_async_timeouts(action.name)
    return TimeoutPolicy.coerce(timeout)
