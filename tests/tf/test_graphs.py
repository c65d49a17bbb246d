"""Frozen graphs: their ports, constants and operators, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferrule
from support.graphdefs import const, field, graph, node, placeholder, tensor_header

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def run(contents, inputs, **options):
    return ferrule.load(contents, **options).prepare("cpu").run(inputs)


PIPELINE = graph(
    placeholder("file", []),
    node("image", "DecodeJpeg", "file"),
    node("sizes", "Unpack", "image", num=2),
    node("y", "Neg", "sizes:1"),
    node("z", "Square", "y", "^check"),
    node("report", "StringFormat", "y"),
    node("check", "Assert", "y", "report"),
)


def test_unsupported_operators_are_listed_together():
    with pytest.raises(ferrule.UnsupportedError, match=r"2 unsupported operators: .*\(node .*Select an earlier output"):
        ferrule.load(PIPELINE, select=["z", "report"])


def test_any_tensor_can_be_fed_and_what_is_not_needed_is_not_checked():
    found = run(PIPELINE, {"sizes:1": X}, feed=["sizes:1"], select=["z", "y:0"])
    np.testing.assert_array_equal(found["z"], X * X)
    np.testing.assert_array_equal(found["y:0"], -X)


def test_outputs_are_what_nothing_uses():
    waits = [node("side", "Sign", "x"), node("wait", "NoOp", "^side"), node("all", "NoOp", "^b"), const("spare", 1)]
    model = ferrule.load(graph(placeholder("x", [None, 3]), node("b", "Abs", "x", "^wait"), *waits))
    assert [port.name for port in (*model.inputs, *model.outputs)] == ["x", "b"]


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("y", "Neg", "x")], "nothing defines it"),
        ([node("x", "Neg", "y"), node("y", "Neg", "x")], "depends on itself"),
        ([const("y", 1), const("y", 2)], "two nodes are named"),
        ([node("y", "VariableV2")], "freeze the graph"),
        ([node("y", "Const", value=tensor_header("float32", [3]) + field(4, bytes(8)))], "takes 12 bytes"),
    ],
)
def test_faults_are_named(nodes, words):
    with pytest.raises(ferrule.ModelError, match=words):
        ferrule.load(graph(*nodes), select=["y"])


def test_text_form_is_told_apart():
    with pytest.raises(ferrule.UnsupportedError, match="save it as binary"):
        ferrule.load(b'node {\n  name: "x"\n}\n')


@pytest.mark.parametrize(("listed", "expected"), [([], [0, 0, 0]), ([2.0], [2, 2, 2]), ([1.0, 5.0], [1, 5, 5])])
def test_the_last_listed_value_repeats(listed, expected):
    contents = graph(node("y", "Const", value=tensor_header("float32", [3]) + field(5, *listed)))
    assert run(contents, {}, select=["y"])["y"].tolist() == expected


def test_a_placeholder_with_a_default_is_optional():
    gain = node("gain", "PlaceholderWithDefault", "two", dtype=np.float32, shape=())
    plan = ferrule.load(graph(const("two", 2.0), gain, node("y", "Square", "gain"))).prepare("cpu")
    assert [plan.run(given)["y"] for given in ({}, {"gain": np.float32(3)})] == [4, 9]


def test_a_very_deep_graph_loads():
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(30000)]
    assert run(graph(placeholder("n0", []), *reversed(chain)), {"n0": np.float32(7)})["n30000"] == 7


BOUNDS = st.none() | st.integers(-5, 5)
ENTRIES = st.builds(slice, BOUNDS, BOUNDS, st.sampled_from([1, 2, -1, -3])) | st.integers(-2, 1) | st.none()


@given(st.lists(ENTRIES, max_size=3), st.none() | st.integers(0, 3), st.booleans())
def test_strided_slice_is_numpy_indexing(entries, ellipsis, symbolic):
    key = entries if ellipsis is None else [*entries[:ellipsis], ..., *entries[ellipsis:]]

    def mask(holds):
        return sum(holds(entry) << i for i, entry in enumerate(key))

    def numbers(part, otherwise):
        return np.int32(
            [e if isinstance(e, int) and part == "start" else getattr(e, part, 0) or otherwise for e in key]
        )

    masks = {
        "begin_mask": mask(lambda e: isinstance(e, slice) and e.start is None),
        "end_mask": mask(lambda e: isinstance(e, slice) and e.stop is None),
        "ellipsis_mask": mask(lambda e: e is ...),
        "new_axis_mask": mask(lambda e: e is None),
        "shrink_axis_mask": mask(lambda e: isinstance(e, int)),
    }
    contents = graph(
        placeholder("x", [None] * 3 if symbolic else X.shape),
        *(const(part, numbers(part, part == "step")) for part in ("start", "stop", "step")),
        node("y", "StridedSlice", "x", "start", "stop", "step", **masks),
    )
    np.testing.assert_array_equal(run(contents, {"x": X})["y"], X[tuple(key)], strict=True)


def convolved(x, kernel, rate=1):
    """SAME, for a 3 by 3 kernel."""
    padded = np.pad(x, [(0, 0), (rate, rate), (rate, rate), (0, 0)])
    taps = [
        padded[:, i * rate :, j * rate :][:, : x.shape[1], : x.shape[2]] @ kernel[i, j] for i, j in np.ndindex(3, 3)
    ]
    return sum(taps)


def test_channels_first_convolution(rng):
    x, kernel = rng.normal(size=(2, 5, 6, 3)).astype(np.float32), rng.normal(size=(3, 3, 3, 4)).astype(np.float32)
    contents = graph(
        placeholder("x", [None, 3, None, None]),
        const("kernel", kernel),
        const("bias", kernel[0, 0, 0]),
        node("sums", "Conv2D", "x", "kernel", padding="SAME", strides=[1, 1, 1, 1], data_format="NCHW"),
        node("y", "BiasAdd", "sums", "bias", data_format="NCHW"),
    )
    found = run(contents, {"x": x.transpose(0, 3, 1, 2)})["y"]
    np.testing.assert_allclose(found.transpose(0, 2, 3, 1), convolved(x, kernel) + kernel[0, 0, 0], atol=1e-5)


def test_space_to_batch_becomes_one_dilated_convolution(rng):
    x, kernel = rng.normal(size=(2, 7, 6, 3)).astype(np.float32), rng.normal(size=(3, 3, 3, 4)).astype(np.float32)
    contents = graph(
        placeholder("x", x.shape),
        const("kernel", kernel),
        const("block", [2, 2]),
        const("pads", [[2, 3], [2, 2]]),
        const("crops", [[0, 1], [0, 0]]),
        node("cut", "SpaceToBatchND", "x", "block", "pads"),
        node("sums", "Conv2D", "cut", "kernel", padding="VALID", strides=[1, 1, 1, 1]),
        node("y", "BatchToSpaceND", "sums", "block", "crops"),
    )
    state = ferrule.load(contents).prepare("cpu").state()
    np.testing.assert_allclose(state.run({"x": x})["y"], convolved(x, kernel, rate=2), atol=1e-5)
    assert state.figures()["kernels"] == 1


def test_spectrum(rng):
    x = rng.normal(size=(3, 10)).astype(np.float32)
    nodes = [const("length", [12]), node("bins", "RFFT", "x", "length"), node("y", "ComplexAbs", "bins")]
    contents = graph(placeholder("x", x.shape), *nodes)
    np.testing.assert_allclose(run(contents, {"x": x})["y"], np.abs(np.fft.rfft(x, 12)), atol=1e-5)
    with pytest.raises(ferrule.UnsupportedError, match="complex"):
        run(contents, {"x": x}, select=["bins"])


def test_random_integers_fill_their_range():
    nodes = [const("shape", [500]), const("low", -2), const("high", 3)]
    found = run(graph(*nodes, node("y", "RandomUniformInt", "shape", "low", "high", seed=1)), {})["y"]
    assert set(found.tolist()) == {-2, -1, 0, 1, 2}


def test_floor_division_of_a_tiny_negative_quotient():
    model = graph(placeholder("x", [2]), placeholder("d", [2]), node("y", "FloorDiv", "x", "d"))
    x, d = np.float32([-1e-9, 1e-9]), np.float32([1e30, 1e30])
    np.testing.assert_array_equal(run(model, {"x": x, "d": d})["y"], np.floor(x / d))
