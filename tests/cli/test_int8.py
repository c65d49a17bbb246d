"""Quantising to int8, from Python and by the command. NumPy and ONNX Runtime's float results are the oracles."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ferrule
from support.harness import ferrule_command
from support.onnx_models import normal, parsed, run_peer

NETWORK = """g (float[BATCH,3,12,12] x) => (float[BATCH,16] y) {
    [stem] a = Conv<pads=[1,1,1,1]>(x, w0)  b = Relu(a)
    [wide] c = Conv<pads=[1,1,1,1]>(b, w1, bias)  d = Relu(c)
    [grouped] e = Conv<pads=[1,1,1,1], group=4>(d, w2)  f = Add(e, b)  h = Relu(f)
    [depthwise] i = Conv<group=32, strides=[2,2]>(h, w3)  j = GlobalAveragePool(i)  k = Flatten(j)
    [head] y = MatMul(k, w4)
}"""
SHAPES = {
    "w0": (32, 3, 3, 3),
    "w1": (32, 32, 3, 3),
    "w2": (32, 8, 3, 3),
    "w3": (32, 1, 3, 3),
    "w4": (32, 16),
    "bias": (32,),
}


def with_weights(text, **weights):
    model = parsed(text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def network(rng, batch="n", **replaced):
    weights = {name: normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in SHAPES.items()}
    return with_weights(NETWORK.replace("BATCH", batch), **weights | replaced)


def product(w, kind="float"):
    return with_weights(
        f"g ({kind}[n,t,{len(w)}] x) => ({kind}[n,t,{w.shape[1]}] y) {{ [only] y = MatMul(x, w) }}", w=w
    )


def loaded(model):
    return ferrule.load(model.SerializeToString())


def result(model, x, device="cpu", **options):
    return model.prepare(device, **options).run({"x": x})["y"]


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def rounded(x, axis):
    scale = np.maximum(abs(x).max(axis, keepdims=True) / 127, 1e-30)
    return np.rint(x / scale).astype(np.float64) * scale


def test_dynamic_int8_has_a_scale_for_each_row_and_column(device, rng):
    def on_grid(*shape):  # far from the ties, which two ways of dividing may round apart
        values = rng.integers(-100, 100, shape) + rng.uniform(-0.4, 0.4, shape)
        values[..., 0] = 127
        return (values * 10 ** rng.uniform(-3, 3, (*shape[:-1], 1))).astype(np.float32)

    w, x = on_grid(24, 70).T, on_grid(2, 5, 70)
    x[1, 2] = 0
    found = result(loaded(product(w)), x, device, quantize="int8")
    np.testing.assert_allclose(found, rounded(x, -1) @ rounded(w, 0), rtol=1e-5)


def test_a_bad_row_spoils_no_other(rng):
    model, x = loaded(product(normal(rng, 32, 16))), normal(rng, 1, 4, 32)
    clean = result(model, x, quantize="int8")
    x[0, 1, 3], x[0, 2, 0] = np.nan, np.inf
    found = result(model, x, quantize="int8")
    np.testing.assert_array_equal(found[0, [0, 3]], clean[0, [0, 3]])
    assert not np.isfinite(found[0, 1:3]).any()


def test_halves_keep_their_type(rng):
    w, x = normal(rng, 64, 16).astype(np.float16), normal(rng, 8, 3, 64).astype(np.float16)
    model = loaded(product(w, "float16"))
    for found in (result(model, x, quantize="int8"), result(model.calibrate({"x": x}), x)):
        assert found.dtype == np.float16
        assert 2e-3 < distance(found, x.astype(np.float64) @ w) < 2e-2


def test_a_calibrated_network_is_close_on_other_inputs_and_reports_its_error(device, rng):
    model, samples, others = network(rng), normal(rng, 16, 3, 12, 12), normal(rng, 5, 3, 12, 12)
    quantized = loaded(model).calibrate({"x": samples})
    assert 1e-4 < distance(result(quantized, others, device), run_peer(model, {"x": others})[0]) < 2e-2
    error = distance(result(quantized, samples), run_peer(model, {"x": samples})[0])
    assert quantized.calibration["outputs"] == [{"name": "y", "error": pytest.approx(error, rel=0.02)}]
    assert sorted(name for cause in quantized.calibration["causes"] for name in cause["nodes"]) == [
        "depthwise",
        "grouped",
        "head",
        "wide",
    ]


def test_the_average_error_of_the_weights_is_taken_out(rng):
    text = "g (float[n,16,6,6] x) => (float[n,8,4,4] y) { y = Conv<group=2>(x, w) }"
    w = normal(rng, 8, 8, 3, 3)
    w[:, 0, 0, 0] = 60  # which makes the other weights' steps coarse
    x = normal(rng, 32, 16, 6, 6) * 0.1 + rng.uniform(0, 9, (16, 1, 1)).astype(np.float32)
    x[:, [0, 8]] = 0
    expected = run_peer(with_weights(text, w=w), {"x": x})[0]
    plain = run_peer(with_weights(text, w=rounded(w, (1, 2, 3)).astype(np.float32)), {"x": x})[0]
    assert (
        distance(result(loaded(with_weights(text, w=w)).calibrate({"x": x}), x), expected)
        < distance(plain, expected) / 10
    )


def test_a_product_with_outlying_rows_stays_dynamic(rng):
    model, x = loaded(product(normal(rng, 32, 16))), normal(rng, 4, 50, 32)
    assert model.calibrate({"x": x}).calibration["static_layers"] == 1
    x[:, 0] *= 100
    assert model.calibrate({"x": x}).calibration["dynamic_layers"] == 1


def test_the_layer_to_blame_is_found_among_many_and_can_stay_in_float(rng):
    weights = {f"w{i}": np.linalg.qr(normal(rng, 32, 32))[0] for i in range(70)}
    weights["w40"][:, 0], weights["w41"][0] = 0, 50  # weights that meet only zeros, and coarsen the others' steps
    layers = " ".join(f"[layer{i}] x{i + 1} = MatMul(x{i}, w{i})" for i in range(70))
    model = loaded(with_weights(f"g (float[n,32] x0) => (float[n,32] x70) {{ {layers} }}", **weights))
    samples = {"x0": normal(rng, 8, 32)}
    report = model.calibrate(samples).calibration
    assert report["causes"][0]["nodes"] == ["layer41"]
    assert sum(len(cause["nodes"]) for cause in report["causes"]) == 70
    assert (
        model.calibrate(samples, keep_f32=["layer41"]).calibration["outputs"][0]["error"]
        < report["outputs"][0]["error"] / 3
    )


@pytest.mark.parametrize(
    ("batch", "shape", "runs"), [("n", (6,), 6), ("2", (6,), 3), ("2", (3, 2), 3), ("n", (2, 3), 2)]
)
def test_samples_lie_along_the_first_axis(batch, shape, runs, rng):
    assert loaded(network(rng, batch)).calibrate({"x": normal(rng, *shape, 3, 12, 12)}).calibration["samples"] == runs


def test_lengths_are_cut_with_their_batch_and_a_setting_serves_every_sample(rng):
    text = """g (float[n,32] x, float[n] k, float s) => (float[n,16] y, float[n] z) {
        h = MatMul(x, w)  y = Mul(h, s)  z = Mul(k, s) }"""
    model = loaded(with_weights(text, w=normal(rng, 32, 16)))
    assert model.calibrate({"x": normal(rng, 5, 32), "k": normal(rng, 5), "s": 2.0}).calibration["samples"] == 5
    with pytest.raises(ferrule.InputError, match="input 's' has 3 samples"):
        model.calibrate({"x": normal(rng, 5, 32), "k": normal(rng, 5), "s": normal(rng, 3)})


def test_bad_requests_are_refused_by_name(rng):
    model, x = loaded(network(rng)), normal(rng, 2, 3, 12, 12)
    for samples, message in [
        ({}, "no samples of input 'x'"),
        ({"x": x[:0]}, "no samples"),
        ({"x": x[:, :2]}, "sample 0"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            model.calibrate(samples)
    with pytest.raises(ferrule.ArgumentError, match="'absent'"):
        model.calibrate({"x": x}, keep_f32=["absent"])
    with pytest.raises(ferrule.Error, match="no float product"):
        loaded(parsed("g (float[n] x) => (float[n] y) { y = Relu(x) }")).calibrate({"x": [1.0]})
    with pytest.raises(ferrule.Error, match=r"'only'.*infinite"):
        loaded(product(np.full((32, 16), np.inf, np.float32))).prepare("cpu", quantize="int8")


def test_samples_that_show_no_range_clip_nothing(rng):
    model, x = network(rng), normal(rng, 2, 3, 12, 12)
    quantized = loaded(model).calibrate({"x": np.full_like(x, np.nan)})
    assert distance(result(quantized, x), run_peer(model, {"x": x})[0]) < 2e-2


def test_a_calibrated_model_pickles_with_its_properties(rng):
    model, x = network(rng), normal(rng, 4, 3, 12, 12)
    onnx.helper.set_model_props(model, {"labels": "a b"})
    quantized = loaded(model).calibrate({"x": x})
    again = pickle.loads(pickle.dumps(quantized))
    assert again.properties["labels"] == "a b"
    np.testing.assert_allclose(result(again, x), result(quantized, x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("flags", [["--calibrate", "x.npz", "--keep-f32", "grouped"], []])
def test_the_command_saves_what_it_would_run(flags, rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(rng), "m.onnx")
    np.savez("x.npz", x=normal(rng, 4, 3, 12, 12).astype(np.float64))
    said = ferrule_command("convert", "m.onnx", "m.nnef.tar", "--quantize", "int8", *flags).stderr
    assert ("3 static and 0 dynamic layers" in said and "%  wide\n" in said) == bool(flags)
    ferrule_command(
        "run", "m.onnx", "--quantize", "int8", *flags, "--inputs", "x.npz", "--output", "y.npz", "--device", "cpu"
    )
    ferrule_command("run", "m.nnef.tar", "--inputs", "x.npz", "--expect", "y.npz", "--device", "cpu")
    listing = ferrule_command("profile", "m.nnef.tar", "--inputs", "x.npz", "--device", "cpu").stdout
    assert listing.count(" i8[32,") == (3 if flags else 1)


def test_the_command_neither_mixes_kinds_nor_writes_over_its_samples(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(rng), "m.onnx")
    np.savez("x.npz", x=normal(rng, 1, 3, 12, 12))
    assert (
        "is for --quantize int8"
        in ferrule_command("run", "m.onnx", "--quantize=q8_0", "--calibrate=x.npz", status=2).stderr
    )
    assert (
        "will not write over"
        in ferrule_command("run", "m.onnx", "--calibrate=x.npz", "--output=x.npz", status=2).stderr
    )
