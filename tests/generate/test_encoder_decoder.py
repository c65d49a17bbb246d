"""whisper-tiny and t5-small, as optimum exports them, against transformers' greedy tokens."""

import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ferrule
from support.harness import ROOT, require_device

T5 = "google-t5/t5-small"
TEXTS = [
    "translate English to German: The house is wonderful, and so is the garden.",
    "translate English to French: No.",
]


@pytest.fixture(params=["cpu", pytest.param("opencl", marks=pytest.mark.full), "cuda", "metal"])
def device(request):
    return require_device(request.param)


def until_the_end(rows, stop):
    return [row[: row.index(stop) + 1] if stop in row else row for row in rows]


def spoken(text, voice, folder):
    program = shutil.which("espeak-ng") or pytest.skip("espeak-ng is not installed")
    subprocess.run([program, "-v", voice, "-s", "130", "-w", folder / "speech.wav", text], check=True)
    samples = np.frombuffer((folder / "speech.wav").read_bytes()[44:], "<i2") / 32768
    return np.interp(np.arange(0, len(samples), 22050 / 16000), np.arange(len(samples)), samples)


def test_whisper(device, tmp_path):
    import transformers

    sounds = [
        spoken("Hello, how are you today?", "en-us", tmp_path),
        spoken("Buenos días, ¿cómo estás?", "es", tmp_path),
    ]
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    peer = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    features = processor(sounds, sampling_rate=16000, return_tensors="pt").input_features
    model = ferrule.EncoderDecoder("hf:Xenova/whisper-tiny", device)
    for settings in ({}, {"language": "es", "task": "translate"}):
        expected = peer.generate(features, max_new_tokens=12, return_dict_in_generate=True, **settings).sequences[:, 4:]
        found = model.generate({"input_features": features.numpy()}, 12, **settings)
        assert found == until_the_end(expected.tolist(), 50257)
        assert settings or "how are you" in processor.decode(found[0]).lower()
    with pytest.raises(ferrule.ArgumentError, match="the language one of"):
        model.generate({"input_features": features.numpy()}, language="elvish")


@pytest.fixture(scope="module")
def t5_folder():
    """optimum wants an older transformers, so it runs apart, once."""
    folder, packages = ROOT / "build" / "optimum" / "t5", ROOT / "build" / "optimum" / "packages"
    if not (folder / "decoder_model_merged.onnx").exists():
        needs = [
            "optimum-onnx==0.1.0",
            "optimum==2.1.0",
            "transformers==4.57.6",
            "tokenizers==0.22.1",
            "huggingface_hub==0.36.0",
        ]
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", packages, *needs],
            check=True,
        )
        script = (
            "import functools, sys, torch\n"
            "torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)\n"
            "from optimum.exporters.onnx import main_export\n"
            "task = 'text2text-generation-with-past'\n"
            "main_export(sys.argv[1], sys.argv[2], task, library_name='transformers', do_validation=False)"
        )
        subprocess.run(
            [sys.executable, "-c", script, T5, folder], env=os.environ | {"PYTHONPATH": str(packages)}, check=True
        )
    return folder


@pytest.mark.full
def test_t5(device, t5_folder, tmp_path):
    import transformers

    inputs = transformers.AutoTokenizer.from_pretrained(T5)(TEXTS, padding=True, return_tensors="pt")
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)
    for file in t5_folder.iterdir():
        if "merged" not in file.name:
            (tmp_path / file.name).symlink_to(file)
    cases = [
        {},
        {"min_length": 20, "no_repeat_ngram_size": 2, "forced_eos_token_id": 1},
        {"repetition_penalty": 1.5, "bad_words_ids": [[644], [6, 64]], "forced_bos_token_id": 3},
    ]
    for folder in (t5_folder, tmp_path):
        model = ferrule.EncoderDecoder(folder, device)
        for settings in cases:
            expected = peer.generate(**inputs, max_new_tokens=24, **settings)[:, 1:].tolist()
            assert model.generate(
                {name: inputs[name].numpy() for name in ("input_ids", "attention_mask")}, 24, **settings
            ) == until_the_end(expected, 1)


@pytest.mark.full
def test_the_caches_stay_on_the_device(device, t5_folder, monkeypatch):
    model, run, fed = ferrule.EncoderDecoder(t5_folder, device), ferrule.Plan.run, []
    monkeypatch.setattr(ferrule.Plan, "run", lambda plan, given, **more: fed.append(given) or run(plan, given, **more))
    model.generate({"input_ids": [[37, 629, 1]], "attention_mask": [[1, 1, 1]]}, 4, min_length=5)
    _, _, second, *later = fed
    pasts = [name for name in second if name.startswith("past_key_values.")]
    assert pasts and later
    for given, name in itertools.product(later, pasts):
        assert isinstance(given[name], np.ndarray if device == "cpu" else ferrule.Tensor)
        assert (given[name] is second[name]) == (".encoder." in name)


def test_a_folder_without_a_past_is_refused(tmp_path):
    for name in ("encoder_model.onnx", "decoder_model.onnx"):
        (tmp_path / name).touch()
    with pytest.raises(ferrule.FileError, match="with-past"):
        ferrule.EncoderDecoder(tmp_path)
