"""Small states and graphs that many tests start from."""

import operator
from typing import Annotated, TypedDict

from stepwell.graph import START, StateGraph
from stepwell.types import interrupt


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]
    note: str


def says(word, ran=None):
    """A node that logs `word`, and counts its runs in `ran`."""

    def node(state):
        if ran is not None:
            ran.append(word)
        return {"log": [word]}

    return node


def asks(question):
    return lambda state: {"log": [interrupt(question)]}


def chain(state=Log, /, **nodes):
    return StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


def side_by_side(state=Log, /, **nodes):
    builder = StateGraph(state)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder


def fails(times, error=ConnectionError, then=None):
    """A node that raises on its first calls."""
    calls = []

    def node(state):
        calls.append(1)
        if len(calls) <= times:
            raise error("not yet")
        return then

    return node


def asked(result):
    return [question.value for question in result["__interrupt__"]]
