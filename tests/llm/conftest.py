import pytest

import ferrule
from support.llama import Llama


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return Llama().save(tmp_path_factory.mktemp("llama") / "model.onnx")


@pytest.fixture(scope="session")
def plan(llama):
    return ferrule.load(llama).decoder(64).prepare("cpu", threads=1)
