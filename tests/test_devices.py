"""Which devices the tests run on here."""

import numpy as np
import pytest

import ferrule
from support import models
from support.harness import require_device


@pytest.mark.parametrize("kind", ["cpu", "opencl", "cuda", "metal"])
def test_a_device_that_is_listed_runs_a_model(kind):
    plan = ferrule.load(models.dense()).prepare(require_device(kind))
    assert plan.device.startswith(kind)
    x = np.ones((2, 4), np.float32)
    np.testing.assert_allclose(plan.run({"x": x})["y"], models.dense_result(x), atol=1e-5)
