"""What the engine relies on, on every backend."""

import queue

import pytest

from stepwell._storage.backend import ANYONE, Busy, Claim, Commit, Row, Summary, ThreadFilter
from stepwell._storage.records import Question
from stepwell.errors import ThreadAccessError, ThreadConflictError

IDLE, BUSY = Summary("idle", "g"), Summary("busy", "g", ("node",))


@pytest.fixture
def backend(any_saver):
    return any_saver.backend


def row(at, base="", slot=0, ns="", base_ns=""):
    return Row(ns, at, slot, base_ns, base, f"{ns}/{at}/{slot}".encode())


def write(backend, thread_id, rows=None, summary=IDLE, owner=None, metadata=None):
    lease = backend.perform(Claim(thread_id, owner)).lease
    backend.perform(Commit(lease, rows or [row("1")], 9, summary, metadata, release=True))
    return lease


def listed(backend, first_page=100, **where):
    return [thread.thread_id for thread in backend.threads(ThreadFilter(**where), first_page)]


def test_a_read_follows_bases_across_forks_and_namespaces(backend):
    one, two, three, fork = row("1"), row("2", "1"), row("3", "2"), row("4", "1")
    notes = [row("2", slot=5), row("2", slot=11)]
    inner = row("5", "4", ns="sub:x")
    write(backend, "t", [one, two, *notes, three, fork, inner])
    assert backend.read("t", "") == [one, fork]
    assert backend.read("t", "", "2") == [one, two, *notes, three]
    assert backend.read("t", "", up_to="25") == [one, two, *notes]
    assert backend.read("t", "sub:x") == [one, fork, inner]
    assert backend.read("t", "", "25") == backend.read("t", "", up_to="0") == []
    assert backend.read("other", "") == backend.read("t", "other") == []
    assert backend.page("t", "", None, 2) == [fork, three]
    assert backend.page("t", "", "3", 5) == [notes[1], notes[0], two, one]
    assert backend.namespaces("t") == ["", "sub:x"]
    assert backend.rows("t") == [one, two, *notes, three, fork, inner]


def test_a_claim_gives_the_head_unless_the_caller_has_it(backend):
    asked = Summary("interrupted", "g", ("a",), (Question("q", b"\x01", None, 4.5),), None, 4.5)
    first = write(backend, "t", summary=asked)
    lease, rows = backend.perform(Claim("t", known=first.token))
    assert (rows, lease.clock, lease.summary) == (None, 9, asked)
    assert backend.perform(Claim("t")) == Busy(asked)
    backend.perform(Commit(lease, [], 9, release=True))
    assert backend.perform(Claim("t", known=first.token)).rows == [row("1")]


@pytest.mark.parametrize("how", ["forced", "deleted", "deleted and made again", "released"])
def test_a_lost_lease_writes_nothing(backend, how):
    write(backend, "t")
    lease = backend.perform(Claim("t")).lease
    if how == "forced":
        backend.perform(Claim("t", force=True))
    elif how == "released":
        backend.perform(Commit(lease, [], 9, release=True))
    else:
        assert backend.delete(["t", "absent"]) == 1
        if how != "deleted":
            write(backend, "t")
    with pytest.raises(ThreadConflictError):
        backend.perform(Commit(lease, [row("2", "1")], 10, BUSY))
    assert backend.rows("t") == ([] if how == "deleted" else [row("1")])


def test_only_the_owner_reaches_a_thread(backend):
    write(backend, "t", owner="ann")
    for stranger in ("bob", None):
        for claim in (Claim("t", stranger), Claim("t", stranger, force=True)):
            with pytest.raises(ThreadAccessError):
                backend.perform(claim)
        with pytest.raises(ThreadAccessError):
            backend.read("t", "absent", owner=stranger)
        with pytest.raises(ThreadAccessError):
            backend.page("t", "", None, 1, owner=stranger)
    write(backend, "t", [row("2")], owner=ANYONE)
    assert backend.read("t", "", owner="ann") == [row("2")]


def test_a_thread_released_without_rows_leaves_no_trace(backend):
    lease = backend.perform(Claim("t", "ann")).lease
    backend.perform(Commit(lease, [], 1, IDLE, {"a": 1}, release=True))
    assert listed(backend) == []
    lease, rows = backend.perform(Claim("t", "bob"))
    assert (rows, lease.summary) == ([], None)


