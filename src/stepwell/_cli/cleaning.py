"""The commands that erase. Each can rehearse, and asks before it acts."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, Final

import click

from stepwell._cli.databases import Location, database_and_threads, database_argument
from stepwell._cli.terminal import count, json_option, one_line, print_json, say, track
from stepwell._operating import census
from stepwell._operating.reading import find_thread
from stepwell._storage import pruning
from stepwell._storage.backend import Backend, ThreadFilter
from stepwell.errors import CorruptDataError

_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BATCH: Final = 200
"""Small enough that runs waiting for SQLite's one writer hardly notice."""


def _destructive(command: Callable[..., Any]) -> Callable[..., Any]:
    rehearse = click.option("--dry-run", is_flag=True, help="Only say what would be erased.")
    agree = click.option("-y", "--yes", is_flag=True, help="Do not ask.")
    return rehearse(agree(json_option(command)))


def _confirm(action: str, yes: bool) -> None:
    if yes:
        return
    try:
        if click.confirm(f"{action}? This cannot be undone.", err=True):
            return
    except click.Abort:
        if sys.stdin.isatty():
            raise
        say("", err=True)
    raise click.ClickException("Nothing was erased. Pass --yes to erase without being asked.")


@click.command()
@database_and_threads
@click.option(
    "--keep-last", type=click.IntRange(1), default=1, help="Checkpoints to keep. Default: 1."
)
@_destructive
def prune(
    database: Location,
    thread_ids: list[str],
    keep_last: int,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Drop old checkpoints. Default: of every thread."""
    saver = database.open("read" if dry_run else "write")
    for thread_id in thread_ids:
        find_thread(saver.backend, thread_id)
    chosen = thread_ids or census.threads_longer_than(saver.backend, keep_last)
    if chosen and not dry_run:
        kept = count(keep_last, "checkpoint")
        _confirm(f"Drop all but the newest {kept} of {count(len(chosen), 'thread')}", yes)
    dropped: dict[str, int] = {}
    busy: list[str] = []
    for thread_id in track(chosen, "Pruning"):
        if drop := pruning.plan(saver.backend.rows(thread_id), keep_last).drop:
            if not dry_run and saver.prune([thread_id], keep_last=keep_last):
                busy.append(thread_id)
            else:
                dropped[thread_id] = len(drop)
    if as_json:
        return print_json({"dry_run": dry_run, "dropped": dropped, "busy": busy})
    for thread_id, number in dropped.items() if dry_run else ():
        say(f"{one_line(thread_id)}  {count(number, 'checkpoint')}")
    for thread_id in busy:
        say(f"Skipped {one_line(thread_id)}: a run has it.")
    total = count(sum(dropped.values()), "checkpoint")
    say(f"{'Would drop' if dry_run else 'Dropped'} {total} of {count(len(dropped), 'thread')}.")


def parse_age(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", text):
        return float(found[1]) * _UNITS[found[2]]
    raise click.BadParameter(f"{text!r} is not a number with a unit (s, m, h, d, w), such as 30d.")


@click.command()
@database_argument
@click.option("--older-than", required=True, callback=parse_age, metavar="AGE", help="Such as 30d.")
@click.option("--include-unfinished", is_flag=True, help="Also paused, failed and crashed ones.")
@_destructive
def expire(
    database: Location,
    older_than: float,
    include_unfinished: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase the idle threads that have not been updated for a time."""
    backend = database.open("read" if dry_run else "write").backend
    since = backend.now() - older_than
    where = ThreadFilter(None if include_unfinished else ["idle"], updated_before=since)
    chosen = [thread.thread_id for thread in backend.threads(where) if thread.status != "busy"]
    _erase(backend, chosen, since, dry_run, yes, as_json)


@click.command()
@database_and_threads
@click.option("--owner", help="Every thread of this thread_owner.")
@_destructive
def delete(
    database: Location,
    thread_ids: list[str],
    owner: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase threads, even while they run."""
    if bool(thread_ids) == bool(owner):
        raise click.UsageError("Give either threads or --owner.")
    backend = database.open("read" if dry_run else "write").backend
    for thread_id in thread_ids:
        try:
            find_thread(backend, thread_id)
        except CorruptDataError:
            continue  # It exists, and erasing it may be the only cure.
    _erase(
        backend,
        thread_ids or census.thread_ids(backend, owner),
        None,
        dry_run,
        yes,
        as_json,
    )
    if owner and not dry_run:
        backend.delete_runs(owner)


def _erase(
    backend: Backend,
    chosen: Sequence[str],
    idle_since: float | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    erased = len(chosen)
    if chosen and not dry_run:
        _confirm(f"Erase {count(len(chosen), 'thread')}", yes)
        batches = [chosen[at : at + _BATCH] for at in range(0, len(chosen), _BATCH)]
        erased = sum(
            backend.delete(batch, idle_since=idle_since) for batch in track(batches, "Erasing")
        )
    if as_json:
        print_json({"dry_run": dry_run, "threads": chosen, "erased": erased})
    elif dry_run:
        say("\n".join([*map(one_line, chosen), f"Would erase {count(erased, 'thread')}."]))
    else:
        say(f"Erased {count(erased, 'thread')}.")
