"""A Store's `index=`: which texts to embed, and embedding them in batches."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from stepwell.store._items import Fields, IndexConfig
from stepwell.store._shelf import Space
from stepwell.store.base.embed import (
    EmbeddingsLambda,
    Vector,
    ensure_embeddings,
    get_text_at_path,
    tokenize_path,
)

BATCH_SIZE = 96
"""Texts in one call of the model; the smallest limit among the common hosted ones."""
_DISTANCES = ("cosine", "inner_product", "l2")


class Embedded(NamedTuple):
    """Packed vectors by text. Some models embed a query and a document differently."""

    documents: dict[str, bytes]
    queries: dict[str, bytes]


def space_of(config: IndexConfig) -> Space:
    dims, distance = config.get("dims"), config.get("distance_type", "cosine")
    if not isinstance(dims, int) or dims < 1:
        raise ValueError(f"index['dims'] must be the length of an embedding, not {dims!r}.")
    if distance not in _DISTANCES:
        raise ValueError(f"index['distance_type'] is one of {_DISTANCES}, not {distance!r}.")
    return Space(dims, distance)


class Index:
    def __init__(self, config: IndexConfig) -> None:
        self.space = space_of(config)
        self.embeddings = ensure_embeddings(config.get("embed"))
        self._paths = _parse(config.get("fields") or ["$"])
        self._format = struct.Struct(f"<{self.space.dims}f")

    def texts(self, value: Any, fields: Fields) -> list[str]:
        if fields is False:
            return []
        paths = self._paths if fields is None else _parse(fields)
        return [text for path in paths for text in get_text_at_path(value, path)]

    def embed(self, documents: Iterable[str], queries: Iterable[str]) -> Embedded:
        done, model = Embedded({}, {}), self.embeddings
        for batch in _batches(documents):
            done.documents.update(self._packed(batch, model.embed_documents(batch)))
        for batch in _batches(queries):
            if isinstance(model, EmbeddingsLambda):
                vectors = model.embed_documents(batch)
            else:
                vectors = [model.embed_query(text) for text in batch]
            done.queries.update(self._packed(batch, vectors))
        return done

    async def aembed(self, documents: Iterable[str], queries: Iterable[str]) -> Embedded:
        import asyncio

        done, model = Embedded({}, {}), self.embeddings
        if not hasattr(model, "aembed_documents"):
            return await asyncio.to_thread(self.embed, documents, queries)
        for batch in _batches(documents):
            done.documents.update(self._packed(batch, await model.aembed_documents(batch)))
        for batch in _batches(queries):
            vectors = await asyncio.gather(*map(model.aembed_query, batch))
            done.queries.update(self._packed(batch, vectors))
        return done

    def _packed(self, texts: list[str], vectors: Sequence[Vector]) -> Iterator[tuple[str, bytes]]:
        if len(vectors) != len(texts):
            raise ValueError(f"embed gave {len(vectors)} vectors for {len(texts)} texts.")
        for text, vector in zip(texts, vectors, strict=True):
            numbers = vector.tolist() if hasattr(vector, "tolist") else vector
            if len(numbers) != self.space.dims:
                raise ValueError(
                    f"embed gave a vector of {len(numbers)} numbers, but index['dims'] is "
                    f"{self.space.dims}."
                )
            if not math.isfinite(sum(numbers)):
                raise ValueError("embed gave a vector that holds NaN or infinity.")
            yield text, self._format.pack(*numbers)


def _parse(fields: Any) -> list[list[str]]:
    if isinstance(fields, str):
        fields = [fields]
    if not isinstance(fields, list | tuple):
        raise TypeError(f"The fields to index are a list of paths, not {fields!r}.")
    return [tokenize_path(field) for field in fields]


def _batches(texts: Iterable[str]) -> list[list[str]]:
    distinct = list(dict.fromkeys(texts))
    return [distinct[start : start + BATCH_SIZE] for start in range(0, len(distinct), BATCH_SIZE)]
