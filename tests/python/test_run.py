"""Loading, preparing and running from Python."""

import gc
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support import models

X = np.linspace(-1, 2, 8, dtype=np.float32).reshape(2, 4)


@pytest.fixture(scope="module")
def plan():
    return ferrule.load(models.dense()).prepare("cpu")


def check(outputs, x=X):
    np.testing.assert_allclose(np.asarray(outputs["y"]), models.dense_result(x), atol=1e-6)


def test_one_plan_serves_every_batch(device, rng):
    plan = ferrule.load(models.dense()).prepare(device, strict_device=True)
    assert plan.inputs == (ferrule.Port("x", "f32", ("batch", 4), False),)
    for batch in (1, 5, 0, 5):
        x = rng.normal(size=(batch, 4)).astype(np.float32)
        check(plan.run({"x": x}), x)


@pytest.mark.parametrize(
    "x",
    [
        X.astype(np.float64),
        X.astype(">f4"),
        X.astype(ml_dtypes.bfloat16),
        X.tolist(),
        X[::-1, ::-1],
        np.asfortranarray(X),
        np.broadcast_to(X[0], (3, 4)),
        np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(2, 4),
        np.arange(8).reshape(2, 4),
    ],
)
def test_forms_of_an_input(plan, x):
    check(plan.run({"x": x}), x)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({}, "input 'x' is missing"),
        ({"x": X, "z": X}, r"no input 'z'. The model has x: f32\[batch,4\]"),
        ([X], "must be a dict"),
        ({"x": X.T}, r"f32\[4,2\]"),
        ({"x": [[1], [1, 2]]}, "input 'x'"),
        ({"x": X * 1j}, "complex"),
    ],
)
def test_a_bad_input_leaves_the_plan_usable(plan, inputs, words):
    with pytest.raises(ferrule.InputError, match=words):
        plan.run(inputs)
    check(plan.run({"x": X}))


def test_each_failure_has_its_exception(tmp_path):
    with pytest.raises(ferrule.FileError, match="absent"):
        ferrule.load(tmp_path / "absent")
    with pytest.raises(ferrule.ModelError):
        ferrule.load(models.dense()[:40])
    with pytest.raises(ferrule.UnsupportedError, match="Unheard"):
        ferrule.load(models.model_bytes("(float[1] x) => (float[1] y) { y = Unheard(x) }"))
    model = ferrule.load(models.dense())
    with pytest.raises(ferrule.ArgumentError, match="unknown option 'speed=11'"):
        model.prepare(speed=11)
    with pytest.raises(ferrule.LimitError, match="input 'x': a rank of 9"):
        model.prepare("cpu").run({"x": np.zeros((1,) * 9, np.float32)})
    with pytest.raises(ferrule.DeviceUnavailableError):
        model.prepare("cuda:63")
    with pytest.raises(ferrule.OutOfMemoryError):
        model.prepare("reference", memory_limit=8).run({"x": X})


def test_outputs_are_filled_in_place(plan):
    wide = np.full((2, 6), -1, np.float32)
    target = wide[:, ::2]
    assert plan.run({"x": X}, out={"y": target})["y"] is target
    check({"y": target})
    assert (wide[:, 1::2] == -1).all()
    target.flags.writeable = False
    for unfit in (target, np.zeros((2, 3)), np.zeros((3, 3), np.float32)):
        with pytest.raises(ferrule.Error, match="output 'y'"):
            plan.run({"x": X}, out={"y": unfit})


def test_outputs_outlive_the_plan_and_inputs_are_let_go():
    x = X.copy()
    watched = weakref.ref(x)
    plan = ferrule.load(models.identity("float[2,4]")).prepare("cpu")
    first = plan.run({"x": x})["y"]
    x[:] = 0
    plan.run({"x": x})
    del plan, x
    gc.collect()
    assert watched() is None
    np.testing.assert_array_equal(first, X)


def test_runs_leak_no_objects(plan):
    def run_both_paths():
        for _ in range(500):
            plan.run({"x": X})
            plan.run({"x": X.astype(np.float64)})
        gc.collect()
        return sys.getallocatedblocks()

    # A leak shows in every round, and what the test runner's own threads allocate does not.
    assert np.diff([run_both_paths() for _ in range(4)]).min() < 100


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("string[2]", np.array(["a\0b", "日本"], object)),
        ("bfloat16[2]", np.array([1.5, -3], ml_dtypes.bfloat16)),
        ("uint64[1]", np.array([2**64 - 1], np.uint64)),
        ("seq(float[n])", [X[0], X[1, :2]]),
    ],
)
def test_other_kinds_of_value(declared, value):
    found = ferrule.load(models.identity(declared)).prepare("cpu").run({"x": value})["y"]
    assert repr(found) == repr(value)


def test_threads_share_a_plan(plan):
    inputs = [X[: 1 + i % 2] * (i / 200) for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: plan.run({"x": x}), inputs), strict=True):
            check(outputs, x)


def test_a_plan_pickles_as_its_source_and_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(tmp_path / "dense.onnx", models.dense())
    sources = ["dense.onnx", models.dense()]
    pickles = [pickle.dumps(ferrule.load(source).prepare("reference", symbols={"batch": 2})) for source in sources]
    monkeypatch.chdir("/")
    for plan in map(pickle.loads, pickles):
        assert plan.device == "reference"
        check(plan.run({"x": X}))
        with pytest.raises(ferrule.InputError):
            plan.run({"x": X[:1]})


