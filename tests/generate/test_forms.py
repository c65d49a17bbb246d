"""Each form of decoder, with its cache in place, against ONNX Runtime with the past passed by hand."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from support import models, nnef_models
from support.harness import SHARED, run_in_simulator
from support.llama import ExplicitPast, Llama, assert_follows_peer

FORMS = {
    "grouped": Llama(),
    "grouped-window-cap": Llama(window=5, softcap=2, interleaved=True),
    "grouped-q4": Llama(block=32),
    "grouped-q4-zero-points": Llama(block=128, zero_points=True, width=128, layer_norm=True),
    "grouped-half": Llama(half=True, block=32, heads=10, key_heads=1, head_size=80),
    "attention": Llama("attention", key_heads=4),
    "plain": Llama("plain"),
    "plain-window": Llama("plain", window=7, interleaved=True),
    "plain-counting": Llama("plain", takes_positions=False),
}

SMALLEST = dict(layers=1, width=16, heads=2, key_heads=1, head_size=16, hidden=16, vocabulary=12, positions=48)


@pytest.mark.parametrize("form", FORMS)
def test_logits_follow_onnx_runtime(form, quick_device, tmp_path):
    path = FORMS[form].save(tmp_path / "model.onnx")
    assert_follows_peer(path, quick_device, [13, 1, 1, 3, 1], 1e-2 if FORMS[form].half else 1e-4, strict_device=True)


@pytest.mark.parametrize("form", ["grouped", "plain-window"])
def test_reference_device(form, tmp_path):
    assert_follows_peer(FORMS[form].save(tmp_path / "model.onnx"), "reference", [9, 1, 2], 1e-4)


# Sizes that leave strips, steps and tiles partly filled, and token counts that reach each kernel.
SIMULATED = {
    "q4": Llama(layers=1, half=True, block=64, zero_points=True, hidden=1096, vocabulary=301),
    "dense": Llama(layers=1, half=True, layer_norm=True, width=72, heads=10, key_heads=1, head_size=80, window=20),
    "capped": Llama(layers=1, half=True, block=32, softcap=2, interleaved=True, heads=2, head_size=256),
}


@pytest.mark.full
@pytest.mark.parametrize("form", SIMULATED)
def test_cuda_kernels_in_the_simulator(form, tmp_path):
    path = str(SIMULATED[form].save(tmp_path / "model.onnx"))
    run_in_simulator(
        f"from support.llama import *; assert_follows_peer({path!r}, 'cuda', [35, 1, 7, 1], 1e-2, tune=False)"
    )


@pytest.mark.full
def test_a_step_over_a_long_cache_in_the_simulator(tmp_path):
    """Each warp then takes several tiles of keys. The CPU fills the cache."""
    path = Llama(layers=1, half=True, head_size=64, positions=4096).save(tmp_path / "model.onnx")
    generator = ferrule.load(path).decoder().prepare("cpu").generator()
    generator.append(position // 100 for position in range(4000))
    generator.generate(1)
    generator.save(tmp_path / "long.state")
    run_in_simulator(f"""import ferrule, numpy, os
