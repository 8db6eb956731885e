"""A random program is begun under LangGraph and imported. It then ends the same under both."""

from contextlib import ExitStack
from importlib import import_module
from tempfile import TemporaryDirectory

import pytest
from hypothesis import note

from stepwell._importer.copying import copy_thread, open_source

from .allowances import allowed
from .comparing import CASES
from .scripts import THREAD, Player
from .seeds import seeded

KINDS = (
    *("questions", "breakpoints", "failures", "edits", "travel", "exit"),
    *("subgraph_questions", "subgraph_breakpoints", "subgraph_forks", "edits_inside"),
    *("workflows", "workflow_travel", "workflow_failures"),
)


def history(case, player):
    return allowed(case, [(past.metadata["step"], past.values) for past in player.history()])


def ending(case, player):
    """The last state, and the work that it took to get there."""
    player.program.finished.clear()
    durability = case.moves[0].options.get("durability")
    for _ in range(200):
        if not player.state().tasks:
            return allowed(case, player.state().values), player.program.finished
        answers = {question.id: "!" for question in player.questions()}
        input = player.Command(resume=answers) if answers else None
        player.call("invoke", input, THREAD, durability=durability)
    raise AssertionError("The thread never finished")


def both_sides(case):
    with ExitStack() as stack:
        path = stack.enter_context(TemporaryDirectory()) + "/threads.db"

        def player(name):
            opening = import_module(f"{name}.checkpoint.sqlite").SqliteSaver.from_conn_string(path)
            return Player(name, case.plan, saver=stack.enter_context(opening))

        old = player("langgraph")
        for move in case.moves[:3]:
            old.play(move)
        new = player("stepwell")
        new.program.failed.update(old.program.failed)
        graph = new.program.graph
        with open_source(path, False, [graph]) as source:
            outcome = copy_thread(source, graph.checkpointer, [graph], "t")
        assert outcome.status == "imported", outcome.reason
        return [(history(case, side), ending(case, side)) for side in (old, new)]


@pytest.mark.parametrize("kind", KINDS)
@seeded(6)
def test_an_imported_thread_has_the_same_history_and_ending(kind, rng):
    case = CASES[kind](rng)
    note(repr(case))
    expected, actual = both_sides(case)
    assert actual == expected
