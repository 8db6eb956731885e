"""Exact ranking of embeddings with NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stepwell.store._shelf import Space

try:
    import numpy as np
except ImportError as error:
    raise ImportError("Semantic search needs NumPy: pip install 'stepwell[vectors]'") from error

_CHUNK_BYTES = 1 << 18
"""Embeddings are scored in pieces that stay in the processor's cache."""


def score(items: Sequence[bytes], query: bytes, space: Space) -> list[float]:
    """For each item, the best score among its one or more embeddings."""
    if not items:
        return []
    target = np.frombuffer(query, "<f4")
    step = max(1, _CHUNK_BYTES // len(query))
    scores = np.concatenate(
        [
            _score_rows(b"".join(items[start : start + step]), target, space)
            for start in range(0, len(items), step)
        ]
    )
    if len(scores) > len(items):
        counts = np.fromiter(map(len, items), np.intp, len(items)) // len(query)
        scores = np.maximum.reduceat(scores, np.cumsum(counts) - counts)
    return scores.tolist()  # type: ignore[no-any-return]


def best_first(scores: Sequence[float], count: int) -> list[int]:
    """The positions of the `count` highest scores. Ties keep their order."""
    costs = -np.array(scores)
    chosen = np.arange(len(costs))
    if count < len(costs):
        chosen = np.flatnonzero(costs <= np.partition(costs, count)[count])
    return chosen[np.argsort(costs[chosen], kind="stable")][:count].tolist()  # type: ignore[no-any-return]


def _score_rows(data: bytes, target: Any, space: Space) -> Any:
    rows = np.frombuffer(data, "<f4").reshape(-1, space.dims)
    if space.distance == "l2":
        return -np.linalg.norm(rows - target, axis=1)
    products = rows @ target
    if space.distance == "inner_product":
        return products
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows) * (target @ target))
    return np.divide(products, lengths, out=np.zeros_like(products), where=lengths > 0)
