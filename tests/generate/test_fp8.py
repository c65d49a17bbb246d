"""quantize=fp8 and kv_cache=fp8, against NumPy and ONNX Runtime with the same roundings by ml_dtypes."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from support.harness import require_device, run_in_simulator
from support.llama import ExplicitPast, Llama
from support.onnx_models import parsed

WIDTH, HIDDEN, CLASSES = 160, 1120, 7
ENCODER = f"""encoder (float[rows, {WIDTH}] x) => (float[rows, {CLASSES}] y) {{
    normed = LayerNormalization(x, gain, shift)
    gate = MatMul(normed, gating)
    up = MatMul(normed, rising)
    open = Sigmoid(gate)
    active = Mul(gate, open)
    hidden = Mul(active, up)
    down = MatMul(hidden, falling)
    biased = Add(down, shift)
    summed = Add(biased, x)
    y = MatMul(summed, head)
}}"""
MLP = f"""mlp (float[rows, {WIDTH}] x) => (float[rows, {CLASSES}] y) {{
    normed = LayerNormalization(x, gain, shift)
    up = MatMul(normed, rising)
    biased = Add(up, bias)
    hidden = Relu(biased)
    down = MatMul(hidden, falling)
    y = MatMul(down, head)
}}"""


def e4m3(x):
    return np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)


def rounded(x, axis):
    scales = np.abs(x).max(axis, keepdims=True) / np.float32(448)
    return e4m3(x / scales) * scales


def encoder(rng):
    """Each column has a size of its own, and one weight in eight is small enough for the subnormal codes."""
    matrices = {"gating": (WIDTH, HIDDEN), "rising": (WIDTH, HIDDEN), "falling": (HIDDEN, WIDTH)}
    weights = {"gain": rng.uniform(0.5, 2, WIDTH), "shift": rng.normal(0, 0.2, WIDTH)}
    for name, shape in (matrices | {"head": (WIDTH, CLASSES)}).items():
        sizes = rng.uniform(0.2, 2, shape[1]) * np.where(rng.random(shape) < 1 / 8, 1e-4, 1)
        weights[name] = rng.normal(0, shape[0] ** -0.5, shape) * sizes
    weights = {name: array.astype(np.float32) for name, array in weights.items()}
    model = parsed(ENCODER)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model.SerializeToString(), weights | {name: rounded(weights[name], 0) for name in matrices}


def check_encoder(device, rounds_activations, tolerance, **options):
    rng = np.random.default_rng(0)
    model, w = encoder(rng)
    plan = ferrule.load(model).prepare(device, quantize="fp8", strict_device=True, **options)
    narrow = (lambda x: rounded(x, 1)) if rounds_activations else (lambda x: x)
    between = ml_dtypes.bfloat16 if rounds_activations else np.float32
    for rows in (1, 5, 70):
        x = rng.normal(1, 3, (rows, WIDTH)).astype(np.float32)
        normed = narrow(
            (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w["gain"] + w["shift"]
        )
        gate = normed @ w["gating"]
        hidden = narrow((gate / (1 + np.exp(-gate)) * (normed @ w["rising"])).astype(between).astype(np.float32))
        expected = (hidden @ w["falling"] + w["shift"] + x) @ w["head"]
        found = plan.run({"x": x})["y"]
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected), rows


def check_mlp(**options):
    """The first row is the one that makes a hidden unit as large as it can be."""
    rng = np.random.default_rng(1)
    w = {"gain": rng.uniform(0.5, 2, WIDTH), "shift": rng.normal(0, 0.2, WIDTH), "bias": rng.normal(0, 0.5, HIDDEN)}
    for name, shape in {"rising": (WIDTH, HIDDEN), "falling": (HIDDEN, WIDTH), "head": (WIDTH, CLASSES)}.items():
        w[name] = rng.normal(0, shape[0] ** -0.5, shape)
    w["rising"][:, 0] *= 5
    w = {name: array.astype(np.float32) for name, array in w.items()}
    model = parsed(MLP)
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in w.items())
    plan = ferrule.load(model.SerializeToString()).prepare("cuda", quantize="fp8", strict_device=True, **options)

    rising = rounded(w["rising"], 0)
    bounds = np.linalg.norm(w["gain"][:, None] * rising, axis=0) * WIDTH**0.5 + abs(w["shift"] @ rising + w["bias"])
    step = np.float32(bounds.max() * 1.07 / 448)
    for rows in (1, 70):
        x = rng.normal(1, 3, (rows, WIDTH)).astype(np.float32)
        x[0] = w["gain"] * rising[:, 0]
        normed = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * w["gain"] + w["shift"]
        hidden = np.maximum(rounded(normed, 1) @ rising + w["bias"], 0)
        assert 380 < hidden.max() / step <= 448
        expected = step * e4m3(hidden / step) @ rounded(w["falling"], 0) @ w["head"]
        found = plan.run({"x": x})["y"]
        assert np.linalg.norm(found - expected) < 5e-3 * np.linalg.norm(expected), rows


def test_an_mlp_rounds_its_hidden_units_by_their_bound():
    require_device("cuda")
    check_mlp()


@pytest.mark.parametrize("architecture", [90, pytest.param(89, marks=pytest.mark.full)])
def test_an_mlp_in_the_simulator(architecture, monkeypatch):
    monkeypatch.setenv("SIMULATED_ARCHITECTURE", str(architecture))
    run_in_simulator("from generate.test_fp8 import *; check_mlp(tune=False)")


def test_weights_are_rounded_and_the_last_product_is_not(quick_device):
    check_encoder(quick_device, False, 1e-5, precision="f32")


def test_cuda_rounds_activations_too():
    """Rounding them changes the result by 2e-2."""
    check_encoder(require_device("cuda"), True, 5e-3)


def test_older_cards_widen_the_weights():
    check_encoder(require_device("cuda"), False, 2e-3, kernels="sm_80")


@pytest.mark.parametrize(("architecture", "rounds"), [(90, True), (89, True), (80, False)])
@pytest.mark.full
def test_products_in_the_simulator(architecture, rounds, monkeypatch):
    monkeypatch.setenv("SIMULATED_ARCHITECTURE", str(architecture))
    run_in_simulator(f"from generate.test_fp8 import *; check_encoder('cuda', {rounds}, 2e-3, tune=False)")


def test_asking_for_f32_keeps_the_activations_in_the_simulator():
    run_in_simulator("from generate.test_fp8 import *; check_encoder('cuda', False, 1e-5, precision='f32', tune=False)")


def test_a_saved_model_keeps_its_codes(rng, tmp_path):
    model, x = ferrule.load(encoder(rng)[0]), {"x": rng.normal(size=(3, WIDTH)).astype(np.float32)}
    model.save(tmp_path / "small.nnef.tar", quantize="fp8")
    assert (tmp_path / "small.nnef.tar").stat().st_size < 3 * WIDTH * HIDDEN * 1.1
    found = ferrule.load(tmp_path / "small.nnef.tar").prepare("cpu").run(x)["y"]
    np.testing.assert_array_equal(found, model.prepare("cpu", quantize="fp8").run(x)["y"])


@pytest.mark.parametrize("weight", [np.inf, np.nan])
def test_a_weight_that_is_no_number_is_refused(rng, weight):
    model = onnx.load_from_string(encoder(rng)[0])
    model.graph.initializer[2].CopyFrom(numpy_helper.from_array(np.full((WIDTH, HIDDEN), weight, np.float32), "gating"))
    with pytest.raises(ferrule.UnsupportedError, match="fp8 cannot hold"):
        ferrule.load(model.SerializeToString()).prepare("cpu", quantize="fp8")


def with_rounded_entries(path):
    model, nodes = onnx.load(path), []
    for node in model.graph.node:
        if node.output[0].startswith("present"):
            entry, node.input[1] = node.input[1], f"{node.output[0]}.rounded"
            nodes.append(helper.make_node("Cast", [entry], [f"{entry}.codes"], to=TensorProto.FLOAT8E4M3FN))
            nodes.append(helper.make_node("Cast", [f"{entry}.codes"], [node.input[1]], to=TensorProto.FLOAT))
        nodes.append(node)
    graph = helper.make_graph(nodes, "rounded", model.graph.input, model.graph.output, model.graph.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version).SerializeToString()


def check_cache(folder, device, **options):
    """Rounding the cache changes the logits by 1e-2 or more."""
    path = Llama("plain", layers=1, head_size=80).save(Path(folder) / "model.onnx")
    peer = ExplicitPast(onnxruntime.InferenceSession(with_rounded_entries(path)))
    plan = ferrule.load(path).decoder(64).prepare(device, kv_cache="fp8", strict_device=True, **options)
    generator, rng = plan.generator(), np.random.default_rng(0)
    for count in (35, 1, 7, 1):
        tokens = rng.integers(0, 300, count).tolist()
        generator.append(tokens)
        expected = peer.feed(tokens)[-1]
        assert np.linalg.norm(generator.logits()[0] - expected) < 2e-3 * np.linalg.norm(expected), count
    generator.save(path.with_suffix(".state"))
    restored = plan.generator()
    restored.restore(path.with_suffix(".state"))
    for each in (generator, restored):
        each.append([5])
    np.testing.assert_allclose(restored.logits(), generator.logits(), atol=1e-2)


@pytest.mark.parametrize("kind", ["opencl", "cuda", "metal"])
def test_the_cache_holds_fp8(kind, tmp_path):
    check_cache(tmp_path, require_device(kind))


@pytest.mark.parametrize("architecture", [90, 80])
@pytest.mark.full
def test_the_cache_in_the_simulator(architecture, monkeypatch, tmp_path):
    monkeypatch.setenv("SIMULATED_ARCHITECTURE", str(architecture))
    run_in_simulator(f"from generate.test_fp8 import *; check_cache({str(tmp_path)!r}, 'cuda', tune=False)")


def test_a_cpu_refuses_the_cache(llama):
    with pytest.raises(ferrule.UnsupportedError, match="kv_cache=fp8 needs a decoder on a GPU"):
        ferrule.load(llama).decoder(64).prepare("cpu", kv_cache="fp8")
