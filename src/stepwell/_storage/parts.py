"""Tasks, their records and answers, as the plain lists that rows hold.

Writes and payloads mostly repeat the state, so each part is stored against the state key of the
same name: as None if it equals that value, as a patch to it, or else as its own bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from stepwell._storage.changes import SMALL, apply, diff, excerpt
from stepwell._storage.records import Answer, Parts, PendingTask, Question, TaskRecord

Values = dict[str, bytes]

_ANSWER_STATUSES: Final = ("given", "expired", "withdrawn", "inherited")
_MISSES: Final = 4
"""Searches of one key that may fail in one row. Without a limit, many tasks times a long value
would be quadratic."""

_new: Final = tuple.__new__  # Skips the Python-level constructor of a named tuple.


class Packer:
    """Packs the tasks and records of one row against its state."""

    __slots__ = ("cursors", "misses", "tries", "values")

    def __init__(self, values: Values, is_input: bool = False) -> None:
        self.values = values
        self.tries = 0 if is_input else _MISSES  # A short input is news, so it is not in the state.
        self.cursors: dict[str, int] = {}
        self.misses: dict[str, int] = {}

    def tasks(self, tasks: Sequence[PendingTask]) -> list[Any]:
        packed: list[Any] = []
        for name, payload, task_id, timeout, by_goto in tasks:
            parts = payload and self._parts(payload)
            if task_id is not None or timeout is not None or by_goto:
                packed.append([name, parts, task_id, timeout and [*timeout], by_goto])
            else:
                packed.append(name if payload is None else [name, parts])
        return packed

    def records(self, records: Sequence[TaskRecord], *, with_routes: bool) -> list[Any]:
        packed: list[Any] = []
        for record in records:
            key, name, status, writes, routes, asked, error, trace, tries, seconds, handler = record
            fields = [key, name, self._parts(writes), seconds]
            if not with_routes:
                routes = ()
            if status != "done" or tries != 1 or routes or asked or error or trace or handler:
                questions = [[*question] for question in asked]
                fields += (status, self.tasks(routes), questions)
                fields += (_pack_text(error), _pack_text(trace), tries, handler)
            packed.append(fields)
        return packed

    def _parts(self, parts: Parts) -> Sequence[Any]:
        for _, data in parts:
            if len(data) > SMALL:
                return [(key, self._part(key, data)) for key, data in parts]
        return parts

    def _part(self, key: str, data: bytes) -> Any:
        value = self.values.get(key)
        if value is None or len(data) <= SMALL:
            return data
        if value == data:
            return None
        misses = self.misses.get(key, 0)
        # A search costs what the value is worth, which a part of a similar size has paid for.
        if misses >= self.tries and len(value) > 8 * len(data):
            return excerpt(value, data, len(value)) or data
        # Reducers keep the order of tasks, so the next write usually follows the last one found.
        if patch := excerpt(value, data, self.cursors.get(key, 0)):
            self.cursors[key] = patch[3]
            return patch
        self.misses[key] = misses + 1
        return diff(value, data) or data


def unpack_tasks(packed: list[Any], values: Values) -> list[PendingTask]:
    tasks = []
    for fields in packed:
        if type(fields) is str:
            task: tuple[Any, ...] = (fields, None, None, None, False)
        elif len(fields) == 2:
            task = (fields[0], _unpack_parts(fields[1], values), None, None, False)
        else:
            name, parts, task_id, timeout, by_goto = fields
            payload = None if parts is None else _unpack_parts(parts, values)
            task = (name, payload, task_id, timeout and tuple(timeout), by_goto)
        if type(task[0]) is not str:
            raise TypeError("a task has no name")
        tasks.append(_new(PendingTask, task))
    return tasks


def unpack_records(packed: list[Any], values: Values) -> dict[str, TaskRecord]:
    records = {}
    for fields in packed:
        if len(fields) == 4:
            key, name, parts, seconds = fields
            writes = _unpack_parts(parts, values)
            record = _new(
                TaskRecord, (key, name, "done", writes, (), (), None, None, 1, seconds, None)
            )
        else:
            record = _unpack_full_record(fields, values)
        if type(record[0]) is not str or type(record[1]) is not str:
            raise TypeError("a record has no key or no name")
        records[record[0]] = record
    return records


def _unpack_full_record(fields: list[Any], values: Values) -> TaskRecord:
    key, name, parts, seconds, status, routes, asked, error, trace, tries, handler = fields
    if status not in ("done", "paused", "failed"):
        raise ValueError("a record has an unknown status")
    return TaskRecord(
        key,
        name,
        status,
        writes=_unpack_parts(parts, values),
        routes=unpack_tasks(routes, values) or (),
        questions=[Question(*question) for question in asked] or (),
        error=_unpack_text(error),
        traceback=_unpack_text(trace),
        attempts=tries,
        duration=seconds,
        handler=handler,
    )


def unpack_answers(packed: list[Any]) -> dict[str, Answer]:
    answers = {}
    for question_id, status, value in packed:
        if status not in _ANSWER_STATUSES or type(value) is not bytes:
            raise ValueError("an answer is malformed")
        answers[question_id] = Answer(question_id, status, value)
    return answers


def _unpack_parts(packed: list[Any], values: Values) -> Parts:
    parts = []
    for key, data in packed:
        if type(data) is not bytes:
            data = values[key] if data is None else apply(values[key], data)
        parts.append((key, data))
    return parts or ()


def _pack_text(text: str | None) -> bytes | None:
    """An error may quote anything, and msgpack strings cannot hold a lone surrogate."""
    return None if text is None else text.encode("utf-8", "surrogatepass")


def _unpack_text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("utf-8", "surrogatepass")
