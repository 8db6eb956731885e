"""The commands that need the application's graph."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import click

from stepwell._cli import layout
from stepwell._cli.databases import Decorator, Location, database_argument
from stepwell._cli.loading import graph_on, graph_option, load_graph
from stepwell._cli.reading import checkpoint_option, ns_option, print_standing
from stepwell._cli.terminal import count, json_option, one_line, print_json, say
from stepwell._engine.questions import is_by_id
from stepwell._operating.failures import explain
from stepwell._operating.outline import resolve
from stepwell._operating.reading import find_checkpoint, find_thread, show_thread, show_values
from stepwell._storage.backend import ThreadRecord
from stepwell._values import MISSING, Command


def _parse_json(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None:
        return MISSING if option.name == "answer_json" else None
    try:
        value = json.loads(text)
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}.") from None
    if option.name == "config" and not isinstance(value, dict):
        raise click.BadParameter("it is not a JSON object.")
    return value


def _json_value(name: str, help: str) -> Decorator:
    return click.option(name, callback=_parse_json, metavar="JSON", help=help)


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """What a run needs that is never stored."""
    config = _json_value("--config", 'Added to the config of runs: {"configurable": {...}}.')
    return config(_json_value("--context", "The context of runs.")(command))


@click.command()
@database_argument
@click.argument("thread_id", metavar="THREAD")
@graph_option()
@click.option("--answer", help="The answer, as text.")
@_json_value("--answer-json", "The answer, as any JSON value.")
@click.option("--question", metavar="ID", help="Which question, if several are open.")
@_json_value("--update", "An update to apply first, through the reducers.")
@checkpoint_option("--at", help="Replay from this checkpoint, on a new branch.")
@ns_option
@run_options
@json_option
def resume(
    database: Location,
    thread_id: str,
    graph_name: str,
    answer: str | None,
    answer_json: Any,
    question: str | None,
    update: Any,
    at: str | None,
    ns: str,
    config: Any,
    context: Any,
    as_json: bool,
) -> None:
    """Answer a thread, continue it, or replay it from a checkpoint."""
    import asyncio

    from stepwell._operating.steering import Place, Steering

    if answer is not None and answer_json is not MISSING:
        raise click.UsageError("Give either --answer or --answer-json.")
    given = answer_json if answer is None else answer
    if question and given is MISSING:
        raise click.UsageError("--question needs --answer or --answer-json.")
    if question and not is_by_id({question: given}):
        raise click.UsageError("--question takes the whole id that `stepwell show` prints.")
    if ns and (not at or update is not None):
        raise click.UsageError("--ns needs --at, and takes no --update.")
    graph = graph_on(database, graph_name)
    backend = graph.checkpointer.backend
    thread = find_thread(backend, thread_id)
    place = Place(thread_id, ns, at and resolve(backend, thread_id, ns, at).id)
    command: Command[Any] | None = None
    if given is not MISSING or update is not None:
        asking = [question] if question else [] if at else _open_ids(thread)
        command = Command(update=update, resume=_bound(asking, given))
    elif not at:
        _check_can_continue(thread)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # Nodes may print.
        asyncio.run(Steering([graph], config, context).run(place, command))
    shown = show_thread(find_thread(backend, thread_id))
    values = show_values(find_checkpoint(backend, thread_id).state())
    if as_json:
        return print_json({"thread": shown, "values": values})
    print_standing(shown)
    layout.heading("State")
    layout.print_value(values)


def _open_ids(thread: ThreadRecord) -> list[str]:
    return [asked.id for asked in thread.summary.questions if not asked.is_sleep]


def _bound(ids: list[str], answer: Any) -> Any:
    """By id, so that the answer cannot reach a question that is asked meanwhile."""
    if answer is MISSING or not ids:
        return answer
    if len(ids) > 1:
        raise click.UsageError(f"Several questions are open; give --question {' or '.join(ids)}.")
    return {ids[0]: answer}


def _check_can_continue(thread: ThreadRecord) -> None:
    if thread.status == "idle":
        raise click.ClickException(f"Thread {thread.thread_id!r} has finished. --at replays it.")
    if thread.status == "interrupted" and _open_ids(thread):
        raise click.UsageError("The thread waits for an answer: give --answer or --answer-json.")


@click.command()
@database_argument
@graph_option()
@click.option("--max-tries", type=click.IntRange(1), default=3, help="For a thread. Default: 3.")
@click.option("--concurrency", type=click.IntRange(1), default=1, help="Threads to run at once.")
@click.option("--dry-run", is_flag=True, help="Only list the threads that are due.")
@run_options
@json_option
def recover(
    database: Location,
    graph_name: str,
    max_tries: int,
    concurrency: int,
    dry_run: bool,
    config: Any,
    context: Any,
    as_json: bool,
) -> int:
    """Resume the threads that crashed, or whose wait is over."""
    import asyncio

    from stepwell._engine.recovery import due_threads

    graph: Any = graph_on(database, graph_name, "read" if dry_run else "write")
    if dry_run:
        found = [(each.thread_id, "due", None) for each in due_threads(graph, graph.checkpointer)]
    else:
        settings = {"context": context, "max_tries": max_tries, "max_concurrency": concurrency}
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            found = asyncio.run(graph.arecover(config, **settings))
    rows = [(name, outcome, explain(error) if error else "") for name, outcome, error in found]
    if as_json:
        print_json([{"thread_id": t, "outcome": o, "error": e or None} for t, o, e in rows])
    elif rows:
        layout.print_table(("THREAD", "STATUS", "NOTE"), rows)
    else:
        say(f"No thread of graph {graph.name!r} is due.")
    return 1 if any(error for _, _, error in rows) else 0


@click.command()
@database_argument
@graph_option()
@json_option
def check(database: Location, graph_name: str, as_json: bool) -> int:
    """List the unfinished threads that this code could not resume."""
    graph = graph_on(database, graph_name, "read")
    problems = graph.check_threads()
    if as_json:
        print_json([problem._asdict() for problem in problems])
    else:
        for thread_id, reason in problems:
            say(one_line(f"{thread_id}: {reason}"))
        number = count(len(problems), "unfinished thread")
        say(f"{number} of graph {graph.name!r} could not be resumed.")
    return 1 if problems else 0


@click.command()
@graph_option()
@click.option("--xray", is_flag=True, help="Draw the insides of subgraphs.")
@json_option
def draw(graph_name: str, xray: bool, as_json: bool) -> None:
    """Print the graph as a Mermaid diagram."""
    drawing = load_graph(graph_name).get_graph(xray=xray)
    if as_json:
        print_json(drawing.to_json())
    else:
        say(drawing.draw_mermaid().expandtabs(4).rstrip())
