"""Whole models through the real Metal driver and the double, which also fails the run if an object leaks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.harness import BUILD

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def command():
    if not (BUILD / "tests" / "metal_products").exists():
        pytest.skip("this build has no Metal double")
    subprocess.check_call(["cmake", "--build", BUILD, "--target", "ferrule_on_double"])
    return BUILD / "tests" / "ferrule_on_double"


def check(command, shared, case):
    options = ["--timeout", "900", "--", "--device", "metal", "--strict-device"]
    subprocess.check_call([sys.executable, shared / "yardstick" / "cases.py", command, case, *options])


@pytest.mark.parametrize("name", ["minilm", "mobilenetv2"])
def test_zoo(command, shared, name, tmp_path):
    zoo = Path(os.environ.get("FERRULE_ZOO", tmp_path))
    if not (zoo / name).exists():
        for package in ("timm", "transformers"):
            pytest.importorskip(package)
        subprocess.check_call([sys.executable, shared / "yardstick" / "zoo.py", zoo, name])
    check(command, shared, zoo / name)


def test_four_bit_llama(command, shared, tmp_path):
    subprocess.check_call([sys.executable, shared / "yardstick" / "llama.py", tmp_path, "tiny", "--q4"])
    check(command, shared, tmp_path)
