import asyncio
import threading

import pytest
from shapes import asked, chain, fails

from stepwell.errors import GraphChangedError
from stepwell.func import entrypoint, task
from stepwell.types import Command, RetryPolicy, interrupt


def test_finished_tasks_are_not_rerun_or_streamed_again(saver, via, thread):
    ran = []

    @task
    def double(n):
        ran.append(n)
        return n * 2

    @entrypoint(checkpointer=saver)
    def flow(numbers):
        doubled = [future.result() for future in [double(n) for n in numbers]]
        return [*doubled, interrupt("more?")]

    assert {"double": 0} in via(flow).stream([0, 1], thread)
    assert via(flow).stream(Command(resume=9), thread) == [{"flow": [0, 2, 9]}]
    assert sorted(ran) == [0, 1]


def test_tasks_run_at_once():
    everyone = threading.Barrier(4, timeout=10)
    wait = task(lambda: everyone.wait())
    flow = entrypoint()(lambda count: sorted(f.result() for f in [wait() for _ in range(count)]))
    assert flow.invoke(4) == [0, 1, 2, 3]


def test_previous_is_what_was_last_saved(saver, via, thread):
    @entrypoint(checkpointer=saver)
    def total(n, *, previous=None):
        return entrypoint.final(value=previous, save=(previous or 0) + n)

    assert [via(total).invoke(n, thread) for n in (1, 2, 3)] == [None, 1, 3]


def test_questions_from_gathered_tasks_each_get_their_own_answer(saver, thread):
    @task
    async def ask(question):
        await asyncio.sleep(0.01 * len(question))
        return interrupt(question)

    @entrypoint(checkpointer=saver)
    async def flow(questions):
        return await asyncio.gather(*map(ask, questions))

    async def main():
        questions = (await flow.ainvoke(["a", "bb"], thread))["__interrupt__"]
        return await flow.ainvoke(
            Command(resume={q.id: q.value.upper() for q in questions}), thread
        )

    assert asyncio.run(main()) == ["A", "BB"]


def test_a_saved_result_is_never_handed_to_another_task(saver, via, thread):
    def flow_calling(step):
        return via(entrypoint(checkpointer=saver)(lambda _: [step().result(), interrupt("?")]))

    assert asked(flow_calling(task(name="quote")(lambda: 5)).invoke(1, thread)) == ["?"]
    with pytest.raises(GraphChangedError, match="'charge' where the saved run called 'quote'"):
        flow_calling(task(name="charge")(lambda: 6)).invoke(Command(resume="yes"), thread)


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_retried_caller_does_not_repeat_its_finished_tasks(is_saved, saver, thread):
    ran, flaky = [], fails(1)
    charge = task(lambda: ran.append(1))
    retry = RetryPolicy(initial_interval=0, jitter=False)

    @entrypoint(checkpointer=saver if is_saved else None, retry_policy=retry)
    def flow(state):
        charge().result()
        flaky(state)
        return "done"

    assert (flow.invoke(1, thread), ran) == ("done", [1])


def test_a_failure_that_nobody_looked_at_fails_the_caller(via):
    forgotten = task(fails(1))
    with pytest.raises(ConnectionError):
        via(chain(a=lambda state: forgotten(state) and None).compile()).invoke({})


def test_a_task_needs_a_running_graph():
    with pytest.raises(RuntimeError, match="outside of a runnable context"):
        task(lambda: 1)()
