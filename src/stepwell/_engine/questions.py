"""The questions saved on a checkpoint, and matching answers to them.

Answers are kept on the root checkpoint, however deep they were asked.
"""

from __future__ import annotations

from collections.abc import Sequence
from time import time
from typing import TYPE_CHECKING, Any

from stepwell._storage.records import Answer, Checkpoint, Question
from stepwell._values import Interrupt
from stepwell.errors import UnknownInterruptError

if TYPE_CHECKING:
    from stepwell._codec import Codec
    from stepwell._engine.recorder import Recorder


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
