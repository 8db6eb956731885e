"""Keeps a database with LangGraph's Store table from looking empty before it is imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepwell.errors import FormatVersionError
from stepwell.store._items import Namespace
from stepwell.store._namespaces import to_bytes

if TYPE_CHECKING:
    from stepwell._storage.database import Database


class Legacy:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._present = False

    def look(self) -> None:
        columns = set(self._database.columns("store"))
        self._present = columns >= {"prefix", "key", "value", "ttl_minutes"}

    def dismiss(self) -> None:
        if self._present:
            self._database.execute("INSERT INTO @item_imports (source) VALUES ('store')")

    def refuse_if_holds(self, prefix: Namespace, key: str | None = None) -> None:
        """Called when a read found nothing: raise if LangGraph's table has what it asked for."""
        if not self._present or any("." in label for label in prefix):
            return
        if self._database.query("SELECT 1 FROM @item_imports"):
            self._present = False
        elif "".join((*prefix, key or "")).isprintable() and self._holds(prefix, key):
            what = f"items under {prefix!r}" if key is None else f"the item {key!r} in {prefix!r}"
            raise FormatVersionError(
                f"Only LangGraph's table in this database has {what}. "
                "Copy its items with `stepwell import`."
            )

    def _holds(self, prefix: Namespace, key: str | None) -> bool:
        query, dotted = self._database.query, ".".join(prefix)
        if key is not None:
            return bool(query("SELECT 1 FROM store WHERE prefix = ? AND key = ?", (dotted, key)))
        start = to_bytes(prefix)
        if query("SELECT 1 FROM @items WHERE ns >= ? AND ns < ? LIMIT 1", (start, start + b"\xff")):
            return False
        below = dotted and dotted + "."
        sql = "SELECT 1 FROM store WHERE prefix = ? OR substr(prefix, 1, ?) = ? LIMIT 1"
        return bool(query(sql, (dotted, len(below), below)))
