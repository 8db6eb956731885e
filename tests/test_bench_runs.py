"""The benchmark still runs, and its contenders still agree. Nothing here looks at a time."""

from dataclasses import replace
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def sampler():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        from bench.sampling import Sampler

        with Sampler() as opened:
            yield opened


def test_every_workload_gives_the_same_result_on_each_contender(sampler, tmp_path):
    from bench import catalog, tables
    from bench.cases import DBOS

    cases = [case for group in catalog.COMPARISONS.values() for case in group]
    one_of_each = {case.workload: case for case in reversed(cases) if not case.then}
    del one_of_each["startup.first_run"]
    results = []
    for case in one_of_each.values():
        rivals = tuple(rival for rival in case.rivals if rival != DBOS)
        tiny = replace(case, size=min(case.size, 4), rivals=rivals, backend="memory")
        results.append(tables.Comparison(tiny, sampler.measure(tiny, rounds=1)))

    page = tmp_path / "performance.md"
    page.write_text((ROOT / "docs/performance.md").read_text())
    tables.fill(page, dict.fromkeys([*catalog.COMPARISONS, *catalog.GROWTH], tables.times(results)))
    assert all(result.case.label in page.read_text() for result in results)


def test_results_that_differ_are_refused(sampler, monkeypatch):
    from bench.cases import STEPWELL, Case
    from bench.sampling import ResultsDifferError

    def sample_with_a_step_more(case, contender, sample=sampler.sample):
        return sample(case if contender == STEPWELL else replace(case, size=6), contender)

    monkeypatch.setattr(sampler, "sample", sample_with_a_step_more)
    with pytest.raises(ResultsDifferError, match="LangGraph"):
        sampler.measure(Case("Loop", "graphs.steps", 5), rounds=1)
