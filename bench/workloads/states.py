"""Loops over states of different kinds and shapes."""

import dataclasses
import operator
from typing import TypedDict

import pydantic

from bench.workloads.shapes import cycle
from bench.workloads.text import prose, record


async def run(rig, size, fields, change, start):
    """Step `size` times through a state that has `fields` and a step counter."""

    def step(state):
        return {"step": state["step"] + 1, **change(state)}

    schema = TypedDict("State", {"step": int, **fields})
    builder = cycle(rig, schema, step, lambda state: state["step"] >= size)
    graph = builder.compile(checkpointer=rig.saver)
    with rig.timed():
        return await rig.call(graph, "invoke", {"step": 0, **start}, rig.thread())


ORDER = {"step": int, "customer": str, "total": float, "paid": bool, "lines": list[str]}
SCHEMAS = {
    "TypedDict": TypedDict("Order", ORDER),
    "dataclass": dataclasses.make_dataclass("Order", ORDER.items()),
    "pydantic": pydantic.create_model("Order", **ORDER),
}


async def schema(rig, size, kind):
    read = operator.getitem if kind == "TypedDict" else getattr

    def step(state):
        return {"step": read(state, "step") + 1, "total": read(state, "total") + 0.5}

    builder = cycle(rig, SCHEMAS[kind], step, lambda state: read(state, "step") >= size)
    graph = builder.compile(checkpointer=rig.saver)
    order = {"step": 0, "customer": "c-17", "total": 0.0, "paid": False, "lines": ["tea", "cups"]}
    with rig.timed():
        return await rig.call(graph, "invoke", order, rig.thread())


async def wide(rig, size, containers=False):
    def value(n):
        return [n, "open"] if containers else n

    def change(state):
        return {keys[state["step"] % len(keys)]: value(state["step"])}

    keys = [f"key{n}" for n in range(200)]
    fields = dict.fromkeys(keys, list if containers else int)
    return await run(rig, size, fields, change, {key: value(-1) for key in keys})


async def growing_dict(rig, size):
    entries = [{f"doc-{n}": record(n)} for n in range(size)]
    fields = {"found": rig.growing(dict, operator.or_)}
    return await run(rig, size, fields, lambda state: {"found": entries[state["step"]]}, {})


async def growing_list(rig, size):
    lines = [[prose(n, 30)] for n in range(size)]
    fields = {"log": rig.growing(list, operator.add)}
    return await run(rig, size, fields, lambda state: {"log": lines[state["step"]]}, {})


async def unchanging(rig, size, kind):
    value = prose(0, 160_000) if kind is str else [record(n) for n in range(2000)]
    return await run(rig, size, {"source": kind}, lambda state: {}, {"source": value})


async def rewritten(rig, size):
    """Nothing carries over from step to step, so storing changes saves nothing."""
    batches = [[record(50 * n + row) for row in range(50)] for n in range(size)]
    return await run(rig, size, {"rows": list}, lambda state: {"rows": batches[state["step"]]}, {})


class Finding(pydantic.BaseModel):
    id: int
    title: str
    score: float
    tags: list[str]


async def growing_models(rig, size):
    findings = [[Finding(**record(n))] for n in range(size)]
    fields = {"findings": rig.growing(list[Finding], operator.add)}
    result = await run(rig, size, fields, lambda state: {"findings": findings[state["step"]]}, {})
    return [finding.model_dump() for finding in result["findings"]]
