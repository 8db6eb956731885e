"""Pausing a task with a question, or until a time.

A question's id comes from its task and its position there, so the rerun task asks under the same
id and finds its answer.
"""

from __future__ import annotations

from datetime import UTC, datetime
from time import time
from typing import Any

from stepwell._engine import inherited
from stepwell._engine.ledger import position_of
from stepwell._engine.scope import Scope, require_scope
from stepwell._storage.records import Answer, digest
from stepwell._values import Interrupt, Seconds, in_seconds
from stepwell.errors import GraphInterrupt


def interrupt(
    value: Any, *, response_schema: Any = None, timeout: Seconds | None = None, default: Any = None
) -> Any:
    """Pause the task and show `value` to the caller. Gives the answer once the thread is resumed.

    The task then starts again from its top. A `response_schema` that is a type checks and converts
    the answer. After `timeout` with no answer, `graph.recover()` goes on with `default`.
    """
    scope = require_scope()
    question_id, answer = _look_up(scope, value)
    if answer and answer.status == "expired":
        return default
    adapter = None
    if response_schema is not None and not isinstance(response_schema, dict):
        adapter = _adapter(response_schema)
    if answer:
        given = scope.run.plan.codec(scope.run.saver.limits).decode(answer.value)
        try:
            return adapter.validate_python(given) if adapter else given
        except Exception as error:
            vars(error)["_rejected_answer"] = question_id
            if scope.run.session:
                scope.run.session.answers[question_id] = Answer(question_id, "withdrawn")
            raise
    if timeout is not None:
        _set_deadline(scope, question_id, timeout, is_sleep=False)
    schema = adapter.json_schema() if adapter else response_schema
    raise GraphInterrupt((Interrupt(value, question_id, response_schema=schema),))


def sleep(seconds: Seconds) -> None:
    """Park the thread with no process waiting. `graph.recover()` goes on once the time is up."""
    scope = require_scope()
    question_id, answer = _look_up(scope)
    if answer is None:
        deadline = _set_deadline(scope, question_id, seconds, is_sleep=True)
        if in_seconds(seconds) > 0:
            until = datetime.fromtimestamp(deadline, UTC).isoformat()
            raise GraphInterrupt((Interrupt({"sleep_until": until}, question_id),))


def _look_up(scope: Scope, asked: Any = None) -> tuple[str, Answer | None]:
    question_id = digest(f"{scope.task_id}/{position_of(scope, 'question', '', (asked,))}")
    question_id = inherited.take(scope, "question", question_id, asked)
    session = scope.run.session
    answer = session.answers.get(question_id) if session else None
    return question_id, None if answer is None or answer.status == "withdrawn" else answer


def _adapter(schema: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(schema)


def _set_deadline(scope: Scope, question_id: str, wait: Seconds, is_sleep: bool) -> float:
    """A question that is asked again keeps its first deadline."""
    session, seconds = scope.run.session, in_seconds(wait)
    if session is None:
        raise RuntimeError("sleep() and interrupt(timeout=) need a graph with a checkpointer.")
    if not seconds < 1e10:
        raise ValueError(f"A wait must be a number of seconds below 1e10, not {seconds!r}")
    return session.deadlines.setdefault(question_id, (time() + seconds, is_sleep))[0]
