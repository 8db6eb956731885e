"""What goes into a Store and what comes out: operations, items and settings."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypedDict

Namespace: TypeAlias = tuple[str, ...]
NamespacePath: TypeAlias = tuple[str, ...]
"""Labels to match, where "*" stands for any one label."""
NamespaceMatchType: TypeAlias = Literal["prefix", "suffix"]
Fields: TypeAlias = Literal[False] | list[str] | None
"""What to embed of one item: nothing, these paths, or the index's own fields."""
Moment: TypeAlias = datetime | str | int
"""A time, its ISO text, or microseconds since 1970."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def _as_datetime(moment: Moment) -> datetime:
    if isinstance(moment, int):
        return _EPOCH + timedelta(microseconds=moment)
    return datetime.fromisoformat(moment) if isinstance(moment, str) else moment


def microseconds_of(moment: datetime) -> int:
    """A time without a zone is taken as UTC."""
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


class Item:
    """A copy of a stored value, with its address and times."""

    # Making two datetimes costs as much as the rest of a read, so they are made when asked for.
    __slots__ = ("_created", "_updated", "key", "namespace", "value")

    def __init__(
        self,
        *,
        value: dict[str, Any],
        key: str,
        namespace: Namespace,
        created_at: Moment,
        updated_at: Moment,
    ) -> None:
        self.value = value
        self.key = key
        self.namespace = tuple(namespace)
        self._created = created_at
        self._updated = updated_at

    @property
    def created_at(self) -> datetime:
        return _as_datetime(self._created)

    @created_at.setter
    def created_at(self, moment: datetime) -> None:
        self._created = moment

    @property
    def updated_at(self) -> datetime:
        return _as_datetime(self._updated)

    @updated_at.setter
    def updated_at(self, moment: datetime) -> None:
        self._updated = moment

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Item) and Item.dict(self) == Item.dict(other)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __repr__(self) -> str:
        return f"Item({', '.join(f'{name}={value!r}' for name, value in self.dict().items())})"

    def dict(self) -> dict[str, Any]:
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


class SearchItem(Item):
    """An item found by a search. If it was ranked, a higher `score` means nearer the query."""

    __slots__ = ("score",)

    def __init__(
        self,
        namespace: Namespace,
        key: str,
        value: dict[str, Any],
        created_at: Moment,
        updated_at: Moment,
        score: float | None = None,
    ) -> None:
        self.value = value
        self.key = key
        self.namespace = tuple(namespace)
        self._created = created_at
        self._updated = updated_at
        self.score = score

    def dict(self) -> dict[str, Any]:
        return {**super().dict(), "score": self.score}


@cache
def make_items_savable() -> None:
    """Nodes often put what they found into the graph's state."""
    from stepwell._codec import register_type

    def fields(item: Item) -> dict[str, Any]:
        return {name: getattr(item, name) for name in item.dict()}

    register_type(Item, fields, lambda saved: Item(**saved), name="stepwell.Item")
    register_type(SearchItem, fields, lambda saved: SearchItem(**saved), name="stepwell.SearchItem")


class Restored(NamedTuple):
    """An item from another Store, and how it was kept there."""

    item: Item
    ttl: float | None
    fields: Fields = None
    expires_at: datetime | None = None


class GetOp(NamedTuple):
    namespace: Namespace
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    namespace_prefix: Namespace
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    """Store a value, or delete the item if `value` is None. `ttl` is in minutes."""

    namespace: Namespace
    key: str
    value: dict[str, Any] | None
    index: Fields = None  # type: ignore[assignment]  # Hides tuple.index.
    ttl: float | None = None


class MatchCondition(NamedTuple):
    match_type: NamespaceMatchType
    path: NamespacePath


class ListNamespacesOp(NamedTuple):
    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op: TypeAlias = GetOp | SearchOp | PutOp | ListNamespacesOp
Result: TypeAlias = Item | list[Item] | list[SearchItem] | list[Namespace] | None


class TTLConfig(TypedDict, total=False):
    default_ttl: float | None
    """Minutes that an item lives, unless its `put` says otherwise."""
    refresh_on_read: bool
    """Whether a get or search starts an item's time again. True by default."""
    sweep_interval_minutes: float | None
    """How often `start_ttl_sweeper` frees the space of expired items."""
    omit_expired: bool
    """Has no effect: an expired item is never returned."""


class IndexConfig(TypedDict, total=False):
    dims: int
    embed: Any
    """A function from texts to vectors, LangChain embeddings, or a "provider:model" name."""
    fields: list[str] | None
    """Paths of the texts to embed. By default the whole value, as JSON."""
    distance_type: Literal["cosine", "inner_product", "l2"]


class NotProvided:
    """Marks an argument that was left out, where None has a meaning of its own."""

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "NOT_GIVEN"


NOT_PROVIDED = NotProvided()
