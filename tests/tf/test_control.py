"""Branches, loops and tensor arrays, as Switch and Merge and as functions."""

import numpy as np
import pytest

import ferrule
from support.damage import damaged_copies, is_refused
from support.graphdefs import Call, const, function, graph, node, placeholder

ROWS = np.arange(1, 601, dtype=np.float32).reshape(300, 2)


def conditional(name, x, flag, if_true, if_false):
    return [
        node(f"{name}/switch", "Switch", x, flag),
        node(f"{name}/true", if_true, f"{name}/switch:1"),
        node(f"{name}/false", if_false, f"{name}/switch"),
        node(name, "Merge", f"{name}/false", f"{name}/true"),
    ]


def test_the_data_chooses_a_branch(device):
    test = [
        const("zero", 0.0),
        const("axes", [0]),
        node("sum", "Sum", "x", "axes"),
        node("flag", "Less", "sum", "zero"),
    ]
    plan = ferrule.load(graph(placeholder("x", [2]), *test, *conditional("y", "x", "flag", "Neg", "Square"))).prepare(
        device
    )
    assert [plan.run({"x": np.float32(x)})["y"].tolist() for x in ([1, -3], [3, -1])] == [[-1, 3], [9, 1]]


def test_a_training_branch_is_refused_only_when_it_is_taken():
    layers = [n for i in range(101) for n in conditional(f"x{i + 1}", f"x{i}", "training", "Dropout", "Neg")]
    plan = ferrule.load(graph(placeholder("x0", []), placeholder("training", [], np.bool_), *layers)).prepare("cpu")
    assert plan.run({"x0": np.float32(2), "training": False})["x101"] == -2
    with pytest.raises(ferrule.UnsupportedError, match="Dropout 'x1/true'"):
        plan.run({"x0": np.float32(2), "training": True})


def test_a_tensor_inside_a_branch_is_no_output():
    contents = graph(placeholder("x", []), const("flag", True), *conditional("y", "x", "flag", "Neg", "Abs"))
    with pytest.raises(ferrule.Error, match="inside a branch"):
        ferrule.load(contents, select=["y/false"]).prepare("cpu")


def loop_variable(name, initial, following):
    return [
        node(f"{name}/enter", "Enter", initial, frame_name="loop"),
        node(f"{name}/merge", "Merge", f"{name}/enter", f"{name}/next"),
        node(f"{name}/switch", "Switch", f"{name}/merge", "go"),
        node(name, "Identity", f"{name}/switch:1"),
        node(f"{name}/next", "NextIteration", following),
        node(f"{name}/last", "Exit", f"{name}/switch"),
    ]


def counting(rows):
    return [
        placeholder("x", [rows, 2]),
        const("zero", 0),
        const("one", 1),
        const("start", [0.0, 0.0]),
        node("shape", "Shape", "x"),
        node("count", "GatherV2", "shape", "zero", "zero"),
    ]


def frame(rows, body, finish):
    """`body` makes "item" from "i" and the running "sum", and `finish` makes "y" of the array of items."""
    return graph(
        *counting(rows),
        node("array", "TensorArrayV3", "zero", dtype=np.float32, dynamic_size=True),
        *(node(f"{name}/in", "Enter", name, frame_name="loop") for name in ("x", "one", "zero", "count", "array")),
        *loop_variable("i", "zero", "i+1"),
        *loop_variable("sum", "start", "sum+row"),
        *loop_variable("flow", "array:1", "write"),
        node("more", "Less", "i/merge", "count/in"),
        node("go", "LoopCond", "more"),
        node("i+1", "Add", "i", "one/in"),
        node("row", "GatherV2", "x/in", "i", "zero/in"),
        node("sum+row", "Add", "sum", "row"),
        *body,
        node("write", "TensorArrayWriteV3", "array/in", "i", "item", "flow"),
        *finish,
    )


def running_sums_as_frame(rows):
    order = node("order", "Range", "zero", "count", "one")
    return frame(
        rows,
        [node("item", "Identity", "sum+row")],
        [order, node("y", "TensorArrayGatherV3", "array", "order", "flow/last")],
    )


def running_sums_as_functions(rows):
    arguments = ["i", "sum", "list", "x", "count"]
    body = [
        const("one", 1),
        node("next", "AddV2", "i", "one:output:0"),
        node("row", "TensorListGetItem", "x", "i"),
        node("total", "AddV2", "sum", "row:item:0"),
        node("write", "TensorListSetItem", "list", "i", "total:z:0"),
    ]
    return graph(
        *counting(rows),
        const("unknown", -1),
        node("rows", "TensorListFromTensor", "x", "unknown"),
        node("list", "TensorListReserve", "unknown", "count", element_dtype=np.float32),
        node("loop", "While", "zero", "start", "list", "rows", "count", cond=Call("more"), body=Call("step")),
        node("y", "TensorListStack", "loop:2", "unknown"),
        functions=[
            function("more", arguments, [node("less", "Less", "i", "count")], ["less:z:0"]),
            function("step", arguments, body, ["next:z:0", "total:z:0", "write:output_handle:0", "x", "count"]),
        ],
    )


@pytest.mark.parametrize("make", [running_sums_as_frame, running_sums_as_functions])
@pytest.mark.parametrize(("declared", "lengths"), [(5, [5]), (300, [300]), (None, [4, 1, 9])])
def test_loops_fill_arrays(make, declared, lengths):
    plan = ferrule.load(make(declared), select=["y"]).prepare("cpu")
    for length in lengths:
        np.testing.assert_array_equal(plan.run({"x": ROWS[:length]})["y"], ROWS[:length].cumsum(0))


@pytest.mark.parametrize("declared", [4, None])
def test_items_may_differ_in_length(declared):
    body = [node("head", "Range", "zero/in", "i", "one/in"), node("item", "GatherV2", "x/in", "head", "zero/in")]
    contents = frame(declared, body, [node("y", "TensorArrayConcatV3", "array", "flow/last")])
    found = ferrule.load(contents, select=["y"]).prepare("cpu").run({"x": ROWS[:4]})["y"]
    np.testing.assert_array_equal(found, ROWS[[0, 0, 1, 0, 1, 2]])


def unary_function(op):
    return function(op.lower(), ["x"], [node("y", op, "x")], ["y:y:0"])


def test_functions_are_called_and_chosen():
    contents = graph(
        placeholder("x", []),
        placeholder("index", [], np.int32),
        node("call", "PartitionedCall", "x", f=Call("neg")),
        node("if", "If", "index", "call", then_branch=Call("neg"), else_branch=Call("square")),
        node("case", "Case", "index", "call", branches=[Call("neg"), Call("square"), Call("sign")]),
        functions=map(unary_function, ["Neg", "Square", "Sign"]),
    )
    plan = ferrule.load(contents).prepare("cpu")
    found = [plan.run({"x": np.float32(3), "index": np.int32(index)}) for index in (0, 1, 2, -4)]
    assert [(each["if"], each["case"]) for each in found] == [(9, 3), (3, 9), (3, -1), (3, -1)]


def test_recursion_is_refused():
    again = function("again", ["x"], [node("y", "again", "x")], ["y:result0:0"])
    with pytest.raises(ferrule.UnsupportedError, match="calls itself"):
        ferrule.load(graph(const("x", 1), node("y", "again", "x"), functions=[again]))


@pytest.mark.parametrize("make", [running_sums_as_frame, running_sums_as_functions])
def test_damage_is_survived(make, rng):
    assert sum(map(is_refused, damaged_copies(make(3), rng)))
