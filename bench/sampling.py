"""Takes samples, each in a process of its own with a database of its own.

Importing a library takes longer than most samples. So one idle parent per library and workload
module does the imports, and forks for each sample.
"""

import asyncio
import hashlib
import json
import multiprocessing
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from bench.cases import BARE, CORE, DBOS, STEPWELL, Case, Contender
from bench.rig import SAVERS, Rig

WARM_UP_SIZE = 4
# A sample this slow varies little and is not repeated.
SLOW_SECONDS = 2.5
# These contenders run no graph. Their modules have a function of the same name as the workload.
OWN_MODULES = {DBOS: "on_dbos", CORE: "core_alone", BARE: "bare"}

Figures = dict[str, float]


class ResultsDifferError(Exception):
    pass


# In the child processes


def preload(library, module, backend):
    warnings.simplefilter("ignore")
    if library == "stepwell":
        import stepwell

        stepwell.replace_langgraph()
    import_module(f"bench.workloads.{module}")
    if backend:
        import_module(f"langgraph.checkpoint.{backend}.aio")


def in_a_fork(*args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run_workload, *args).result()


def run_workload(module, function, case, contender, place):
    workload = getattr(import_module(f"bench.workloads.{module}"), function)
    rig = Rig(case, contender, place)
    size, options = (
        (case.size * case.commits, {}) if contender == BARE else (case.size, case.options)
    )

    async def run():
        async with AsyncExitStack() as stack:
            if contender not in OWN_MODULES:
                await rig.open_saver(stack)
            await workload(rig, min(size, WARM_UP_SIZE), **options)
            rig.phase = "timed"
            return await workload(rig, size, **options)

    result = asyncio.run(run()) if case.is_async else without_a_loop(run())
    return rig.figures, hashlib.sha256(json.dumps(result, sort_keys=True).encode()).hexdigest()


def without_a_loop(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("A blocking workload waited for an event loop.")


# In the main process


def bytes_on_disk(backend, place):
    if backend == "sqlite":
        return sum(file.stat().st_size for file in Path(place).parent.iterdir())
    import psycopg

    with psycopg.connect(place) as connection:
        query = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        return int(connection.execute(query).fetchone()[0])


class Sampler(ExitStack):
    """`server` is a `PostgresServer`, or None if no case needs one."""

    def __init__(self, server=None):
        super().__init__()
        self.server = server
        self.parents = {}

    def measure(self, case: Case, rounds: int) -> dict[Contender, Figures]:
        """Median figures. The contenders take turns, so that they share the machine's moods."""
        samples = {contender: [] for contender in case.contenders}
        waiting, digests = case.contenders, {}
        for _ in range(rounds):
            for contender in list(waiting):
                figures, digests[contender] = self.sample(case, contender)
                if contender != BARE and digests[contender] != digests[STEPWELL]:
                    raise ResultsDifferError(f"{contender.name} and stepwell give other results")
                samples[contender].append(figures)
                if figures["wall"] > SLOW_SECONDS:
                    waiting.remove(contender)
        return {
            contender: {name: statistics.median(s[name] for s in taken) for name in taken[0]}
            for contender, taken in samples.items()
        }

    def sample(self, case: Case, contender: Contender) -> tuple[Figures, str]:
        module, function = case.workload.split(".")
        module = OWN_MODULES.get(contender, module)
        has_saver = case.backend in SAVERS and contender not in OWN_MODULES
        parent = self.parent(contender.library, module, case.backend if has_saver else None)
        stages = ["commits"] if contender == BARE else filter(None, [function, case.then])
        figures, started = {}, time.perf_counter()
        with self.database(case.backend) as place:
            for stage in stages:
                found, digest = parent.submit(
                    in_a_fork, module, stage, case, contender, place
                ).result()
                figures |= found
            if has_saver:
                figures["disk"] = bytes_on_disk(case.backend, place)
        return {**figures, "wall": time.perf_counter() - started}, digest

    def parent(self, *imports):
        if imports not in self.parents:
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), preload, imports)
            self.parents[imports] = self.enter_context(pool)
            # Started here, so that its imports do not count towards the first sample.
            pool.submit(int).result()
        return self.parents[imports]

    @contextmanager
    def database(self, backend):
        if backend == "postgres":
            with self.server.database() as dsn:
                yield dsn
        else:
            with tempfile.TemporaryDirectory(prefix="stepwell-bench-") as folder:
                yield f"{folder}/bench.db"
