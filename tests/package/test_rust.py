"""The crate in bindings/rust."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from support import models
from support.harness import BUILD, ROOT

CRATE = ROOT / "bindings" / "rust"
HAS_CARGO = (
    shutil.which("cargo") and subprocess.run(["cargo", "--version"], capture_output=True, check=False).returncode == 0
)
pytestmark = [pytest.mark.skipif(not HAS_CARGO, reason="Rust is not installed"), pytest.mark.xdist_group("rust")]


def cargo(*words, folder, **variables):
    environment = os.environ | {"CARGO_TARGET_DIR": str(ROOT / "build" / "rust")} | variables
    return subprocess.check_output(
        ["cargo", "--offline", "--quiet", *map(str, words)], cwd=folder, env=environment, text=True
    )


@pytest.fixture(scope="module")
def installed():
    prefix = ROOT / "build" / "rust" / "prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", prefix], check=True, stdout=subprocess.DEVNULL)
    return {"PKG_CONFIG_PATH": str(next(prefix.rglob("ferrule.pc")).parent)}


def test_its_own_tests_pass(installed):
    cargo("test", folder=CRATE, **installed)


@pytest.mark.parametrize("library", ["installed", pytest.param("built", marks=pytest.mark.full)])
def test_the_program_of_the_guide_runs_outside_the_checkout(installed, library, tmp_path):
    (program,) = re.findall(
        r"^```rust\n(use ferrule.*?)^```", (ROOT / "docs" / "moving.md").read_text(), re.MULTILINE | re.DOTALL
    )
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.rs").write_text(program)
    manifest = (
        f'[package]\nname = "user"\nedition = "2021"\nversion = "0.1.0"\n[dependencies]\nferrule.path = "{CRATE}"\n'
    )
    (tmp_path / "Cargo.toml").write_text(manifest)
    models.saved(tmp_path / "model.onnx", models.dense())
    printed = cargo("run", folder=tmp_path, **(installed if library == "installed" else {"FERRULE_FROM_SOURCE": "1"}))
    np.testing.assert_allclose(
        np.array(printed.strip("[]\n").split(","), float), np.tile(models.dense_result(np.ones(4)), 2), atol=1e-6
    )
