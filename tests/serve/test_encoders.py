"""Embeddings and reranking of real models, against transformers."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from huggingface_hub import snapshot_download

from ferrule import _hub
from support.servers import serve

MINILM, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "How many people live in Berlin?"
TEXTS = ["Berlin has 3.5 million inhabitants.", "", "Crème brûlée 😀", "The museums of Berlin are well known. " * 20]


def folder_with_onnx(folder):
    """As sentence-transformers publishes it."""
    shutil.copytree(snapshot_download(MINILM, allow_patterns=["*.json"]), folder)
    (folder / "onnx").mkdir()
    (folder / "onnx" / "model.onnx").symlink_to(_hub.fetch("hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"))
    return folder / "onnx" / "model.onnx"


def test_embeddings_are_pooled_as_the_folder_says(tmp_path):
    import transformers

    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(MINILM),
        transformers.AutoModel.from_pretrained(MINILM),
    )
    hidden = [model(**tokenizer(text, return_tensors="pt"))[0][0].detach().numpy() for text in [*TEXTS, QUERY]]
    means = np.array([rows.mean(0) / np.linalg.norm(rows.mean(0)) for rows in hidden])
    path = folder_with_onnx(tmp_path / "minilm")
    with serve(path, "--name", "minilm", "--threads", 1) as server, ThreadPoolExecutor(8) as pool:
        embed = openai.OpenAI(base_url=f"{server.address}/v1", api_key="none", max_retries=0).embeddings.create
        together = embed(model="minilm", input=TEXTS)
        np.testing.assert_allclose([each.embedding for each in together.data], means[:-1], atol=1e-4)
        assert together.usage.prompt_tokens == sum(map(len, hidden[:-1]))
        apart = pool.map(
            lambda text: embed(model="minilm", input=text, encoding_format="float").data[0].embedding, TEXTS * 6
        )
        np.testing.assert_allclose(list(apart), np.tile(means[:-1], (6, 1)), atol=1e-4)
        results = server.call("/v1/rerank", {"query": QUERY, "documents": TEXTS})[1]["results"]
        np.testing.assert_allclose(
            [each["relevance_score"] for each in results], np.sort(means[:-1] @ means[-1])[::-1], atol=1e-4
        )
        for refused in (["fine", "long " * 300], [[1, 2]], []):
            with pytest.raises(openai.BadRequestError):
                embed(model="minilm", input=refused)
        assert embed(model="minilm", input="long " * 300, extra_body={"truncate": True}).usage.prompt_tokens == 256

    (tmp_path / "minilm" / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    modules = json.loads((tmp_path / "minilm" / "modules.json").read_text())
    (tmp_path / "minilm" / "modules.json").write_text(json.dumps(modules[:2]))
    with serve(path, "--threads", 1) as server:
        np.testing.assert_allclose(
            server.call("/v1/embeddings", {"input": QUERY})[1]["data"][0]["embedding"], hidden[-1][0], atol=1e-3
        )


def test_a_reranker_scores_pairs(tmp_path):
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(RERANKER)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(RERANKER, attn_implementation="eager")
    pairs = dict(tokenizer([QUERY] * len(TEXTS), TEXTS, padding=True, return_tensors="pt"))
    expected = model(**pairs).logits[:, 0].sigmoid().detach().numpy()
    names = ["input_ids", "attention_mask", "token_type_ids"]
    axes = {name: {0: "batch", 1: "length"} for name in names} | {"logits": {0: "batch"}}
    torch.onnx.export(
        model,
        (),
        tmp_path / "model.onnx",
        kwargs=pairs,
        input_names=names,
        output_names=["logits"],
        dynamic_axes=axes,
        dynamo=False,
    )
    for file in Path(snapshot_download(RERANKER, allow_patterns=["*.json"])).glob("*.json"):
        shutil.copy(file, tmp_path)
    with serve(tmp_path / "model.onnx", "--threads", 1) as server:
        results = server.call("/v1/rerank", {"query": QUERY, "documents": TEXTS, "top_n": 3, "return_documents": True})[
            1
        ]["results"]
        best = np.argsort(-expected)[:3]
        assert [(each["index"], each["document"]["text"]) for each in results] == [
            (index, TEXTS[index]) for index in best
        ]
        np.testing.assert_allclose([each["relevance_score"] for each in results], expected[best], rtol=1e-3)
        assert server.call("/v1/embeddings", {"input": "x"})[0] == 400
