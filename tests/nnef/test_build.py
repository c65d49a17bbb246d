"""The build options that leave parts out, and the sizes that they give."""

import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support import models
from support.harness import BUILD, ROOT

FIXTURE = Path(__file__).with_name("version_1.nnef.tgz")
on_x86_64_linux = pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="the sizes are stated for x86-64 Linux"
)


def stripped_size(library: Path, scratch: Path) -> int:
    subprocess.run(["strip", "-o", scratch / "stripped.so", library], check=True)
    return (scratch / "stripped.so").stat().st_size


def build(folder: Path, *options: str) -> Path:
    subprocess.run(["cmake", "--preset", "tiny", "-B", folder, "-DFERRULE_COMMAND=ON", *options], cwd=ROOT, check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    return folder / "ferrule"


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*map(str, words)], capture_output=True, text=True, check=False)


@on_x86_64_linux
def test_the_whole_library_is_under_4_mb(tmp_path: Path) -> None:
    assert stripped_size(BUILD / "libferrule.so", tmp_path) < 4_000_000


@on_x86_64_linux
@pytest.mark.full
def test_parts_can_be_left_out(tmp_path: Path) -> None:
    onnx_model = models.saved(tmp_path / "model.onnx", models.dense())
    np.save(tmp_path / "x.npy", np.ones((2, 4), np.float32))
    inputs = ("--input", tmp_path / "x.npy")

    command = build(tmp_path / "build")
    assert stripped_size(tmp_path / "build" / "libferrule.so", tmp_path) < 1_000_000
    assert [device["name"] for device in json.loads(run(command, "devices", "--json").stdout)["found"]] == [
        "cpu",
        "reference",
    ]
    assert run(command, "run", FIXTURE, *inputs).returncode == 0
    assert "this build reads (nnef)" in run(command, "run", onnx_model, *inputs).stderr

    command = build(tmp_path / "build", "-DFERRULE_ONNX=ON", "-DFERRULE_NNEF=OFF", "-DFERRULE_CPU=OFF")
    assert run(command, "run", onnx_model, *inputs).returncode == 0
    assert "FERRULE_CPU" in run(command, "run", onnx_model, *inputs, "--device", "cpu").stderr
    assert "leaves NNEF out" in run(command, "convert", onnx_model, tmp_path / "model.nnef").stderr
