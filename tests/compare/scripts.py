"""Random things to do to a thread, and a transcript of all that a caller can see of them."""

import asyncio
import dataclasses
import inspect
import re
from dataclasses import dataclass, replace

from .blueprints import chance
from .building import Boom, Program, as_dict, library

MODES = ("values", "updates", "custom", "tasks", "checkpoints", "debug")
THREAD = {"configurable": {"thread_id": "t"}, "recursion_limit": 30}
_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f-]{16,28}")


@dataclass
class Move:
    kind: str
    options: dict
    """For `stream`, or without a `stream_mode` for `invoke`."""
    pick: int = 0
    """Chooses among whatever the thread then has: its checkpoints, or its questions."""
    as_node: str | None = None


def script(rng, kinds, as_nodes=(None,), durability=None):
    later = rng.choices(kinds, k=rng.randint(1, 5))
    return [
        Move(kind, _options(rng, durability), rng.randrange(60), rng.choice(as_nodes))
        for kind in ["input", *later]
    ]


def _options(rng, durability):
    options = {"durability": durability} if durability else {}
    if chance(rng, 25):
        options["version"] = "v2"
    if chance(rng, 75):
        several = rng.sample(MODES, rng.randint(1, len(MODES)))
        options["stream_mode"] = several if chance(rng, 70) else several[0]
        options["subgraphs"] = chance(rng, 50)
    return options


class Player:
    def __init__(self, library_name, plan, is_async=False, has_saver=True, saver=None):
        if has_saver and saver is None:
            saver = library(library_name).memory.InMemorySaver()
        self.program = Program(library_name, plan, is_async, saver)
        self.Command = self.program.lib.types.Command

    def call(self, method, *args, **kwargs):
        """Gives the items of a stream as a list, which ends with the error if there is one."""
        items = []

        async def call_async():
            result = getattr(self.program.graph, f"a{method}")(*args, **kwargs)
            if not inspect.isasyncgen(result):
                return await result
            async for item in result:
                items.append(item)
            return items

        try:
            if self.program.is_async:
                return asyncio.run(call_async())
            result = getattr(self.program.graph, method)(*args, **kwargs)
            if not inspect.isgenerator(result):
                return result
            items.extend(result)
        except Exception as error:
            items.append(error)
        return items

    def state(self, config=THREAD):
        return self.call("get_state", config, subgraphs=True)

    def history(self, config=THREAD):
        return self.call("get_state_history", config)

    def run(self, move, input, config=THREAD):
        method = "stream" if "stream_mode" in move.options else "invoke"
        return self.call(method, input, THREAD | config, **move.options)

    def play(self, move):
        return getattr(self, f"_{move.kind}")(move)

    def _input(self, move):
        return self.run(move, {"log": [f"in{move.pick}"], "last": "input"})

    def _resume(self, move):
        """Answers one question or all of them by id, or else just goes on."""
        asked = sorted(self.questions(), key=lambda question: question.value)
        if not asked:
            return self.run(move, None)
        value = asked[move.pick % len(asked)].value
        chosen = [question for question in asked if move.pick % 3 or question.value == value]
        return self.run(move, self.Command(resume={q.id: f"!{q.value}" for q in chosen}))

    def _answer(self, move):
        if len(self.questions()) == 1:
            return self.run(move, self.Command(resume=f"!{move.pick}"))
        return self._resume(move)

    def questions(self):
        return [q for task in self.state().tasks if task.result is None for q in task.interrupts]

    def _finish(self, move):
        """Goes on after each failure. Which siblings had finished by then is a matter of timing."""
        durability = move.options.get("durability")
        while isinstance(result := self.call("invoke", None, THREAD, durability=durability), list):
            if not isinstance(result[0], Boom):
                break
        return result

    def _retry(self, move):
        return self.run(move, None)

    def _edit(self, move, config=THREAD):
        return self.call("update_state", config, {"log": [f"edit{move.pick}"]}, move.as_node)

    def past(self, move):
        history = self.history()
        return history[move.pick % len(history)].config

    def _replay(self, move):
        return self.run(move, None, self.past(move))

    def _fork(self, move):
        return self._edit(move, self.past(move))

    def past_inside(self, move):
        """A snapshot of the subgraph that ran last, if one has."""
        inner = [task.state for past in self.history() for task in past.tasks if task.state]
        history = self.history(inner[0]) if inner else ()
        steps = [past for past in history if past.metadata["source"] == "loop"]
        return steps[move.pick % len(steps)] if steps else None

    def _replay_inside(self, move):
        past = self.past_inside(move)
        return self.run(move, None, past.config if past else THREAD)

    def innermost(self):
        """The snapshot of the deepest graph that is under way."""
        state = self.state()
        while inner := [t.state for t in state.tasks if t.state and t.state.next]:
            state = inner[0]
        return state

    def _edit_inside(self, move):
        state = self.innermost()
        if not state.config["configurable"]["checkpoint_ns"]:
            return self._resume(move)
        return self._edit(replace(move, as_node=state.next[0]), state.config)

    def histories(self, config=THREAD):
        """Of a namespace and those below it, with each parent as its place in the list."""
        history = self.history(config)
        ids = [past.config["configurable"]["checkpoint_id"] for past in history]
        parents = [(past.parent_config or {}).get("configurable", {}) for past in history]
        return [
            {
                "snapshot": past,
                "parent": ids.index(parent["checkpoint_id"]) if parent else None,
                "below": [self.histories(task.state) for task in past.tasks if task.state],
            }
            for past, parent in zip(history, parents, strict=True)
        ]


def plain(value):
    """As built-in data, without ids and times."""
    kind = type(value).__name__
    if isinstance(value, str):
        return _ID.sub("ID", value)
    if isinstance(value, BaseException):
        return {"raised": kind}
    if isinstance(value, dict):
        timed = ("created_at", "timestamp")
        return {plain(k): bool(v) if k in timed else plain(v) for k, v in value.items()}
    if hasattr(value, "_asdict"):
        return plain({"is": kind, **value._asdict()})
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    if kind in ("Interrupt", "GraphOutput", "Overwrite"):
        names = ("value", "id", "interrupts")
        return plain({"is": kind} | {n: getattr(value, n) for n in names if n in dir(value)})
    if dataclasses.is_dataclass(value) or kind.endswith("Model"):
        return plain({"is": kind, **as_dict(value)})
    return value
