"""What each released format stored still opens, whole, and resumes."""

import shutil
from contextlib import ExitStack

import psycopg
import pytest
from formats.stored_app import FOLDER, INVOICE, LINES, ORDER, QUOTE, order_graph, quote_flow

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.store.postgres import PostgresStore
from stepwell.store.sqlite import SqliteStore
from stepwell.types import Command


@pytest.fixture(params=["format-1.sqlite", "format-1.sql"])
def opened(request, tmp_path):
    file = FOLDER / request.param
    if file.suffix == ".sqlite":
        address, kinds = str(shutil.copy(file, tmp_path)), (SqliteSaver, SqliteStore)
    else:
        address, kinds = request.getfixturevalue("postgres_dsn"), (PostgresSaver, PostgresStore)
        with psycopg.connect(address) as connection:
            connection.execute(file.read_text())
    with ExitStack() as stack:
        yield [stack.enter_context(kind.from_conn_string(address)) for kind in kinds]


def test_paused_threads_resume_without_repeating_anything(opened):
    saver, ran = opened[0], []
    (waiting,) = saver.threads(status="interrupted", metadata={"team": "eu"})
    (question,) = waiting.interrupts
    assert question.value == "ship?"
    assert order_graph(saver, ran).invoke(Command(resume={question.id: "shipped"}), ORDER) == {
        "invoice": INVOICE,
        "log": [*LINES, "bill", "notify", "checked", "packed", "shipped", "close"],
    }
    assert quote_flow(saver, ran).invoke(Command(resume=True), QUOTE) == (4, True)
    assert ran == ["close"]


def test_history_and_store_items_are_whole(opened):
    saver, store = opened
    history = list(order_graph(saver, []).get_state_history(ORDER))
    logs = [snapshot.values["log"] for snapshot in reversed(history)]
    assert logs == [[], *(LINES[:count] for count in range(len(LINES) + 1)), [*LINES, "bill"]]
    assert store.get(("shop", "settings"), "tax").value == {"rate": 19}
