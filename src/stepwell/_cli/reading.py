"""The commands that show threads. They need no application code, and never write."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice
from typing import Any, Final, get_args

import click

from stepwell._cli import layout
from stepwell._cli.databases import Decorator, Location, database_and_threads, database_argument
from stepwell._cli.terminal import (
    json_option,
    one_line,
    print_json,
    print_json_array,
    safe,
    say,
    to_json,
    track,
)
from stepwell._operating.differences import compare
from stepwell._operating.outline import outline, resolve, short_id, with_lanes
from stepwell._operating.reading import (
    Json,
    find_checkpoint,
    find_thread,
    parent_of,
    show_checkpoint,
    show_thread,
    show_values,
    subgraphs_in,
)
from stepwell._storage import history as stored
from stepwell._storage.backend import ANYONE, Backend, Status, ThreadFilter, ThreadRecord

_SCREENFUL: Final = 50

ns_option: Final = click.option("--ns", default="", help="A subgraph's namespace.")
_limit_option: Final = click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    help=f"The most to show; 0 for all. Default: {_SCREENFUL}, or all with --json.",
)


def checkpoint_option(*names: str, help: str) -> Decorator:
    return click.option(*names, metavar="STEP|ID", help=help)


def _limited(items: Iterator[Json], limit: int | None, as_json: bool) -> Iterator[Json]:
    if limit is not None or as_json:
        yield from islice(items, limit or None)
        return
    yield from islice(items, _SCREENFUL)
    if next(items, None):
        note = f"These are the newest {_SCREENFUL}; --limit 0 shows all."
        click.get_current_context().call_on_close(lambda: say(note, err=True))


@click.command()
@database_argument
@click.option("--status", "statuses", multiple=True, type=click.Choice(get_args(Status)))
@click.option("--owner", help="Only this thread_owner's.")
@click.option("--graph-name", help="Only those of the graph with this name.")
@click.option("--search", help="Text that the thread id contains.")
@_limit_option
@json_option
def threads(
    database: Location,
    statuses: tuple[Status, ...],
    owner: str | None,
    graph_name: str | None,
    search: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List threads, most recently updated first."""
    whose = ANYONE if owner is None else owner
    where = ThreadFilter(statuses or None, graph_name, whose, search=search)
    found = _limited(map(show_thread, database.open().backend.threads(where)), limit, as_json)
    if as_json:
        return print_json_array(found)
    rows = [
        (
            thread["thread_id"],
            thread["status"],
            layout.local_time(thread["updated_at"]),
            ", ".join(thread["next"]),
            _note(thread),
        )
        for thread in found
    ]
    if not rows:
        return say("No threads.", err=True)
    layout.print_table(("THREAD", "STATUS", "UPDATED", "NEXT", "NOTE"), rows)


def _note(thread: Json) -> str:
    if thread["error"]:
        return one_line(thread["error"])
    if thread["status"] == "sleeping":
        return f"until {layout.local_time(thread['wake_at'])}"
    return "; ".join(layout.brief(asked["value"]) for asked in thread["interrupts"])


def print_standing(thread: Json) -> None:
    status = click.style(thread["status"], fg=layout.COLOURS.get(thread["status"]))
    click.echo(f"{click.style(one_line(thread['thread_id']), bold=True)}  {status}")
    facts = {name: thread[name] for name in ("graph", "owner", "metadata", "error")}
    facts["next"] = ", ".join(thread["next"])
    facts["wakes"] = thread["wake_at"] and layout.local_time(thread["wake_at"])
    for name, value in facts.items():
        if value:
            say(f"  {name:9}{layout.brief(value)}")
    for asked in thread["interrupts"]:
        say(f"  question {asked['id']}  {layout.brief(asked['value'])}")
        if asked["response_schema"]:
            say(f"  expects  {to_json(asked['response_schema'])}")


@click.command()
@database_argument
@click.argument("thread_id", metavar="THREAD")
@checkpoint_option("--at", help="The checkpoint. Default: the newest.")
@ns_option
@json_option
def show(database: Location, thread_id: str, at: str | None, ns: str, as_json: bool) -> None:
    """Show a thread's state, tasks, questions and errors."""
    backend = database.open().backend
    thread = show_thread(find_thread(backend, thread_id))
    checkpoint = resolve(backend, thread_id, ns, at)
    shown = show_checkpoint(checkpoint, subgraphs_in(backend.namespaces(thread_id)))
    values = show_values(checkpoint.state())
    if as_json:
        return print_json({"thread": thread, **shown, "values": values})
    print_standing(thread)
    layout.heading(f"Step {checkpoint.step}: {_origin(shown)}")
    say(f"{checkpoint.id}  {layout.local_time(shown['created_at'])}")
    layout.print_value(values)
    for task in shown["tasks"]:
        _print_task(task)


def _origin(step: Json) -> str:
    return ", ".join(dict.fromkeys(step["written_by"])) or f"({step['source']})"


