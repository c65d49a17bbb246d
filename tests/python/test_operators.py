"""Custom operators, declared shapes and clones."""

import numpy as np
import onnx
import pytest

import ferrule
from support import models
from support.harness import ferrule_command
from support.onnx_models import parsed, run_peer

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def using(body, outputs="y"):
    model = parsed(f"g (float[n,3] x) => ({outputs}) {{ {body} }}")
    model.opset_import.append(onnx.helper.make_opsetid("own", 1))
    return model.SerializeToString()


def test_an_unknown_operator_points_to_registering():
    with pytest.raises(ferrule.UnsupportedError, match=r"own\.Nowhere.*register_operator"):
        ferrule.load(using("y = own.Nowhere(x)"))


def test_a_composed_operator_fuses_and_is_saved(device, tmp_path):
    def compose(b, x, gain):
        return b.op("mul", b.op("reduce", x, function="sum", axes=[len(x.shape) - 1]), b.constant(gain, x.type))

    ferrule.register_operator("own.Total", compose=compose)
    model = ferrule.load(using("a = own.Total<gain=2.5>(x)  y = Neg(a)"))
    model.save(tmp_path / "model.nnef")
    for loaded in model, ferrule.load(tmp_path / "model.nnef"):
        found = loaded.prepare(device, strict_device=True).run({"x": X})["y"]
        np.testing.assert_allclose(found.ravel(), -2.5 * X.sum(1))


def test_a_function_runs_on_the_host_with_each_nodes_attributes(device, tmp_path):
    ferrule.register_operator("own.Shift", lambda x, by, mode="add": x + np.float32(by) * (1 if mode == "add" else -1))
    model = ferrule.load(using('a = own.Shift<by=[1,2,3]>(x)  b = Abs(a)  y = own.Shift<by=7, mode="sub">(b)'))
    plan = model.prepare(device)
    for x in X, X[:1]:
        np.testing.assert_array_equal(plan.run({"x": x})["y"], abs(x + np.float32([1, 2, 3])) - 7)
    with pytest.raises(ferrule.UnsupportedError, match="cannot be saved"):
        model.save(tmp_path / "model.nnef")


def test_results_whose_extents_depend_on_the_data():
    ferrule.register_operator(
        "own.Positive",
        lambda x: (x[x > 0], (x > 0).sum(1)),
        shapes=lambda x: [(x.type, [None]), ("i64", x.shape[:1])],
    )
    plan = ferrule.load(using("a, z = own.Positive(x)  y = Neg(a)", "y, z")).prepare("cpu")
    for x in X, -X, X * 0:
        found = plan.run({"x": x})
        assert (found["y"].tolist(), found["z"].tolist()) == ((-x[x > 0]).tolist(), (x > 0).sum(1).tolist())


@pytest.mark.parametrize(
    ("function", "message"), [(lambda x: x[:1], r"gave f32\[1,3\]"), (lambda x: 1 // 0, "ZeroDivisionError")]
)
def test_a_faulty_function_is_the_runs_error(function, message):
    ferrule.register_operator("own.Faulty", function)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(using("y = own.Faulty(x)")).prepare("cpu").run({"x": X})


def test_a_builder_is_only_lent():
    kept = []
    ferrule.register_operator("own.Keeps", compose=lambda b, x: kept.append((b, x)) or b.op("no such op", x))
    with pytest.raises(ferrule.UnsupportedError, match="no op 'no such op'"):
        ferrule.load(using("y = own.Keeps(x)")).prepare("cpu")
    with pytest.raises(ValueError, match="PyCapsule"):
        kept[0][0].op("neg", kept[0][1])


def test_an_operator_of_tensorflow():
    tf = pytest.importorskip("tensorflow")
    ferrule.register_operator("Lgamma", lambda x, **_: tf.math.lgamma(x).numpy())
    function = tf.function(lambda x: tf.math.lgamma(x * x + 1)).get_concrete_function(tf.TensorSpec([2, 3], name="x"))
    (found,) = ferrule.load(function.graph.as_graph_def().SerializeToString()).prepare("cpu").run({"x": X}).values()
    np.testing.assert_allclose(found, function(tf.constant(X)), rtol=1e-6)


def fixed(body, shape="1,2,4,4"):
    return parsed(f"g (float[{shape}] x) => (float[1,?] y) <int64[2] flat = {{1, 32}}> {{ {body} }}")


def test_a_fixed_batch_is_declared_symbolic(tmp_path, rng):
    body = "p = MaxPool<kernel_shape=[2,2]>(x)  y = Flatten(p)"
    model = ferrule.load(fixed(body).SerializeToString(), declare={"x": ["batch", 2, None, "w"]})
    assert (model.inputs[0].shape, model.outputs[0].shape[0]) == (("batch", 2, None, "w"), "batch")
    x = rng.normal(size=(3, 2, 5, 6)).astype(np.float32)
    (expected,) = run_peer(fixed(body, "3,2,5,6"), {"x": x})
    np.testing.assert_array_equal(model.prepare("cpu").run({"x": x})["y"], expected)
    np.savez(tmp_path / "io.npz", x=x, y=expected)
    path = models.saved(tmp_path / "model.onnx", fixed(body).SerializeToString())
    ferrule_command(
        "run", path, "--declare", "x=N,2,H,W", "--inputs", tmp_path / "io.npz", "--expect", tmp_path / "io.npz"
    )


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"x": ["batch", 2, 4, 4]}, "axis 0 of 'x' can only be 1: at node"),
        ({"x": [2, 2, 4, 4]}, "does not take the shapes that were declared"),
        ({"z": [1]}, "no tensor 'z'"),
        ({"x": [-1]}, "cannot have the extent '-1'"),
    ],
)
def test_a_declaration_that_the_graph_does_not_allow(declared, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(fixed("y = Reshape(x, flat)").SerializeToString(), declare=declared)


def test_a_saved_graph_keeps_its_fixed_extents(tmp_path):
    ferrule.load(fixed("y = Flatten(x)").SerializeToString()).save(tmp_path / "model.nnef")
    with pytest.raises(ferrule.UnsupportedError, match="can only be 1"):
        ferrule.load(tmp_path / "model.nnef", declare={"x": ["batch", 2, 4, 4]})


@pytest.fixture
def filtering(device, rng):
    data = models.model_bytes(
        "(float[1,2,T] x) => (float[1,2,T] y) { y = Conv<pads=[2,2]>(x, w) }", w=rng.random((2, 2, 5), np.float32)
    )
    return ferrule.load(data).pulse(4).prepare(device), onnx.load_from_string(data)


def test_a_cloned_state_goes_its_own_way(filtering, rng):
    plan, (first, second, third) = filtering[0], rng.random((3, 1, 2, 4), np.float32)
    state, fresh = plan.state(), plan.state()
    state.run({"x": first}), fresh.run({"x": first})
    clone = state.clone()
    state.run({"x": second})
    np.testing.assert_array_equal(clone.run({"x": third})["y"], fresh.run({"x": third})["y"])


def test_a_cloned_stream_keeps_the_frames_that_wait(filtering, rng):
    (plan, whole), start = filtering, rng.random((1, 2, 11), np.float32)
    stream = plan.stream()
    stream.push({"x": start})
    for branch in stream.clone(), stream:
        rest = rng.random((1, 2, 6), np.float32)
        branch.push({"x": rest})
        branch.flush()
        (expected,) = run_peer(whole, {"x": np.concatenate([start, rest], 2)})
        np.testing.assert_allclose(branch.pull()["y"], expected, rtol=1e-5)
