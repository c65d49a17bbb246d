"""ONNX's own back-end suite, through ferrule.backend. suite_exceptions.txt lists the cases that do not pass."""

import fnmatch

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import ferrule
import ferrule.backend
from support import onnx_suite
from support.harness import require_device, sample
from support.onnx_models import run_peer

CASES = onnx_suite.case_names()
REFERENCE_ORACLES = {"fused": lambda model, feed: ReferenceEvaluator(model).run(None, feed), "rounded": run_peer}


def check_case(name: str, device: str, **options: object) -> None:
    model, verdict = onnx_suite.load_model(name), onnx_suite.verdict_on(name)
    if verdict == "refused":
        with pytest.raises(ferrule.UnsupportedError, match=r"unsupported operator|block format"):
            ferrule.backend.prepare(model, device)
        return
    prepared = ferrule.backend.prepare(model, device, **options)
    for inputs, expected in onnx_suite.data_sets(name, model):
        found = prepared.run(inputs)
        if verdict == "random":
            assert [(y.dtype, y.shape) for y in found] == [(y.dtype, y.shape) for y in expected]
        elif verdict in REFERENCE_ORACLES and device == "reference":
            feed = {port.name: value for port, value in zip(model.graph.input, inputs, strict=True)}
            onnx_suite.assert_agrees(found, REFERENCE_ORACLES[verdict](model, feed))
        else:
            onnx_suite.assert_agrees(found, expected, *onnx_suite.tolerances(name))


def run_on_gpu(name: str, device: str) -> bool:
    """Returns whether the case passes with nothing left on the host. Otherwise it must pass with the host's help."""
    try:
        check_case(name, device, strict_device=True)
    except ferrule.UnsupportedError:
        check_case(name, device)
        return False
    return onnx_suite.verdict_on(name) is None


@pytest.mark.parametrize("name", CASES)
def test_on_cpu(name):
    check_case(name, "cpu")


@pytest.mark.parametrize("name", sample(CASES, 200))
def test_on_reference(name):
    check_case(name, "reference")


@pytest.mark.parametrize("name", sample(CASES, 25))
@pytest.mark.parametrize("gpu", ["opencl", "cuda", "metal"])
def test_on_gpu(gpu, name):
    run_on_gpu(name, require_device(gpu))


@pytest.mark.full
@pytest.mark.parametrize("gpu", ["opencl", "cuda", "metal"])
def test_most_cases_run_wholly_on_a_gpu(gpu):
    """Their kernels are in the cache by now."""
    assert sum(run_on_gpu(name, require_device(gpu)) for name in CASES) >= 0.8 * len(CASES)


@pytest.mark.parametrize("path", sorted((onnx_suite.FOLDER / "light").glob("*.onnx")), ids=lambda path: path.stem)
@pytest.mark.full
def test_classic_networks_with_constant_weights(path):
    model = ferrule.load(path)
    feed = {port.name: np.ones(port.shape, np.float32) for port in model.inputs if not port.optional}
    onnx_suite.assert_agrees(list(model.prepare("cpu").run(feed).values()), run_peer(onnx.load(path), feed))


def test_the_exceptions_are_few_and_all_exist():
    nodes = [name for name in CASES if name.startswith("node/")]
    assert sum(onnx_suite.verdict_on(name) in (None, "wrapped", *REFERENCE_ORACLES) for name in nodes) >= 0.98 * len(
        nodes
    )
    assert not any(onnx_suite.verdict_on(name) for name in CASES if name.startswith("pytorch-"))
    assert all(fnmatch.filter(CASES, pattern) for pattern, _ in onnx_suite.exceptions())


def test_the_back_end_interface():
    x = np.array([[-1, 2]], np.float32)
    outputs = ferrule.backend.run_node(onnx.helper.make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(1)])
    assert outputs["y"].tolist() == outputs[0].tolist() == [[-1, 1]]
    model = onnx_suite.load_model("node/test_relu_expanded_ver18")
    x = np.full((3, 4, 5), -1, np.float32)
    assert not any(ferrule.backend.run_model(model, inputs)[0].any() for inputs in (x, [x], {"x": x}))
    with pytest.raises(ferrule.InputError, match="takes 1 inputs, not 2"):
        ferrule.backend.run_model(model, [x, x])
    assert ferrule.backend.supports_device("CPU")
    assert not ferrule.backend.supports_device("CUDA:99")