os.chdir({str(tmp_path)!r})
generator = ferrule.load("model.onnx").decoder().prepare("cuda", tune=False).generator()
generator.restore("long.state")
numpy.save("logits.npy", generator.logits())""")
    np.testing.assert_allclose(np.load(tmp_path / "logits.npy"), generator.logits(), atol=1e-2)


@pytest.mark.full
@pytest.mark.parametrize("flags", ["", "--half", "--q4", "--q4 --half", "--q4 --int8"])
def test_yardstick_variants(flags, device, tmp_path):
    writer = SHARED / "yardstick" / "llama.py"
    if not writer.exists():
        pytest.skip(f"{writer} is absent")
    subprocess.run([sys.executable, writer, tmp_path, "tiny", *flags.split()], check=True)
    tolerance = float((tmp_path / "tolerance").read_text())
    assert_follows_peer(tmp_path / "model.onnx", device, [8, *[1] * 32], tolerance, strict_device=True)


def test_tracts_stateful_cache(rng):
    shapes = "datum_type = 'f32', past_sequence_shape = [1, 2, P, 4], input_sequence_shape = [1, 2, S, 4]"
    text = f"""version 1.0; {nnef_models.TRACT} extension tract_symbol S; extension tract_symbol P;
        graph g(ids) -> (logits) {{
            ids = tract_core_external(shape = [1, S], datum_type = 'i64');
            table = variable<scalar>(shape = [20, 8], label = 'table');
            x = tract_core_gather(table, ids, axis = 0);
            q = transpose(reshape(x, shape = [1, S, 2, 4]), axes = [0, 2, 1, 3]);
            k = tract_transformers_dyn_kv_cache(sin(q), name = 'k', axis = 2, {shapes});
            v = tract_transformers_dyn_kv_cache(cos(q), name = 'v', axis = 2, {shapes});
            y = tract_transformers_sdpa(q, k, v, is_causal = true);
            rows = reshape(transpose(y, axes = [0, 2, 1, 3]), shape = [1, S, 8]);
            logits = matmul(rows, unsqueeze(table, axes = [0]), transposeB = true);
        }}"""
    model = nnef_models.load(text, {"table.dat": nnef_models.dat(rng.normal(size=(20, 8)).astype(np.float32))})
    generator, state = model.decoder(16).prepare("cpu").generator(), model.prepare("reference").state()
    for tokens in [1, 2, 3], [4], [5, 6]:
        generator.append(tokens)
        np.testing.assert_allclose(generator.logits(), state.run({"ids": [tokens]})["logits"][:, -1], atol=1e-5)


def test_explicit_past_still_works(tmp_path):
    path = Llama("plain").save(tmp_path / "model.onnx")
    ours = ExplicitPast(ferrule.InferenceSession(path, providers=["CPUExecutionProvider"]))
    peer = ExplicitPast(onnxruntime.InferenceSession(path))
    for tokens in [1, 2, 3], [4], [5]:
        np.testing.assert_allclose(ours.feed(tokens), peer.feed(tokens), atol=1e-4)


@pytest.mark.parametrize("form", ["grouped", "plain"])
def test_a_layer_has_no_copy_of_its_cache(form, tmp_path):
    def kernels(layers):
        path = replace(FORMS[form], layers=layers).save(tmp_path / f"{layers}.onnx")
        return [node["op"] for node in ferrule.load(path).decoder().outline("cpu")["nodes"]]

    one, two = kernels(1), kernels(2)
    assert two.count("paged_attention") == 2
    for op in "concat", "pad", "copy", "scatter_elements", "assign":
        assert two.count(op) == one.count(op)


def test_a_saved_decoder_loads_as_one(tmp_path):
    decoder = ferrule.load(Llama().save(tmp_path / "model.onnx")).decoder(32)
    decoder.save(tmp_path / "decoder.nnef.tar")
    logits = []
    for model in decoder, ferrule.load(tmp_path / "decoder.nnef.tar").decoder():
        generator = model.prepare("cpu").generator()
        generator.append([1, 2, 3])
        logits.append(generator.logits())
    np.testing.assert_allclose(*logits, atol=1e-6)


@pytest.mark.parametrize("form", ["grouped", "plain-counting"])
def test_a_decoder_that_the_first_version_saved_still_generates(form, tmp_path):
    """The files are this model's, saved with a context of 48."""
    peer = ExplicitPast(onnxruntime.InferenceSession(replace(FORMS[form], **SMALLEST).save(tmp_path / "model.onnx")))
    generator = ferrule.load(Path(__file__).with_name(f"version1-{form}.nnef.tgz")).decoder().prepare("cpu").generator()
    for tokens in ([3, 1, 4, 1, 5] * 7, [9], [2, 6]):
        generator.append(tokens)
        np.testing.assert_allclose(generator.logits()[0], peer.feed(tokens)[-1], atol=1e-4)


