import asyncio
from importlib import import_module
from types import SimpleNamespace

import pytest


class Caller:
    """Calls a graph through its blocking methods, or through their async forms."""

    def __init__(self, is_async):
        self.is_async = is_async

    def invoke(self, graph, *args, **kwargs):
        if self.is_async:
            return asyncio.run(graph.ainvoke(*args, **kwargs))
        return graph.invoke(*args, **kwargs)

    def stream(self, graph, *args, **kwargs):
        async def collect():
            return [chunk async for chunk in graph.astream(*args, **kwargs)]

        return asyncio.run(collect()) if self.is_async else list(graph.stream(*args, **kwargs))


@pytest.fixture(params=["blocking", "async"])
def call(request):
    return Caller(request.param == "async")


@pytest.fixture
def same_as_langgraph():
    """Runs `scenario(lib)` on both libraries, requires one result, and gives it."""

    def names_of(package):
        modules = ("graph", "types", "func", "prebuilt", "checkpoint.memory", "store.memory")
        loaded = [import_module(f"{package}.{module}") for module in modules]
        names = {n: getattr(m, n) for m in loaded for n in getattr(m, "__all__", dir(m))}
        return SimpleNamespace(**names)

    def compare(scenario):
        ours = scenario(names_of("stepwell"))
        assert ours == scenario(names_of("langgraph"))
        return ours

    return compare
