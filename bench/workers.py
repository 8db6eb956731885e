"""Times workers beside DBOS queues on the same ten-step job, and tries them with faults.

    python bench/workers.py [race] [sizing] [takeover] [chaos] [--runs 600] [--workers 1 2 4]

Each part starts a throwaway PostgreSQL with default settings, so every commit is flushed to disk.
"""

from __future__ import annotations

import argparse
import asyncio
import operator
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict

import psycopg
from psycopg.conninfo import conninfo_to_dict

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import worker_kit
from servers import PostgresCluster

STEPS = 10
CONCURRENCY = 32


class Times(TypedDict):
    times: Annotated[list[float], operator.add]


def note_time() -> float:
    return time.time()


async def anote_time() -> float:
    return time.time()


class Stepwell:
    """The job: ten durable steps, each of which adds the time to a list."""

    unfinished = "SELECT count(*) FROM procrastinate_jobs"

    def __init__(self, dsn: str, is_async: bool) -> None:
        from stepwell.checkpoint.postgres import PostgresSaver
        from stepwell.graph import START, StateGraph

        def node(state: Times) -> Times:
            return {"times": [note_time()]}

        async def anode(state: Times) -> Times:
            return {"times": [await anote_time()]}

        steps = [(f"step{number}", anode if is_async else node) for number in range(STEPS)]
        builder = StateGraph(Times).add_sequence(steps).add_edge(START, "step0")
        self.graph = builder.compile(PostgresSaver(dsn))

    def serve(self) -> None:
        from stepwell.workers import Worker

        with Worker(self.graph, concurrency=CONCURRENCY):
            _stay_until_killed()

    def submit(self) -> Any:
        return self.graph.submit({"times": []}, {"thread_id": os.urandom(16).hex()})

    def times(self, run: Any) -> list[float]:
        return run.result(60)["times"]

    def close(self) -> None:
        self.graph.checkpointer.close()


class Dbos:
    unfinished = "SELECT count(*) FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING')"
    polling_seconds = 1.0
    client: Any = None

    def __init__(self, dsn: str, is_async: bool) -> None:
        self.url = "postgresql://{user}@{host}:{port}/{dbname}".format(**conninfo_to_dict(dsn))
        self.is_async = is_async

    def serve(self) -> None:
        from dbos import DBOS

        config = {"name": "race", "system_database_url": self.url, "log_level": "ERROR"}
        DBOS(config={**config, "application_version": "1", "executor_id": str(os.getpid())})
        step, astep = DBOS.step()(note_time), DBOS.step()(anote_time)

        def job() -> list[float]:
            return [step() for _ in range(STEPS)]

        async def ajob() -> list[float]:
            return [await astep() for _ in range(STEPS)]

        DBOS.workflow(name="job")(ajob if self.is_async else job)
        DBOS.launch()
        DBOS.register_queue(
            "jobs", worker_concurrency=CONCURRENCY, polling_interval_sec=self.polling_seconds
        )
        _stay_until_killed()

    def submit(self) -> Any:
        from dbos import DBOSClient

        self.client = self.client or DBOSClient(system_database_url=self.url)
        return self.client.enqueue({"workflow_name": "job", "queue_name": "jobs"})

    def times(self, run: Any) -> list[float]:
        return run.get_result(polling_interval_sec=0.05)

    def close(self) -> None:
        self.client.destroy()


class EagerDbos(Dbos):
    """At its default of one second, DBOS mostly waits for its next look at the queue."""

    polling_seconds = 0.01


CONTENDERS = {"stepwell": Stepwell, "DBOS, 10 ms polls": EagerDbos, "DBOS, defaults": Dbos}


def _stay_until_killed() -> None:
    print("ready", flush=True)
    sys.stdin.read()


