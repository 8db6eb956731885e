"""Worker processes, the graph that they serve, and a trial by faults. The benchmark uses it too."""

import operator
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, TypedDict

import psycopg

from stepwell.checkpoint.postgres import PostgresSaver
from stepwell.errors import RunCancelledError, RunFailedError
from stepwell.func import task
from stepwell.graph import START, StateGraph

STEPS = 10


class Log(TypedDict):
    log: Annotated[list, operator.add]


def chain(nodes, saver=None, name="chain", **options):
    """A graph that runs `nodes`, a dict of functions, one after the other."""
    builder = StateGraph(Log).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(saver, name=name, **options)


def says(word):
    return lambda state: {"log": [word]}


def wait_until(condition, seconds=20):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.01)
    return found


class Fleet:
    """`stepwell worker` processes, all of which end with the `with` block."""

    def __init__(self, dsn, *arguments, log=None):
        self.command = [sys.executable, "-m", "stepwell", "worker", "--db", dsn, *arguments]
        self.processes, self.log = [], log

    def start(self):
        process = subprocess.Popen(self.command, cwd=Path(__file__).parent, stderr=self.log)
        self.processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()


# The graph that workers serve. A run's context names a file in which each start of a step is noted.


@task(transactional=True)
def book(connection, entry):
    connection.execute("INSERT INTO effects VALUES (%s)", (entry,))


def _step(number):
    def step(state, runtime):
        context = runtime.context
        entry = f"{context['run']}/{number}"
        with open(context["diary"], "a") as diary:
            diary.write(f"{entry} {os.getpid()}\n")
        if context.get("dies_at") == number:
            os.kill(os.getpid(), signal.SIGKILL)
        if context.get("waits_at") == number:
            go = Path(context["diary"] + ".go")
            wait_until(lambda: go.exists() or runtime.drain_requested, 60)
        time.sleep(context.get("pause", 0))
        if context.get("books") and number % 3 == 0:
            book(entry).result()
        return {"log": [entry]}

    return step


ledger = chain({f"step{number}": _step(number) for number in range(STEPS)}, name="ledger")


def entries(run):
    """What one run of `ledger` adds to its thread, when its input is its name."""
    return [run, *(f"{run}/{number}" for number in range(STEPS))]


def submit(graph, diary, run, thread, **context):
    context = {"run": run, "diary": str(diary), **context}
    return graph.submit({"log": [run]}, {"thread_id": thread}, context=context)


def starts(diary):
    """Each start of a step, in order, as `(run/step, process id)`."""
    lines = diary.read_text().splitlines() if diary.exists() else []
    return [(entry, int(pid)) for entry, pid in map(str.split, lines)]


# The trial


def chaos(cluster, folder, *, runs, faults, seed, pause, takeover_after="10s", freeze=15.0):
    """Submit `runs` to three workers while doing each of `faults` to them.

    Gives the counts of what went wrong, the seconds taken, and how many steps a fault cut short.
    """
    chance, diary = random.Random(seed), Path(folder) / "diary"
    cluster.execute("CREATE TABLE effects (entry text)")
    arguments = ("worker_kit:ledger", "--takeover-after", takeover_after)
    log_path = Path(folder) / "workers.log"
    with (
        PostgresSaver(cluster.dsn) as saver,
        log_path.open("a") as log,
        Fleet(cluster.dsn, *arguments, log=log) as fleet,
    ):
        graph = ledger.copy({"checkpointer": saver})
        healthy, thaws, submitted = [fleet.start() for _ in range(3)], [], {}
        began, frozen = time.monotonic(), set()

        def thaw_due():
            for moment, process in [each for each in thaws if each[0] <= time.monotonic()]:
                thaws.remove((moment, process))
                process.send_signal(signal.SIGCONT)
                healthy.append(process)

        def at_work(since):
            thaw_due()
            active = {pid for _, pid in starts(diary)[since:]}
            return [process for process in healthy if process.pid in active]

        for turn, fault in enumerate(faults):
            # A worker that cannot connect when it starts gives up, as it should.
            wait_until(lambda: log_path.read_text().count("Serving") == len(fleet.processes), 60)
            seen = len(starts(diary))
            for number in range(runs * turn // len(faults), runs * (turn + 1) // len(faults)):
                name, thread = f"run{number}", f"thread{number // 2}"
                handle = submit(graph, diary, name, thread, books=True, pause=pause)
                submitted[name] = handle
            victim = chance.choice(wait_until(lambda seen=seen: at_work(seen), 60))
            time.sleep(chance.uniform(1, 6) * pause)
            if fault == "restart":
                cluster.restart("immediate")
                continue
            healthy.remove(victim)
            victim.send_signal(_SIGNALS[fault])
            if fault == "freeze":
                thaws.append((time.monotonic() + freeze, victim))
                frozen.add(victim.pid)
            else:
                healthy.append(fleet.start())
        unfinished = list(submitted.values())
        while unfinished or thaws:
            assert time.monotonic() < began + 100 + runs, f"never ended: {unfinished}"
            thaw_due()
            unfinished = [run for run in unfinished if run.status() in ("queued", "running")]
            time.sleep(0.25)
        seconds = time.monotonic() - began
        time.sleep(1)  # For a worker that has just thawed to do whatever harm it can.
        lost_workers = sum(process.poll() is not None for process in healthy)
        found = _audit(graph, cluster.dsn, submitted, starts(diary), frozen)
        return {**found, "workers_that_quit": lost_workers}, seconds, _restarts(starts(diary))


_SIGNALS = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "drain": signal.SIGTERM}


def _restarts(started):
    """How many steps were under way at a fault, and so were started again."""
    return len(started) - len({entry for entry, _ in started})


def _ending(run):
    try:
        return run.result()
    except (RunFailedError, RunCancelledError) as error:
        return error


def _audit(graph, dsn, submitted, started, frozen):
    wrong = Counter(wrong_results=0, wrong_threads=0, wrong_streams=0, finished_steps_repeated=0)
    expected = {}
    for name, run in submitted.items():
        log = expected[run.thread_id] = expected.get(run.thread_id, []) + entries(name)
        if run.status() != "finished" or run.result() != {"log": log}:
            wrong["wrong_results"] += 1
            print(f"{name} is {run.status()}: {_ending(run)}", file=sys.stderr)
            continue
        updates = [event.data for event in run.stream() if "book" not in event.data]
        streamed = [writes["log"][0] for update in updates for writes in update.values()]
        wrong["wrong_streams"] += streamed != entries(name)[1:]
    for thread, log in expected.items():
        wrong["wrong_threads"] += graph.get_state({"thread_id": thread}).values != {"log": log}
    # A step is known to have finished once the next has started. Only a worker that was frozen
    # may start it after that, once, and it cannot save the result.
    reached, excused = {}, set()
    for entry, pid in started:
        name, number = entry.split("/")
        if int(number) < reached.get(name, 0):
            wrong["finished_steps_repeated"] += pid not in frozen or (name, pid) in excused
            excused.add((name, pid))
        reached[name] = max(reached.get(name, 0), int(number))
    with psycopg.connect(dsn) as connection:
        booked = Counter(entry for (entry,) in connection.execute("SELECT entry FROM effects"))
        (jobs,) = connection.execute("SELECT count(*) FROM procrastinate_jobs").fetchone()
    due = {f"{name}/{number}" for name in submitted for number in range(0, STEPS, 3)}
    wrong["effects_not_once"] = sum(booked[entry] != 1 for entry in due | booked.keys())
    return {**wrong, "jobs_left": jobs}
