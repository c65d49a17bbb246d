"""Streaming through the command and Python."""

import pickle
import subprocess
import sys
import wave

import numpy as np
import pytest

import ferrule
from support import models
from support.harness import ROOT, SHARED, ferrule_command, sample
from support.tflite_models import Op, Tensor, byte, constant, model_bytes

TAPS = np.array([0.25, 0.5, -0.125, 0.375], np.float32)
CASES = sorted((SHARED / "cases" / "nnef").glob("tract-pulse-*"))


def filter_model():
    """Two taps of the past and one of the future, times a gain that has no time axis."""
    graph = """(float[batch,1,S] x, float[1] gain) => (float[batch,1,S] y) {
        filtered = Conv<pads=[2,1]>(x, taps)  y = Mul(filtered, gain) }"""
    return models.model_bytes(graph, taps=TAPS.reshape(1, 1, -1))


def filtered(x):
    return np.apply_along_axis(lambda row: np.correlate(np.pad(row, (2, 1)), TAPS), -1, x)


def whole_stream(plan, inputs):
    stream = plan.stream()
    stream.push(inputs)
    stream.flush()
    return stream.pull()


def test_frames_come_as_soon_as_they_can(rng):
    stream = ferrule.load(filter_model()).pulse(4).prepare("cpu").stream()
    assert (stream.axes, stream.delays) == ({"y": 2}, {"y": 1})
    x = rng.normal(size=(2, 1, 10))
    stream.push({"x": x[..., :3], "gain": [2]})
    assert stream.pull()["y"].shape == (2, 1, 0)
    stream.push({"x": x[..., 3:]})
    np.testing.assert_allclose(stream.pull()["y"], 2 * filtered(x)[..., :7], atol=1e-6)
    with pytest.raises(ferrule.InputError, match="'gain' has no time axis"):
        stream.push({"gain": [3]})
    stream.flush()
    np.testing.assert_allclose(stream.pull()["y"], 2 * filtered(x)[..., 7:], atol=1e-6)


def test_streams_share_a_plan_and_rows_restart_alone(rng):
    plan = pickle.loads(pickle.dumps(ferrule.load(filter_model()).pulse(4).prepare("cpu")))
    first, second, x = plan.stream(), plan.stream(), rng.normal(size=(2, 1, 16))
    for stream in (first, second):
        stream.push({"x": x[..., :8], "gain": [1]})
    second.reset(row=1)
    for stream in (first, second):
        stream.push({"x": x[..., 8:]})
        stream.flush()
    np.testing.assert_allclose(first.pull()["y"], filtered(x), atol=1e-6)
    y = second.pull()["y"]
    np.testing.assert_allclose(y[0], filtered(x[0]), atol=1e-6)
    np.testing.assert_allclose(y[1, :, 8:], filtered(x[1, :, 8:]), atol=1e-6)


def test_the_command_streams_and_saves_a_pulsed_model(tmp_path, rng):
    model, x = models.saved(tmp_path / "filter.onnx", filter_model()), rng.normal(size=(2, 1, 11)).astype(np.float32)
    np.savez(tmp_path / "x.npz", x=x, gain=np.ones(1, np.float32))
    np.savez(tmp_path / "y.npz", y=filtered(x))
    files = ("--inputs", tmp_path / "x.npz", "--expect", tmp_path / "y.npz", "--device", "cpu")
    ferrule_command("run", model, "--pulse", "S=3", "--set", "batch=2", *files)
    ferrule_command("convert", model, tmp_path / "pulsed.nnef.tgz", "--pulse", 3)
    ferrule_command("run", tmp_path / "pulsed.nnef.tgz", "--pulse", 3, *files)
    assert "pulse of 3" in ferrule_command("run", tmp_path / "pulsed.nnef.tgz", "--pulse", 4, *files, status=2).stderr
    assert "batch, S" in ferrule_command("run", model, "--pulse", "time=4", *files, status=2).stderr
    assert "x [1,1,8]" in ferrule_command("bench", model, "--pulse", 8, "--seconds", 0.01, "--device", "cpu").stdout


def test_only_a_pulsed_plan_streams():
    with pytest.raises(ferrule.ArgumentError, match="not pulsed"):
        ferrule.load(filter_model()).prepare("cpu").stream()


def test_the_wav_example(tmp_path, rng):
    graph = "(float[1,1,S] x) => (float[1,1,S] y) { y = Conv<pads=[2,1]>(x, taps) }"
    model = models.saved(tmp_path / "filter.onnx", models.model_bytes(graph, taps=TAPS.reshape(1, 1, -1)))
    samples = rng.integers(-20000, 20000, 1000, np.int16)
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    subprocess.check_call([sys.executable, ROOT / "examples/stream_wav.py", model, "in.wav", "y.npy"], cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy")[0, 0], filtered(samples / 32768), atol=1e-6)


@pytest.mark.parametrize("pulse", [2, 4])
@pytest.mark.parametrize("case", sample(CASES, 3), ids=lambda case: case.name)
def test_masked_attention_streams_as_the_whole_sequence_runs(case, pulse, rng, tmp_path):
    model = ferrule.load(case / "model.nnef")
    files = ("--inputs", case / "inputs.npz", "--expect", case / "outputs.npz")
    ferrule_command("convert", case / "model.nnef", tmp_path / "pulsed.nnef.tar", "--pulse", pulse)
    ferrule_command("run", tmp_path / "pulsed.nnef.tar", "--pulse", pulse, "--device", "cpu", *files)
    whole, pulsed = model.prepare("reference"), model.pulse(pulse).prepare("cpu")
    for length in (2, 38, 100):
        inputs = {
            port.name: np.ones(length, bool) if port.type == "bool" else rng.normal(size=(length, 4))
            for port in model.inputs
        }
        np.testing.assert_allclose(whole_stream(pulsed, inputs)["output"], whole.run(inputs)["output"], atol=1e-4)


def test_a_share_of_the_length_is_refused():
    graph = """(float[1,2,S] x) => (float[1,2,S] y) { shape = Shape <start = 2> (x) n = Squeeze(shape)
        at = Range(zero, n, one) thrice = Mul(n, three) end = Div(thrice, four)
        c = Less(at, end) y = Where(c, x, fill) }"""
    model = ferrule.load(models.model_bytes(graph, zero=0, one=1, three=3, four=4, fill=np.float32(0)))
    with pytest.raises(ferrule.UnsupportedError, match="length of the whole sequence"):
        model.pulse(4)


def test_a_transposed_convolution_of_codes_pads_with_their_zero(rng):
    x, y = Tensor("x", (1, None, 1, 2), "int8", scale=0.05, zero=-60), Tensor("y", (1, None, 1, 2), "int8", scale=0.2)
    shape, doubled = Tensor("shape", (4,), "int32"), Tensor("doubled", (4,), "int32")
    weights = constant(rng.integers(-100, 100, (2, 4, 1, 2), np.int8), scale=0.02)
    ops = [
        Op("SHAPE", [x], [shape], [byte(2)]),
        Op("MUL", [shape, constant(np.int32([1, 2, 1, 1]))], [doubled]),
        Op("TRANSPOSE_CONV", [doubled, weights, x], [y], [byte(0), 1, 2]),
    ]
    model, feed = ferrule.load(model_bytes(([x], ops, [y]))), {"x": rng.integers(-100, 0, (1, 8, 1, 2), np.int8)}
    found = whole_stream(model.pulse(2).prepare("cpu"), feed)
    np.testing.assert_array_equal(found["y"], model.prepare("reference").run(feed)["y"])
