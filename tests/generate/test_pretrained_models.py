"""Pretrained language models against transformers. Exports are kept in pytest's cache."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support.causal_models import export_decoder
from support.harness import ROOT, require_device
from support.llama import assert_follows_peer
from support.q4_0 import rounded

pytestmark = pytest.mark.full
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pretrained(name):
    return pytest.importorskip("transformers").AutoModelForCausalLM.from_pretrained(name, dtype="float32").eval()


@pytest.fixture
def exported(request):
    """Gives a model's folder, and its tokenizer."""

    def export(name):
        tokenizer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name)
        folder = request.config.cache.mkdir(Path(name).name)
        if not (folder / "tokenizer.json").exists():
            export_decoder(pretrained(name), folder / "model.onnx")
            tokenizer.save_pretrained(folder)
        return folder, tokenizer

    return export


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", [SMOLLM, "distilbert/distilgpt2"])
def test_greedy_tokens_equal_those_of_transformers(name, device, exported):
    require_device(device)
    folder, tokenizer = exported(name)
    prompt = tokenizer("The history of the printing press begins", return_tensors="pt").input_ids
    expected = pretrained(name).generate(prompt, max_new_tokens=64, do_sample=False, eos_token_id=None)
    generator = ferrule.load(folder / "model.onnx").decoder().prepare(device).generator()
    generator.append(prompt[0].tolist())
    assert len(generator.generate(64)[0]) == 64
    assert generator.tokens() == expected[0].tolist()


def perplexity(logits, tokens):
    scores = logits[:-1].astype(float)
    return np.exp(np.mean(np.log(np.exp(scores).sum(1)) - scores[np.arange(len(scores)), tokens[1:]]))


def test_q4_0_costs_no_more_perplexity_than_its_rounding(exported):
    torch = pytest.importorskip("torch")
    folder, tokenizer = exported(SMOLLM)
    tokens = tokenizer((ROOT / "LICENSE").read_text()).input_ids
    model = pretrained(SMOLLM).requires_grad_(False)
    exact = perplexity(model(torch.tensor([tokens])).logits[0].numpy(), tokens)
    for weights in model.parameters():
        if weights.ndim == 2:
            weights.copy_(torch.from_numpy(rounded(weights.numpy())))
    by_numpy = perplexity(model(torch.tensor([tokens])).logits[0].numpy(), tokens)

    generator = ferrule.load(folder / "model.onnx").decoder().prepare("cpu", quantize="q4_0").generator()
    logits = []
    for token in tokens:
        generator.append([token])
        logits.append(generator.logits()[0])
    found = perplexity(np.array(logits), tokens)
    print(f"perplexity of {len(tokens)} tokens: {exact:.4f} in f32, {by_numpy:.4f} by NumPy, {found:.4f} by Ferrule")
    assert exact < found <= 1.01 * by_numpy


def test_chat_takes_an_export(exported):
    words = [sys.executable, "-m", "ferrule", "chat", exported(SMOLLM)[0], "--temperature", "0"]
    assert "Paris" in subprocess.check_output(words, input="What is the capital of France?", text=True)


@pytest.mark.parametrize("exporter", [{}, {"dynamo": True}, {"dynamo": True, "opset": 23}], ids=str)
def test_each_of_pytorchs_exporters(exporter, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=320, num_hidden_layers=2, **sizes))
    assert_follows_peer(export_decoder(model, tmp_path / "model.onnx", **exporter), "cpu", [11, 1, 1, 4], 1e-4)
