"""What the Python tests share: where things are, the devices present, and seeded sampling of slow suites."""

import functools
import json
import os
import random
import subprocess
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import pytest

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FERRULE_BUILD", ROOT / "build" / "release")).resolve()
COMMAND = BUILD / "ferrule"
SHARED = ROOT.parent / "shared"  # third-party cases, which a checkout may lack
# A shared case whose expected values cap the scores after the mask. The standard and ONNX Runtime cap them first.
DISPUTED = "burn-attention_qk_output_2"
SEED = os.environ.get("FERRULE_TEST_SEED", "")
FULL = "FERRULE_TEST_FULL" in os.environ


def ferrule_command(*words: object, status: int | None = 0) -> subprocess.CompletedProcess[str]:
    """Runs the command, and checks its exit status unless that is None."""
    done = subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, errors="replace", check=False)
    assert status in (None, done.returncode), f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


@functools.cache
def _devices() -> dict[str, list[dict[str, str]]]:
    return dict(json.loads(ferrule_command("devices", "--json").stdout))


def absent_devices() -> set[str]:
    return {missing["name"] for missing in _devices()["missing"]}


def require_device(kind: str) -> str:
    """Skips the test, with the reason, unless there is such a device."""
    for missing in _devices()["missing"]:
        if missing["name"] == kind:
            pytest.skip(missing["reason"])
    return kind


@functools.cache
def run_in_simulator(script: str) -> None:
    simulator = BUILD / "simulator"
    if not simulator.is_dir():
        pytest.skip("the CUDA back end was not built")
    settings = {"LD_LIBRARY_PATH": f"{simulator}/cuda:{simulator}/nvrtc", "SIMULATED_UNITS": "2"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT / "tests", env=os.environ | settings, check=True)


def sweep_seed() -> int:
    """Seeds the sweeps against outside oracles, so that each commit tries other cases.

    FERRULE_TEST_SEED takes the commit's place, and a number there is the seed itself. A sweep prints its seed.
    """
    text = (
        SEED
        or subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True, check=False).stdout
    )
    return int(text) % 2**32 if text.isdecimal() else zlib.crc32(text.encode())


def sample(cases: Iterable[T], count: int, seed: int | str = SEED) -> list[T]:
    """A seeded choice of the cases, in their order; all of them in a full run."""
    listed = list(cases)
    if FULL or count >= len(listed):
        return listed
    return [listed[index] for index in sorted(random.Random(seed).sample(range(len(listed)), count))]
