"""Random graphs and workflows show a caller the same on stepwell as on LangGraph."""

from itertools import product, takewhile
from random import Random

import pytest
from hypothesis import note

from .allowances import parts_of
from .comparing import CASES, transcripts
from .scripts import MODES, Player
from .seeds import seeded

COUNT = 20


@pytest.mark.parametrize("kind", CASES)
@seeded(COUNT)
def test_both_libraries_show_the_same(kind, rng):
    case = CASES[kind](rng)
    note(repr(case))
    for at, view, expected, actual in transcripts(case):
        assert actual == expected, f"The {view} differs after move {at}: {case.moves[at]}"


def test_the_programs_stream_every_mode_in_every_form():
    seen = set()
    for kind, seed in product(CASES, range(COUNT)):
        case = CASES[kind](Random(seed))
        player = Player("stepwell", case.plan, case.is_async, case.has_saver)
        for move in takewhile(lambda move: move.kind in ("input", "resume"), case.moves):
            output, options = player.play(move), move.options
            for chunk in output if "stream_mode" in options else ():
                if not isinstance(chunk, Exception):
                    ns, mode, _ = parts_of(chunk, options)
                    version = options.get("version", "v1")
                    seen.add((mode, "async", case.is_async, version))
                    seen.add((mode, "in a subgraph", bool(ns), version))
                    seen.add((mode, "in a list", isinstance(options["stream_mode"], list), version))
    forms = ("async", "in a subgraph", "in a list")
    assert seen == set(product(MODES, forms, (False, True), ("v1", "v2")))
