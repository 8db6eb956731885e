"""However often a run fails or its reader leaves, it ends as if neither had happened."""

import asyncio
from contextlib import aclosing, closing, suppress
from itertools import islice

import pytest
from hypothesis import note

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import Command

from .blueprints import Features, all_steps, blueprint, chance, workflow
from .building import Boom, Program
from .scripts import MODES, plain
from .seeds import seeded

INPUT = {"log": ["in"]}


def read_some(program, input, config, count, **options):
    """Whether the stream ended before it had given `count` chunks."""

    async def read_async():
        async with aclosing(program.graph.astream(input, config, **options)) as chunks:
            for _ in range(count):
                if await anext(chunks, StopIteration) is StopIteration:
                    return True
        return False

    if program.is_async:
        return asyncio.run(read_async())
    with closing(program.graph.stream(input, config, **options)) as chunks:
        return len(list(islice(chunks, count))) < count


def run_to_the_end(program, config, rng=None):
    """Answers each question. With `rng`, it leaves some streams early."""
    graph, input, cuts = program.graph, INPUT, rng.randint(1, 4) if rng else 0
    for _ in range(500):
        count, options = 10_000, {}
        if cuts:
            cuts, count = cuts - 1, rng.randint(1, 12)
            options = {"stream_mode": rng.sample(MODES, 2), "subgraphs": chance(rng, 50)}
            options["durability"] = rng.choice(["sync", "sync", "async"])
        with suppress(Boom):
            read_some(program, input, config, count, **options)
        state = graph.get_state(config)
        if not state.next:
            return
        answers = {question.id: f"!{question.value}" for question in state.interrupts}
        input = Command(resume=answers) if answers else None
    raise AssertionError("The thread never finished")


def outcome(program, config):
    history = program.graph.get_state_history(config)
    return [plain((past.values, past.next, [t.result for t in past.tasks])) for past in history]


def check(rng, make, saver, thread_id):
    features = Features(chance(rng, 70), True, True, True, depth=2, savers=(None, None, True))
    plan, is_async = make(rng, features), chance(rng, 50)
    config = {"configurable": {"thread_id": thread_id}}
    calm = Program("stepwell", plan, is_async, InMemorySaver())
    calm.failed.update(step.name for step in all_steps(plan))
    rough = Program("stepwell", plan, is_async, saver)
    run_to_the_end(calm, config)
    run_to_the_end(rough, config, rng)
    return plan, *((outcome(program, config), program.finished) for program in (calm, rough))


@pytest.mark.parametrize("make", [blueprint, workflow])
@seeded(25)
def test_the_history_is_the_same_and_no_finished_task_runs_twice(rng, make, saver, thread):
    thread_id = thread["configurable"]["thread_id"]
    saver.delete_thread(thread_id)
    plan, expected, actual = check(rng, make, saver, thread_id)
    note(repr(plan))
    assert actual == expected
