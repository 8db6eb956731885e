"""Which random programs a test tries. Set STEPWELL_TEST_EXAMPLES to try more of each kind."""

import os
from random import Random

from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st


def _random(seed):
    note(f"Seed {seed}")
    return Random(seed)


def seeded(count):
    """Gives a test an `rng` for each of the first `count` seeds.

    Left to choose, Hypothesis mixes in the constants of whichever modules are loaded, so the
    programs would depend on the tests that ran before.
    """
    count = int(os.environ.get("STEPWELL_TEST_EXAMPLES", count))
    configured = settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    return lambda test: configured(given(rng=st.sampled_from(range(count)).map(_random))(test))
