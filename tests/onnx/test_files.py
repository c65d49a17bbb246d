"""Files as users have them: with external data, wrong declarations, defaults, damage and unknown operators."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from support import onnx_suite
from support.harness import ferrule_command, sample
from support.onnx_models import parsed, prepare, run

X = np.array([1, 2, 3], np.float32)


def with_external_weights(location: str, count: int = 3, offset: int = 0) -> bytes:
    model = parsed("g (int64[n] i) => (float[n] y) { y = Gather(w, i) }")
    weights = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[count])
    weights.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": 4 * count}.items():
        weights.external_data.add(key=key, value=str(value))
    return model.SerializeToString()


def test_external_data_through_the_links_of_a_download_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    for name, contents in {"model.onnx": with_external_weights("data", offset=1), "data": b"?" + X.tobytes()}.items():
        (blobs / name[::-1]).write_bytes(contents)
        (snapshot / name).symlink_to(f"../../blobs/{name[::-1]}")
    assert ferrule.load(snapshot / "model.onnx").prepare("cpu").run({"i": [2, 0]})["y"].tolist() == [3, 1]


def test_external_data_of_more_than_4_gigabytes(tmp_path):
    count = 2**30 + 3
    with (tmp_path / "data").open("wb") as sparse:
        sparse.seek(4 * (count - 3))
        sparse.write(X.tobytes())
    (tmp_path / "model.onnx").write_bytes(with_external_weights("data", count))
    assert ferrule.load(tmp_path / "model.onnx").prepare("cpu").run({"i": [count - 1, 5]})["y"].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../outside", "not inside the model's folder"),
        ("sub/../../outside", "not inside the model's folder"),
        ("{root}/outside", "not inside the model's folder"),
        ("absent", "absent"),
        ("short", "truncated"),
    ],
)
def test_external_data_that_cannot_be_used(tmp_path, location, message):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    (tmp_path / "outside").write_bytes(X.tobytes())
    (folder / "short").write_bytes(X.tobytes()[:-1])
    (folder / "model.onnx").write_bytes(with_external_weights(location.format(root=tmp_path)))
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(folder / "model.onnx")


def test_declared_shapes_are_advice():
    model = parsed(
        "g (float[n] a, float[n] b) => (float[7, 7] y) <float[9] c> { c = Neg(a) y = Concat <axis = 0> (c, b) }"
    )
    assert run(model, {"a": X[:1], "b": X})[0].tolist() == [-1, 1, 2, 3]


def test_an_initialiser_that_is_an_input_can_be_overridden():
    plan = prepare(parsed("g (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 1, 1}> { y = Mul(x, w) }"))
    results = [plan.run({"x": X, **given})["y"].tolist() for given in ({}, {"w": X}, {})]
    assert results == [[1, 2, 3], [1, 4, 9], [1, 2, 3]]


def test_nodes_out_of_order_and_sparse_weights():
    model = parsed("g (float[3] x) => (float[3] y) { y = Neg(sum) sum = Add(x, w) }")
    values, indices = numpy_helper.from_array(X[:1], "w"), numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert run(model, {"x": X})[0].tolist() == [-1, -2, -4]


def test_unsupported_operators_are_listed_together(tmp_path):
    model = parsed("""g (float[3] x, bool c) => (float[3] y) {
        a = Strange(x)
        b = Strange(a)
        unused = Harmless(a)
        y = If(c) <then_branch = t () => (float[] u) { u = local.Odd(b) },
                   else_branch = e () => (float[] v) { v = Neg(b) }> }""")
    onnx.save(model, tmp_path / "model.onnx")
    message = ferrule_command("run", tmp_path / "model.onnx", status=3).stderr
    assert "2 unsupported operators: Strange (node 'a'), local.Odd (node 'u')" in message
    assert message.count("\n") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(nowhere)", "'nowhere' is used, but nothing defines it"),
        ("y = Add(x)", "Add 'y': input 1 is missing"),
        ("y = Softmax <axis = 4> (x)", "axis 4 is out of range"),
        ("y = Cast (x)", "'to' is missing"),
    ],
)
def test_an_inconsistent_model_is_refused(body, message):
    with pytest.raises(ferrule.ModelError, match=message):
        prepare(parsed(f"g (float[3] x) => (float[3] y) {{ {body} }}"))


def test_a_file_cut_anywhere_is_refused():
    whole = onnx_suite.load_model("node/test_loop11").SerializeToString()
    for size in range(2, len(whole)):
        with pytest.raises(ferrule.ModelError, match="truncated"):
            ferrule.load(whole[:size])


@pytest.mark.parametrize("name", sample(onnx_suite.case_names(), 60))
def test_a_node_with_wrong_operands_or_attributes_gives_a_result_or_an_error(name, rng):
    model = onnx_suite.load_model(name)
    inputs, _ = next(onnx_suite.data_sets(name, model))
    feed = dict(zip((port.name for port in model.graph.input), inputs, strict=False))
    for _ in range(10):
        damaged = onnx.ModelProto.FromString(model.SerializeToString())
        damage(damaged.graph, rng)
        try:
            prepare(damaged, "reference", memory_limit=1 << 26).run(feed)
        except ferrule.Error as error:
            assert str(error)


def damage(graph: onnx.GraphProto, rng: np.random.Generator) -> None:
    node = graph.node[rng.integers(len(graph.node))]
    number = int(rng.choice([-(2**63), -2, -1, 0, 1, 2, 3, 9, 2**31, 2**63 - 1]))
    if node.attribute and rng.random() < 0.6:
        attribute = node.attribute[rng.integers(len(node.attribute))]
        if attribute.HasField("g"):
            damage(attribute.g, rng)
        elif attribute.HasField("i"):
            attribute.i = number
        elif attribute.ints:
            attribute.ints[rng.integers(len(attribute.ints))] = number
        else:
            node.attribute.remove(attribute)
    else:
        node.input.append("")
        node.input[rng.integers(len(node.input))] = rng.choice(["", *(port.name for port in graph.input)])
