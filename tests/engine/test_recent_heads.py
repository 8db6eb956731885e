"""A process remembers the heads that it wrote, and must notice when another moves one."""

import pytest
from shapes import asks, chain, says

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import ThreadAccessError
from stepwell.types import Command

BUILDER = chain(a=says("a"), ask=asks("go on?"))


@pytest.fixture(params=["sqlite", "postgres"])
def graphs(request, tmp_path):
    """The same graph on two savers of one database."""
    is_sqlite = request.param == "sqlite"
    kind = SqliteSaver if is_sqlite else PostgresSaver
    place = str(tmp_path / "db") if is_sqlite else request.getfixturevalue("postgres_dsn")
    with kind.from_conn_string(place) as one, kind.from_conn_string(place) as other:
        yield BUILDER.compile(one), BUILDER.compile(other)


def test_the_writer_reads_what_any_other_reader_does(graphs, thread):
    here, there = graphs
    for change in (
        lambda: here.invoke({}, thread),
        lambda: here.update_state(thread, {"note": "here"}),
        lambda: there.update_state(thread, {"note": "there"}),
        lambda: here.invoke(Command(resume="yes"), thread),
        lambda: there.checkpointer.delete_thread(thread["configurable"]["thread_id"]),
    ):
        before = here.get_state(thread)
        change()
        assert before != here.get_state(thread) == there.get_state(thread)


def test_a_remembered_head_is_not_shown_to_another_owner(saver, thread):
    graph = BUILDER.compile(saver)
    graph.invoke({}, {"configurable": {**thread["configurable"], "thread_owner": "ann"}})
    with pytest.raises(ThreadAccessError):
        graph.get_state(thread)
