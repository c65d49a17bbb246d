"""Operators and passes at the edges of their ranges, against ONNX Runtime or NumPy."""

import numpy as np
import onnx
import pytest

from support.onnx_models import Fixed, assert_like_peer, normal, one_node, parsed, prepare, run

MS = "com.microsoft."
ATTENTION = """kt = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, kt) {} p = Softmax(t) y = MatMul(p, v)"""
HEADS = "float[1,2,4,8] q, float[1,2,4,8] k, float[1,2,4,8] v"


def with_weights(text, **weights):
    model = parsed(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def test_unpooling_into_an_odd_shape(device, rng):
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    model = parsed(f"""g (float[1,2,5,5] x) => (float[1,2,5,5] y) {{
        p, i = MaxPool {window} (x) s = Shape(x) y = MaxUnpool {window} (p, i, s) }}""")
    assert_like_peer(device, model, {"x": normal(rng, 1, 2, 5, 5)})


def test_batch_norm_in_halves_does_not_cancel():
    gain, bias, mean, variance = (Fixed(np.float16(x)) for x in ([1, 1], [0.5, 0.5], [100, 300], [0.011, 0]))
    x = np.float16([[[100.125], [300]]])
    (y,) = run(*one_node("BatchNormalization", [x, gain, bias, mean, variance]))
    np.testing.assert_allclose(y.ravel(), [0.125 / np.sqrt(0.01101) + 0.5, 0.5], rtol=2e-3)


@pytest.mark.parametrize(("mode", "corner", "expected"), [("border", 5, [3, 5]), ("zeros", np.inf, [0, 0])])
def test_samples_far_outside_an_image(mode, corner, expected):
    image, grid = np.float32([[[[corner, 1], [2, 3]]]]), np.float32([[[[1e8, 1e8], [-1e8, -1e8]]]])
    np.testing.assert_array_equal(run(*one_node("GridSample", [image, grid], padding_mode=mode))[0].ravel(), expected)


def test_a_backward_slice_from_before_the_beginning():
    bounds = [Fixed(np.int64([n])) for n in (-9, -99, 0, -1)]
    assert_like_peer("cpu", *one_node("Slice", [np.float32([1, 2, 3, 4, 5]), *bounds]))


def test_a_computed_end_may_be_the_lowest_integer():
    model = with_weights(
        "g (float[4] x, int64[100] all) => (float[n] y) { end = ReduceMin(all) y = Slice(x, back, end, zero, back) }",
        back=[-1],
        zero=[0],
    )
    assert_like_peer("cpu", model, {"x": np.float32([1, 2, 3, 4]), "all": np.full(100, -(2**63))})


def test_a_half_to_a_large_odd_power():
    assert run(*one_node("Pow", [np.float16([-1]), np.int64([2049])]))[0] == -1


def test_selu_fused_into_gemm(rng):
    x, w = normal(rng, 3, 4), normal(rng, 4, 5)
    settings = {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 1.2}
    assert_like_peer("cpu", *one_node(MS + "FusedGemm", [x, Fixed(w)], **settings))


def test_skip_norm_gives_its_statistics(rng):
    x, skip = normal(rng, 2, 3, 8), normal(rng, 2, 3, 8)
    _, mean, inverse = run(*one_node(MS + "SkipLayerNormalization", [x, skip, Fixed(normal(rng, 8))], outputs=3))
    np.testing.assert_allclose(mean, (x + skip).mean(-1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(inverse, 1 / (x + skip).std(-1, keepdims=True), rtol=1e-5)


def test_an_old_branch_lists_its_initialisers_as_inputs():
    branches = (
        "then_branch = yes () => (float[2] a) { a = Add(x, k) }, else_branch = no () => (float[2] b) { b = Mul(x, k) }"
    )
    model = parsed(f"g (bool c, float[2] x) => (float[2] y) {{ y = If <{branches}> (c) }}", opset=8)
    for branch in model.graph.node[0].attribute:
        branch.g.initializer.append(onnx.numpy_helper.from_array(np.float32([3]), "k"))
        branch.g.input.append(onnx.helper.make_tensor_value_info("k", onnx.TensorProto.FLOAT, [1]))
    np.testing.assert_array_equal(run(model, {"c": np.array(False), "x": np.float32([1, 2])})[0], [3, 6])


def test_a_scale_after_one_of_two_shifts(rng):
    text = """g (float[3,4] x) => (float[3,4] y, float[3,5] z) {
        q = MatMul(x, w) a = Add(q, u) y = Mul(a, s) b = Add(q, v) z = MatMul(b, p) }"""
    weights = {"w": normal(rng, 4, 4), "u": normal(rng, 4), "v": normal(rng, 4), "p": normal(rng, 4, 5)}
    assert_like_peer("cpu", with_weights(text, s=np.float32(0.125), **weights), {"x": normal(rng, 3, 4)})


def test_a_select_after_a_lower_mask(rng):
    body = ATTENTION.format("padded = Add(s, mask) t = Where(causal, padded, low)")
    text = f"g ({HEADS}, float[1,1,1,4] mask) => (float[1,2,4,8] y) {{ {body} }}"
    feed = {name: normal(rng, 1, 2, 4, 8) for name in "qkv"} | {"mask": np.float32([[[[-1e9, -1e9, 0, 0]]]])}
    assert_like_peer("cpu", with_weights(text, causal=np.tri(4, dtype=bool), low=np.float32(-1e4)), feed)


def test_a_callers_mask_stays_finite_in_halves(rng):
    model = parsed("""g (float[4,8] q, float[8,4] k, float[4,4] mask) => (float[4,4] y) {
        s = MatMul(q, k) t = Add(s, mask) y = Softmax(t) }""")
    feed = {"q": normal(rng, 4, 8), "k": normal(rng, 8, 4), "mask": np.full((4, 4), np.finfo(np.float32).min)}
    np.testing.assert_allclose(prepare(model, precision="f16").run(feed)["y"], 0.25, atol=1e-3)


def test_integer_sums_that_stay_integers_are_exact(device, rng):
    x, w = rng.integers(200, 256, (2, 1024), np.uint8), rng.integers(200, 256, (1024, 3), np.uint8)
    text = "g (uint8[2,1024] x) => (int32[2,3] y) { s = MatMulInteger(x, w) y = Add(s, c) }"
    (y,) = run(with_weights(text, w=w, c=np.int32([1, 2, 3])), {"x": x}, device)
    np.testing.assert_array_equal(y, x.astype(int) @ w + [1, 2, 3])


def test_a_deep_product_of_dequantised_operands_does_not_wrap():
    text = """g (uint8[1,70000] x) => (float[1,2] y) {
        a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b) }"""
    model = with_weights(text, w=np.full((70000, 2), 127, np.int8), s=np.float32(0.01))
    np.testing.assert_allclose(run(model, {"x": np.full((1, 70000), 255, np.uint8)})[0], 70000 * 2.55 * 1.27, rtol=1e-3)


@pytest.mark.parametrize("name", ["uint8", "int16", "uint16", "uint32"])
def test_a_chain_on_narrow_integers(name, rng):
    model = parsed(f"g ({name}[14,255] x) => ({name}[14,255] y) {{ a = Mul(x, x) b = Add(a, x) y = Max(b, x) }}")
    x = rng.integers(0, 100, (14, 255)).astype(name)
    np.testing.assert_array_equal(run(model, {"x": x})[0], np.maximum(x * x + x, x))
