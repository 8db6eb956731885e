"""Checks that a thread's rows read back as what was put into them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

from stepwell._codec import Codec
from stepwell._importer.real import Unimportable
from stepwell._storage.backend import Row
from stepwell._storage.chains import Address, Reader
from stepwell._storage.records import Answer, Checkpoint, TaskRecord


class Expected:
    """Holds checksums, since the states of a long thread would not fit in memory together."""

    def __init__(self) -> None:
        self._checkpoints: dict[Address, Any] = {}
        self._records: dict[Address, dict[str, Any]] = {}

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._checkpoints[checkpoint.ns, checkpoint.id] = _of_checkpoint(checkpoint)

    def add_records(
        self, checkpoint: Checkpoint, records: Sequence[TaskRecord], answers: Sequence[Answer] = ()
    ) -> None:
        known = self._records.setdefault((checkpoint.ns, checkpoint.id), {})
        known.update(_of_records(records, answers))

    def check(self, rows: Sequence[Row], codec: Codec) -> None:
        """Also decodes the newest state of the root graph, as the first run will."""
        reader = Reader(rows, many=True)
        results: dict[str | None, dict[str, TaskRecord]] = {}
        for address in sorted(self._checkpoints, reverse=True):
            found = reader.checkpoint(address)
            records = found.records | results.pop(found.id, {})
            if carried := reader.results(address, found.values):
                results[found.parent_id] = carried
            if _of_checkpoint(found) != self._checkpoints[address] or _of_records(
                records.values(), found.answers.values()
            ) != self._records.get(address, {}):
                raise Unimportable(f"Checkpoint {found.id} did not read back as it was written.")
        newest = reader.checkpoint(max(at for at in self._checkpoints if not at[0]))
        for data in newest.values.values():
            codec.decode(data)


def _sums(parts: Iterable[tuple[str, bytes]] | None) -> list[tuple[str, int]]:
    return [(key, crc32(data)) for key, data in parts or ()]


def _of_checkpoint(checkpoint: Checkpoint) -> Any:
    tasks = [(task.name, task.id, _sums(task.payload)) for task in checkpoint.tasks]
    place = checkpoint.parent_id, checkpoint.step, checkpoint.source, checkpoint.blank
    return place, dict(_sums(checkpoint.values.items())), tasks


def _of_records(records: Iterable[TaskRecord], answers: Iterable[Answer]) -> dict[str, Any]:
    return {answer.question_id: answer for answer in answers} | {
        record.key: (record.status, record.error, _sums(record.writes), list(record.questions))
        for record in records
    }
