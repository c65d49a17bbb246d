"""The third-party cases beside the checkout: tract's own, and every other format's after a trip through NNEF."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import COMMAND, SHARED, ferrule_command, sample


def judge(cases: list[Path], *options: str) -> None:
    script = SHARED / "yardstick" / "cases.py"
    done = subprocess.run(
        [sys.executable, script, COMMAND, *cases, *options], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_nnef_cases(shared: Path, device: str) -> None:
    cases = sorted((shared / "cases" / "nnef").iterdir())
    judge(sample(cases, 4) if device == "opencl" else cases, "--", "--device", device)


def runs_directly(case: Path) -> bool:
    (model,) = case.glob("model.*")
    return (
        model.suffix != ".pb"
        or "unsupported" not in ferrule_command("dump", model, "--device", "cpu", status=None).stderr
    )


@pytest.mark.parametrize("kind", ["nnef", "onnx", "tensorflow", "tflite"])
def test_round_trip(shared: Path, kind: str) -> None:
    cases = sample(sorted((shared / "cases" / kind).iterdir()), 20)
    judge([case for case in cases if runs_directly(case)], "--round-trip", "--", "--device", "cpu")
