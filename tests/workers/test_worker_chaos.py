"""The small form of the trial in `bench/workers.py`."""

from servers import PostgresCluster
from worker_kit import chaos


def test_no_run_is_lost_or_repeated_through_kills_freezes_and_a_restart(
    postgres_binaries, tmp_path
):
    faults = ["freeze", "kill", "restart", "drain", "kill"]
    with PostgresCluster(postgres_binaries, fsync="off") as cluster:
        wrong, _, restarted = chaos(
            cluster, tmp_path, runs=60, faults=faults, seed=1, pause=0.05, takeover_after="3s"
        )
    assert wrong == dict.fromkeys(wrong, 0)
    assert restarted > 0, "no fault hit a step"
