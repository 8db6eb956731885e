"""Pausing a task with a question, and matching answers to questions.

A question's id comes from its task and its position there, so the rerun task asks under the same
id and finds its answer. Answers are kept on the root checkpoint, however deep they were asked.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from time import time
from typing import TYPE_CHECKING, Any

from stepwell._engine import inherited
from stepwell._engine.ledger import position_of
from stepwell._engine.scope import Scope, require_scope
from stepwell._storage.records import Answer, Checkpoint, Question, digest
from stepwell._values import Interrupt, Seconds, in_seconds
from stepwell.errors import GraphInterrupt, UnknownInterruptError

if TYPE_CHECKING:
    from stepwell._codec import Codec
    from stepwell._engine.recorder import Recorder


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


def to_question(recorder: Recorder, asked: Interrupt[Any]) -> Question:
    encode, schema = recorder.codec.encode, asked.response_schema
    return Question(
        asked.id,
        encode(asked.value, "interrupt value"),
        None if schema is None else encode(schema, "response_schema"),
        *recorder.session.deadlines.get(asked.id, (None, False)),
    )


def to_interrupt(codec: Codec, question: Question) -> Interrupt[Any]:
    schema = None if question.schema is None else codec.decode(question.schema)
    return Interrupt(codec.decode(question.value), question.id, response_schema=schema)


def is_answered(checkpoint: Checkpoint, question: Question) -> bool:
    answer = checkpoint.answers.get(question.id)
    return answer is not None and answer.status != "withdrawn"


def unsettled(checkpoint: Checkpoint) -> list[Question]:
    """The questions of the tasks that have not finished, answered or not."""
    return [
        question
        for record in checkpoint.records.values()
        if record.status != "done" and "/" not in record.key
        for question in record.questions
    ]


def open_questions(checkpoint: Checkpoint) -> list[Question]:
    return [question for question in unsettled(checkpoint) if not is_answered(checkpoint, question)]


def expire(checkpoint: Checkpoint) -> list[Answer]:
    """What stands for the answer to each question whose time is up."""
    now = time()
    due = (q for q in open_questions(checkpoint) if q.deadline is not None and q.deadline <= now)
    return [Answer(question.id, "expired") for question in due]


def _is_id(key: Any) -> bool:
    return isinstance(key, str) and len(key) == 32 and not key.strip("0123456789abcdef")


def is_by_id(resume: Any) -> bool:
    return isinstance(resume, dict) and bool(resume) and all(map(_is_id, resume))


def bind(
    resume: Any, checkpoint: Checkpoint, on_arrival: Sequence[Question] | None
) -> dict[str, Any]:
    """The answers in a `Command(resume=)`, by question id. Empty if nothing is being asked.

    `on_arrival` holds what was open when the call came, if it then had to wait its turn.
    """
    now = time()
    asked = unsettled(checkpoint)
    timely = [
        question
        for question in asked
        if question.deadline is None
        or question.deadline > now
        or (question.id in checkpoint.answers and checkpoint.answers[question.id].status == "given")
    ]
    if is_by_id(resume):
        answers: dict[str, Any] = resume
    else:
        candidates = asked if on_arrival is None else on_arrival
        candidates = [question for question in candidates if not question.is_sleep]
        if on_arrival is None:
            candidates = [q for q in candidates if not is_answered(checkpoint, q)] or candidates
        if len(candidates) > 1:
            raise RuntimeError(
                "When there are multiple pending interrupts, you must specify the interrupt id "
                "when resuming. Use Command(resume={interrupt.id: answer})."
            )
        if not candidates and (asked or on_arrival is not None):
            raise no_question(checkpoint, "no question was open when it arrived")
        answers = {question.id: resume for question in candidates}
    if unknown := sorted(answers.keys() - {question.id for question in timely}):
        is_late = any(question.id in unknown for question in asked)
        why = "its time is up" if is_late else "it is unknown or already answered"
        raise no_question(checkpoint, f"interrupt {unknown[0]} is not open: {why}", unknown)
    return answers


def no_question(
    checkpoint: Checkpoint | None, why: str, unknown: Sequence[str] = ()
) -> UnknownInterruptError:
    pending = [question.id for question in open_questions(checkpoint)] if checkpoint else []
    return UnknownInterruptError(
        f"Cannot resume the thread with this answer, since {why}. Nothing was changed; "
        "get_state(config).interrupts lists the open questions.",
        reason="unknown_id" if unknown else "no_pending",
        interrupt_ids=unknown,
        pending_ids=pending,
    )
