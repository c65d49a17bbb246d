import pytest

from support.harness import require_device


@pytest.fixture(params=["cpu", pytest.param("opencl", marks=pytest.mark.full), "cuda", "metal"])
def device(request: pytest.FixtureRequest) -> str:
    """Each of these tests has kernels of its own, which OpenCL on a CPU takes seconds to compile."""
    return require_device(request.param)
