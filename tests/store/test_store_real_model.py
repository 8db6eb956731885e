"""Semantic search with a real model, which the `test-model` extra makes it possible to run."""

import numpy as np
import pytest

from stepwell.store.base import PutOp

MODEL = "Xenova/all-MiniLM-L6-v2"
FACTS = {
    "food": "Her favourite dinner is mushroom risotto.",
    "pet": "She has a golden retriever called Biscuit.",
    "job": "She works as a structural engineer on bridges.",
    "trip": "Last summer she flew to Japan and hiked up Mount Fuji.",
}
QUESTIONS = {
    "What does she like to eat?": "food",
    "Does she own a dog?": "pet",
    "What is her profession?": "job",
    "Where did she go on holiday?": "trip",
}


@pytest.fixture(scope="module")
def embed():
    onnxruntime, tokenizers, hub = (
        pytest.importorskip(name, reason=f"{name} is missing: pip install 'stepwell[test-model]'")
        for name in ("onnxruntime", "tokenizers", "huggingface_hub")
    )
    tokenizer = tokenizers.Tokenizer.from_file(
        hub.hf_hub_download(MODEL, "tokenizer.json")
    ).compile()
    model = onnxruntime.InferenceSession(hub.hf_hub_download(MODEL, "onnx/model.onnx"))

    def embed_one(text):
        encoded = tokenizer.encode(text)
        ids, mask = np.array([encoded.ids], np.int64), np.array([encoded.attention_mask], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return model.run(None, inputs)[0][mask == 1].mean(axis=0)

    return lambda texts: [embed_one(text) for text in texts]


@pytest.mark.parametrize("backend", ["memory", "sqlite", "postgres"])
def test_questions_find_the_facts_that_answer_them(embed, open_on, backend):
    store = open_on(backend, index={"dims": 384, "embed": embed, "fields": ["text"]})
    store.batch([PutOp(("facts",), key, {"text": text}) for key, text in FACTS.items()])
    answers = {question: store.search(("facts",), query=question)[0].key for question in QUESTIONS}
    assert answers == QUESTIONS
