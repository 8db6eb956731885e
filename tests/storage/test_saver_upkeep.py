"""Reading, listing, pruning, expiring, copying and erasing through the saver."""

import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest
from storage_kit import chain, config, log_of, statuses

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import ThreadAccessError, ThreadBusyError
from stepwell.types import Command, interrupt


def asking(saver):
    return chain(saver, "abc", b=lambda: interrupt("sure?"))


def test_tuples_agree_with_the_graphs_history(any_saver):
    graph = asking(any_saver)
    graph.invoke({"log": ["hi"]}, {**config(), "metadata": {"user": "ann"}})
    tuples, history = list(any_saver.list(config())), list(graph.get_state_history(config()))
    assert [(t.config, t.parent_config, t.metadata, t.checkpoint["ts"]) for t in tuples] == [
        (s.config, s.parent_config, s.metadata, s.created_at) for s in history
    ]
    head = any_saver.get_tuple(config())
    assert head == tuples[0]
    assert head.checkpoint["channel_values"] == {"log": ["hi", "a"]}
    assert head.pending_writes == [
        (history[0].tasks[0].id, "__interrupt__", [*history[0].interrupts])
    ]
    assert tuples[1].pending_writes == [(history[1].tasks[0].id, "log", ["a"])]
    assert tuples[-1].checkpoint["channel_values"]["__start__"] == {"log": ["hi"]}
    assert any_saver.get(tuples[1].config) == tuples[1].checkpoint
    assert list(any_saver.list(None, filter={"source": "input", "user": "ann"})) == tuples[-1:]
    assert list(any_saver.list(config(), before=head.config, limit=1)) == [tuples[1]]
    assert any_saver.get_tuple(config("absent")) is None


def test_threads_show_where_each_stands(any_saver):
    chain(any_saver).invoke({"log": []}, config("done"))
    asking(any_saver).invoke({"log": []}, {**config("asks"), "metadata": {"team": "x"}})
    with pytest.raises(ZeroDivisionError):
        chain(any_saver, b=lambda: 1 / 0).invoke({"log": []}, config("failed"))
    failed, asks, done = any_saver.threads()
    assert (failed.status, failed.next) == ("error", ("b",))
    assert "ZeroDivisionError" in failed.error
    assert (asks.status, asks.metadata) == ("interrupted", {"team": "x"})
    assert asks.interrupts == asking(any_saver).get_state(config("asks")).interrupts
    assert (done.status, done.next) == ("idle", ())
    assert done.updated_at < datetime.now(UTC) + timedelta(minutes=1)
    assert list(any_saver.threads(after=failed.cursor, limit=1)) == [asks]
    assert list(any_saver.threads(status="interrupted", metadata={"team": "x"})) == [asks]
    with pytest.raises(ValueError, match="waiting"):
        any_saver.threads(status="waiting")


def test_async_forms(any_saver):
    async def main():
        await chain(any_saver).ainvoke({"log": []}, config())
        await any_saver.acopy_thread("t", "copy")
        assert [t async for t in any_saver.alist(None)] == list(any_saver.list(None))
        await any_saver.aprune(["copy"])
        await any_saver.adelete_thread("t")
        assert [t.thread_id async for t in any_saver.athreads()] == ["copy"]
        assert (await any_saver.aget_tuple(config("copy"))).metadata["step"] == 2

    asyncio.run(main())


@pytest.mark.parametrize("keep_last", [1, 3])
def test_a_pruned_thread_resumes(any_saver, keep_last):
    graph = asking(any_saver)
    for _ in range(3):
        graph.invoke({"log": ["x" * 500]}, config())
    before = list(graph.get_state_history(config()))
    assert any_saver.prune(["t", "absent"], keep_last=keep_last) == []
    assert list(graph.get_state_history(config())) == before[:keep_last]
    result = graph.invoke(Command(resume="yes"), config())
    assert result["log"] == log_of(graph) == [*before[0].values["log"], "yes", "c"]
    assert statuses(any_saver) == {"t": "idle"}


def test_upkeep_leaves_a_live_run_alone(any_saver):
    def clean_up():
        assert any_saver.prune(["t"]) == ["t"]
        assert any_saver.expire(timedelta(0), include_unfinished=True) == 0
        with pytest.raises(ThreadBusyError):
            any_saver.copy_thread("t", "copy")

    assert chain(any_saver, "abc", b=clean_up).invoke({"log": []}, config()) == {"log": [*"abc"]}


def test_expire_spares_recent_and_unfinished_threads(any_saver):
    chain(any_saver).invoke({"log": []}, config("done"))
    asking(any_saver).invoke({"log": []}, config("asks"))
    assert any_saver.expire(timedelta(hours=1), include_unfinished=True) == 0
    assert any_saver.expire(timedelta(0)) == 1
    assert statuses(any_saver) == {"asks": "interrupted"}
    assert any_saver.expire(timedelta(0), include_unfinished=True) == 1


def test_a_copy_goes_its_own_way(any_saver):
    graph = asking(any_saver)
    graph.invoke({"log": []}, config(thread_owner="ann"))
    any_saver.copy_thread("t", "copy")
    with pytest.raises(ValueError, match="already exists"):
        any_saver.copy_thread("t", "copy")
    with pytest.raises(ValueError, match="does not exist"):
        any_saver.copy_thread("absent", "other")
    with pytest.raises(ThreadAccessError):
        log_of(graph, "copy")
    result = graph.invoke(Command(resume="no"), config("copy", thread_owner="ann"))
    assert result == {"log": ["a", "no", "c"]}
    assert statuses(any_saver) == {"t": "interrupted", "copy": "idle"}


def test_one_call_erases_an_owner(any_saver):
    for n, owner in enumerate(["ann", "bob", "ann", None]):
        asking(any_saver).invoke({"log": []}, config(n, thread_owner=owner))
    assert any_saver.delete_owner("ann") == 2
    assert statuses(any_saver).keys() == {"1", "3"}
    assert any_saver.backend.rows("0") == []


def test_erased_text_leaves_the_files_and_the_space_is_reused(tmp_path):
    def fill(thread_id, text):
        with SqliteSaver(tmp_path / "a.db") as saver:
            for size in (1, 40_000, 300):
                given = {"log": [text + os.urandom(size).hex() + text]}
                chain(saver).invoke(given, {**config(thread_id), "metadata": {"who": text}})
        return (tmp_path / "a.db").stat().st_size

    fill("kept", "public")
    size = fill("secret-id", "secret")
    with SqliteSaver(tmp_path / "a.db") as saver:
        saver.delete_thread("secret-id")
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"public" in stored
    assert b"secret" not in stored
    assert fill("other-id", "public") <= size + 8192


def test_only_metadata_is_stored_from_the_config(any_saver):
    given = {**config(api_key="from configurable"), "metadata": {"note": "from metadata"}}
    chain(any_saver).invoke({"log": []}, given, context={"token": "from context"})
    stored = repr([any_saver.backend.rows("t"), list(any_saver.threads())])
    assert "from metadata" in stored
    assert "from configurable" not in stored
    assert "from context" not in stored
