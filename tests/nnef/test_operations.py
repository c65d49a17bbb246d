"""The standard operations and tract's stateful ones, against their definitions in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support.nnef_models import Q4_0, Q4_0_SEQUENTIAL, TRACT, dat, document, load, q4_0, run

BORDERS = {"constant": "constant", "replicate": "edge", "reflect": "reflect", "reflect-even": "symmetric"}


def windows(x: Any, size: Any, padding: Any, stride: Any, **how: Any) -> Any:
    """[places..., taps]"""
    view = sliding_window_view(np.pad(x, padding, **how), size)[tuple(slice(None, None, step) for step in stride)]
    return view.reshape(*view.shape[: x.ndim], -1)


def normal(rng: np.random.Generator, *shape: int) -> Any:
    return rng.normal(size=shape).astype(np.float32)


def across_channels(x: Any) -> Any:
    return windows(x, (1, 3, 1), [(0, 0), (1, 1), (0, 0)], (1, 1, 1)).mean(-1)


DEFINITIONS: dict[str, Callable[[Any], Any]] = {
    "rsqr(x) * 0.001 + log2(abs(x))": lambda x: 0.001 / x**2 + np.log2(abs(x)),
    "clamp(x, -0.5, 0.25) + clamp(x, 1.0, x)": lambda x: x.clip(-0.5, 0.25) + np.maximum(x, 1),
    "leaky_relu(x, alpha = 0.1) + elu(x) + softplus(x)": lambda x: (
        np.maximum(x, 0.1 * x) + np.where(x < 0, np.expm1(x), x) + np.logaddexp(x, 0)
    ),
    "softmax(x, axes = [0, 2])": lambda x: np.exp(x) / np.exp(x).sum((0, 2), keepdims=True),
    "add_n(moments(x, axes = [2]))": lambda x: x.mean(2, keepdims=True) + x.var(2, keepdims=True),
    "l2_normalization(x, axes = [1], bias = 0.5)": lambda x: x / (np.linalg.norm(x, axis=1, keepdims=True) + 0.5),
    "batch_normalization(x, 1.0, 3.0, 0.5, 4.0, epsilon = 1.0)": lambda x: 2 * (x - 1) + 0.5,
    "local_response_normalization(x, size = [1, 3, 1], beta = 2.0)": lambda x: x / (1 + across_channels(x * x)) ** 2,
    "reshape(x, shape = [0, 2, -1], axis_start = 1)": lambda x: x.reshape(2, 4, 2, 3),
    "transpose(x, axes = [1, 0])": lambda x: x.swapaxes(0, 1),
    "split(x, axis = 2, ratios = [1, 2])[1]": lambda x: x[..., 2:],
    "stack(unstack(x, axis = 1), axis = 0)": lambda x: x.swapaxes(0, 1),
    "slice(x, axes = [1, 2], begin = [-3, 5], end = [0, 1], stride = [1, -2])": lambda x: x[:, -3:, 5:1:-2],
    "tile(pad(x, padding = [(0, 0), (-1, 0), (2, 1)], value = 7.0), repeats = [2, 1, 1])": lambda x: np.tile(
        np.pad(x[:, 1:], [(0, 0), (0, 0), (2, 1)], constant_values=7), (2, 1, 1)
    ),
    "x * constant(shape = [2], value = [2.0, 3.0])": lambda x: x * np.float32([2, 3])[:, None, None],
    "nearest_upsample(nearest_downsample(x, factor = [3]), factor = [2])": lambda x: x[..., ::3].repeat(2, 2),
    "area_downsample(x, factor = [2])": lambda x: x.reshape(2, 4, 3, 2).mean(-1),
    "multilinear_upsample(x, factor = [2], method = 'asymmetric', border = 'constant')": lambda x: np.stack(
        [x, (x + np.pad(x[..., 1:], [(0, 0), (0, 0), (0, 1)])) / 2], -1
    ).reshape(2, 4, 12),
    "debox(x, size = [1, 1, 2], padding = [(0, 0)] * 3, normalize = true)": lambda x: windows(
        x, (1, 1, 2), [(0, 0), (0, 0), (1, 1)], (1, 1, 1)
    ).mean(-1),
    "linear_quantize(x, -1.0, 2.0, bits = 2)": lambda x: np.floor(x.clip(-1, 2) + 0.5),
    "zero_point_linear_quantize(x, 1, 0.25, bits = 3, signed = true, symmetric = true)": lambda x: (
        (np.round(x * 4).clip(-4, 2)) / 4
    ),
}


@pytest.mark.parametrize("expression", DEFINITIONS, ids=lambda text: text[:40])
def test_definition(expression: str, rng: np.random.Generator) -> None:
    x = normal(rng, 2, 4, 6)
    np.testing.assert_allclose(run(f"y = {expression};", x=x), DEFINITIONS[expression](x), 1e-4, 1e-5)


@pytest.mark.parametrize("border", [*BORDERS, "ignore"])
@pytest.mark.parametrize("size", [(1, 1, 3, 2), (2, 2, 2, 3)])
def test_pools(border: str, size: tuple[int, ...], rng: np.random.Generator) -> None:
    x, padding, stride = normal(rng, 2, 3, 5, 4) - 1, [(0, 0), (size[1] - 1, 0), (1, 1), (0, 1)], (1, 1, 2, 1)
    how = {"mode": BORDERS[border]} if border in BORDERS else {"constant_values": np.nan}
    taps = windows(x, size, padding, stride, **how)
    window = f"size = {[*size]}, border = '{border}', padding = {padding}, stride = {[*stride]}"
    for name, reduce in {
        "max_pool": np.nanmax,
        "avg_pool": np.nanmean,
        "box": np.nansum,
        "argmax_pool": np.nanargmax,
    }.items():
        np.testing.assert_allclose(run(f"y = {name}(x, {window});", x=x), reduce(taps, axis=-1), 1e-5, 1e-6)
    np.testing.assert_array_equal(run(f"y = sample(x, argmax_pool(x, {window}), {window});", x=x), np.nanmax(taps, -1))


def test_desample_puts_maxima_back(rng: np.random.Generator) -> None:
    x, window = normal(rng, 1, 2, 4, 6), "size = [1, 1, 2, 2], stride = [1, 1, 2, 2]"
    y = run(f"top, index = max_pool_with_index(x, {window}); y = desample(top, index, {window});", x=x)
    tops = x.reshape(1, 2, 2, 2, 3, 2).max((3, 5)).repeat(2, 2).repeat(2, 3)
    np.testing.assert_array_equal(y, np.where(x == tops, x, 0))


@pytest.mark.parametrize("border", BORDERS)
def test_conv_pads_by_itself(border: str, rng: np.random.Generator) -> None:
    x, w, bias = normal(rng, 1, 3, 8), normal(rng, 3, 1, 5), normal(rng, 1, 3)
    taps = windows(x, (1, 1, 5), [(0, 0), (0, 0), (1, 2)], (1, 1, 2), mode=BORDERS[border])
    y = run(f"y = conv(x, w, bias, border = '{border}', stride = [2], groups = 0);", x=x, w=w, bias=bias)
    np.testing.assert_allclose(y, (taps * w).sum(-1) + bias[..., None], 1e-4, 1e-5)


def test_deconv_is_the_transpose_of_conv(rng: np.random.Generator) -> None:
    x, w, g = normal(rng, 1, 4, 8), normal(rng, 6, 2, 3), normal(rng, 1, 6, 4)
    forward = run("y = conv(x, w, stride = [2], groups = 2);", x=x, w=w)
    backward = run("y = deconv(g, w, stride = [2], groups = 2, output_shape = [1, 4, 8]);", g=g, w=w)
    np.testing.assert_allclose((forward * g).sum(), (backward * x).sum(), 1e-4)


@pytest.mark.parametrize("layout", [Q4_0, Q4_0_SEQUENTIAL])
def test_q4_0_stays_in_blocks(layout: int, device: str, rng: np.random.Generator) -> None:
    (file, w), inputs = q4_0(rng, 5, 64, layout), {"x": normal(rng, 2, 3, 64), "i": np.int64([4, 0])}
    body = """w = variable(label = 'w', shape = [5, 64]); a = linear(x, unsqueeze(w, axes = [0]));
        b = tract_core_einsum([w, x], expr = 'nk,bmk->nbm', acc = 'f32'); c = tract_core_gather(w, i, axis = 0,
        datum_type = 'f32');"""
    model = load(document(body, inputs, head=TRACT, outputs="a, b, c"), {"w.dat": file})
    assert "block_dequantize" not in [node["op"] for node in model.outline("reference")["nodes"]]
    found, product = model.prepare(device).run(inputs), inputs["x"] @ w.T
    for name, expected in {"a": product, "b": product.transpose(2, 0, 1), "c": w[[4, 0]]}.items():
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-3)


def test_graph_quant(rng: np.random.Generator) -> None:
    x, w = rng.integers(0, 256, (1, 2, 5), np.uint8), rng.integers(-128, 128, (3, 2, 1), np.int8)
    quant = """ "x": linear_quantize(min = -1.28, max = 1.27, bits = 8);
        "w": zero_point_linear_quantize(zero_point = 0, scale = [0.01, 0.02, 0.03], bits = 8, signed = true);
        "y": zero_point_linear_quantize(zero_point = 100, scale = 0.05, bits = 8, signed = false, symmetric = false);"""
    text = document("w = variable(label = 'w', shape = [3, 2, 1]); y = conv(x, w);", {"x": x.astype(np.float32)})
    y = load(text, {"w.dat": dat(w), "graph.quant": quant}).prepare("cpu").run({"x": x})["y"]
    expected = (w[..., 0] * np.float32([[0.01], [0.02], [0.03]])) @ ((x - 128.0) * 0.01) / 0.05 + 100
    assert y.dtype == np.uint8
    np.testing.assert_allclose(y, expected.clip(0, 255), 0, 0.51)


def stream(body: str, pulses: Any, head: str = TRACT, device: str = "cpu", **files: bytes) -> Any:
    text = document(body, {"x": pulses[0]}, head=head)
    state = load(text, {f"{name}.dat": data for name, data in files.items()}).prepare(device).state()
    joined = np.concatenate([state.run({"x": pulse})["y"] for pulse in pulses])
    state.reset()
    first = state.run({"x": pulses[0]})["y"]
    np.testing.assert_array_equal(first, joined[: len(first)])
    return joined


def test_update(rng: np.random.Generator) -> None:
    x, start = normal(rng, 4, 1), np.float32([5])
    y = stream("v = variable(label = 'v', shape = [1]); y = v + x; next = update(v, y);", x, "", v=dat(start))
    np.testing.assert_allclose(y, 5 + x.cumsum(), 1e-6)


@pytest.mark.parametrize("pulse", [2, 12])
@pytest.mark.parametrize("options", ["skip = 0", "skip = 3", "reset_every_turn = true"])
def test_scan_state(pulse: int, options: str, rng: np.random.Generator) -> None:
    x = normal(rng, 3, pulse)
    head = TRACT + "fragment step(a_b: tensor<scalar>, h: tensor<scalar>) -> (o: tensor<scalar>) { o = a_b + h; }"
    body = f"""y = tract_core_scan(body = 'step', scan = [('a.b', x, 0, 1)], full = [], state = [('h', [10.0], 'o')],
        output = [('o', 'full', 0, 1)], {options});"""
    sums = x.cumsum(1) if "reset" in options else np.where(np.arange(x.size) < int(options[-1]), 0, x.ravel()).cumsum()
    np.testing.assert_allclose(stream(body, x, head), 10 + sums.ravel(), 1e-5)


def test_pulse_operations(rng: np.random.Generator) -> None:
    x = normal(rng, 5, 3)
    body = """late = tract_pulse_delay(x, axis = 0, delay = 4, overlap = 0);
        y = tract_pulse_pulse_pad(late, axis = 0, before = 1, after = 3, begin_input = 4, end_input = 11,
        border = 'replicated');"""
    np.testing.assert_array_equal(stream(body, x)[3:14], np.pad(x.ravel()[:7], (1, 3), "edge"))


def test_cache_grows(rng: np.random.Generator) -> None:
    x = normal(rng, 3, 2)
    body = """y = tract_transformers_dyn_kv_cache(x, name = 'keys', axis = 0, datum_type = 'f32',
        past_sequence_shape = [P], input_sequence_shape = [2]);"""
    np.testing.assert_array_equal(stream(body, x), np.concatenate([x[:count].ravel() for count in (1, 2, 3)]))


def test_gated_delta_and_causal_convolution_stay_on_the_device(device: str, rng: np.random.Generator) -> None:
    shapes = {"q": (1, 1, 2, 8), "k": (1, 1, 2, 8), "v": (1, 1, 2, 8), "g": (1, 1, 2), "beta": (1, 1, 2)}
    shapes |= {"m": (1, 2, 8, 8), "x": (1, 1, 6), "w": (6, 4), "s": (6, 4)}
    inputs = {name: normal(rng, *shape) for name, shape in shapes.items()}
    body = """(a, b) = tract_transformers_gdn_recurrent(q, k, v, g, beta, m);
        (c, d) = tract_transformers_causal_conv1d_update(x, w, s);"""
    found = (
        load(document(body, inputs, head=TRACT, outputs="a, b, c, d")).prepare(device, strict_device=True).run(inputs)
    )
    q, k = (u / np.sqrt((u * u).sum(-1, keepdims=True) + 1e-6) for u in (inputs["q"][0, 0], inputs["k"][0, 0]))
    m = inputs["m"][0] * np.exp(inputs["g"]).reshape(2, 1, 1)
    m += k[:, :, None] * (inputs["beta"].reshape(2, 1) * (inputs["v"][0, 0] - np.einsum("hk,hkv->hv", k, m)))[:, None]
    s = np.concatenate([inputs["s"][:, 1:], inputs["x"].reshape(6, 1)], 1)
    dot = (s * inputs["w"]).sum(1)
    expected = {"a": np.einsum("hk,hkv->hv", q, m) / np.sqrt(8), "b": m, "c": dot / (1 + np.exp(-dot)), "d": s}
    for name, value in expected.items():
        np.testing.assert_allclose(found[name].ravel(), value.ravel(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("quantizer", "x", "expected"),
    [
        ("linear_quantize(min = 1.0, max = 2.0, bits = 8)", [0, 1.2, 2], [1, 1.2, 2]),
        ("linear_quantize(min = 0.0, max = 6.0, bits = 4)", [-1, 2, 12], [0, 2, 6]),
        (
            "zero_point_linear_quantize(zero_point = 0, scale = 1.0, bits = 8, signed = true, symmetric = true)",
            [-200],
            [-127],
        ),
    ],
)
def test_graph_quant_keeps_to_its_range(quantizer: str, x: Any, expected: Any) -> None:
    y = run("t = copy(x); y = add(t, 0.0);", files={"graph.quant": f'"t": {quantizer};'}, x=np.float32(x))
    np.testing.assert_allclose(y, expected, atol=1e-6)


def test_depthwise_deconv_takes_its_groups_from_the_output_shape() -> None:
    body = "w = constant<scalar>(shape = [4, 1, 1], value = [1.0]);"
    body += "y = deconv(x, w, groups = 0, output_shape = [1, 2, 1]);"
    assert run(body, x=np.float32([[[1], [2], [3], [4]]])).tolist() == [[[3], [7]]]


def test_cast() -> None:
    assert run("y = cast<logical>(x);", x=np.float32([0, 2])).tolist() == [False, True]
