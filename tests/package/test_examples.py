"""The programs in examples/. run_model.c is run against the installed package."""

import json
import subprocess
import sys

import numpy as np
import pytest

from support import models
from support.harness import BUILD, ROOT
from support.servers import CHAT_MODEL


def run_script(name, *words):
    return subprocess.check_output([sys.executable, ROOT / "examples" / name, *words], text=True)


def test_build_model(device):
    printed = subprocess.check_output([BUILD / "examples" / "build_model", f"device={device}"], text=True)
    assert printed.startswith(device)
    assert printed.endswith(" f32[2,1] [[3], [12]]\n")


def test_score_on_dask(tmp_path, rng):
    pytest.importorskip("distributed")
    model, rows = models.saved(tmp_path / "dense.onnx", models.dense()), rng.normal(size=(1000, 4))
    np.save(tmp_path / "rows.npy", rows)
    assert "on 2 workers" in run_script("score_on_dask.py", model, tmp_path / "rows.npy", tmp_path / "scores.npy")
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), models.dense_result(rows), atol=1e-5)


@pytest.mark.full
def test_generate_on_dask(tmp_path):
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo"}
    (tmp_path / "in.txt").write_text("".join(f"What is the capital of {land}?\r\n" for land in capitals), "utf-8-sig")
    printed = run_script(
        "generate_on_dask.py", CHAT_MODEL, tmp_path / "in.txt", tmp_path / "out", "--part=2", "--max-tokens=12"
    )
    assert "3 lines on 2 workers" in printed
    for line, capital in zip((tmp_path / "out").read_text().splitlines(), capitals.values(), strict=True):
        assert capital in json.loads(line)["reply"]


def test_rank_sentences():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as cause:
        pytest.skip(f"the model cannot be downloaded: {cause}")
    lines = run_script("rank_sentences.py").splitlines()
    assert all("dough" in line for line in lines[1:3])
