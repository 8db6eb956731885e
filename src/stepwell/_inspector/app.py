"""The inspector's routes."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from inspect import Signature, iscoroutinefunction, signature
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from stepwell._inspector.actions import Actions
from stepwell._inspector.guard import Guard, RequireToken
from stepwell._inspector.views import Views
from stepwell._operating.failures import explain
from stepwell._operating.reading import NotFoundError
from stepwell._operating.steering import Steering
from stepwell._storage.sql import SqlBackend
from stepwell.errors import StorageError, ThreadBusyError, UnknownInterruptError


def create_app(backend: SqlBackend, steering: Steering | None, token: str, title: str) -> Starlette:
    """Without `steering`, no route that writes exists."""
    views = Views(backend, steering, title)
    reads: list[Callable[..., Any]] = [views.overview, views.threads, views.thread, views.history]
    reads += [views.shape, views.step, views.value, views.compare]
    writes: list[Callable[..., Any]] = []
    if steering:
        actions = Actions(steering)
        reads.append(actions.draft)
        writes += [actions.answer, actions.run, actions.edit]
    api = [
        Route(f"/{handler.__name__}", _endpoint(handler), methods=[method])
        for method, handlers in (("GET", reads), ("POST", writes))
        for handler in handlers
    ]
    routes = [
        Mount("/api", routes=api, middleware=[Middleware(RequireToken, token)]),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(routes=routes, middleware=[Middleware(Guard)])


def _endpoint(handler: Callable[..., Any]) -> Callable[[Request], Awaitable[Response]]:
    """The handler's arguments are strings: the query's, or the fields of a JSON body."""
    expected = signature(handler)

    async def respond(request: Request) -> Response:
        try:
            given = await request.json() if request.method == "POST" else {**request.query_params}
            _check_arguments(expected, given)
            if iscoroutinefunction(handler):
                return _json(await handler(**given))
            return await run_in_threadpool(lambda: _json(handler(**given)))
        except Exception as error:
            return _json({"error": explain(error)}, _status(error))

    return respond


def _check_arguments(expected: Signature, given: Any) -> None:
    if not (isinstance(given, dict) and all(isinstance(value, str) for value in given.values())):
        raise ValueError("The request must be a JSON object of strings.")
    try:
        expected.bind(**given)
    except TypeError as error:
        raise ValueError(f"The request is malformed: {error}.") from None


def _status(error: Exception) -> int:
    if isinstance(error, NotFoundError):
        return 404
    if isinstance(error, ThreadBusyError | UnknownInterruptError):
        return 409
    return 500 if isinstance(error, StorageError) else 400


def _json(content: Any, status: int = 200) -> Response:
    # Escaped to ASCII, since an error's text may hold a lone surrogate.
    return Response(json.dumps(content, separators=(",", ":")), status, None, "application/json")
