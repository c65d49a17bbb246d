"""ONNX's own back-end suite, from the installed package or from the folder that FERRULE_ONNX_SUITE names."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

FOLDER = Path(os.environ.get("FERRULE_ONNX_SUITE", Path(onnx.__file__).parent / "backend" / "test" / "data"))
KINDS = ("node", "pytorch-converted", "pytorch-operator", "simple")
RTOL, ATOL = 1e-3, 1e-7  # the suite's own


def case_names() -> list[str]:
    return [f"{kind}/{case.name}" for kind in KINDS for case in sorted((FOLDER / kind).iterdir())]


def load_model(name: str) -> onnx.ModelProto:
    return onnx.load(FOLDER / name / "model.onnx")


def _read_value(path: Path, declared: onnx.ValueInfoProto) -> Any:
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    }[declared.type.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def data_sets(name: str, model: onnx.ModelProto) -> Iterator[list[list[Any]]]:
    """The inputs and the expected outputs of each run."""
    for folder in sorted((FOLDER / name).glob("test_data_set_*")):
        yield [
            [_read_value(folder / f"{side}_{i}.pb", declared[i]) for i in range(len(list(folder.glob(f"{side}_*"))))]
            for side, declared in (("input", model.graph.input), ("output", model.graph.output))
        ]


def assert_agrees(found: Any, expected: Any, rtol: float = RTOL, atol: float = ATOL) -> None:
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        np.testing.assert_allclose([found[key] for key in expected], list(expected.values()), rtol, atol)
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_agrees(*pair, rtol, atol)
    elif expected is None:
        assert found is None
    else:
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "Obiu":
            np.testing.assert_array_equal(found, expected)
        else:
            rtol = max(rtol, 2**-6) if expected.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, atol)