def test_recoveries_that_never_let_go_are_counted_until_a_run_ends(backend):
    write(backend, "t", summary=BUSY)
    for count, summary in ((1, BUSY), (2, None), (3, IDLE), (1, IDLE)):
        backend.perform(Claim("t", recovering=True))
        lease = backend.perform(Claim("t", force=True, recovering=True)).lease
        assert lease.failed_recoveries == count
        backend.perform(Commit(lease, [], 9, summary, release=True))


def test_submitted_commits_keep_their_order_and_fail_alone(backend):
    leases = [backend.perform(Claim(f"t{n}")).lease for n in range(5)]
    backend.delete(["t2"])
    answers = queue.SimpleQueue()
    for step in range(1, 9):
        for lease in leases:
            commit = Commit(lease, [row(str(step))], step, BUSY._replace(next=(str(step),)))
            backend.submit(commit, lambda _, error, t=lease.thread_id: answers.put((t, error)))
    failed = [thread for thread, error in (answers.get(timeout=9) for _ in range(40)) if error]
    assert failed == ["t2"] * 8
    assert [thread.summary.next for thread in backend.threads(ThreadFilter())] == [("8",)] * 4
    assert len(backend.rows("t4")) == 8


def test_listing_filters_and_pages(backend):
    write(backend, "a%", owner="ann", metadata={"team": "x", "n": 1})
    write(backend, "a%", [row("2")], owner="ann", metadata={"team": "y"})
    write(backend, "b", summary=Summary("sleeping", "h", wake_at=50.0))
    write(backend, "c", summary=BUSY)
    moment = backend.now()
    live = backend.perform(Claim("d")).lease
    backend.perform(Commit(live, [row("1")], 1, BUSY))
    assert listed(backend, first_page=1) == ["d", "c", "b", "a%"]
    assert listed(backend, first_page=1, statuses=["crashed"]) == ["c"]
    assert listed(backend, statuses=["busy", "idle"]) == ["d", "a%"]
    assert listed(backend, statuses=[]) == listed(backend, due_by=49.0) == []
    assert listed(backend, graph="h") == listed(backend, due_by=50.0) == ["b"]
    assert listed(backend, owner="ann") == listed(backend, search="%") == ["a%"]
    assert listed(backend, owner=None, updated_before=moment) == ["c", "b"]


@pytest.mark.parametrize("rare", [0, 500])
def test_metadata_is_merged_and_searchable(any_saver, monkeypatch, rare):
    monkeypatch.setattr("stepwell._storage.listing._RARE", rare)
    write(any_saver.backend, "other", metadata={"team": "y"})
    write(any_saver.backend, "t", metadata={"team": "x", "n": 1})
    write(any_saver.backend, "t", [row("2")], metadata={"team": "y"})
    (found,) = any_saver.threads(metadata={"team": "y", "n": 1})
    assert found.metadata == {"team": "y", "n": 1}
    assert not [*any_saver.threads(metadata={"team": "x"})]
    assert not [*any_saver.threads(metadata={"n": True})]


@pytest.mark.parametrize("name", ["it's; --", 'a"\\b', "@rows :id ? %s", "ü🙂", "x" * 1024])
def test_names_are_data(backend, name):
    rows = [row("1"), row("2", "1", ns=name[:99])]
    write(backend, name, rows, Summary("error", name, error="bad \udc80"), owner=name)
    assert backend.read(name, name[:99], owner=name) == rows
    assert listed(backend, search=name, graph=name, owner=name) == [name]


@pytest.mark.parametrize("name", ["a\0b", "\udc80"])
def test_names_that_a_database_cannot_hold_are_refused(backend, name):
    with pytest.raises(ValueError, match="thread_id"):
        backend.perform(Claim(name))
    with pytest.raises(ValueError, match="thread_owner"):
        backend.perform(Claim("t", name))


def test_replace_keeps_the_listing_and_invalidates_cached_heads(backend):
    old = write(backend, "t", [row("1"), row("2", "1")])
    before = [*backend.threads(ThreadFilter())]
    lease = backend.perform(Claim("t")).lease
    backend.replace(Commit(lease, [row("2")], 9, release=True))
    assert [*backend.threads(ThreadFilter())] == before
    assert backend.perform(Claim("t", known=old.token)).rows == backend.rows("t") == [row("2")]
