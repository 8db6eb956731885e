"""Copying the items of LangGraph's Store."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

from stepwell._importer.source import Source
from stepwell.errors import FormatVersionError
from stepwell.store._sql_store import SqlStore
from stepwell.store.base import Item

_PAGE: Final = 500
_LIST: Final = """
    SELECT prefix, key, expires_at, ttl_minutes FROM store
    WHERE (prefix, key) > (?, ?) ORDER BY prefix, key LIMIT ?
"""


class ItemOutcome(NamedTuple):
    address: tuple[str, str]
    """The dotted namespace, and the key."""
    status: str
    """`imported`, `present`, `expired` or `refused`."""
    reason: str = ""


def count_items(source: Source) -> int:
    return int(source.query("SELECT count(*) FROM store")[0][0]) if source.has_items else 0


def copy_items(source: Source, store: SqlStore) -> Iterator[ItemOutcome]:
    """An item that the Store already has stays, unless LangGraph's is newer."""
    after, now = ("", ""), datetime.now(UTC)
    while page := source.query(_LIST, *after, _PAGE):
        after = page[-1][:2]
        by_ttl: dict[float | None, list[Item]] = {}
        for row, found in zip(page, source.items([row[:2] for row in page]), strict=True):
            if found is None or (row[2] and _moment(row[2]) <= now):
                yield ItemOutcome(row[:2], "expired")
                continue
            times = _moment(found.created_at), _moment(found.updated_at)
            item = Item(
                namespace=tuple(found.namespace),
                key=found.key,
                value=found.value,
                created_at=times[0],
                updated_at=times[1],
            )
            if _is_superseded(item, _held(store, item)):
                yield ItemOutcome(row[:2], "present")
            else:
                by_ttl.setdefault(row[3], []).append(item)
        for ttl, items in by_ttl.items():
            yield from _put(store, items, ttl)
    store.restore(())


def _is_superseded(item: Item, held: Item | None) -> bool:
    """LangGraph's SQLite times are whole seconds, so at the same time the values decide."""
    if held is None or held.updated_at < item.updated_at:
        return False
    return held.updated_at > item.updated_at or held.value == item.value


def _put(store: SqlStore, items: list[Item], ttl: float | None) -> Iterator[ItemOutcome]:
    try:
        store.restore(items, ttl=ttl)
    except (ValueError, TypeError) as error:
        if len(items) == 1:
            yield ItemOutcome(_address(items[0]), "refused", str(error))
        else:
            for item in items:
                yield from _put(store, [item], ttl)
        return
    for item in items:
        if (held := _held(store, item)) and _is_superseded(item, held):
            yield ItemOutcome(_address(item), "imported")
        else:
            yield ItemOutcome(_address(item), "refused", "It did not read back as it was written.")


def _held(store: SqlStore, item: Item) -> Item | None:
    try:
        return store.get(item.namespace, item.key, refresh_ttl=False)
    except (FormatVersionError, ValueError):  # Only LangGraph has it, or its name is not valid.
        return None


def _address(item: Item) -> tuple[str, str]:
    return ".".join(item.namespace), item.key


def _moment(stored: Any) -> datetime:
    moment = stored if isinstance(stored, datetime) else datetime.fromisoformat(stored)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
