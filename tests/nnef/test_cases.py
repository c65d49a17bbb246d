"""The third-party cases beside the checkout: tract's own, and every other format's after a trip through NNEF."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import ferrule
from support.harness import COMMAND, DISPUTED, SHARED, sample


def judge(cases: list[Path], *options: str) -> None:
    script = SHARED / "yardstick" / "cases.py"
    done = subprocess.run(
        [sys.executable, script, COMMAND, *cases, *options], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_nnef_cases(shared: Path, device: str) -> None:
    cases = sorted((shared / "cases" / "nnef").iterdir())
    judge(sample(cases, 4) if device == "opencl" else cases, "--", "--device", device)


@pytest.mark.parametrize("kind", ["nnef", "onnx", "tensorflow", "tflite"])
def test_round_trip(shared: Path, kind: str) -> None:
    cases = sample(sorted(case for case in (shared / "cases" / kind).iterdir() if case.name != DISPUTED), 20)
    judge(cases, "--round-trip", "--", "--device", "cpu")


def test_the_disputed_case_agrees_with_onnxruntime(shared: Path, tmp_path: Path) -> None:
    case = shared / "cases" / "onnx" / DISPUTED
    feed = dict(np.load(case / "inputs.npz"))
    ferrule.load(case / "model.onnx").save(tmp_path / "model.nnef")
    found = ferrule.load(tmp_path / "model.nnef").prepare("cpu").run(feed)["y"]
    np.testing.assert_allclose(found, onnxruntime.InferenceSession(case / "model.onnx").run(["y"], feed)[0], atol=1e-6)
