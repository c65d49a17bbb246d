"""TFLite models, against NumPy and the definition of TFLite's fixed-point rounding."""

import math

import numpy as np
import pytest
from flatbuffers import flexbuffers

import ferrule
from support import graphdefs
from support.damage import damaged_copies, is_refused
from support.tflite_models import Op, Tensor, byte, constant, model_bytes

RELU6, TANH = byte(3), byte(4)


def single(name, inputs, y, options=()):
    return model_bytes((inputs[:1], [Op(name, inputs, [y], options)], [y]))


def run(contents, x, device="cpu"):
    return ferrule.load(contents).prepare(device).run({"x": x})["y"]


def rescaled(sums, factor):
    """The product with a 31-bit multiplier is rounded half up, and its shift half away from zero."""
    fraction, exponent = math.frexp(factor)
    high = (sums.astype(np.int64) * round(fraction * 2**31) + 2**30) >> 31
    return np.sign(high) * ((np.abs(high) + (1 << -exponent >> 1)) >> -exponent)


def codes(rng, shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize(("dtype", "zero", "weight_zero"), [("int8", -3, 0), ("uint8", 120, 131)])
def test_integer_convolution_is_exact(dtype, zero, weight_zero, device, rng):
    x, weights = codes(rng, (1, 5, 5, 8), dtype), codes(rng, (6, 3, 3, 8), dtype)
    scales, bias = (
        np.float32(rng.uniform(1, 2, 6 if dtype == "int8" else 1) / 512),
        np.int32(rng.integers(-999, 999, 6)),
    )
    operands = [Tensor("x", x.shape, dtype, scale=1 / 64, zero=zero), constant(weights, scale=scales, zero=weight_zero)]
    y = Tensor("y", (1, 5, 5, 6), dtype, scale=1 / 16, zero=zero)
    contents = single("CONV_2D", [*operands, constant(bias)], y, [byte(0), 1, 1, RELU6])
    padded = np.pad(x.astype(int) - zero, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    sums = np.einsum("nhwcij,oijc->onhw", windows, weights.astype(int) - weight_zero)
    steps = [rescaled(s + b, float(f) / 4) for s, b, f in zip(sums, bias, np.resize(scales, 6), strict=True)]
    np.testing.assert_array_equal(run(contents, x, device), np.clip(np.stack(steps, -1), 0, 96) + zero)
    state = ferrule.load(contents).prepare("cpu").state()
    state.run({"x": x})
    assert state.figures()["kernels"] == 1


def test_sums_of_16_bit_codes_may_pass_32_bits():
    x, weights = np.full((1, 2048), -32767, np.int16), np.full((2, 2048), 127, np.int8)
    operands = [Tensor("x", x.shape, "int16", scale=1.0), constant(weights, scale=1.0), constant(np.int64([0, 2**33]))]
    found = run(single("FULLY_CONNECTED", operands, Tensor("y", (1, 2), "int16", scale=2.0**20)), x)
    np.testing.assert_array_equal(found, np.round((x.astype(int) @ weights.T + [0, 2**33]) / 2**20))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(("name", "sign"), [("ADD", 1), ("SUB", -1)])
def test_integer_sum_is_exact_for_every_pair(name, sign, dtype, rng):
    every = np.arange(256).astype(dtype)
    for scales in ([0.375, 0.3125, 0.625], *np.float32(rng.uniform(0.05, 0.4, (6, 3))).tolist()):  # the first has ties
        zeros, common = codes(rng, 3, dtype).tolist(), 2 * max(scales[:2])
        x, y = (Tensor(n, (256, None), dtype, scale=scales[i], zero=zeros[i]) for n, i in (("x", 0), ("y", 2)))
        found = run(single(name, [x, constant(every, scale=scales[1], zero=zeros[1])], y), every[:, None])
        first, second = (rescaled((every.astype(int) - zeros[i]) << 20, scales[i] / common) for i in range(2))
        steps = rescaled(first[:, None] + sign * second, common / 2**20 / scales[2])
        np.testing.assert_array_equal(found, np.clip(steps + zeros[2], every.min(), every.max()))


def test_codes_are_padded_with_their_zero_point():
    x, y = (Tensor(name, (size,), "int8", scale=0.5, zero=7) for name, size in (("x", 1), ("y", 3)))
    assert run(single("PAD", [x, constant(np.int32([[1, 1]]))], y), np.int8([1])).tolist() == [7, 1, 7]


def test_dynamic_range_quantises_each_row(rng):
    x, weights = np.float32(rng.normal(size=(3, 40)) * [[1], [50], [0]]), codes(rng, (5, 40), "int8")
    contents = single("FULLY_CONNECTED", [Tensor("x", (None, 40)), constant(weights, scale=0.01), None], Tensor("y"))
    steps = np.maximum(np.abs(x).max(1, keepdims=True), 1e-9) / 127
    np.testing.assert_allclose(run(contents, x), np.round(x / steps) @ weights.T * steps * 0.01, rtol=1e-5)


def test_four_bit_embeddings():
    table = Tensor("table", (3, 2), "int4", np.uint8([0x21, 0x8F, 0x07]), scale=[1, 0.5, 2])
    contents = single("EMBEDDING_LOOKUP", [Tensor("x", (3,), "int32"), table], Tensor("y", (3, 2)))
    assert run(contents, np.int32([1, 2, 0])).tolist() == [[-0.5, -4], [14, 0], [1, 2]]


def sparse_model():
    """Blocks of 1 by 2, in compressed rows."""
    rows = {0: byte(1), 2: byte(1), 3: {0: np.int32([0, 1, 1, 3])}, 4: byte(3), 5: {0: np.uint8([1, 0, 1])}}
    layout = {0: np.int32([0, 1, 2]), 1: np.int32([1]), 2: [{1: 3}, rows, {1: 2}]}
    stored = Tensor("stored", (3, 4), "float16", np.float16([1, 2, 3, 4, 5, 6]), sparsity=layout)
    x, half, full, y = Tensor("x"), Tensor("half", (3, 4), "float16"), Tensor("full", (3, 4)), Tensor("y", (3, 4))
    return model_bytes(
        ([x], [Op("DENSIFY", [stored], [half]), Op("DEQUANTIZE", [half], [full]), Op("MUL", [x, full], [y])], [y])
    )


def test_sparse_half_precision_weights():
    assert run(sparse_model(), np.float32(1)).tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]


def looping_model():
    """Doubles x until it is at least 100 if it is positive, and otherwise negates it."""
    x, y, flag = Tensor("x"), Tensor("y"), Tensor("flag", dtype="bool")
    return model_bytes(
        ([x], [Op("LESS", [constant(np.float32(0)), x], [flag]), Op("IF", [flag, x], [y], [1, 2])], [y]),
        ([x], [Op("WHILE", [x], [y], [3, 4])], [y]),
        ([x], [Op("NEG", [x], [y])], [y]),
        ([x], [Op("LESS", [x, constant(np.float32(100))], [flag])], [flag]),
        ([x], [Op("ADD", [x, x], [y])], [y]),
        signatures=["whole", "double", "negate"],
    )


def test_subgraphs():
    assert [run(looping_model(), np.float32(x)) for x in (3, 500, -2)] == [192, 500, 2]


def test_a_signature_picks_its_subgraph_and_names():
    assert ferrule.load(looping_model(), signature="negate").prepare("cpu").run({"in0": np.float32(3)}) == {"out0": -3}
    with pytest.raises(ferrule.InputError, match="whole, double, negate"):
        ferrule.load(looping_model(), signature="other")


def counting_model():
    x, y, total, handle = Tensor("x"), Tensor("y"), Tensor("total"), Tensor("handle", dtype="resource")
    find = Op("VAR_HANDLE", [], [handle], ["", "total"])
    add = [Op("READ_VARIABLE", [handle], [total]), Op("ADD", [total, x], [y]), Op("ASSIGN_VARIABLE", [handle, y], [])]
    start = Op("ASSIGN_VARIABLE", [handle, constant(np.float32(10))], [])
    return model_bytes(([x], [Op("CALL_ONCE", [], [], [1]), find, *add], [y]), ([], [find, start], []))


def test_variables_are_kept_in_the_state():
    state = ferrule.load(counting_model()).prepare("cpu").state()
    assert [state.run({"x": np.float32(x)})["y"] for x in (1, 2, 3)] == [11, 13, 16]
    state.reset()
    assert state.run({"x": np.float32(1)})["y"] == 11


def normal(rng, *shapes):
    return [np.float32(rng.normal(size=shape)) for shape in shapes]


def test_lstm_with_coupled_gates_peepholes_and_projection(rng):
    runs, w, r, peep, bias, projection = normal(rng, (2, 2, 3, 5), (3, 4, 5), (3, 4, 3), (2, 4), (3, 4), (3, 4))
    operands = [
        Tensor("x", runs.shape[1:]),
        *(t for group in (w, r, peep, bias) for t in (None, *map(constant, group))),
    ]
    operands += [constant(projection), None, Tensor("h", (2, 3), variable=True), Tensor("c", (2, 4), variable=True)]
    contents = single("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, Tensor("y", (2, 3, 3)), [TANH, 0.8])
    state, hidden, cell = ferrule.load(contents).prepare("cpu").state(), np.zeros((2, 3)), np.zeros((2, 4))
    for x in runs:
        found = state.run({"x": x})["y"]
        for step in range(3):
            forget, fresh, out = x[:, step] @ w.transpose(0, 2, 1) + hidden @ r.transpose(0, 2, 1) + bias[:, None]
            keep = 1 / (1 + np.exp(-forget - cell * peep[0]))
            cell = np.clip(keep * cell + (1 - keep) * np.tanh(fresh), -0.8, 0.8)
            hidden = (np.tanh(cell) / (1 + np.exp(-out - cell * peep[1]))) @ projection.T
            np.testing.assert_allclose(found[:, step], hidden, atol=1e-5)


def test_rnn_and_svdf_remember(rng):
    runs, w, r, bias = normal(rng, (5, 1, 3), (4, 3), (4, 4), 4)
    x, y = Tensor("x", (1, 3)), Tensor("y")
    rnn = single("RNN", [x, *map(constant, (w, r, bias)), Tensor("h", (1, 4), variable=True)], y, [TANH])
    svdf = single("SVDF", [x, *map(constant, (w, r, bias[:2])), Tensor("past", (1, 16), variable=True)], y, [2])
    states, hidden, past = (
        [ferrule.load(c).prepare("cpu").state() for c in (rnn, svdf)],
        np.zeros((1, 4)),
        np.zeros((4, 4)),
    )
    for row in runs:
        hidden, past = np.tanh(row @ w.T + hidden @ r.T + bias), np.hstack([past[:, 1:], w @ row.T])
        for state, expected in zip(states, (hidden, (past * r).reshape(1, 2, 8).sum(2) + bias[:2]), strict=True):
            np.testing.assert_allclose(state.run({"x": row})["y"], expected, atol=1e-5)


def detector(regular=False):
    anchors = np.float32([[0.5, 0.5, 0.2, 0.2], [0.51, 0.5, 0.2, 0.2], [0.1, 0.1, 0.2, 0.2]])
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "use_regular_nms": regular}
    options |= {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 1.0 for axis in "yxhw"}
    x, outputs = Tensor("x", (1, 3, 3)), [Tensor(name) for name in ("boxes", "classes", "scores", "count")]
    operands = [constant(np.zeros((1, 3, 4), np.float32)), x, constant(anchors)]
    return model_bytes(
        ([x], [Op("TFLite_Detection_PostProcess", operands, outputs, bytes(flexbuffers.Dumps(options)))], outputs)
    )


@pytest.mark.parametrize(
    ("regular", "scores", "classes"), [(False, [0.75, 0.25, 0], [0, 1, 0]), (True, [0.75, 0.5, 0.25], [0, 1, 1])]
)
def test_detections(regular, scores, classes):
    found = (
        ferrule.load(detector(regular))
        .prepare("cpu")
        .run({"x": np.float32([[[1, 0.75, 0], [1, 0, 0.5], [1, 0, 0.25]]])})
    )
    assert [found[name][0].tolist() for name in ("scores", "classes", "count")] == [scores, classes, 2 + regular]
    np.testing.assert_allclose(found["boxes"][0, 0], [0.4, 0.4, 0.6, 0.6], atol=1e-6)


def test_a_flex_operator_is_tensorflows():
    definition = graphdefs.node("", "LeakyRelu", alpha=0.5)
    contents = single("FlexLeakyRelu", [Tensor("x")], Tensor("y"), bytes(flexbuffers.Dumps(["LeakyRelu", definition])))
    assert run(contents, np.float32(-3)) == -1.5


def test_unsupported_operators_are_listed_unless_pruned():
    x, a, b, y = map(Tensor, "xaby")
    contents = model_bytes(([x], [Op("LSH_PROJECTION", [x], [a]), Op("NEG", [a], [b]), Op("Mine", [b], [y])], [y]))
    with pytest.raises(ferrule.UnsupportedError, match=r"Mine \(node 'y'\), LSH_PROJECTION .*builtin operators only"):
        ferrule.load(contents)
    assert ferrule.load(contents, feed=["a"], select=["b"]).prepare("cpu").run({"a": np.float32(2)}) == {"b": -2}


@pytest.mark.parametrize("make", [sparse_model, looping_model, counting_model, detector])
def test_damage_is_survived(make, rng):
    assert sum(map(is_refused, damaged_copies(make(), rng)))


def test_codes_of_32_bits_keep_their_scale():
    narrow, wide = Tensor("x", (1, 2), "int8", scale=0.1), Tensor("y", (1, 2), "int32", scale=0.01)
    assert run(single("QUANTIZE", [narrow], wide), np.int8([[5, -30]])).tolist() == [[50, -300]]
    doubling = constant(np.int8([[20, 0], [0, 20]]), scale=0.1)
    assert run(single("BATCH_MATMUL", [narrow, doubling], wide), np.int8([[5, -30]])).tolist() == [[100, -600]]
    narrow.name, wide.name = "y", "x"
    assert run(single("QUANTIZE", [wide], narrow), np.int32([[50, -300]])).tolist() == [[5, -30]]


def test_a_scalar_into_a_dynamic_range_product_is_refused():
    weights = constant(np.ones((1, 1), np.int8), scale=0.5)
    with pytest.raises(ferrule.Error):
        run(single("BATCH_MATMUL", [Tensor("x"), weights], Tensor("y")), np.float32(1))
