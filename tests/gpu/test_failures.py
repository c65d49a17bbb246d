"""A GPU fails as the host does, and never in silence."""

import os
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import ferrule
from support.harness import BUILD, COMMAND, require_device

HEADER = '<ir_version: 10, opset_import: ["": 18]>'
LOOKUP = "g (float[4,4] x, int64[2,2] i) => (y) { e = %s  y = Softmax(e) }"
INDEXING = ["Gather(x, i)", "GatherElements(x, i)", "GatherND(x, i)", "ScatterElements(x, i, u)", "ScatterND(x, i, v)"]
UPDATES = "u = Constant<value = float[2,2] {1, 2, 3, 4}>() v = Constant<value = float[2] {5, 6}>() e ="


def serialized(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


@pytest.fixture(params=["opencl", "cuda", "metal"])
def gpu(request):
    return require_device(request.param)


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "lookup.onnx"
    path.write_bytes(serialized(LOOKUP % INDEXING[0]))
    return path


@pytest.mark.parametrize("call", INDEXING)
def test_a_bad_index_gives_the_hosts_error_and_spoils_no_later_run(gpu, call, rng):
    model = ferrule.load(serialized((LOOKUP % call).replace("e =", UPDATES)))
    plan, host = model.prepare(gpu, strict_device=True), model.prepare("reference")
    good = {"x": rng.standard_normal((4, 4), np.float32), "i": np.array([[0, -1], [2, 1]])}
    for index in (4, -5, 2**40):  # launched, then recorded, then replayed
        bad = {**good, "i": np.array([[0, 1], [index, 1]])}
        with pytest.raises(ferrule.InputError) as expected:
            host.run(bad)
        with pytest.raises(ferrule.InputError) as found:
            plan.run(bad, on_device=index < 0)
        assert str(found.value) == str(expected.value)
        np.testing.assert_allclose(plan.run(good)["y"], host.run(good)["y"], rtol=1e-5)


FORKING = """
import os, signal, sys, warnings
import ferrule, numpy as np
model, feed = ferrule.load(sys.argv[1]), {"x": np.ones((4, 4), np.float32), "i": np.zeros((2, 2), np.int64)}
plan = model.prepare(sys.argv[2])
state = plan.state()
kept = state.run(feed, on_device=True)["y"]
if not (child := os.fork()):
    signal.alarm(60)
    for use in (lambda: state.run(feed), state.wait, plan.state, kept.numpy, lambda: model.prepare(sys.argv[2])):
        try:
            use()
        except ferrule.Error as error:
            print("forked" in str(error), flush=True)
    del kept, state, plan
    print(model.prepare("cpu").run(feed)["y"].max(), flush=True)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
print(state.run(feed)["y"].max())
"""


def python(*words, **variables):
    command = [sys.executable, *map(str, words)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)


def test_a_forked_child_gets_errors_and_the_parent_goes_on(gpu, model_file):
    assert python("-c", FORKING, model_file, gpu).stdout.split() == [*["True"] * 5, "0.25", "0.25"]


@pytest.fixture
def old_card():
    """The environment of a machine whose NVIDIA card is too old, and that has no OpenCL."""
    folder = BUILD / "simulator" / "cuda"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the simulated CUDA driver is not built")
    return {"LD_LIBRARY_PATH": str(folder), "SIMULATED_ARCHITECTURE": "35", "OCL_ICD_VENDORS": str(folder)}


def test_python_says_once_why_auto_passed_over_a_gpu(old_card, model_file):
    script = """import ferrule, sys
for name in "auto", "auto", "cpu":
    print(ferrule.load(sys.argv[1]).prepare(name).fallback)"""
    done = python("-W", "always", "-c", script, model_file, **old_card)
    reason = "running on cpu: cuda cannot be used: this card (sm_35) is too old for CUDA 12"
    assert done.stdout.splitlines() == [reason, reason, "None"]
    assert done.stderr.count(reason) == 1


def test_the_command_says_once_why_auto_passed_over_a_gpu(old_card, model_file):
    command = [COMMAND, "bench", model_file]
    done = subprocess.run(command, env=os.environ | old_card, capture_output=True, text=True, check=True)
    assert done.stderr.count("running on cpu: cuda cannot be used") == 1
