"""The files that ONNX Runtime writes after optimising or quantising, against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

from support.onnx_models import Fixed, assert_like_peer, normal, one_node, parsed, run, run_peer
from support.onnx_suite import assert_agrees

NCHWC = "com.microsoft.nchwc"


def with_weights(rng: np.random.Generator, text: str, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    model = parsed(text)
    for name, shape in shapes.items():
        weights = normal(rng, *shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        if len(shape) == 4:  # as training leaves them
            weights *= rng.uniform(0.3, 1.5, (shape[0], 1, 1, 1)).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(abs(weights) if name == "variance" else weights, name))
    return model


def optimised(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    saved = onnx.load(path)
    if not any(node.domain == NCHWC for node in saved.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout for this CPU")
    return saved


NETWORK = """net (float[N, {channels}, H, W] x) => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] z, float[?, ?, ?, ?] top)
    <float[4] twice = {{1, 1, 2, 2}}> {{
    a0 = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
    a = HardSigmoid(a0)
    b0 = Conv<pads = [1, 1, 1, 1], group = 32>(a, depthwise)
    b = Relu(b0)
    c0 = Conv<pads = [1, 0, 1, 0], group = 2>(b, grouped, bias)
    c1 = Add(c0, a)
    c = Relu(c1)
    d0 = GlobalAveragePool(c)
    d1 = Conv(d0, squeeze)
    d2 = Sigmoid(d1)
    d3 = Mul(c, d2)
    d = Add(d3, d1)
    e0 = MaxPool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(d)
    e1 = BatchNormalization<epsilon = 0.01>(e0, bias, bias, bias, variance)
    e2 = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(e1)
    e = Concat<axis = 1>(e2, e0)
    f = Conv(e, last)
    g = Resize<{resize}>(f, , twice)
    y = Tanh(g)
    z = Transpose<perm = [0, 2, 3, 1]>(f)
    top = GlobalMaxPool(e)
}}"""
RESIZES = [
    'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
    'mode = "linear", coordinate_transformation_mode = "align_corners"',
    'mode = "linear", coordinate_transformation_mode = "asymmetric"',
    'mode = "linear"',
]


@pytest.mark.parametrize(("channels", "resize"), zip([3, 12, 20, 32], RESIZES, strict=True))
def test_blocked_channels(device, rng, tmp_path, channels, resize):
    filters = {"first": (32, channels, 3, 3), "depthwise": (32, 1, 3, 3), "grouped": (32, 16, 3, 1)}
    filters |= {"squeeze": (32, 32, 1, 1), "last": (21, 64, 1, 1), "bias": (32,), "variance": (32,)}
    model = optimised(
        with_weights(rng, NETWORK.format(channels=channels, resize=resize), **filters), tmp_path / "m.onnx"
    )
    assert_like_peer(device, model, {"x": normal(rng, 2, channels, 7, 6)}, {"x": normal(rng, 1, channels, 4, 9)})


@pytest.mark.parametrize(
    ("block", "inputs", "outputs"),
    [(8, 8, 16), (8, 16, 20), (8, 3, 8), (16, 8, 16), (16, 32, 20), (8, 32, 32), (16, 32, 32)],
)
def test_the_block_follows_from_the_file(rng, block, inputs, outputs):
    """Files as either kind of CPU saves them, whichever this is."""
    x, filters = normal(rng, 1, inputs, 5, 5), normal(rng, outputs, inputs, 3, 2)
    filters *= rng.uniform(0.3, 1.5, (outputs, 1, 1, 1)).astype(np.float32)
    inner = block if inputs >= block else 1
    padded = np.pad(filters, [(0, -outputs % block), (0, 0), (0, 0), (0, 0)])
    stored = padded.reshape(-1, block, inputs // inner, inner, 3, 2).transpose(0, 2, 4, 5, 3, 1).reshape(padded.shape)
    model = parsed(f"""net (float[1, {inputs}, 5, 5] x) => (float[?, ?, ?, ?] y) {{
        a = {NCHWC + ".ReorderInput" if inner > 1 else "Identity"}(x)
        b = {NCHWC}.Conv(a, w)
        y = {NCHWC}.ReorderOutput<channels = {outputs}>(b)
    }}""")
    model.opset_import.append(helper.make_opsetid(NCHWC, 1))
    model.graph.initializer.append(numpy_helper.from_array(stored, "w"))
    assert_agrees(run(model, {"x": x}), run_peer(*one_node("Conv", [x, filters])), 1e-4, 2e-5)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4], ids=["fp4", "nf4"])
@pytest.mark.parametrize(
    ("depth", "width", "block"), [(128, 24, 64), (64, 8, 16), (48, 6, 32), (33, 7, 16), (32, 12, 128)]
)
def test_bnb4(device, rng, kind, depth, width, block):
    plain = with_weights(
        rng, f"net (float[2, M, {depth}] x) => (float[2, M, {width}] y) {{y = MatMul(x, w)}}", w=(depth, width)
    )
    quantizer = MatMulBnb4Quantizer(plain, kind, block)
    quantizer.process()
    assert [node.op_type for node in quantizer.model.model.graph.node] == ["MatMulBnb4"]
    assert_like_peer(device, quantizer.model.model, {"x": normal(rng, 2, 1, depth)}, {"x": normal(rng, 2, 19, depth)})


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("segmented", [True, False])
def test_quantized_embedding_norm(device, rng, dtype, segmented):
    def codes(*shape: int) -> Fixed:
        return Fixed(rng.integers(0, 256, shape).astype(dtype))

    def optional(operands: list[Fixed]) -> list[Fixed | None]:
        return [*operands[:2], operands[2] if segmented else None, *operands[3:]]

    ids, segments = (rng.integers(0, count, (2, 5), np.int32) for count in (11, 2))
    operands = [
        ids,
        segments if segmented else None,
        *optional([codes(11, 16), codes(8, 16), codes(2, 16), codes(16), codes(16)]),
        (np.arange(5) < [[3], [5]]).astype(np.int32) if segmented else None,
        *optional([Fixed(np.float32(scale)) for scale in (0.01, 0.02, 0.03, 0.004, 0.005)]),
        *optional([codes() for _ in range(5)]),
    ]
    assert_like_peer(device, *one_node("com.microsoft.QEmbedLayerNormalization", operands, 2, epsilon=1e-5))