def _print_task(task: Json) -> None:
    facts = [task["status"], layout.duration(task.get("duration"))]
    if task.get("attempts", 1) > 1:
        facts.append(f"{task['attempts']} attempts")
    layout.heading(f"Task {task['name']}: {', '.join(filter(None, facts))}")
    if task["input"] is not None:
        say(f"  input    {to_json(task['input'])}")
    for key, value in task.get("writes", ()):
        say(f"  wrote    {one_line(key)} = {to_json(value)}")
    for asked in task.get("interrupts", ()):
        say(f"  asked    {layout.brief(asked['value'])}")
        if "answer" in asked:
            say(f"  answer   {to_json(asked['answer'])}")
    for call in task["calls"]:
        say(f"  called   {one_line(call['name'])}: {call['status']}")
    for ns in task["subgraphs"]:
        say(f"  subgraph {one_line(ns)}")
    for line in (task.get("traceback") or task.get("error") or "").splitlines():
        click.secho(f"  {safe(line)}", fg="red")


@click.command()
@database_argument
@click.argument("thread_id", metavar="THREAD")
@ns_option
@_limit_option
@json_option
def history(database: Location, thread_id: str, ns: str, limit: int | None, as_json: bool) -> None:
    """List a thread's checkpoints, as a tree where it forks."""
    backend = database.open().backend
    find_thread(backend, thread_id)
    find_checkpoint(backend, thread_id, ns)
    steps = _limited(outline(backend, thread_id, ns), limit, as_json)
    if as_json:
        return print_json_array(steps)
    rows = [
        (
            _branches(step),
            str(step["step"]),
            short_id(step["checkpoint_id"]),
            layout.local_time(step["created_at"]),
            _origin(step),
            layout.duration(step["duration"]),
            ", ".join(step["next"]),
            step["outcome"] or "",
        )
        for step in with_lanes(steps)
    ]
    header = ("", "STEP", "ID", "TIME", "WRITTEN BY", "TOOK", "NEXT", "STATUS")
    layout.print_table(header, rows, right=("STEP", "TOOK"))


def _branches(step: Json) -> str:
    own, above, passing = step["lane"], step["above"], step["passing"]
    last_joining = max(above, default=own)
    drawn = ""
    for lane in range(max([own, *above, *passing]) + 1):
        is_crossed = own <= lane < last_joining
        if lane == own:
            drawn += "●"
        elif lane in above:
            drawn += "┴" if is_crossed else "╯"
        else:
            drawn += "│" if lane in passing else "─" if is_crossed else " "
        drawn += "─" if is_crossed else " "
    return drawn.rstrip()


@click.command()
@database_argument
@click.argument("thread_id", metavar="THREAD")
@checkpoint_option("--from", "start", help="The old side. Default: the parent of the new side.")
@checkpoint_option("--to", "end", help="The new side. Default: the newest checkpoint.")
@ns_option
@json_option
def diff(
    database: Location, thread_id: str, start: str | None, end: str | None, ns: str, as_json: bool
) -> None:
    """Show how the states of two checkpoints differ."""
    backend = database.open().backend
    find_thread(backend, thread_id)
    new = resolve(backend, thread_id, ns, end)
    old = resolve(backend, thread_id, ns, start) if start else parent_of(backend, thread_id, new)
    changes = list(compare(old.state() if old else {}, new.state()))
    if as_json:
        return print_json({"from": old and old.id, "to": new.id, "changes": changes})
    sides = [f"step {c.step} ({short_id(c.id)})" if c else "nothing" for c in (old, new)]
    click.secho(safe(" → ".join(sides)), bold=True)
    for change in changes:
        key, *rest = change["path"]
        path = key + "".join(f"[{part}]" if type(part) is int else f".{part}" for part in rest)
        for side, sign, colour in (("old", "-", "red"), ("new", "+", "green")):
            if side in change:
                click.secho(f"{sign} {one_line(path)}: {to_json(change[side])}", fg=colour)
    if not changes:
        say("The states are the same.")


@click.command()
@database_and_threads
@click.option("--owner", help="Every thread of this thread_owner.")
@click.option("--latest", is_flag=True, help="Only the newest checkpoint of each thread.")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="A new file to write.")
@click.option("--json", "as_json", is_flag=True, help="One JSON array in place of JSON Lines.")
def export(
    database: Location,
    thread_ids: list[str],
    owner: str | None,
    latest: bool,
    output: str | None,
    as_json: bool,
) -> None:
    """Write out checkpoints as JSON Lines. Default: every thread's."""
    if thread_ids and owner is not None:
        raise click.UsageError("Give either threads or --owner.")
    backend = database.open().backend
    found = [find_thread(backend, thread_id) for thread_id in thread_ids] or list(
        backend.threads(ThreadFilter(owner=ANYONE if owner is None else owner))
    )
    if output and os.path.lexists(output):
        raise click.ClickException(f"{output} already exists.")
    with _create_private(output) if output else nullcontext(sys.stdout.buffer) as file:
        lines = _exported(backend, found if file.isatty() else track(found, "Exporting"), latest)
        if as_json:
            print_json_array(lines, file)
        else:
            file.writelines(f"{to_json(line)}\n".encode() for line in lines)


def _create_private(path: str) -> Any:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def _exported(backend: Backend, found: Iterable[ThreadRecord], latest: bool) -> Iterator[Json]:
    for thread in found:
        thread_id, about = thread.thread_id, show_thread(thread)
        namespaces = [""] if latest else backend.namespaces(thread_id)
        subgraphs = subgraphs_in(namespaces)
        for ns in namespaces:
            checkpoints = (
                filter(None, [stored.load(backend, thread_id, ns)])
                if latest
                else stored.walk(backend, thread_id, ns)
            )
            for each in checkpoints:
                shown = show_checkpoint(each, subgraphs)
                yield {"thread": about, **shown, "values": show_values(each.state())}
