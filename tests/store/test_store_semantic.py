import asyncio
import random
import zlib

import numpy as np
import psycopg
import pytest
from langchain_core.embeddings import Embeddings

from stepwell.store import _pgvector, _sql_vectors
from stepwell.store.base import PutOp, get_text_at_path
from stepwell.store.memory import InMemoryStore

NS = ("docs",)


def vector(text):
    if text == "zero":
        return np.zeros(8)
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(8)


def embed(texts):
    return [vector(text).tolist() for text in texts]


INDEX = {"dims": 8, "embed": embed, "fields": ["texts[*]"]}
SCORES = {
    "cosine": lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b),
    "inner_product": lambda a, b: a @ b,
    "l2": lambda a, b: -np.linalg.norm(a - b),
}


def keys(items):
    return [item.key for item in items]


@pytest.mark.parametrize("distance", SCORES)
def test_filter_first_then_rank_by_the_best_text(open_store, distance):
    store = open_store(index={**INDEX, "distance_type": distance})
    texts = {n: [f"{n}/{part}" for part in range(1 + n % 3)] for n in range(300)}
    store.batch([PutOp(NS, str(n), {"n": n, "tags": [n % 50], "texts": texts[n]}) for n in texts])
    store.put(("elsewhere",), "twin", {"n": 7, "tags": [7], "texts": ["query"]})
    best = {n: max(SCORES[distance](vector(t), vector("query")) for t in texts[n]) for n in texts}
    for filter, passing in [
        (None, texts),
        ({"n": {"$lt": 20}}, range(20)),
        ({"tags": [7]}, range(7, 300, 50)),
    ]:
        expected = sorted(passing, key=best.get, reverse=True)[2:10]
        found = store.search(NS, query="query", filter=filter, offset=2, limit=8)
        assert keys(found) == [str(n) for n in expected]
        assert [item.score for item in found] == pytest.approx(
            [best[n] for n in expected], abs=1e-4
        )


def test_embeddings_follow_their_item(open_store, wait_minutes):
    store = open_store(index=INDEX)
    for key in "replaced", "updated", "unindexed", "deleted":
        store.put(NS, key, {"texts": ["old"]})
    store.put(NS, "expired", {"texts": ["old"]}, ttl=1)
    store.put(NS, "replaced", {"texts": ["old"], "title": "new"}, ["title"])
    store.update(NS, "updated", lambda value: {"texts": ["new"]})
    store.update(NS, "added", lambda value: {"texts": ["zero"]})
    store.put(NS, "unindexed", {"texts": ["old"]}, index=False)
    store.delete(NS, "deleted")
    wait_minutes(2)
    new = pytest.approx(SCORES["cosine"](vector("old"), vector("new")), abs=1e-5)
    scores = {item.key: item.score for item in store.search(NS, query="old")}
    assert scores == {"replaced": new, "updated": new, "added": 0}
    assert store.search(NS, query="old", limit=0) == store.search(("none",), query="old") == []


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_other_openers_of_the_database(open_on, backend):
    store = open_on(backend, index=INDEX)
    store.batch([PutOp(NS, key, {"texts": ["a"]}) for key in ("kept", "rewritten")])
    open_on(backend).put(NS, "rewritten", {"texts": ["b"]})
    assert keys(store.search(NS, query="a")) == ["kept"]
    with pytest.raises(ValueError, match="holds embeddings of 8"):
        open_on(backend, index={"dims": 4, "embed": lambda _: [[1] * 4]}).search(NS, query="a")


@pytest.mark.parametrize("precision", ["vector", "halfvec"])
def test_a_large_unfiltered_search_uses_hnsw(open_on, pgvector_dsn, monkeypatch, precision):
    monkeypatch.setattr(_pgvector, "EXACT_UP_TO", 20)
    store = open_on("postgres", index={**INDEX, "ann_index_config": {"vector_type": precision}})
    spaces = [("rare",) if n % 30 == 0 else NS for n in range(900)]
    store.batch([PutOp(space, str(n), {"texts": [str(n)]}) for n, space in enumerate(spaces)])
    statements, query = [], store._shelf.database.query
    monkeypatch.setattr(
        store._shelf.database, "query", lambda *call: statements.append(call) or query(*call)
    )
    with psycopg.connect(pgvector_dsn) as connection:
        connection.execute("ANALYZE")
    assert keys(store.search(NS, query="17"))[0] == "17"
    sql, params = statements[-1]
    assert f"stepwell_item_{precision}_cosine_ops" in str(query("EXPLAIN " + sql, params))
    assert [item.score for item in store.search(NS, query="zero", limit=2)] == [0, 0]
    assert len(store.search(("rare",), query="17")) == 10  # The index alone finds too few.


