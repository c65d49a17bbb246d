"""dump, profile and compare."""

import json
import shlex

import numpy as np
import onnx
import pytest

from support import models
from support.harness import ferrule_command, require_device


@pytest.fixture
def dense(tmp_path):
    return models.saved(tmp_path / "dense.onnx", models.dense())


def report(*words, status=0):
    return json.loads(ferrule_command(*words, "--json", status=status).stdout)


def test_dump(dense):
    outline = report("dump", dense, "--device", "reference", "--shape", "x=5,4")
    assert outline["inputs"] == [{"name": "x", "type": "f32", "shape": ["batch", 4], "optional": False}]
    assert outline["symbols"] == {"batch": 5}
    nodes = [(node["name"], node["op"], node["flops"], node["placement"]) for node in outline["nodes"]]
    assert nodes == [("node_h", "matmul", 2 * 5 * 4 * 3, "reference"), ("node_y", "map", 5 * 3, "reference")]
    assert (outline["flops"], outline["weight_bytes"]) == (135, models.WEIGHTS.nbytes)
    assert outline["arena_bytes"] >= 5 * 3 * 4
    assert "input   x: f32[batch,4]" in ferrule_command("dump", dense).stdout


def test_dump_allocates_nothing(dense):
    assert report("dump", dense, "--device", "reference", "--set", f"batch={2**35}")["arena_bytes"] >= 2**35 * 12


def test_dump_shows_what_was_fused(dense, device):
    (node,) = report("dump", dense, "--device", device)["nodes"]
    assert (node["op"], node["fused"]) == ("matmul", ["relu"])


def test_dump_of_a_model_that_waits_for_its_inputs(tmp_path):
    graph = "(float[2,3] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"
    path = models.saved(tmp_path / "axes.onnx", models.model_bytes(graph))
    assert "nodes" not in report("dump", path)
    assert "axes: i64[1]" in ferrule_command("dump", path).stdout


def test_names_stay_text(tmp_path):
    name = 'a"];\\ <b>&\x1b[2J'
    model = onnx.load_from_string(models.dense())
    model.graph.node[0].name = name
    path = models.saved(tmp_path / "named.onnx", model.SerializeToString())
    flags = ["dump", path, "--device", "reference"]
    assert report(*flags)["nodes"][0]["name"] == name
    assert "\x1b" not in ferrule_command(*flags).stdout
    dot = ferrule_command(*flags, "--dot").stdout
    assert r'[label="matmul\na\"];\\ <b>&amp;?[2J"];' in dot
    assert dot.count("->") == 3


def test_profile_and_trace(dense, device, tmp_path):
    flags = ["profile", dense, "--device", device, "--set", "batch=5"]
    (kernel,) = report(*flags, "--trace", tmp_path / "trace.json")["kernels"]
    assert (kernel["name"], kernel["flops"], kernel["bytes"]) == ("node_h", 120, 4 * (20 + 12 + 15))
    (event,) = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (event["name"], event["ph"]) == ("node_h", "X")
    assert event["dur"] == pytest.approx(1e3 * kernel["ms"])
    assert "node_h: matmul{relu}" in ferrule_command(*flags).stdout


def test_compare_agrees(dense, device):
    comparison = report("compare", dense, "--device", device, "--set", "batch=7")
    assert [node["tensor"] for node in comparison["nodes"]] == ["y"]
    assert (comparison["first_departure"], comparison["first_overflow"]) == (None, None)


def test_compare_measures_results_that_stay_channels_last(tmp_path, rng):
    graph = """(float[n,3,6,6] x) => (float[n,3,2,2] y) {
        a = Conv(x, w)  first = Relu(a)  b = Conv(first, w)  second = Tanh(b)  y = Neg(second) }"""
    contents = models.model_bytes(graph, w=rng.normal(size=(3, 3, 3, 3)).astype(np.float32))
    nodes = report("compare", models.saved(tmp_path / "conv.onnx", contents), "--device", "cpu")["nodes"]
    convolutions = [node for node in nodes if node["op"] == "conv"]
    assert [node["tensor"] for node in convolutions] == ["first", "y"]
    assert all(node["error"] < 1e-4 for node in convolutions)


@pytest.mark.parametrize("gpu", ["opencl", "cuda", "metal"])
def test_compare_finds_a_float16_overflow_and_its_option_cures_it(gpu, tmp_path, rng):
    """The second of four products reaches about 5e5, and the third comes back into range."""
    graph = """(float[8,32] x) => (float[8,32] y) {
        first = MatMul(x, plain)  large = MatMul(first, huge)
        small = MatMul(large, tiny)  y = MatMul(small, plain) }"""
    scales = {"plain": 0.2, "huge": 1e4, "tiny": 1e-3}
    weights = {name: rng.normal(0, scale, (32, 32)).astype(np.float32) for name, scale in scales.items()}
    np.save(tmp_path / "x.npy", rng.normal(0, 3, (8, 32)))
    model = models.saved(tmp_path / "overflow.onnx", models.model_bytes(graph, **weights))
    flags = ["compare", model, "--input", tmp_path / "x.npy", "--device", require_device(gpu), "--precision", "f16"]

    found = report(*flags, status=1)
    assert (found["first_overflow"]["name"], found["first_departure"]["name"]) == ("node_large", "node_large")
    assert found["first_overflow"]["reference_largest"] > 65504
    advice = ferrule_command(*flags, status=1).stdout.splitlines()[-1].partition("add: ")[2]
    assert advice == "--keep-f32 'node_large' --keep-f32 'node_small'"

    cured = report(*flags, *shlex.split(advice))
    assert (cured["first_overflow"], cured["first_departure"]) == (None, None)
    assert "f16" in {node["type"] for node in cured["nodes"]}
    assert report(*flags, *shlex.split(advice), "--tolerance", "1e-6", status=1)["first_departure"]