@contextmanager
def _serving(contender: str, dsn: str, is_async: bool, count: int) -> Iterator[list[Any]]:
    command = [sys.executable, __file__, "--serve", contender, dsn, "async" * is_async]
    processes = []
    try:
        for _ in range(count):
            processes.append(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            if not processes[-1].stdout.readline():
                raise RuntimeError(f"A worker of {contender} did not start")
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def _work_off(side: Any, dsn: str, workers: list[Any], runs: int) -> list[list[float]]:
    """Queue a backlog while the workers are stopped, or the submitter would set the pace."""
    for worker in workers:
        worker.send_signal(signal.SIGSTOP)
    handles = [side.submit() for _ in range(runs)]
    for worker in workers:
        worker.send_signal(signal.SIGCONT)
    with psycopg.connect(dsn, autocommit=True) as connection:
        while connection.execute(side.unfinished).fetchone()[0]:
            time.sleep(0.2)
    times = [side.times(handle) for handle in handles]
    if any(len(each) != STEPS for each in times):
        raise RuntimeError("A run gave a wrong result")
    return times


def _delay(side: Any, number: int) -> float:
    time.sleep(0.01 + number * 0.618 % 1 * getattr(side, "polling_seconds", 0))  # Out of step.
    submitted = time.time()
    return side.times(side.submit())[0] - submitted


class RaceRow(NamedTuple):
    contender: str
    steps: str
    workers: int
    runs_per_second: float
    """From the first step of a backlog to its last; the best of three backlogs."""
    median_delay_ms: float
    """From the call that submits to the first step, with idle workers."""
    worst_delay_ms: float


def race(
    runs: int = 600,
    workers: Sequence[int] = (1, 2, 4),
    contenders: Sequence[str] = tuple(CONTENDERS),
    kinds: Sequence[str] = ("sync", "async"),
) -> Iterator[RaceRow]:
    with PostgresCluster() as cluster:
        for kind in kinds:
            for count in workers:
                for contender in contenders:
                    with cluster.database() as dsn:
                        yield _race_once(dsn, contender, kind, count, runs)


def _race_once(dsn: str, contender: str, kind: str, count: int, runs: int) -> RaceRow:
    side = CONTENDERS[contender](dsn, kind == "async")
    with _serving(contender, dsn, kind == "async", count) as processes:
        _work_off(side, dsn, processes, 10 * count)
        delays = [1000 * _delay(side, number) for number in range(15)]
        backlogs = [_work_off(side, dsn, processes, runs) for _ in range(3)]
    side.close()
    seconds = min(max(map(max, times)) - min(map(min, times)) for times in backlogs)
    return RaceRow(contender, kind, count, runs / seconds, statistics.median(delays), max(delays))


class SizingRow(NamedTuple):
    per: str
    transactions: float
    """Those that write."""
    wal_bytes: float
    stored_bytes: float
    """Tables and indexes, after VACUUM FULL."""
    server_cpu_ms: float


_COUNTERS = """SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
    (pg_current_wal_insert_lsn() - '0/0')::bigint, array_agg(pid) FROM pg_stat_activity"""
_STORED = """SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"""


def _cpu_ms(process_id: int) -> float:
    try:
        return int(Path(f"/proc/{process_id}/schedstat").read_text().split()[0]) / 1e6
    except OSError:  # The process has ended, or this is not Linux.
        return 0.0


def _cost(dsn: str, per: str, count: int, work: Callable[[], object]) -> SizingRow:
    with psycopg.connect(dsn, autocommit=True) as connection:

        def counters() -> tuple[int, int, dict[int, float]]:
            transactions, wal, process_ids = connection.execute(_COUNTERS).fetchone()
            return transactions, wal, {each: _cpu_ms(each) for each in process_ids}

        def stored() -> int:
            connection.execute("VACUUM FULL")
            return connection.execute(_STORED).fetchone()[0]

        stored_before, (*before, cpu_before) = stored(), counters()
        work()
        *after, cpu = counters()
        spent = [new - old for old, new in zip(before, after, strict=True)]
        cpu_ms = sum(ms - cpu_before.get(each, 0) for each, ms in cpu.items())
        totals = (*spent, stored() - stored_before, cpu_ms)
    return SizingRow(per, *(total / count for total in totals))


class Notes(TypedDict):
    notes: Annotated[list[bytes], operator.add]


def _step_cost(dsn: str, size: int, at_once: int) -> SizingRow:
    """Direct calls on 32 threads. Each step adds `size` random bytes to a list."""
    from stepwell.checkpoint.postgres import PostgresSaver
    from stepwell.graph import END, START, StateGraph

    threads, steps = 32, 200

    async def add(state: Notes) -> Notes:
        return {"notes": [os.urandom(size)]}

    async def route(state: Notes) -> str:
        return "add" if len(state["notes"]) < steps else END

    async def calls() -> None:
        for _ in range(threads // at_once):
            configs = [{"thread_id": uuid.uuid4()} for _ in range(at_once)]
            await asyncio.gather(*(graph.ainvoke({"notes": []}, each) for each in configs))

    builder = StateGraph(Notes).add_node(add).add_edge(START, "add")
    with PostgresSaver(dsn) as saver:
        saver.setup()
        graph = builder.add_conditional_edges("add", route).compile(saver)
        per = f"step that adds {size:,} B, {at_once} at once"
        return _cost(dsn, per, threads * steps, lambda: asyncio.run(calls()))


def _run_cost(dsn: str, runs: int, is_backlog: bool) -> SizingRow:
    """The ten-step job, from its submit to the reading of its result."""

    def work() -> object:
        if is_backlog:
            return _work_off(side, dsn, processes, runs)
        return [side.times(side.submit()) for _ in range(runs)]

    with _serving("stepwell", dsn, True, 1) as processes, closing(Stepwell(dsn, True)) as side:
        side.times(side.submit())
        return _cost(dsn, f"submitted run, {CONCURRENCY if is_backlog else 1} at once", runs, work)


def sizing(runs: int = 600) -> Iterator[SizingRow]:
    """What steps and runs cost the server."""
    steps = [(_step_cost, size, at_once) for size in (10, 1000) for at_once in (1, 32)]
    with PostgresCluster() as cluster:
        for measure, *options in (*steps, (_run_cost, runs, False), (_run_cost, runs, True)):
            with cluster.database() as dsn:
                yield measure(dsn, *options)


class TakeoverRow(NamedTuple):
    fault: str
    seconds: float
    """From the signal until another worker starts a step of the run."""


def takeover() -> Iterator[TakeoverRow]:
    """With default settings. To the others, a frozen worker is like a machine that has gone."""
    from stepwell.checkpoint.postgres import PostgresSaver
    from stepwell.workers import Worker

    with PostgresCluster() as cluster, tempfile.TemporaryDirectory() as folder:
        for fault in (signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP):
            diary = Path(folder) / fault.name
            with (
                PostgresSaver(cluster.dsn) as saver,
                worker_kit.Fleet(cluster.dsn, "worker_kit:ledger", "--quiet") as fleet,
            ):
                graph, victim = worker_kit.ledger.copy({"checkpointer": saver}), fleet.start()
                run = worker_kit.submit(graph, diary, "run", fault.name, pause=0.2)
                _await_step(diary, victim.pid)
                with Worker(graph):
                    victim.send_signal(fault)
                    signalled = time.monotonic()
                    _await_step(diary, os.getpid())
                    seconds = time.monotonic() - signalled
                    run.result(30)
            yield TakeoverRow(fault.name, seconds)


def _await_step(diary: Path, process_id: int) -> None:
    worker_kit.wait_until(lambda: process_id in dict(worker_kit.starts(diary)).values(), 60)


class ChaosRow(NamedTuple):
    runs: int
    faults: str
    seconds: float
    steps_cut_short: int
    """Under way at a fault, and so started again."""
    wrong: dict[str, int]


def chaos(seed: int, runs: int = 300) -> ChaosRow:
    """Three workers with default settings, killed, frozen and drained, and a crashing server."""
    faults = ["kill", "freeze", "restart", "kill", "drain", "kill"] * 2
    with PostgresCluster() as cluster, tempfile.TemporaryDirectory() as folder:
        wrong, seconds, cut_short = worker_kit.chaos(
            cluster, folder, runs=runs, faults=faults, seed=seed, pause=0.05
        )
    counted = ", ".join(f"{faults.count(fault)} {fault}" for fault in dict.fromkeys(faults))
    return ChaosRow(runs, counted, seconds, cut_short, wrong)


def _show(rows: Iterator[Any]) -> list[Any]:
    shown = []
    for row in rows:
        if not shown:
            print(f"\n| {' | '.join(row._fields)} |\n{'|---' * len(row)}|")
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
        shown.append(row)
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="race, sizing, takeover or chaos; all by default")
    parser.add_argument("--runs", type=int, default=600, help="the size of a backlog")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--steps", nargs="+", choices=("sync", "async"), default=["sync", "async"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="a chaos trial for each")
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        contender, dsn, is_async = options.serve
        return CONTENDERS[contender](dsn, bool(is_async)).serve()
    parts = {
        "race": race(options.runs, options.workers, options.contenders, options.steps),
        "sizing": sizing(options.runs),
        "takeover": takeover(),
        "chaos": (chaos(seed) for seed in options.seeds),
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    for name in options.parts or parts:
        rows = _show(parts[name])
        if name == "chaos" and any(any(row.wrong.values()) for row in rows):
            sys.exit("The workers broke a guarantee.")


if __name__ == "__main__":
    main()
