"""SavedModel folders: variables, signatures, and what is mistaken for one."""

import numpy as np
import pytest

import ferrule
from support.damage import damaged_copies, is_refused
from support.graphdefs import Call, function, node, placeholder, write_saved_model

VARIABLES = {
    "layer_bias": np.float32([1, 2]),
    "layer_kernel": np.float32([[1, 2], [3, 4]]),
    "total": np.float32([5, 5]),
}
X = np.float32([[1, -1]])
EXPECTED = X @ VARIABLES["layer_kernel"] + VARIABLES["layer_bias"]


@pytest.fixture
def folder(tmp_path):
    dense = [
        node("w", "ReadVariableOp", "kernel"),
        node("b", "ReadVariableOp", "bias"),
        node("sums", "MatMul", "x", "w:value:0"),
        node("y", "BiasAdd", "sums:product:0", "b:value:0"),
    ]
    count = [node("before", "ReadVariableOp", "total"), node("add", "AssignAddVariableOp", "total", "x", "^before")]
    nodes = [
        placeholder("serving_x", [None, 2]),
        placeholder("count_x", [2]),
        node("serve", "StatefulPartitionedCall", "serving_x", "layer_kernel", "layer_bias", f=Call("dense")),
        node("count", "StatefulPartitionedCall", "count_x", "total", f=Call("counter")),
    ]
    functions = [
        function("dense", ["x", "kernel", "bias"], dense, ["y:output:0", "sums:product:0"]),
        function("counter", ["x", "total"], count, ["before:value:0"], effects=["add"]),
    ]
    signatures = {
        "count": ({"step": "count_x:0"}, {"before": "count:0"}),
        "serving_default": ({"rows": "serving_x:0"}, {"sums": "serve:1", "scores": "serve:0"}),
    }
    return write_saved_model(tmp_path / "model", VARIABLES, nodes, functions, signatures)


@pytest.mark.parametrize("entry", [".", "saved_model.pb"])
def test_the_serving_signature_names_the_ports(folder, entry):
    found = ferrule.load(folder / entry).prepare("cpu").run({"rows": X})
    assert list(found) == ["scores", "sums"]
    np.testing.assert_array_equal(found["scores"], EXPECTED)


def test_outputs_are_selected_by_key_or_by_tensor(folder):
    found = ferrule.load(folder, select=["scores", "serve"]).prepare("cpu").run({"rows": X})
    np.testing.assert_array_equal(list(found.values()), [EXPECTED, EXPECTED])


def test_an_assigned_variable_is_kept_in_the_state(folder):
    plan = ferrule.load(folder, signature="count").prepare("cpu")
    for state in (plan.state(), plan.state()):
        assert [state.run({"step": X[0]})["before"].tolist() for _ in range(3)] == [[5, 5], [6, 4], [7, 3]]


def test_an_unknown_signature_lists_the_others(folder):
    with pytest.raises(ferrule.InputError, match="count, serving_default"):
        ferrule.load(folder, signature="train")


def test_missing_or_short_variables_are_refused(folder):
    with pytest.raises(ferrule.ModelError, match="from its folder"):
        ferrule.load((folder / "saved_model.pb").read_bytes())
    data = folder / "variables" / "variables.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:12])
    with pytest.raises(ferrule.ModelError, match="truncated"):
        ferrule.load(folder)
    data.unlink()
    with pytest.raises(ferrule.FileError, match=data.name):
        ferrule.load(folder)


@pytest.mark.parametrize("entry", ["variables", "variables/variables.index"])
def test_a_checkpoint_gets_advice(folder, entry):
    with pytest.raises(ferrule.UnsupportedError, match=r"training checkpoint.*export a SavedModel"):
        ferrule.load(folder / entry)


@pytest.mark.parametrize("entry", ["saved_model.pb", "variables/variables.index"])
def test_damage_is_survived(folder, entry, rng):
    refusals = 0
    for copy in damaged_copies((folder / entry).read_bytes(), rng):
        (folder / entry).write_bytes(copy)
        refusals += is_refused(folder)
    assert refusals
