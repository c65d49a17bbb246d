"""Third-party models with expected outputs, where the checkout has them beside it."""

import subprocess
import sys

import pytest

from support.harness import COMMAND, sample


@pytest.mark.parametrize("fold", ["on", "off"])
@pytest.mark.parametrize("kind", ["tensorflow", "tflite"])
def test_cases_pass(shared, kind, fold, device):
    cases = sorted((shared / "cases" / kind).iterdir())
    chosen = cases if device == "cpu" else sample(cases, 2)
    judge = [sys.executable, shared / "yardstick" / "cases.py", COMMAND, *chosen, "--", "--device", device]
    done = subprocess.run([*judge, "--fold", fold], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
