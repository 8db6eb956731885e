"""What a workload is handed: a saver, a stopwatch, and one way to call a graph, blocking or not."""

import cProfile
import functools
import gc
import inspect
import pstats
import resource
import sys
import time
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Annotated

SAVERS = {"sqlite": "SqliteSaver", "postgres": "PostgresSaver"}


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


@contextmanager
def profile():
    with cProfile.Profile() as profiler:
        yield
    pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(25)


class Rig:
    def __init__(self, case, contender, place):
        self.backend, self.is_async = case.backend, case.is_async
        self.contender, self.place = contender, place
        self.saver = None
        self.phase = "warm-up"
        self.figures = {}

    async def open_saver(self, stack):
        if self.backend == "memory":
            self.saver = import_module("langgraph.checkpoint.memory").InMemorySaver()
        elif self.backend in SAVERS:
            module, name = f"langgraph.checkpoint.{self.backend}", SAVERS[self.backend]
            if self.is_async:
                module, name = f"{module}.aio", f"Async{name}"
            options = {"encryption_key": bytes(range(32))} if self.contender.encrypted else {}
            opening = getattr(import_module(module), name).from_conn_string(self.place, **options)
            if self.is_async:
                self.saver = await stack.enter_async_context(opening)
                await self.saver.setup()
            else:
                self.saver = stack.enter_context(opening)
                self.saver.setup()

    def thread(self, number=0):
        return {"configurable": {"thread_id": f"{self.phase}-{number}"}, "recursion_limit": 10**6}

    def node(self, function):
        """Async runs get async nodes and routers, which spares them a hop to another thread."""
        if not self.is_async:
            return function

        @functools.wraps(function)
        async def asynchronous(*args, **kwargs):
            return function(*args, **kwargs)

        del asynchronous.__wrapped__
        return asynchronous

    def growing(self, kind, reducer, batch_reducer=None):
        """The annotation of a key that accumulates, as this contender declares it."""
        if not self.contender.delta:
            return Annotated[kind, reducer]
        from langgraph.channels import DeltaChannel

        def fold(value, writes):
            return functools.reduce(reducer, writes, value)

        return Annotated[kind, DeltaChannel(batch_reducer or fold)]

    async def call(self, graph, method, *args, **kwargs):
        """Call `method` or its async twin. A stream is read to its end and returned as a list."""
        if self.contender.durability:
            kwargs["durability"] = self.contender.durability
        if not self.is_async:
            result = getattr(graph, method)(*args, **kwargs)
            return list(result) if hasattr(result, "__next__") else result
        result = getattr(graph, f"a{method}")(*args, **kwargs)
        return await result if inspect.isawaitable(result) else [item async for item in result]

    @contextmanager
    def timed(self, figure="time"):
        gc.collect()
        memory = peak_memory()
        with profile() if self.contender.profiled and self.phase == "timed" else nullcontext():
            started = time.perf_counter()
            yield
            self.figures[figure] = time.perf_counter() - started
        if figure == "time":
            self.figures["memory"] = peak_memory() - memory
