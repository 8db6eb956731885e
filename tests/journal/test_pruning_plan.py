import random

import pytest

from stepwell._codec import Codec
from stepwell._storage import history, pruning
from stepwell._storage.records import (
    CUTS,
    Answer,
    Mark,
    PendingTask,
    Question,
    TaskRecord,
    derive_task_id,
)

DOC = random.Random(0).randbytes(50_000)


def state(n, **reserved):
    return {"doc": DOC, "n": bytes([n]), **reserved}


def kept(thread):
    return {row[:2] for row in thread.rows}


def addresses(*checkpoints):
    return {(checkpoint.ns, checkpoint.id) for checkpoint in checkpoints}


def test_the_head_keeps_its_questions_and_answers_and_can_go_on(thread):
    head = None
    for n in range(50):
        head = thread.add(state(n), head, tasks=[PendingTask("ask")])
    asked = TaskRecord("0", "ask", "paused", questions=[Question("second", b"\x01")])
    thread.note(head, [asked], [Answer("first", "given", b"\x02")])
    left = thread.pruned()
    assert kept(left) == addresses(head)
    read = left.load(head)
    assert (read.values, read.records, list(read.answers)) == (state(49), {"0": asked}, ["first"])
    assert left.load(left.add(state(50), read)).values == state(50)
    assert left.size() < len(DOC) + 1000


def test_finished_subgraph_calls_go_and_pending_ones_stay_without_growing(thread):
    old = thread.add(state(0), tasks=[PendingTask("child")])
    thread.add(state(0), on=old, ns=f"child:{old.task_id(0)}")
    root = thread.add(state(1), old, tasks=[PendingTask("child")] * 10)
    heads = []
    for n in range(10):
        ns = f"child:{root.task_id(n)}"
        heads.append(thread.add(state(n), thread.add(state(1), on=root, ns=ns), ns=ns))
    heads.append(thread.add(state(99), on=heads[-1], ns=f"{ns}|inner:some-id"))
    left = thread.pruned()
    assert kept(left) == addresses(root, *heads)
    assert [left.load(head).values for head in heads] == [head.values for head in heads]
    assert left.size() < len(DOC) + 2000


def test_a_subgraph_stays_when_its_task_was_carried_over_an_edit(thread):
    root = thread.add(state(0), tasks=[PendingTask("child")])
    child = thread.add(state(1), on=root, ns=f"child:{root.task_id(0)}")
    edit = thread.add(state(2), root, tasks=[PendingTask("child", id=root.task_id(0))])
    left = thread.pruned()
    assert kept(left) == addresses(edit, child)
    assert left.load(child).values == state(1)


def test_a_subgraph_called_from_a_tool_follows_its_enclosing_checkpoint(thread):
    root = thread.add(state(0), tasks=[PendingTask("tools")])
    thread.note(root, marks=[Mark("0/=call#0/s0", "subgraph", "", b"", "", True)])
    child = thread.add(state(0), ns=f"tools:{derive_task_id(root.task_id(0) + '/=call#0', 0)}")
    assert kept(thread.pruned()) == addresses(root, child)
    later = thread.add(state(1), root)
    assert kept(thread.pruned()) == addresses(later)


def test_a_stateful_subgraph_is_readable_as_of_every_kept_checkpoint(thread):
    roots, root, child = [], None, None
    for turn in range(6):
        for step in range(5):
            child = thread.add(state(5 * turn + step), child, ns="memory")
        roots.append(root := thread.add(state(turn), root))
    left = thread.pruned(3)
    for turn in (3, 4, 5):
        read = history.load(left.backend, "t", "memory", up_to=roots[turn].id)
        assert read.values == state(5 * turn + 4)
    assert len(list(left.walk("memory"))) == 5


def test_a_stateful_subgraph_keeps_the_state_that_a_fork_goes_back_to(thread):
    early = thread.add(state(1), ns="memory")
    root = thread.add(state(0))
    abandoned = thread.add(state(2), early, ns="memory")
    cuts = Codec().encode([[root.id, abandoned.id]], "cuts")
    thread.add({CUTS: cuts}, root, source="fork")
    assert thread.pruned().load(early).values == state(1)


def test_pruning_twice_changes_nothing_more(thread):
    head = None
    for n in range(100):
        head = thread.add(state(n), head)
    assert pruning.plan(thread.pruned(40).rows, 40) == ([], [])
    assert pruning.plan([], 1) == ([], [])


@pytest.mark.parametrize("keep_last", [0, -1, 1.5, True, None])
def test_keep_last_must_keep_something(keep_last):
    with pytest.raises(ValueError, match="keep_last"):
        pruning.plan([], keep_last)
