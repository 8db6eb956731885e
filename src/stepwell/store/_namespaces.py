"""Namespaces: which are valid, how they match, and their form as ordered bytes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby, islice, takewhile
from typing import Any

from stepwell.store._items import ListNamespacesOp, MatchCondition, Namespace

MAX_ADDRESS_BYTES = 2048
"""For a namespace and key together. A PostgreSQL index entry holds about 2,700 bytes."""


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of non-empty strings."""


def checked(namespace: Any) -> Namespace:
    """The namespace or prefix as a tuple."""
    if type(namespace) is not tuple:
        if isinstance(namespace, str | bytes) or not isinstance(namespace, Sequence):
            raise InvalidNamespaceError(
                f"A namespace is a tuple of labels, such as ('users', 'ada'); got {namespace!r}."
            )
        namespace = tuple(namespace)
    for label in namespace:
        if type(label) is not str or not label:
            return tuple(_plain_label(label, namespace) for label in namespace)
    return namespace  # type: ignore[no-any-return]


def _plain_label(label: Any, namespace: tuple[Any, ...]) -> str:
    if not isinstance(label, str):
        raise InvalidNamespaceError(
            f"Namespace labels must be strings, but {namespace!r} holds {label!r}."
        )
    if not label:
        raise InvalidNamespaceError(f"Namespace labels cannot be empty strings: {namespace!r}.")
    return str.__str__(label)


def check_address(namespace: Namespace, key: str) -> None:
    """Refuse an address that no item can be stored at."""
    if not namespace:
        raise InvalidNamespaceError("Namespace cannot be empty.")
    if 5 * (len("".join(namespace)) + len(key)) <= MAX_ADDRESS_BYTES:  # No need to encode.
        return
    size = len(to_bytes(namespace)) + len(utf8(key))
    if size > MAX_ADDRESS_BYTES:
        raise ValueError(
            f"A namespace and key may take {MAX_ADDRESS_BYTES} bytes together, but these take "
            f"{size}. Use a hash as the key and keep the text in the value."
        )


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=4096)
def to_bytes(namespace: Namespace) -> bytes:
    """Each label ends in a zero byte, so a prefix of whole labels is a prefix of the bytes.

    The bytes sort as the tuples do and never contain 0xFF.
    """
    escaped = [label.replace("\1", "\1\2").replace("\0", "\1\1") for label in namespace]
    return utf8("\0".join([*escaped, ""]))


@lru_cache(maxsize=4096)
def from_bytes(data: bytes) -> Namespace:
    labels = data.decode("utf-8", "surrogatepass").split("\0")[:-1]
    if b"\1" in data:
        labels = [label.replace("\1\1", "\0").replace("\1\2", "\1") for label in labels]
    return tuple(labels)


def seal_context(part: str, ns: bytes, key: bytes) -> str:
    """What a sealed value is bound to, so that it cannot be moved to another row."""
    return f"{part} {ns!r} {key!r}"


def fixed_prefix(op: ListNamespacesOp) -> Namespace:
    """The labels that every namespace listed by `op` starts with."""
    paths = [path for kind, path in op.match_conditions or () if kind == "prefix"]
    return tuple(takewhile("*".__ne__, checked(paths[0]))) if paths else ()


def select(namespaces: Iterable[Namespace], op: ListNamespacesOp) -> list[Namespace]:
    """The page that `op` asks for, reading no more of the sorted `namespaces` than it needs."""
    conditions = op.match_conditions or ()
    matching = (
        namespace[: op.max_depth]
        for namespace in namespaces
        if all(_matches(namespace, condition) for condition in conditions)
    )
    distinct = (namespace for namespace, _ in groupby(matching))
    return list(islice(distinct, op.offset, op.offset + op.limit))


def _matches(namespace: Namespace, condition: MatchCondition) -> bool:
    kind, path = condition
    if len(path) > len(namespace):
        return False
    labels = namespace if kind == "prefix" else namespace[len(namespace) - len(path) :]
    return all(wanted in ("*", label) for wanted, label in zip(path, labels, strict=False))
