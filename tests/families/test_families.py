"""Each family, from either container, against transformers: over a prompt, and then token by token."""

import numpy as np
import pytest

import ferrule
from support.checkpoints import (
    CASES,
    PROMPT,
    TOKENS,
    WITHOUT_GGUF,
    checkpoints,
    error_but_for_flips,
    generated_logits,
    relative_error,
)
from support.harness import FULL, sample

FILES = [
    f"{name}/{form}"
    for name in CASES
    for form in ("f32", "bf16", "f32.gguf", "f16.gguf")
    if name not in WITHOUT_GGUF or "gguf" not in form
]
SLOW_TO_COMPILE = {"opencl": sample(FILES, 3), "metal": sample(FILES, 3)}


def expected_of(name):
    return np.load(checkpoints() / name.split("/")[0] / "logits.npy")


def plan_of(name, device, **options):
    return ferrule.load(checkpoints() / name).decoder(96).prepare(device, **options)


@pytest.mark.parametrize("name", FILES)
def test_logits_are_those_of_transformers(name, device):
    if name not in SLOW_TO_COMPILE.get(device, FILES):
        pytest.skip("slow to compile: runs under ./dev test --full")
    found = generated_logits(plan_of(name, device, strict_device=True).generator())
    # A GPU computes in the file's own half.
    tolerance = 1e-4 if device == "cpu" or "f32" in name else 4e-2 if "bf16" in name else 1e-2
    may_flip = tolerance > 1e-4 and any("experts" in key for key in CASES[name.split("/")[0]][1])
    assert (error_but_for_flips if may_flip else relative_error)(found, expected_of(name)) < tolerance


@pytest.mark.parametrize("name", CASES)
def test_the_reference_device_agrees(name):
    assert relative_error(generated_logits(plan_of(f"{name}/bf16", "reference").generator()), expected_of(name)) < 1e-4


@pytest.mark.parametrize("name", CASES)
def test_rows_in_small_chunks_do_not_disturb_each_other(name):
    generator = plan_of(f"{name}/bf16", "cpu").generator(batch=3, chunk=13)
    generator.append(TOKENS[:PROMPT], row=0)
    generator.append(TOKENS[::-1][:41], row=1)
    generator.append(TOKENS, row=2)
    assert relative_error(generator.logits()[[0, 2]], expected_of(name)[[0, -1]]) < 1e-4


@pytest.mark.parametrize("name", ["gemma4", "qwen3_5", "phi3", "mistral_with_window"])
@pytest.mark.parametrize("length", [0, 5, 69])
def test_truncating_replays_what_cannot_rewind(name, length):
    generator = plan_of(f"{name}/f32", "cpu").generator()
    generator.append(TOKENS[:length] + TOKENS[::-1][length:])
    generator.generate(8)
    generator.truncate(length)
    generator.append(TOKENS[length:PROMPT])
    assert relative_error(generator.logits()[0], expected_of(name)[0]) < 1e-4


@pytest.mark.parametrize("name", ["llama", "gemma4", "qwen3_5"])
def test_a_state_is_saved_cloned_and_restored(name, tmp_path):
    first, second = (plan_of(f"{name}/f32", "cpu").generator() for _ in range(2))
    first.append(TOKENS[:PROMPT])
    first.logits()
    first.save(tmp_path / "state")
    second.restore(tmp_path / "state")
    for generator in (first.clone(), second):
        generator.append(TOKENS[PROMPT:])
        assert relative_error(generator.logits()[0], expected_of(name)[-1]) < 1e-4
    with pytest.raises(ferrule.Error, match="another model"):
        plan_of("qwen3/f32", "cpu").generator().restore(tmp_path / "state")


@pytest.mark.parametrize("name", ["gpt_oss/f16.gguf", "gemma4/bf16", "qwen3_5/f32", "phi3/f32.gguf"])
def test_it_saves_to_nnef(name, tmp_path):
    ferrule.load(checkpoints() / name).save(tmp_path / "model.nnef.tar")
    generator = ferrule.load(tmp_path / "model.nnef.tar").decoder(96).prepare("cpu").generator()
    assert relative_error(generated_logits(generator), expected_of(name)) < 1e-4


@pytest.mark.parametrize("gpu", ["opencl", "cuda", "metal"])
@pytest.mark.parametrize(("name", "room"), [("qwen3_moe/bf16", 900_000), ("qwen3/f16.gguf", 500_000)])
def test_what_the_gpu_has_no_room_for_runs_on_the_cpu(gpu, name, room):
    model = ferrule.load(checkpoints() / name).decoder(96)
    spilled = [node["op"] for node in model.outline(gpu, device_memory=room)["nodes"] if node["placement"] == "host"]
    assert ("routed_matmul" if "moe" in name else "block_matmul") in spilled
    assert "block_dequantize" not in spilled
    assert not any(node["placement"] == "host" for node in model.outline(gpu)["nodes"])
    found = generated_logits(model.prepare(gpu, device_memory=room).generator())
    assert error_but_for_flips(found, expected_of(name)) < 4e-2


def test_asking_for_f32_keeps_halves_out_of_the_arithmetic(device):
    if device != "cpu" and device in SLOW_TO_COMPILE and not FULL:
        pytest.skip("slow to compile: runs under ./dev test --full")
    found = generated_logits(plan_of("qwen3/bf16", device, precision="f32").generator())
    assert relative_error(found, expected_of("qwen3")) < 1e-4
