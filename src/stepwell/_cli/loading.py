"""Loading the application's objects, named as `module:attribute` or `file.py:attribute`."""

from __future__ import annotations

import inspect
import os
import sys
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from stepwell._alias import replace_langgraph
from stepwell._cli.databases import Decorator, Location
from stepwell._operating.failures import explain

if TYPE_CHECKING:
    from stepwell.pregel import Pregel


def graph_option(*, required: bool = True) -> Decorator:
    return click.option(
        "--graph",
        "graph_name",
        required=required,
        envvar="STEPWELL_GRAPH",
        metavar="MODULE:ATTRIBUTE",
        help="The graph, a StateGraph, or a function that returns either.",
    )


def load(name: str, *, alias: bool = True) -> Any:
    """With `alias`, the module's imports of langgraph give stepwell, as under `stepwell run`."""
    module, _, attribute = name.rpartition(":")
    if not module or not attribute:
        raise click.UsageError(f"Expected MODULE:ATTRIBUTE, such as app:graph, not {name!r}.")
    folder = Path.cwd()
    if module.endswith(".py"):
        if not os.path.isfile(module):
            raise click.ClickException(f"There is no file {module!r}.")
        folder, module = Path(module).resolve().parent, Path(module).stem
    sys.path.insert(0, str(folder))
    if alias and "langgraph" not in sys.modules:
        replace_langgraph()
    try:
        return attrgetter(attribute)(import_module(module))
    except Exception as error:
        raise click.ClickException(f"Cannot load {name}: {explain(error)}") from error


def load_graph(name: str) -> Pregel:
    from stepwell.graph import StateGraph
    from stepwell.pregel import Pregel

    found = load(name)
    if inspect.isroutine(found):
        found = found()
    if isinstance(found, StateGraph):
        found = found.compile()
    if not isinstance(found, Pregel):
        raise click.ClickException(f"{name} is a {type(found).__name__}, not a graph.")
    return found


def graph_on(database: Location, name: str, mode: Literal["read", "write"] = "write") -> Pregel:
    """The graph with `database` as its checkpointer; with no database, its own."""
    saver = database.open(mode) if database.target else None
    graph = load_graph(name)
    if saver is None and hasattr(graph.checkpointer, "backend"):
        return graph
    return graph.copy({"checkpointer": saver or database.open(mode)})
