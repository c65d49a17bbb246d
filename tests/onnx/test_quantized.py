"""Quantised operators, and whole models in each form that ONNX Runtime's quantiser writes."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import ferrule
from support.onnx_models import Fixed, assert_like_peer, normal, one_node, parsed, run, run_peer

MS = "com.microsoft."
rng = np.random.default_rng(0)


def scale(value: float, zero: int = 128) -> list[Fixed]:
    return [Fixed(np.float32(value)), Fixed(np.uint8(zero))]


def codes(*shape: int) -> list:
    return [rng.integers(0, 256, shape, np.uint8), *scale(0.0213, 120)]


def weights(*shape: int, channels: int) -> list[Fixed]:
    """Seven bits, since the peer's 8-bit products saturate on processors without VNNI."""
    scales = rng.uniform(0.001, 0.003, channels).astype(np.float32)
    return [Fixed(rng.integers(-64, 64, shape, np.int8)), Fixed(scales), Fixed(np.zeros(channels, np.int8))]


def bias(count: int) -> Fixed:
    return Fixed(rng.integers(-5000, 5000, count, np.int32))


def case(name: str, operands: list, **attributes):
    return pytest.param(*one_node(name, operands, **attributes), id=name)


def with_opset_attribute(param):
    """`case` takes that name for the model's own opset."""
    param.values[0].graph.node[0].attribute.append(onnx.helper.make_attribute("opset", 13))
    return param


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        case(
            "QLinearConv",
            [*codes(2, 4, 6, 5), *weights(6, 2, 3, 3, channels=6), *scale(0.02), bias(6)],
            group=2,
            pads=[1] * 4,
        ),
        case("QLinearMatMul", [*codes(2, 3, 20), *weights(20, 5, channels=5), *scale(0.02)]),
        case(MS + "QLinearConv", [*codes(2, 6, 5, 4), *weights(6, 4, 3, 3, channels=6), *scale(0.02)], channels_last=1),
        case(MS + "QGemm", [*codes(3, 20), *weights(5, 20, channels=5), bias(5), *scale(0.02)], transB=1, alpha=0.5),
        case(MS + "QLinearAdd", [*codes(4, 9), *codes(9), *scale(0.031)]),
        case(MS + "QLinearMul", [*codes(4, 9), *codes(4, 1), *scale(0.031)]),
        case(MS + "QLinearSigmoid", [*codes(40), *scale(1 / 256, 0)]),
        case(MS + "QLinearLeakyRelu", [*codes(40), *scale(0.017)], alpha=0.2),
        with_opset_attribute(case(MS + "QLinearSoftmax", [*codes(4, 9), *scale(1 / 256, 0)], opset=13, axis=1)),
        case(MS + "QLinearAveragePool", [*codes(1, 2, 6, 6), *scale(0.017)], kernel_shape=[3, 3], pads=[1] * 4),
        case(MS + "QLinearGlobalAveragePool", [*codes(2, 3, 3, 8), *scale(0.017)], channels_last=1),
        case(MS + "QLinearConcat", [*scale(0.017), *codes(2, 3), *codes(2, 5)], axis=1),
        case(MS + "QLinearWhere", [np.arange(9) % 2 == 0, *codes(9), *codes(9), *scale(0.017)]),
        case(MS + "NhwcMaxPool", codes(1, 5, 5, 3)[:1], kernel_shape=[2, 2]),
    ],
)
def test_codes_are_at_most_a_step_apart_and_mostly_equal(device, model, feed):
    found, expected = run(model, feed, device)[0], run_peer(model, feed)[0]
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    steps = abs(found.astype(int) - expected)
    assert steps.max() <= 1 and steps.mean() <= 0.03


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        case(
            "MatMulInteger",
            [codes(3, 400)[0], weights(400, 5, channels=5)[0], np.uint8(7), np.arange(5, dtype=np.int8)],
        ),
        case("ConvInteger", [codes(1, 3, 5, 5)[0], codes(2, 3, 2, 2)[0], np.uint8(7), np.uint8(130)], pads=[1] * 4),
        case("DynamicQuantizeLinear", [np.zeros(4, np.float32)], outputs=3),
        case(MS + "DynamicQuantizeMatMul", [normal(rng, 2, 3, 20), *weights(20, 5, channels=5), normal(rng, 5)]),
        case(MS + "MatMulInteger16", [rng.integers(-999, 999, shape, np.int16) for shape in ((2, 9), (9, 3))]),
        case(
            MS + "MatMulIntegerToFloat",
            [operand for pair in zip(codes(3, 20), weights(20, 5, channels=5), strict=True) for operand in pair],
        ),
    ],
)
def test_integer_products(device, model, feed):
    assert_like_peer(device, model, feed)


def test_a_dynamically_quantised_lstm(device):
    """The peer also quantises the activations, which Ferrule leaves as they are."""
    stored = [Fixed(rng.integers(-64, 64, (2, size, 16), np.int8)) for size in (6, 4)]
    parameters = [Fixed(np.full((2, 16), 0.01, np.float32)), Fixed(np.zeros((2, 16), np.int8))]
    operands = [normal(rng, 5, 2, 6), *stored, Fixed(normal(rng, 2, 32)), *[None] * 4, *parameters, *parameters]
    model, feed = one_node(MS + "DynamicQuantizeLSTM", operands, 3, hidden_size=4, direction="bidirectional")
    assert_like_peer(device, model, feed, atol=2e-2)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_network(device, form, tmp_path):
    model = parsed("""g (float[n, 16, 8, 8] x) => (float[n, 24] y) {
        convolved = Conv <pads = [1, 1, 1, 1]> (x, filters, bias)
        positive = Relu(convolved)
        sum = Add(positive, x)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (sum)
        flat = Flatten(pooled)
        y = MatMul(flat, matrix) }""")
    for name, shape in {"filters": (16, 16, 3, 3), "bias": (16,), "matrix": (256, 24)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(rng, *shape) / 10, name))
    feed, path = {"x": normal(rng, 4, 16, 8, 8)}, tmp_path / "quantised.onnx"
    settings = {"reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, **settings)
    else:
        settings |= {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(model, path, Calibration(feed), per_channel=True, **settings)
    found, expected = ferrule.load(path).prepare(device).run(feed)["y"], run_peer(onnx.load(path), feed)[0]
    assert np.linalg.norm(found - expected) <= 3e-3 * np.linalg.norm(expected)
