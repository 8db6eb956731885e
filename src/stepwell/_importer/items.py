"""Copying the items of LangGraph's Store."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Final, NamedTuple

from stepwell._importer.source import Address, Source
from stepwell.errors import FormatVersionError
from stepwell.store._items import Fields, Restored
from stepwell.store._sql_store import SqlStore
from stepwell.store.base import Item

_PAGE: Final = 500
_LIST: Final = """
    SELECT prefix, key, expires_at, ttl_minutes FROM store
    WHERE (prefix, key) > (?, ?) ORDER BY prefix, key LIMIT ?
"""
_FIELDS: Final = """
    SELECT prefix, key, field_name FROM store_vectors
    WHERE (prefix, key) >= (?, ?) AND (prefix, key) <= (?, ?)
"""


class ItemOutcome(NamedTuple):
    address: Address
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
        new: list[Restored] = []
        fields = _embedded_fields(source, page[0][:2], after) if source.has_vectors else None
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
                index = None if fields is None else _paths(fields.get(row[:2], set()))
                new.append(Restored(item, row[3], index, row[2] and _moment(row[2])))
        yield from _put(store, new) if new else ()
    store.restore(())  # Only now may a read that finds nothing pass over LangGraph's table.


def _embedded_fields(source: Source, first: Address, last: Address) -> dict[Address, set[str]]:
    """What was kept from the embedding model then is kept from it now."""
    found: dict[Address, set[str]] = {}
    for prefix, key, name in source.query(_FIELDS, *first, *last):
        found.setdefault((prefix, key), set()).add(name)
    return found


def _paths(names: set[str]) -> Fields:
    """The texts of a path that has several are numbered: `path.0`, `path.1` and so on."""
    paths = set()
    for name in names:
        path, _, number = name.rpartition(".")
        paths.add(path if number.isdigit() and {f"{path}.0", f"{path}.1"} <= names else name)
    return sorted(paths) or False


def _is_superseded(item: Item, held: Item | None) -> bool:
    """LangGraph's SQLite times are whole seconds, so at the same time the values decide."""
    if held is None or held.updated_at < item.updated_at:
        return False
    return held.updated_at > item.updated_at or held.value == item.value


def _put(store: SqlStore, page: list[Restored]) -> Iterator[ItemOutcome]:
    try:
        store._put_restored(page)
    except (ValueError, TypeError) as error:
        if len(page) == 1:
            yield ItemOutcome(_address(page[0].item), "refused", str(error))
        else:
            for restored in page:
                yield from _put(store, [restored])
        return
    for item, *_ in page:
        if (held := _held(store, item)) and _is_superseded(item, held):
            yield ItemOutcome(_address(item), "imported")
        else:
            yield ItemOutcome(_address(item), "refused", "It did not read back as it was written.")


def _held(store: SqlStore, item: Item) -> Item | None:
    try:
        return store.get(item.namespace, item.key, refresh_ttl=False)
    except (FormatVersionError, ValueError):  # Only LangGraph has it, or its name is not valid.
        return None


def _address(item: Item) -> Address:
    return ".".join(item.namespace), item.key


def _moment(stored: Any) -> datetime:
    moment = stored if isinstance(stored, datetime) else datetime.fromisoformat(stored)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