def test_context_is_within_the_table_of_positions(tmp_path):
    model = ferrule.load(Llama(positions=48).save(tmp_path / "model.onnx"))
    assert model.decoder().properties["decoder.context"] == 48
    with pytest.raises(ferrule.LimitError, match="past the model's 48 positions"):
        model.decoder(49)


def test_positions_shared_by_the_batch_serve_rows_of_any_length(tmp_path):
    plan = ferrule.load(FORMS["plain-counting"].save(tmp_path / "model.onnx")).decoder().prepare("cpu")
    together, prompts = plan.generator(2), ([3, 1, 4, 1, 5], [2, 7])
    for row, prompt in enumerate(prompts):
        together.append(prompt, row)
    for logits, prompt in zip(together.logits(), prompts, strict=True):
        (alone := plan.generator()).append(prompt)
        np.testing.assert_allclose(logits, alone.logits()[0], atol=1e-5)


def test_a_mask_that_is_not_causal_is_refused(tmp_path):
    model = onnx.load(Llama("plain").save(tmp_path / "model.onnx"))
    next(node for node in model.graph.node if node.op_type == "GreaterOrEqual").op_type = "LessOrEqual"
    with pytest.raises(ferrule.UnsupportedError, match="cannot be proved to be causal"):
        ferrule.load(model.SerializeToString()).decoder()


def test_other_models_are_refused(tmp_path):
    model = ferrule.load(models.saved(tmp_path / "dense.onnx", models.dense()))
    with pytest.raises(ferrule.UnsupportedError, match="no input of tokens"):
        model.decoder()
    with pytest.raises(ferrule.ArgumentError, match="not a decoder's"):
        model.prepare("cpu").generator()


def test_a_present_that_is_cropped_is_refused(tmp_path):
    model = onnx.load(Llama("plain").save(tmp_path / "model.onnx"))
    bounds = {"from": [-3], "to": [2**62], "along": [2]}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.int64(x), name) for name, x in bounds.items())
    model.graph.node.append(onnx.helper.make_node("Slice", [model.graph.output[1].name, *bounds], ["cropped"]))
    model.graph.output[1].name = "cropped"
    with pytest.raises(ferrule.UnsupportedError, match="only a part of its past"):
        ferrule.load(model.SerializeToString()).decoder()


def test_positions_that_start_further_into_their_table(tmp_path):
    model = onnx.load(Llama("plain").save(tmp_path / "model.onnx"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(2), "offset"))
    for node in model.graph.node:
        node.input[:] = ["shifted" if name == "position_ids" else name for name in node.input]
    model.graph.node.insert(0, onnx.helper.make_node("Add", ["position_ids", "offset"], ["shifted"]))
    assert ferrule.load(model.SerializeToString()).decoder().properties["decoder.context"] == 510


def check_many_prompts(path, device, count, **options):
    """More prompts than the attention kernel has groups for, among sequences of one token; then a token for each."""
    rng, plans = np.random.default_rng(0), ferrule.load(path).decoder(80)
    prompts = [rng.integers(0, 300, rng.choice([1, 1, 2, 3, 70])).tolist() for _ in range(count)]
    found, expected = (
        plan.generator(len(prompts)) for plan in (plans.prepare(device, **options), plans.prepare("cpu"))
    )
    for step in (prompts, rng.integers(0, 300, (count, 1)).tolist()):
        for row, tokens in enumerate(step):
            found.append(tokens, row)
            expected.append(tokens, row)
        np.testing.assert_allclose(found.logits(), expected.logits(), atol=2e-2)


def test_many_prompts_in_one_step(quick_device, tmp_path):
    count = 1000 if quick_device == "cuda" else 80
    check_many_prompts(Llama(layers=1, half=True).save(tmp_path / "model.onnx"), quick_device, count)


@pytest.mark.full
def test_many_prompts_in_the_simulator(tmp_path):
    path = str(Llama(layers=1, half=True).save(tmp_path / "model.onnx"))
    run_in_simulator(f"from generate.test_forms import *; check_many_prompts({path!r}, 'cuda', 80, tune=False)")