def test_reports(plan):
    assert plan.model.outline("reference", symbols={"batch": 2})["flops"] == 2 * (2 * 4 * 3 + 3)
    assert [kernel["name"] for kernel in plan.profile({"x": X}, runs=1)["kernels"]] == ["node_h"]
    assert plan.compare({"x": X}, tolerance=1e-5)["first_departure"] is None


@pytest.fixture(scope="module")
def looping():
    """Multiplies `trips` times: hours, unless the run is ended."""
    graph = """(int64 trips) => (float[256,256] y) {
        y = Loop(trips, go, w) <body = trip (int64 i, bool c, float[256,256] a) => (bool d, float[256,256] b) {
            d = Identity(c)  b = MatMul(a, a) }> }"""
    contents = models.model_bytes(graph, w=np.eye(256, dtype=np.float32), go=True)
    return ferrule.load(contents).prepare("cpu", threads=1)


def test_another_thread_runs_meanwhile_and_can_cancel(looping):
    state = looping.state()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(state.run, {"trips": 2**23})
        while not future.done():
            state.cancel()
    assert isinstance(future.exception(), ferrule.CancelledError)
    assert state.run({"trips": 1})["y"].trace() == 256


INTERRUPTED = """
import ctypes, os, pickle, signal, sys, threading
signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
plan = pickle.load(sys.stdin.buffer)
if sys.argv[1] == "True":
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGINT, libc.getpid)
plan.run({"trips": 1})
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    plan.run({"trips": 2**23})
except KeyboardInterrupt:
    print(plan.run({"trips": 1})["y"].trace())
"""


@pytest.mark.parametrize("after_a_native_handler", [False, True])
def test_ctrl_c_ends_a_run(looping, after_a_native_handler):
    """OpenCL drivers that are built on LLVM install a handler of their own."""
    command = [sys.executable, "-c", INTERRUPTED, str(after_a_native_handler)]
    done = subprocess.run(command, input=pickle.dumps(looping), stdout=subprocess.PIPE, timeout=60, check=True)
    assert float(done.stdout) == 256


def test_tensors_stay_on_the_device(device):
    plan = ferrule.load(models.dense()).prepare(device)
    x = ferrule.Tensor(X, device)
    assert (x.device, x.type, x.shape) == (plan.device, "f32", (2, 4))
    outputs = plan.run({"x": x})
    assert isinstance(outputs["y"], np.ndarray if device == "cpu" else ferrule.Tensor)
    check(outputs)
    target = ferrule.Tensor(np.zeros((2, 3), np.float32), device)
    plan.run({"x": X}, out={"y": target})
    check({"y": pickle.loads(pickle.dumps(target))})


class Foreign:
    """An array of another library: it has DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_shares_host_memory(plan):
    target = np.zeros((2, 3), np.float32)
    plan.run({"x": Foreign(np.asfortranarray(X))}, out={"y": Foreign(target)})
    check({"y": target})
    tensor = ferrule.Tensor(np.zeros((2, 3), np.float32), "cpu")
    view = np.from_dlpack(tensor)
    plan.run({"x": X}, out={"y": tensor})
    del tensor
    check({"y": view})


def test_torch_tensors_pass_without_python(plan, monkeypatch):
    torch = pytest.importorskip("torch")
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch lacks DLPack's C functions")
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    wide, target = torch.zeros(4, 6), torch.zeros(3, 2).T
    x = wide[:, 1:5:2].T.copy_(torch.from_numpy(X))
    count = sys.getrefcount(x)
    assert plan.run({"x": x}, out={"y": target})["y"] is target
    check({"y": target})
    assert sys.getrefcount(x) == count
    assert plan.run({"x": torch.zeros(0, 4)})["y"].shape == (0, 3)


def test_torch_tensors_that_need_more(plan):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)
    check(plan.run({"x": x.double()}))
    with pytest.raises(BufferError, match="gradient"):
        plan.run({"x": x}, out={"y": torch.zeros(2, 3, requires_grad=True)})
    with pytest.raises(BufferError, match="layout"):
        plan.run({"x": x.to_sparse()})


@pytest.mark.parametrize(("declared", "values"), [("uint64", [5, 2**63 + 1]), ("int64", [2**53 + 1, 0.0])])
def test_a_list_keeps_its_large_integers(declared, values):
    plan = ferrule.load(models.identity(f"{declared}[2]")).prepare("cpu")
    assert plan.run({"x": values})["y"].tolist() == values
    with pytest.raises(ferrule.InputError):
        plan.run({"x": [2**63 + 1, -1]})


def test_a_loaded_model_does_not_read_its_file_again(tmp_path):
    path = models.saved(tmp_path / "model.onnx", models.identity("float[1,time]"))
    model = ferrule.load(path)
    path.unlink()
    assert (model.pulse(2).inputs[0].shape, model.inputs[0].shape) == ((1, 2), (1, "time"))


def test_a_sequence_may_hold_items_of_another_rank_each_run():
    graph = "(seq(float[]) s) => (float[] y) { y = ConcatFromSequence <axis = 0> (s) }"
    plan = ferrule.load(models.model_bytes(graph)).prepare("cpu")
    for items in ([X, X], [X[0], X[1]], [X]):
        np.testing.assert_array_equal(plan.run({"s": items})["y"], np.concatenate(items))
