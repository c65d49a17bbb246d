import pytest

import ferrule
from support.harness import FULL
from support.llama import Llama


@pytest.fixture
def quick_device(device):
    """Each device, but one that is slow to compile for in a full run alone."""
    if device in ("opencl", "metal") and not FULL:
        pytest.skip("slow to compile: runs under ./dev test --full")
    return device


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return Llama().save(tmp_path_factory.mktemp("llama") / "model.onnx")


@pytest.fixture(scope="session")
def plan(llama):
    return ferrule.load(llama).decoder(64).prepare("cpu", threads=1)
