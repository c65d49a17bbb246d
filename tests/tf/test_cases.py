"""Third-party models with expected outputs, where the checkout has them beside it."""

import subprocess
import sys

import pytest

from support.harness import COMMAND, sample

REFUSED = {"armkws-DS_CNN_S-wav"}  # decodes a WAV file


@pytest.mark.parametrize("fold", ["on", "off"])
@pytest.mark.parametrize("kind", ["tensorflow", "tflite"])
def test_cases_pass(shared, kind, fold, device):
    cases = sorted(case for case in (shared / "cases" / kind).iterdir() if case.name not in REFUSED)
    chosen = cases if device == "cpu" else sample(cases, 2)
    judge = [sys.executable, shared / "yardstick" / "cases.py", COMMAND, *chosen, "--", "--device", device]
    done = subprocess.run([*judge, "--fold", fold], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
