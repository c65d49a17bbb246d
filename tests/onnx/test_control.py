"""Control flow, functions, sequences and shapes that come from data. One plan serves all of a test's inputs."""

import numpy as np
import pytest

import ferrule
from support import models
from support.onnx_models import assert_like_peer, normal, parsed, prepare, run

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] any = {-1},
    bool yes = {1}, float limit = {100}>"""


def graph(ports: str, body: str, functions: str = ""):
    return parsed(f"g {ports} {CONSTANTS} {{ {body} }} {functions}")


def rows(rng, *lengths: int, **others) -> list[dict]:
    return [{"x": normal(rng, length, 3), **others} for length in lengths]


def test_branches_of_different_extents(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y)",
        """total = ReduceSum <keepdims = 0> (x)
        nothing = Sub(total, total)
        positive = Greater(total, nothing)
        chosen = If(positive) <then_branch = t () => (float[] a) { a = Concat <axis = 0> (x, x) },
                               else_branch = e () => (float[] b) { b = Mul(x, total) }>
        y = Tanh(chosen)""",
    )
    x = abs(normal(rng, 30, 3))
    assert_like_peer(device, model, {"x": x}, {"x": -x}, {"x": x[:2]})


def test_branches_of_different_ranks_chosen_by_a_shape(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y)",
        """length = Shape <end = 1> (x)
        single = Equal(length, second)
        y = If(single) <then_branch = t () => (float[] a) { a = Squeeze(x, first) },
                        else_branch = e () => (float[] b) { b = Neg(x) }>""",
    )
    assert_like_peer(device, model, *rows(rng, 1, 4, 1))


def test_an_unsound_branch_fails_only_the_runs_that_take_it(rng):
    model = graph(
        "(float[30, 3] x) => (float[] y)",
        """top = ReduceMax <keepdims = 0> (x)
        small = Less(top, limit)
        y = If(small) <then_branch = t () => (float[] a) { a = Neg(x) },
                       else_branch = e () => (float[] b) { b = MatMul(x, x) }>""",
    )
    plan, x = prepare(model), normal(rng, 30, 3)
    with pytest.raises(ferrule.InputError, match="branch that is unsound"):
        plan.run({"x": x + 200})
    np.testing.assert_array_equal(plan.run({"x": x})["y"], -x)


def test_a_loop_that_grows_its_state_until_the_data_stops_it(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y, float[] sums)",
        """y, sums = Loop("", yes, x) <body = b (int64 i, bool c, float[] kept) => (bool more, float[] next, float sum)
        {
            squares = Mul(x, x)
            next = Concat <axis = 0> (kept, squares)
            sum = ReduceSum <keepdims = 0> (next)
            more = Less(sum, limit) }>""",
    )
    assert_like_peer(device, model, *rows(rng, 4, 9))


@pytest.mark.parametrize("count", ["trips", "one", "zero"])
def test_a_loop_that_collects_a_sequence(device, rng, count):
    model = graph(
        "(float[n, 3] x, int64 trips) => (float[] y)",
        f"""start = SequenceConstruct(x)
        all = Loop({count}, yes, start) <body = b (int64 i, bool c, seq(float[]) kept) => (bool d, seq(float[]) next) {{
            d = Identity(c)
            last = SequenceAt(kept, i)
            shorter = Slice(last, first, any)
            next = SequenceInsert(kept, shorter) }}>
        y = ConcatFromSequence <axis = 0> (all)""",
    )
    assert_like_peer(device, model, *rows(rng, 5, 7, trips=np.array(3)), *rows(rng, 2, trips=np.array(0)))


def test_a_loop_whose_state_changes_rank(rng):
    model = graph(
        "(float[n, 3] x, int64 trips) => (float[] y)",
        """y = Loop(trips, yes, x) <body = b (int64 i, bool c, float[] kept) => (bool d, float[] next) {
            d = Identity(c)
            next = Unsqueeze(kept, first) }>""",
    )
    x = normal(rng, 2, 3)
    np.testing.assert_array_equal(run(model, {"x": x, "trips": 2})[0], x[None, None], strict=True)


def test_nested_scans_read_outer_values(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] total, float[] y)",
        """start = ReduceMax <keepdims = 0> (x)
        total, y = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [-1],
            body = outer (float s, float[3] row) => (float t, float[3] sums) {
                t, sums = Scan(s, row) <num_scan_inputs = 1, body = inner (float u, float v) => (float w, float z) {
                    w = Add(u, v)
                    z = Mul(w, start) }> }>""",
    )
    assert_like_peer(device, model, *rows(rng, 4, 1))


def test_a_sequence_of_a_varying_length(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y, int64 count, seq(float[]) rest)",
        """parts = SplitToSequence <keepdims = 0> (x)
        rest = SequenceErase(parts, zero)
        count = SequenceLength(rest)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (rest)""",
    )
    assert_like_peer(device, model, *rows(rng, 2, 5))
    with pytest.raises(ferrule.InputError, match="empty sequence"):
        run(model, rows(rng, 1)[0])
    with pytest.raises(ferrule.InputError, match="position 0 is out of range"):
        run(model, rows(rng, 0)[0])


def test_known_sequences_and_short_loops_leave_no_trace(rng):
    model = graph(
        "(float[n, 3] x) => (float[] y)",
        """columns = SplitToSequence <axis = 1> (x)
        mapped = SequenceMap(columns) <body = b (float[] column) => (float[] z) { z = Exp(column) }>
        y = ConcatFromSequence <axis = 1> (mapped)""",
    )
    assert_like_peer("cpu", model, *rows(rng, 2, 5))
    outline = str(ferrule.load(model.SerializeToString()).outline("cpu"))
    assert "sequence" not in outline and "loop" not in outline


def test_an_optional_input_may_be_left_out(rng):
    model = graph(
        "(float[n, 3] x, optional(float[3]) shift) => (float[] y)",
        """given = OptionalHasElement(shift)
        y = If(given) <then_branch = t () => (float[] a) { s = OptionalGetElement(shift) a = Add(x, s) },
                       else_branch = e () => (float[] b) { b = Identity(x) }>""",
    )
    assert_like_peer("cpu", model, *rows(rng, 2), *rows(rng, 2, shift=normal(rng, 3)), *rows(rng, 4))


def test_shapes_that_depend_on_data(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y, float[] z)",
        """nothing = Sub(limit, limit)
        positive = Greater(x, nothing)
        where = NonZero(positive)
        places = Transpose(where)
        picked = GatherND(x, places)
        count = Shape(picked)
        ones = Cast <to = 7> (positive)
        counted = ReduceSum <keepdims = 0> (ones)
        again = Unsqueeze(counted, first)
        target = Concat <axis = 0> (second, again, any)
        y = Reshape(picked, target)
        z = Tile(picked, count)""",
    )
    assert_like_peer(device, model, *rows(rng, 30, 4))


def test_functions_take_attributes_and_call_each_other(device, rng):
    model = graph(
        "(float[n, 3] x) => (float[] y)",
        "a = local.Twice <slope = 0.5> (x) y = local.Leak(a)",
        """<domain: "local", opset_import: ["": 21]>
        Leak <alpha: float = 0.25> (v) => (w) { w = LeakyRelu <alpha: float = @alpha> (v) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope> (v) => (w) { u = local.Leak <alpha: float = @slope> (v) w = Add(u, v) }""",
    )
    x = normal(rng, 4, 3)
    np.testing.assert_allclose(run(model, {"x": x}, device)[0], np.where(x < 0, 0.375 * x, 2 * x), rtol=1e-6)


def test_two_sequences_that_grow_from_one_stay_apart():
    graph = """(int64 n, float[1] x) => (float[?] y, float[?] z) { e = SequenceEmpty()
        s = Loop<body = b (int64 i, bool c, seq(float[1]) a) => (bool d, seq(float[1]) grown) {
            d = Identity(c)  grown = SequenceInsert(a, x) }>(n, , e)
        twice = Add(x, x)  minus = Neg(x)  first = SequenceInsert(s, twice)  second = SequenceInsert(s, minus)
        y = ConcatFromSequence<axis=0>(first)  z = ConcatFromSequence<axis=0>(second) }"""
    plan = ferrule.load(models.model_bytes(graph)).prepare("cpu")
    for trips in range(9):
        found = plan.run({"n": np.array(trips), "x": np.ones(1, np.float32)})
        assert (found["y"].tolist(), found["z"].tolist()) == ([1] * trips + [2], [1] * trips + [-1])
