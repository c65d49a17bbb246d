"""InferenceSession answers as ONNX Runtime's does."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from support import models

FEED = {"a": np.array([1, 2], np.float32), "b": np.array([0.5, 4], np.float32)}


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def use(library, path):
    options = library.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = library.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = library.ExecutionMode.ORT_SEQUENTIAL
    session = library.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    runs = [session.run(names, FEED) for names in (None, [], ["gap"], ["gap", "sum"])]
    return (
        described(session.get_inputs()),
        described(session.get_outputs()),
        session.get_providers(),
        [[(array.dtype, array.tolist()) for array in outputs] for outputs in runs],
    )


def test_a_changed_import_changes_nothing(tmp_path):
    path = models.saved(tmp_path / "model.onnx", models.sum_and_difference())
    assert use(ferrule, path) == use(onnxruntime, path)


def test_absent_providers_fall_back():
    session = ferrule.InferenceSession(models.sum_and_difference(), providers=[("ROCMExecutionProvider", {})])
    assert session.get_providers() == ferrule.get_available_providers()[-1:] == ["CPUExecutionProvider"]
    with pytest.raises(ferrule.InputError, match="The model has sum, gap"):
        session.run(["product"], FEED)
