"""Building a blueprint with stepwell or LangGraph. What a node does depends on all that it sees."""

import dataclasses
import operator
import zlib
from collections import Counter
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pydantic

from .blueprints import Workflow

MODULES = ("graph", "types", "channels", "config", "func", "checkpoint.memory")
LOOP_UNTIL = 5
"""A loop goes round while the log is shorter."""


class Boom(Exception):
    pass


def append_new(log, entries):
    """A subgraph hands back its whole log, which a plain append would double each time."""
    return log + [entry for entry in entries if len(entries) == 1 or entry not in log]


@cache
def library(name):
    lib = SimpleNamespace(**{m.split(".")[-1]: import_module(f"{name}.{m}") for m in MODULES})
    fields = {
        "log": (Annotated[list, append_new], list),
        "total": (Annotated[int, operator.add], int),
        "tags": (Annotated[dict, operator.or_], dict),
        "last": (str, str),
        "topic": (Annotated[list, lib.channels.Topic(str)], list),
        "brief": (Annotated[str, lib.channels.EphemeralValue(str, guard=False)], str),
        "any": (Annotated[str, lib.channels.AnyValue], str),
    }
    lib.states = _states("Root", fields)
    del fields["last"]  # Parallel subgraphs would each hand it back, and it takes only one write.
    lib.child_states = _states("Child", fields)
    if name == "langgraph":  # It saves a subgraph's input as an object, and imports its class.
        globals().update(
            {s.__name__: s for s in (*lib.states.values(), *lib.child_states.values())}
        )
    return lib


def _states(name, fields):
    as_data = [(k, hint, dataclasses.field(default_factory=f)) for k, (hint, f) in fields.items()]
    as_model = {k: (hint, pydantic.Field(default_factory=f)) for k, (hint, f) in fields.items()}
    return {
        "dict": TypedDict(name, {key: hint for key, (hint, _) in fields.items()}),
        "dataclass": dataclasses.make_dataclass(
            f"{name}Data", as_data, namespace={"__module__": __name__}
        ),
        "pydantic": pydantic.create_model(f"{name}Model", **as_model),
    }


def as_dict(state):
    return state if isinstance(state, dict) else dict(vars(state))


def digest(*seen):
    return zlib.crc32(repr(seen).encode()) % 1000


class Program:
    """One blueprint built with one library, and a count of the work that its nodes finished."""

    def __init__(self, library_name, plan, is_async=False, saver=None):
        self.lib, self.is_async = library(library_name), is_async
        self.library_name, self.failed = library_name, set()
        self.finished = Counter()
        build = self._workflow if isinstance(plan, Workflow) else self._graph
        self.graph = build(plan, saver)

    def _graph(self, plan, checkpointer, states=None):
        builder = self.lib.graph.StateGraph((states or self.lib.states)[plan.state])
        for step in plan.steps:
            builder.add_node(step.name, self._node(step), defer=step.defer)
        for name in plan.entries:
            builder.add_edge(self.lib.graph.START, name)
        for step in plan.steps:
            for name in step.edges:
                builder.add_edge(step.name, name)
            if (step.choices or step.sends) and step.chooser != "command":
                builder.add_conditional_edges(step.name, *self._router(step))
        for sources, target in plan.joins:
            builder.add_edge(sources, target)
        return builder.compile(
            checkpointer, interrupt_before=plan.before, interrupt_after=plan.after
        )

    def _targets(self, step, state):
        log = as_dict(state)["log"]
        if step.back_to and step.keys and not step.overwrites and len(log) < LOOP_UNTIL:
            return [step.back_to]
        chosen = [step.choices[digest(log) % len(step.choices)]] if step.choices else []
        send = self.lib.types.Send
        return chosen + [send(to, {"log": [*log, f"to{n}"]}) for n, to in enumerate(step.sends)]

    def _router(self, step):
        names = filter(None, [*step.choices, step.back_to]) if step.chooser == "labels" else ()
        paths = {name.upper(): name for name in names}

        def route(state):
            targets = self._targets(step, state)
            return [to.upper() if paths and isinstance(to, str) else to for to in targets]

        async def async_route(state):
            return route(state)

        # LangGraph cannot await a router after a subgraph's `Command.PARENT`.
        may_escape = step.child and any(inner.to_parent is not None for inner in step.child.steps)
        blocks = not self.is_async or (may_escape and self.library_name == "langgraph")
        return route if blocks else async_route, paths or None

    def _node(self, step, finish=None):
        child = step.child and self._graph(
            step.child, step.child.checkpointer, self.lib.child_states
        )
        if child and not (step.calls_child or finish):
            return child
        finish = finish or self._result

        def node(state):
            inner = child and child.invoke({"log": [step.name]})
            return finish(step, state, self._work(step, state, inner))

        async def async_node(state):
            inner = child and await child.ainvoke({"log": [step.name]})
            return finish(step, state, self._work(step, state, inner))

        return async_node if self.is_async else node

    def _work(self, step, state, inner):
        answers = self._ask(step.name, step.questions, digest(as_dict(state)["log"]))
        if step.fails and step.name not in self.failed:
            self.failed.add(step.name)
            raise Boom(step.name)
        seen = [sorted(as_dict(values).items()) for values in (state, inner or {})]
        mark = f"{step.name}{digest(seen)}{''.join(answers)}"
        self.lib.config.get_stream_writer()(mark)
        self.finished[mark] += 1
        return mark

    def _ask(self, name, count, about):
        return [self.lib.types.interrupt(f"{name}{about}?{n}") for n in range(count)]

    def _result(self, step, state, mark):
        types = self.lib.types
        values = {"log": [mark], "total": len(mark), "tags": {step.name: mark}}
        update = {key: values.get(key, mark) for key in step.keys} or None
        if update and step.overwrites:
            update["total"] = types.Overwrite(1)
        if step.to_parent is not None:
            return types.Command(graph=types.Command.PARENT, update=update, goto=step.to_parent)
        if step.chooser == "command":
            return types.Command(update=update, goto=self._targets(step, state))
        return update

    def _workflow(self, plan, checkpointer):
        func = self.lib.func
        batches = [
            [func.task(name=s.name)(self._node(s, lambda _, __, mark: mark)) for s in batch]
            for batch in plan.batches
        ]

        def finish(log):
            log = log + self._ask(plan.name, plan.questions, digest(log))
            final = func.entrypoint.final(value=log, save=log[-1:])
            return final if plan.saves else final.value

        def flow(input, *, previous=None):
            log = (previous or []) + input["log"]
            for batch in batches:
                log = log + [future.result() for future in [t({"log": log}) for t in batch]]
            return finish(log)

        async def async_flow(input, *, previous=None):
            log = (previous or []) + input["log"]
            for batch in batches:
                log = log + [await future for future in [t({"log": log}) for t in batch]]
            return finish(log)

        async_flow.__name__ = flow.__name__
        return func.entrypoint(checkpointer)(async_flow if self.is_async else flow)
