"""ONNX's own back-end suite, from the installed package."""

import fnmatch
import functools
import os
import pickle
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import DATA_DIR, load_model_tests

from support.harness import BUILD

FOLDER = Path(DATA_DIR)
RTOL, ATOL = 1e-3, 1e-7  # the suite's own, for a case that names none


@functools.cache
def _cases() -> dict[str, TestCase]:
    """The package computes its node cases, which takes ten seconds, so they are kept beside the build."""
    kept = BUILD / f"onnx-{onnx.__version__}-numpy-{np.__version__}-node-cases.pickle"
    if not kept.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            (partial := kept.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(load_model_tests(kind="node")))
        partial.replace(kept)
    cases = [*pickle.loads(kept.read_bytes()), *load_model_tests(kind="simple")]
    return {f"{case.kind}/{case.name}": case for case in cases}


def case_names() -> list[str]:
    return sorted(_cases())


@functools.cache
def exceptions() -> list[list[str]]:
    lines = (Path(__file__).parents[1] / "onnx" / "suite_exceptions.txt").read_text().splitlines()
    return [line.split()[:2] for line in lines if line and not line.startswith("#")]


def verdict_on(name: str) -> str | None:
    return next((verdict for pattern, verdict in exceptions() if fnmatch.fnmatch(name, pattern)), None)


def tolerances(name: str) -> tuple[float, float]:
    """The relative one and the absolute one."""
    return _cases()[name].rtol, 1e-6 if verdict_on(name) == "noisy" else _cases()[name].atol


def load_model(name: str) -> onnx.ModelProto:
    """A copy, which the caller may change."""
    model = _cases()[name].model
    return onnx.ModelProto.FromString(model.SerializeToString()) if model else onnx.load(FOLDER / name / "model.onnx")


def _read_value(path: Path, declared: onnx.ValueInfoProto) -> Any:
    message, convert = {
        "sequence_type": (onnx.SequenceProto, numpy_helper.to_list),
        "optional_type": (onnx.OptionalProto, numpy_helper.to_optional),
        "tensor_type": (onnx.TensorProto, numpy_helper.to_array),
    }[declared.type.WhichOneof("value")]
    return convert(message.FromString(path.read_bytes()))


def _as_arrays(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [_as_arrays(item) for item in value]
    return value if value is None else np.asarray(value)


def data_sets(name: str, model: onnx.ModelProto) -> Iterator[list[list[Any]]]:
    """The inputs and the expected outputs of each run."""
    for given, expected in _as_arrays(_cases()[name].data_sets or []):
        is_wrapped = verdict_on(name) == "wrapped"
        yield [given, [given[0].astype(np.int8).astype(expected[0].dtype)] if is_wrapped else expected]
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
