"""Random graphs and workflows show a caller the same on stepwell as on LangGraph.

Set STEPWELL_TEST_EXAMPLES to try more programs of each kind.
"""

import os

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from .comparing import CASES, transcripts


@pytest.mark.parametrize("kind", CASES)
@settings(
    max_examples=int(os.environ.get("STEPWELL_TEST_EXAMPLES", "20")),
    derandomize=True,
    deadline=None,
)
@given(rng=st.randoms(use_true_random=True))
def test_both_libraries_show_the_same(kind, rng):
    case = CASES[kind](rng)
    note(repr(case))
    for at, view, expected, actual in transcripts(case):
        assert actual == expected, f"The {view} differs after move {at}: {case.moves[at]}"
