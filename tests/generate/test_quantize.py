"""quantize=q4_0, against the float model with its weights rounded by NumPy."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import ferrule
from support.harness import ferrule_command
from support.llama import ExplicitPast, Llama
from support.q4_0 import rounded

PROMPT = [3, 1, 4, 1, 5, 9]


def logits_of(model, device="cpu", **options):
    generator = model.decoder(64).prepare(device, **options).generator()
    generator.append(PROMPT)
    return generator.logits()[0]


@pytest.fixture(scope="module")
def expected(llama):
    model = onnx.load(llama)
    matrices = {node.input[1] for node in model.graph.node if node.op_type == "MatMul"}
    for weight in model.graph.initializer:
        array = numpy_helper.to_array(weight)
        if weight.name in matrices:
            weight.CopyFrom(numpy_helper.from_array(rounded(array.T).T, weight.name))
        elif array.shape == (300, 64):
            weight.CopyFrom(numpy_helper.from_array(rounded(array), weight.name))
    return ExplicitPast(onnxruntime.InferenceSession(model.SerializeToString())).feed(PROMPT)[-1]


def test_matrices_and_the_token_table_are_rounded(llama, expected, quick_device):
    np.testing.assert_allclose(logits_of(ferrule.load(llama), quick_device, quantize="q4_0"), expected, atol=1e-4)


def test_activations_are_rounded_only_on_request(llama, expected):
    assert 1e-3 < np.abs(logits_of(ferrule.load(llama), quantize="q4_0_int8") - expected).max() < 0.15


def test_convert_saves_the_codes(llama, expected, tmp_path):
    small, large = tmp_path / "q4.nnef.tar", tmp_path / "f32.nnef.tar"
    ferrule_command("convert", llama, small, "--quantize", "q4_0")
    ferrule_command("convert", llama, large)
    assert b"ferrule_block" not in small.read_bytes()
    assert small.stat().st_size < large.stat().st_size / 2
    np.testing.assert_allclose(logits_of(ferrule.load(small)), expected, atol=1e-4)


def test_a_depth_that_fills_no_blocks_stays_float(tmp_path):
    model = ferrule.load(Llama(layers=1, hidden=40).save(tmp_path / "model.onnx"))
    assert [node["op"] for node in model.outline("cpu", quantize="q4_0")["nodes"]].count("matmul") == 1


@pytest.mark.parametrize("weight", [1e7, np.inf, np.nan])
def test_a_weight_out_of_range_is_refused(llama, weight):
    model = onnx.load(llama)
    last = model.graph.initializer[-1]
    array = numpy_helper.to_array(last).copy()
    array[3, 3] = weight
    last.CopyFrom(numpy_helper.from_array(array, last.name))
    with pytest.raises(ferrule.UnsupportedError, match="q4_0 cannot hold"):
        ferrule.load(model.SerializeToString()).prepare("cpu", quantize="q4_0")
