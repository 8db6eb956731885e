"""The Store interface. A subclass needs only `batch` and `abatch`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias, cast

from stepwell.store._items import (
    NOT_PROVIDED,
    Fields,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Namespace,
    NamespaceMatchType,
    NamespacePath,
    NotProvided,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    make_items_savable,
)
from stepwell.store._namespaces import InvalidNamespaceError, checked

__all__ = [
    "NOT_PROVIDED",
    "BaseStore",
    "GetOp",
    "IndexConfig",
    "InvalidNamespaceError",
    "Item",
    "ListNamespacesOp",
    "MatchCondition",
    "NamespaceMatchType",
    "NamespacePath",
    "NotProvided",
    "Op",
    "PutOp",
    "Result",
    "SearchItem",
    "SearchOp",
    "TTLConfig",
    "validate_op_namespace",
]

Value: TypeAlias = dict[str, Any]
Edit: TypeAlias = Callable[[Value | None], Value | None]
AsyncEdit: TypeAlias = Callable[[Value | None], Awaitable[Value | None] | Value | None]
Minutes: TypeAlias = float | NotProvided | None


class BaseStore(ABC):
    """Items that every thread can reach, each a dict under a namespace and a key."""

    __slots__ = ("__weakref__",)

    supports_ttl: bool = False
    supports_any_label: bool = False
    """Unless set, labels with a period are refused: a subclass may join labels with periods."""
    ttl_config: TTLConfig | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        make_items_savable()  # Not on import, which a graph without a Store also pays for.

    @abstractmethod
    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Carry out the operations and give their results in order."""

    @abstractmethod
    async def abatch(self, ops: Iterable[Op]) -> list[Result]: ...

    def get(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        """The item, or None."""
        return cast("Item | None", self.batch([self._get_op(namespace, key, refresh_ttl)])[0])

    def search(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        """Items under the prefix that pass `filter`, nearest to `query` first given an index."""
        op = self._search_op(namespace_prefix, filter, limit, offset, query, refresh_ttl)
        return cast("list[SearchItem]", self.batch([op])[0])

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Value,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> None:
        """Store or replace an item. It expires after `ttl` minutes; None means never."""
        self.batch([self._put_op(namespace, key, value, index, ttl)])

    def delete(self, namespace: Namespace, key: str) -> None:
        self.batch([self._put_op(namespace, key, None, None, None)])

    def list_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        """The namespaces that hold items, sorted and cut to `max_depth` labels."""
        op = self._list_op(prefix, suffix, max_depth, limit, offset)
        return cast("list[Namespace]", self.batch([op])[0])

    def update(
        self,
        namespace: Namespace,
        key: str,
        fn: Edit,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> Value | None:
        """Replace the value with `fn(value)` atomically, and return the new value.

        None stands for no item, both ways. `fn` runs again if another writer got in first.
        """
        raise self._lacks("update")

    def delete_namespace(self, prefix: Namespace) -> int:
        """Delete every item under the prefix atomically, and say how many there were."""
        raise self._lacks("delete_namespace")

    async def aget(
        self, namespace: Namespace, key: str, *, refresh_ttl: bool | None = None
    ) -> Item | None:
        op = self._get_op(namespace, key, refresh_ttl)
        return cast("Item | None", (await self.abatch([op]))[0])

    async def asearch(
        self,
        namespace_prefix: Namespace,
        /,
        *,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
        refresh_ttl: bool | None = None,
    ) -> list[SearchItem]:
        op = self._search_op(namespace_prefix, filter, limit, offset, query, refresh_ttl)
        return cast("list[SearchItem]", (await self.abatch([op]))[0])

    async def aput(
        self,
        namespace: Namespace,
        key: str,
        value: Value,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> None:
        await self.abatch([self._put_op(namespace, key, value, index, ttl)])

    async def adelete(self, namespace: Namespace, key: str) -> None:
        await self.abatch([self._put_op(namespace, key, None, None, None)])

    async def alist_namespaces(
        self,
        *,
        prefix: NamespacePath | None = None,
        suffix: NamespacePath | None = None,
        max_depth: int | None = None,
        limit: int = 100,
        offset: int = 0,
    ) -> list[Namespace]:
        op = self._list_op(prefix, suffix, max_depth, limit, offset)
        return cast("list[Namespace]", (await self.abatch([op]))[0])

    async def aupdate(
        self,
        namespace: Namespace,
        key: str,
        fn: AsyncEdit,
        index: Fields = None,
        *,
        ttl: Minutes = NOT_PROVIDED,
    ) -> Value | None:
        """Like `update`; `fn` may be async."""
        raise self._lacks("aupdate")

    async def adelete_namespace(self, prefix: Namespace) -> int:
        raise self._lacks("adelete_namespace")

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(
            f"{type(self).__name__} does not define {method}(), and batch() alone cannot make "
            "it atomic."
        )

    def _labels(self, namespace: Namespace) -> Namespace:
        namespace = checked(namespace)
        if not self.supports_any_label and any("." in label for label in namespace):
            raise InvalidNamespaceError(
                f"Namespace labels cannot contain periods in {type(self).__name__}, which does "
                f"not set supports_any_label: {namespace!r}."
            )
        return namespace

    def _refreshes(self, asked: bool | None) -> bool:
        if asked is not None:
            return asked
        return self.ttl_config.get("refresh_on_read", True) if self.ttl_config else True

    def _lifetime(self, ttl: Minutes) -> float | None:
        if isinstance(ttl, NotProvided):
            return self.ttl_config.get("default_ttl") if self.ttl_config else None
        if ttl is not None and not self.supports_ttl:
            raise NotImplementedError(f"TTL is not supported by {type(self).__name__}.")
        return ttl

    def _get_op(self, namespace: Namespace, key: str, refresh: bool | None) -> GetOp:
        return GetOp(self._labels(namespace), str(key), self._refreshes(refresh))

    def _search_op(
        self,
        prefix: Namespace,
        filter: dict[str, Any] | None,
        limit: int,
        offset: int,
        query: str | None,
        refresh: bool | None,
    ) -> SearchOp:
        prefix = self._labels(prefix)
        return SearchOp(prefix, filter, limit, offset, query, self._refreshes(refresh))

    def _put_op(
        self, namespace: Namespace, key: str, value: Value | None, index: Fields, ttl: Minutes
    ) -> PutOp:
        namespace = self._labels(namespace)
        if not namespace:
            raise InvalidNamespaceError("Namespace cannot be empty.")
        return PutOp(namespace, str(key), value, index, self._lifetime(ttl))

    def _list_op(
        self,
        prefix: NamespacePath | None,
        suffix: NamespacePath | None,
        max_depth: int | None,
        limit: int,
        offset: int,
    ) -> ListNamespacesOp:
        conditions = [MatchCondition("prefix", self._labels(prefix))] if prefix else []
        if suffix:
            conditions.append(MatchCondition("suffix", self._labels(suffix)))
        return ListNamespacesOp(tuple(conditions), max_depth, limit, offset)


def validate_op_namespace(op: Op) -> None:
    """Raise `InvalidNamespaceError` unless the operation's labels are non-empty strings."""
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            checked(condition.path)
    elif not checked(op[0]) and isinstance(op, PutOp):
        raise InvalidNamespaceError("Namespace cannot be empty.")


def __getattr__(name: str) -> Any:
    if name in ("Embeddings", "ensure_embeddings", "get_text_at_path", "tokenize_path"):
        from stepwell.store.base import embed

        return getattr(embed, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
