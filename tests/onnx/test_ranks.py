"""Ranks that follow from the data. One plan serves every outcome, in any order."""

import numpy as np
import pytest

import ferrule
from support.onnx_models import assert_like_peer, parsed

CONSTANTS = "<int64 many = {50}, float zero = {0}, float limit = {40}, bool yes = {1}, int64[1] first = {0}>"
FOUND = "r = ReduceMax<keepdims=0>(x, last)  m = Greater(r, zero)  at = NonZero(m)"
MODELS = {
    "squeeze": f"{FOUND}  s = Squeeze(at)  y = Gather(x, s)",
    "two squeezes": f"{FOUND}  s = Squeeze(at)  t = Gather(x, s)  u = Less(t, zero)  v = NonZero(u)  y = Squeeze(v)",
    "branches": """s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
        t = If<then_branch = a () => (p) { p = ReduceSum<keepdims=0>(x, first) },
               else_branch = b () => (q) { q = Identity(x) }>(c)  y = Neg(t)""",
    "a value gains an axis": """s = ReduceSum<keepdims=0>(x)  c = Greater(s, zero)
        y = Loop<body = b (int64 i, bool g, a) => (bool h, z) { e = Abs(x)  w = ReduceMean<keepdims=0>(e, first)
            f = Cast<to=1>(i)  k = Add(w, f)  z = Add(a, k)  t = ReduceSum<keepdims=0>(z)  h = Less(t, limit)
        }>(many, c, zero)""",
    "and another is stacked": """o, y = Loop<body = b (int64 i, bool g, a) => (bool h, z, t) { e = Abs(x)
            w = ReduceMean<keepdims=0>(e, first)  z = Add(a, w)  t = ReduceSum<keepdims=0>(z)  h = Less(t, limit)
        }>(many, yes, zero)""",
}


def model_of(body):
    return parsed(f"g (float[N,300] x) => (y) {CONSTANTS} {{ last = Constant<value_ints=[1]>()  {body} }}")


def feeds(rng):
    for rows in 3, 1, 0, 1, 2, 400, 0:
        x = -rng.random((400, 300), np.float32) / 100
        x[:rows] = rng.random((rows, 300), np.float32) * (9 if rows > 1 else 0.01)
        x[:rows, 0] = -1
        yield {"x": x}


@pytest.mark.parametrize("name", MODELS)
def test_each_outcome_agrees(name, device, rng):
    assert_like_peer(device, model_of(MODELS[name]), *feeds(rng))


@pytest.mark.parametrize("gpu", ["opencl", "cuda"])
def test_an_outcome_is_compiled_once(gpu, rng):
    state = ferrule.load(model_of(MODELS["squeeze"]).SerializeToString()).prepare(gpu).state()
    ranks = [state.run(feed)["y"].ndim for feed in feeds(rng)]
    compiles = state.figures()["compiles"]
    assert ranks == [state.run(feed)["y"].ndim for feed in feeds(rng)] == [2, 1, 2, 1, 2, 2, 2]
    assert state.figures()["compiles"] == compiles > 0


def test_an_outcome_that_makes_no_sense_is_the_runs_error(rng):
    model = model_of(f"{FOUND}  s = Squeeze(at)  t = Gather(x, s)  y = Transpose<perm=[0]>(t)")
    plan, (three, one, *_) = ferrule.load(model.SerializeToString()).prepare("cpu"), feeds(rng)
    with pytest.raises(ferrule.Error, match="Transpose"):
        plan.run(three)
    np.testing.assert_array_equal(plan.run(one)["y"], one["x"][0])
