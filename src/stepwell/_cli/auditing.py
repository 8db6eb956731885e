"""The commands that look over a whole database: its size, and its soundness."""

from __future__ import annotations

from collections import Counter

import click

from stepwell._cli import layout
from stepwell._cli.databases import Location, database_and_threads
from stepwell._cli.terminal import count, json_option, one_line, print_json, say, track
from stepwell._operating import census
from stepwell._operating.reading import Json, NotFoundError, find_thread
from stepwell._storage import pruning
from stepwell._storage.sql import SqlBackend
from stepwell.errors import CorruptDataError, EncryptionKeyError


@click.command()
@database_and_threads
@click.option("--top", type=click.IntRange(1), default=10, help="How many to list. Default: 10.")
@json_option
def stats(database: Location, thread_ids: list[str], top: int, as_json: bool) -> None:
    """Show which threads and keys take the space."""
    backend = database.open().backend
    statuses = Counter[str](find_thread(backend, each).status for each in thread_ids)
    sizes = census.thread_sizes(backend, thread_ids)
    keys: Counter[str] = Counter()
    for thread_id, _, _ in track(sizes[:top], "Measuring keys"):
        keys.update(census.key_sizes(backend.rows(thread_id)))
    report: Json = {
        "threads": len(sizes),
        "checkpoints": sum(checkpoints for _, checkpoints, _ in sizes),
        "bytes": sum(size for _, _, size in sizes),
        "statuses": dict(sorted((statuses or census.count_statuses(backend)).items())),
        "largest_threads": [
            {"thread_id": thread_id, "checkpoints": checkpoints, "bytes": size}
            for thread_id, checkpoints, size in sizes[:top]
        ],
        "largest_keys": [{"key": key, "bytes": size} for key, size in keys.most_common(top)],
    }
    if as_json:
        print_json(report)
    else:
        _print_stats(report)


def _print_stats(report: Json) -> None:
    totals = count(report["threads"], "thread"), count(report["checkpoints"], "checkpoint")
    say(f"{', '.join(totals)}, {layout.size(report['bytes'])} of rows")
    if not report["threads"]:
        return
    say(", ".join(f"{number:,} {status}" for status, number in report["statuses"].items()))
    layout.heading("Largest threads")
    rows = [
        (each["thread_id"], f"{each['checkpoints']:,}", layout.size(each["bytes"]))
        for each in report["largest_threads"]
    ]
    layout.print_table(("THREAD", "CHECKPOINTS", "SIZE"), rows, right=("CHECKPOINTS", "SIZE"))
    layout.heading("Largest keys in those threads")
    keys = [(each["key"], layout.size(each["bytes"])) for each in report["largest_keys"]]
    layout.print_table(("KEY", "SIZE"), keys, right=("SIZE",))


@click.command()
@database_and_threads
@json_option
def verify(database: Location, thread_ids: list[str], as_json: bool) -> int:
    """Check that every checkpoint reads back. Exits with 1 if not."""
    backend = database.open().backend
    chosen = thread_ids or census.thread_ids(backend)
    problems = [
        {"thread_id": thread_id, "problem": problem}
        for thread_id in track(chosen, "Verifying")
        for problem in _problems(backend, thread_id, must_exist=bool(thread_ids))
    ]
    if as_json:
        print_json({"threads": len(chosen), "problems": problems})
    else:
        for each in problems:
            say(one_line(f"{each['thread_id']}: {each['problem']}"))
        damaged = len({each["thread_id"] for each in problems})
        verdict = f"{damaged:,} damaged" if damaged else "no damage"
        say(f"Verified {count(len(chosen), 'thread')}: {verdict}.")
    return 1 if problems else 0


def _problems(backend: SqlBackend, thread_id: str, must_exist: bool) -> list[str]:
    try:
        rows = backend.rows(thread_id)
    except (CorruptDataError, EncryptionKeyError) as error:
        return [str(error)]
    if must_exist and not rows:
        raise NotFoundError(f"There is no thread {thread_id!r}.")
    return pruning.verify(rows)
