import asyncio

import pytest
from shapes import chain

from stepwell.errors import ThreadBusyError, ThreadConflictError


def with_settings(thread, **settings):
    return {"configurable": {**thread["configurable"], **settings}}


def test_calls_from_one_process_go_in_the_order_they_came(saver, thread):
    async def reply(state):
        await asyncio.sleep(0.002)

    async def main():
        graph = chain(reply=reply).compile(saver)
        return await asyncio.gather(*(graph.ainvoke({"log": [n]}, thread) for n in range(40)))

    assert asyncio.run(main())[-1] == {"log": list(range(40))}


def test_the_three_strategies(saver, thread):
    async def main():
        started, proceed = asyncio.Event(), asyncio.Event()

        async def reply(state):
            if state["log"] == ["first"]:
                started.set()
                await proceed.wait()
            return {"log": ["reply"]}

        graph = chain(reply=reply).compile(saver)
        first = asyncio.create_task(graph.ainvoke({"log": ["first"]}, thread))
        await started.wait()
        with pytest.raises(ThreadBusyError):
            await graph.ainvoke({}, with_settings(thread, multitask_strategy="reject"))
        with pytest.raises(ThreadBusyError, match=r"after 0\.05 s"):
            await graph.ainvoke({}, with_settings(thread, multitask_timeout=0.05))
        takeover = with_settings(thread, multitask_strategy="interrupt")
        await graph.ainvoke({"log": ["second"]}, takeover)
        proceed.set()
        with pytest.raises(ThreadConflictError):
            await first
        return (await graph.aget_state(thread)).values

    assert asyncio.run(main()) == {"log": ["first", "second", "reply"]}


def test_a_cancelled_waiter_does_not_hold_up_the_line(saver, thread):
    async def reply(state):
        await asyncio.sleep(0.05)

    async def main():
        graph = chain(reply=reply).compile(saver)
        calls = [asyncio.create_task(graph.ainvoke({"log": [n]}, thread)) for n in range(3)]
        await asyncio.sleep(0.01)
        calls[1].cancel()
        return await calls[2]

    assert asyncio.run(main()) == {"log": [0, 2]}
