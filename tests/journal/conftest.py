import contextlib
import itertools

import pytest

from stepwell._storage import history, pruning
from stepwell._storage.backend import Claim, Commit, Summary
from stepwell._storage.journal import pack_checkpoint, pack_note
from stepwell._storage.records import Checkpoint
from stepwell.checkpoint.memory import InMemorySaver
from stepwell.checkpoint.sqlite import SqliteSaver


class Thread:
    """Writes checkpoints as a run does, to a backend of its own."""

    def __init__(self, saver=None):
        self.backend = (saver or InMemorySaver()).backend
        self.lease = self.backend.perform(Claim("t")).lease
        self.ticks = itertools.count(1)
        self.rows = []

    def add(self, values, parent=None, *, on=None, ns="", tasks=(), results=(), **fields):
        tick = next(self.ticks)
        checkpoint = Checkpoint(
            ns=ns,
            id=f"1f0aaaaa-0000-6000-8000-{tick:012x}",
            parent_id=parent and parent.id,
            step=parent.step + 1 if parent else -1,
            source=fields.pop("source", "loop"),
            created=1.5 * tick,
            values=values,
            tasks=tasks,
            **fields,
        )
        self.commit(pack_checkpoint(checkpoint, on or parent, results), tick)
        return checkpoint

    def note(self, checkpoint, records=(), answers=(), marks=()):
        tick = next(self.ticks)
        self.commit(pack_note(checkpoint, tick, records, answers, marks), tick)

    def commit(self, row, tick):
        self.rows.append(row)
        self.backend.perform(Commit(self.lease, [row], tick, Summary("busy", "graph")))

    def load(self, checkpoint):
        return history.load(self.backend, "t", checkpoint.ns, checkpoint.id)

    def chain(self, checkpoint):
        rows = self.backend.read("t", checkpoint.ns, checkpoint.id)
        return [row for row in rows if row.checkpoint_id <= checkpoint.id]

    def walk(self, ns="", before=None):
        return history.walk(self.backend, "t", ns, before=before)

    def size(self):
        return sum(len(row.data) for row in self.rows)

    def pruned(self, keep_last=1):
        """A new thread with the rows that pruning leaves."""
        plan = pruning.plan(self.rows, keep_last)
        dropped, rewritten = set(plan.drop), {row[:3]: row for row in plan.rewrite}
        left = Thread()
        left.ticks = self.ticks
        for row in self.rows:
            if row[:2] not in dropped:
                left.commit(rewritten.get(row[:3], row), next(self.ticks))
        assert pruning.verify(left.rows) == []
        return left


@pytest.fixture(scope="session", params=["memory", "sqlite"])
def new_thread(request):
    with contextlib.ExitStack() as savers:
        if request.param == "memory":
            yield Thread
        else:
            yield lambda: Thread(savers.enter_context(SqliteSaver.from_conn_string(":memory:")))


@pytest.fixture
def thread():
    return Thread()