def test_memory_lists_unranked_items_last_by_default():
    store = InMemoryStore(index=INDEX)
    store.put(NS, "plain", {})
    store.put(NS, "ranked", {"texts": ["a"]})
    found = [(item.key, item.score) for item in store.search(NS, query="a")]
    assert found == [("ranked", pytest.approx(1)), ("plain", None)]


def test_texts_are_embedded_once_and_in_batches():
    sizes = []
    store = InMemoryStore(index={**INDEX, "embed": lambda t: sizes.append(len(t)) or embed(t)})
    store.batch([PutOp(NS, str(n), {"texts": [str(n), "shared"]}) for n in range(199)])
    store.get(NS, "1")
    assert sizes == [96, 96, 8]


def test_langchain_embeddings_and_async_functions():
    class Asymmetric(Embeddings):
        def embed_documents(self, texts):
            return embed(texts)

        def embed_query(self, text):
            return vector(text.removeprefix("find "))

    async def aembed(texts):
        return np.array(embed([text.removeprefix("find ") for text in texts]))

    async def nearest(store):
        await store.abatch([PutOp(NS, key, {"texts": [key]}) for key in "abc"])
        return (await store.asearch(NS, query="find b"))[0]

    model, function = (InMemoryStore(index={**INDEX, "embed": e}) for e in (Asymmetric(), aembed))
    hits = [asyncio.run(nearest(model)), asyncio.run(nearest(function))]
    hits.append(model.search(NS, query="find b")[0])
    assert [(hit.key, hit.score) for hit in hits] == [("b", pytest.approx(1))] * 3
    with pytest.raises(ValueError, match="async methods"):
        function.search(NS, query="b")


@pytest.mark.parametrize(
    ("answer", "text"),
    [([], "0 vectors for 1"), ([[1.0]], "is 8"), ([[float("nan")] * 8], "NaN")],
)
def test_a_bad_embedding_is_refused(answer, text):
    store = InMemoryStore(index={**INDEX, "embed": lambda texts: answer})
    with pytest.raises(ValueError, match=text):
        store.put(NS, "k", {"texts": ["a"]})
    assert store.get(NS, "k") is None


def test_paths():
    value = {"b": {"n": 1, "none": None}, "a": [{"t": "é"}, {"t": "q"}]}
    for path, texts in {
        "$": ['{"a": [{"t": "é"}, {"t": "q"}], "b": {"n": 1, "none": null}}'],
        "a[*].t": ["é", "q"],
        "a[-1]": ['{"t": "q"}'],
        "{b.n, a[0].t}": ["1", "é"],
        "b.*": ["1"],
        "a[5].t": [],
    }.items():
        assert get_text_at_path(value, path) == texts
    with pytest.raises(ValueError, match="brackets"):
        get_text_at_path(value, "a[x")


@pytest.mark.parametrize("cache_bytes", [0, 3000, 2**20])
def test_embeddings_kept_in_memory_follow_other_writers(open_on, monkeypatch, cache_bytes):
    monkeypatch.setattr(_sql_vectors, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(_sql_vectors, "_PAGE", 2)
    reader, writer = open_on("sqlite", index=INDEX), open_on("sqlite", index=INDEX)
    model, rng = open_on("memory", index=INDEX), random.Random(1)
    for step in range(150):
        space, key = (*NS, rng.choice("ab")), rng.choice("vwxyz")
        value = rng.choice([None, {}, *[{"texts": [str(step)], "odd": step % 2}] * 4])
        writer.put(space, key, value)
        model.put(space, key, value)
        prefix, filter = rng.choice([(), NS, space]), rng.choice([None, {"odd": 1}])
        got, expected = (
            [item.value for item in store.search(prefix, query="q", filter=filter)]
            for store in (reader, model)
        )
        assert got == expected
