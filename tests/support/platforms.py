"""The build for another platform that `./dev test PLATFORM` has made, and names in FERRULE_TEST_PLATFORM."""

import os

import numpy as np
import pytest

from support import models
from support.harness import DISPUTED, ROOT, SHARED, sample

PLATFORM = os.environ.get("FERRULE_TEST_PLATFORM")
FOLDER = ROOT / "build" / (PLATFORM or "")


def only_on(*platforms):
    return pytest.mark.skipif(PLATFORM not in platforms, reason=f"runs under ./dev test {' or '.join(platforms)}")


def shared_cases(kind):
    """All of them, unless FERRULE_TEST_CASES asks for a sample of so many."""
    cases = sorted(case for case in (SHARED / "cases" / kind).iterdir() if case.name != DISPUTED)
    return sample(cases, int(os.environ.get("FERRULE_TEST_CASES", len(cases))))


_COUNT, _PIXEL = np.array([2**30 + 4]), np.ones((1, 1, 1, 1), np.float32)
# From a small input `x` to a tensor `big` of just over a multiple of 2^32 bytes.
PAST_32_BITS = {
    "range": ("n = Squeeze(x) r = Range(one, n, one) f = Cast<to = 1>(r) big = CumSum(f, zero)", _COUNT),
    "sorted": ("c = ConstantOfShape(x) r = RandomUniformLike(c) big = Unique(r)", _COUNT),
    "product": ("t = Transpose(x) p = MatMul(x, t) big = Softmax<axis = 0>(p)", np.ones((2**16 + 1, 1), np.float32)),
    "padded": ("big = Conv<pads = [16384, 16384, 16384, 16384]>(x, x)", _PIXEL),
    "resized": ('r = Resize<mode = "cubic">(x, , , sizes) big = Softmax<axis = 2>(r)', _PIXEL),
}


def save_past_32_bits(name, path):
    """Gives the model's input."""
    body, x = PAST_32_BITS[name]
    declared = f"{'int64' if x is _COUNT else 'float'}[{','.join('abcd'[: x.ndim])}]"
    graph = f"({declared} x) => (float y) {{ {body} y = ReduceSum<keepdims = 0>(big) }}"
    path.write_bytes(models.model_bytes(graph, zero=0, one=1, sizes=[1, 1, 32769, 32768]))
    return x
