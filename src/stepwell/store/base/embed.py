"""From a value to its texts, and from whatever a user passes as `embed` to one interface."""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeAlias, cast

__all__ = [
    "AEmbeddingsFunc",
    "Embeddings",
    "EmbeddingsFunc",
    "EmbeddingsLambda",
    "ensure_embeddings",
    "get_text_at_path",
    "tokenize_path",
]

Vector: TypeAlias = Sequence[float]
EmbeddingsFunc: TypeAlias = Callable[[list[str]], Sequence[Vector]]
AEmbeddingsFunc: TypeAlias = Callable[[list[str]], Awaitable[Sequence[Vector]]]

_TOKEN = re.compile(r"\{[^{}]*\}|\[(?:\*|-?\d+)\]|[^.\[\]{}]+")


class Embeddings(Protocol):
    """The shape of LangChain's embeddings."""

    def embed_documents(self, texts: list[str]) -> Sequence[Vector]: ...

    def embed_query(self, text: str) -> Vector: ...

    async def aembed_documents(self, texts: list[str]) -> Sequence[Vector]: ...

    async def aembed_query(self, text: str) -> Vector: ...


class EmbeddingsLambda:
    """A function as `Embeddings`. A blocking one is kept off the event loop."""

    def __init__(self, func: EmbeddingsFunc | AEmbeddingsFunc) -> None:
        self.func = func
        self._is_async = any(map(inspect.iscoroutinefunction, (func, type(func).__call__)))

    def embed_documents(self, texts: list[str]) -> Sequence[Vector]:
        if self._is_async:
            raise ValueError(
                "The index's embed function is async, so use the Store's async methods, "
                "or give it a blocking function."
            )
        return cast("Sequence[Vector]", self.func(texts))

    def embed_query(self, text: str) -> Vector:
        return self.embed_documents([text])[0]

    async def aembed_documents(self, texts: list[str]) -> Sequence[Vector]:
        import asyncio

        func: Callable[[list[str]], Any] = self.func
        result = func(texts) if self._is_async else await asyncio.to_thread(func, texts)
        return cast("Sequence[Vector]", await result if inspect.isawaitable(result) else result)

    async def aembed_query(self, text: str) -> Vector:
        return (await self.aembed_documents([text]))[0]


def ensure_embeddings(embed: Any) -> Embeddings:
    """Accept embeddings, a function from texts to vectors, or a "provider:model" name."""
    if isinstance(embed, str):
        try:
            from langchain.embeddings import init_embeddings
        except ImportError as error:
            raise ImportError(
                f"Naming an embedding model ({embed!r}) needs LangChain: pip install langchain"
            ) from error
        return init_embeddings(embed)
    if hasattr(embed, "embed_documents"):
        return cast("Embeddings", embed)
    if not callable(embed):
        raise ValueError(
            f"index['embed'] must be a function or an embeddings object, not {embed!r}."
        )
    return EmbeddingsLambda(embed)


def tokenize_path(path: str) -> list[str]:
    """Split a path such as "chapters[*].{title,body}" into its steps."""
    if _TOKEN.sub("", path).strip("."):
        raise ValueError(f"Cannot read the field path {path!r}: check its brackets and braces.")
    return _TOKEN.findall(path)


def get_text_at_path(obj: Any, path: str | list[str]) -> list[str]:
    """The texts that a path reaches. Objects and lists are given as JSON; "$" is all of `obj`."""
    steps = tokenize_path(path) if isinstance(path, str) else path
    return [_as_text(found) for found in _reach(obj, steps) if found is not None]


def _reach(obj: Any, steps: list[str]) -> list[Any]:
    reached = [obj]
    for step in steps[1:] if steps[:1] == ["$"] else steps:
        reached = [child for parent in reached for child in _children(parent, step)]
    return reached


def _children(parent: Any, step: str) -> Sequence[Any]:
    if step.startswith("{"):
        paths = [tokenize_path(path.strip()) for path in step[1:-1].split(",")]
        return [child for path in paths for child in _reach(parent, path)]
    if isinstance(parent, dict):
        return list(parent.values()) if step == "*" else [parent.get(step)]
    if isinstance(parent, list | tuple):
        if step in ("*", "[*]"):
            return parent
        if step.startswith("[") and -len(parent) <= (position := int(step[1:-1])) < len(parent):
            return [parent[position]]
    return ()


def _as_text(value: Any) -> str:
    if not isinstance(value, dict | list | tuple):
        return str(value)
    try:
        return json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    except TypeError:  # Keys that JSON cannot hold or sort.
        return str(value)
