"""A mask's band is proved for streams of any length."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from support import models

# Each makes `shown` from the positions `i` [T, 1] and `j` [T], their difference `age`, and the length `n`. With it are
# the delay at a pulse of 8, and whether the state stays of one size.
BANDS = {
    "window": ("near = Less(age, c16)  shown = And(causal, near)", 0, True),
    "long-window": ("near = Less(age, c1500)  shown = And(causal, near)", 0, True),
    "far-tap": ("near = Less(age, c16)  tap = Equal(age, c1500)  a = Or(near, tap)  shown = And(causal, a)", 0, True),
    "far-look-ahead": ("a = Neg(age)  tap = Equal(a, c1500)  own = Equal(a, c0)  shown = Or(own, tap)", 1500, True),
    "whole-past-later-on": (
        "near = Less(age, c16)  late = Greater(i, c1500)  a = Or(near, late)  shown = And(causal, a)",
        0,
        False,
    ),
    "chunks": ("a = Div(i, c4)  b = Div(j, c4)  shown = Equal(a, b)", 0, True),
    "chunks-across-pulses": ("a = Div(i, c6)  b = Div(j, c6)  shown = Equal(a, b)", 4, True),
    "chunks-in-floats": (
        """f = Cast<to=1>(j)  q = Div(f, six)  b = Floor(q)  a = Unsqueeze(b, v1)  shown = Equal(a, b)""",
        4,
        True,
    ),
    "with-padding": ("near = Less(age, c16)  a = And(causal, near)  real = Less(j, n)  shown = And(a, real)", 0, True),
}


def attention(mask):
    graph = f"""(float[batch,T,4] x) => (float[batch,T,4] y) {{
        shape = Shape(x)  n = Gather(shape, c1)  j = Range(c0, n, c1)  i = Unsqueeze(j, v1)  age = Sub(i, j)
        causal = GreaterOrEqual(age, c0)  {mask}
        k = Transpose<perm=[0,2,1]>(x)  scores = MatMul(x, k)  masked = Where(shown, scores, low)
        p = Softmax(masked)  y = MatMul(p, x) }}"""
    numbers = {f"c{number}": number for number in (0, 1, 4, 6, 16, 1500)}
    return models.model_bytes(graph, **numbers, v1=[1], six=np.float32(6), low=np.float32("-inf"))


@pytest.mark.parametrize("band", BANDS)
def test_a_long_stream_equals_the_whole_sequence(band, rng):
    mask, delay, is_bounded = BANDS[band]
    model, feed = attention(mask), {"x": rng.normal(size=(1, 1699, 4)).astype(np.float32)}
    plan = ferrule.load(model).pulse(8).prepare("cpu")
    stream = plan.stream()
    stream.push(feed)
    stream.flush()
    np.testing.assert_allclose(stream.pull()["y"], onnxruntime.InferenceSession(model).run(None, feed)[0], atol=1e-4)
    assert stream.delays == {"y": delay}

    state, sizes = plan.state(), []
    for _ in range(600):
        state.run({"x": feed["x"][:, :8]})
        sizes.append(state.figures()["arena_bytes"])
    assert (sizes[-1] == sizes[250]) == is_bounded


def test_a_look_ahead_that_begins_late_is_refused():
    with pytest.raises(ferrule.UnsupportedError, match="unbounded future"):
        ferrule.load(attention("late = Greater(i, c1500)  shown = Or(causal, late)")).pulse(8)


def test_rows_restart_only_if_the_mask_never_changes():
    def restart(mask):
        stream = ferrule.load(attention(mask)).pulse(8).prepare("cpu").stream()
        stream.push({"x": np.ones((2, 8, 4), np.float32)})
        stream.reset(row=1)

    restart(BANDS["chunks"][0])
    with pytest.raises(ferrule.UnsupportedError, match="restart"):
        restart("late = Greater(i, c1500)  w = Where(late, c4, c16)  near = Less(age, w)  shown = And(causal, near)")
