"""What a user gets from `cmake --install`, the .deb and the wheel, used from a folder outside the checkout."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

from support import models
from support.harness import BUILD, ROOT

EXAMPLES = ROOT / "examples"
CLEAN_ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}


def call(*words, **variables):
    return subprocess.check_output(list(map(str, words)), text=True, env=CLEAN_ENVIRONMENT | variables)


def check_printed_output(text):
    numbers = [float(number) for number in re.search(r"y: .*f32\[1,3\] \[\[(.*)\]\]", text)[1].split(",")]
    np.testing.assert_allclose(numbers, models.dense_result(np.ones(4)), atol=1e-6)


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models.saved(tmp_path / "dense.onnx", models.dense())
    np.save("x.npy", np.ones((1, 4)))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    call("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libferrule.so")).parent


def test_only_the_headers_functions_are_exported(prefix, libraries):
    declared = set(re.findall(r"^FR_API .*?(\w+)\(", (prefix / "include/ferrule.h").read_text(), re.MULTILINE))
    for flags in (["--dynamic", libraries / "libferrule.so"], ["--extern-only", libraries / "libferrule.a"]):
        assert set(call("nm", "--defined-only", "--format=just-symbols", *flags).split()) == declared
    assert "[libferrule.so.0]" in call("readelf", "--dynamic", libraries / "libferrule.so")


@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(libraries, static):
    flags = call(
        "pkg-config", "--cflags", "--libs", *["--static"] * static, "ferrule", PKG_CONFIG_PATH=f"{libraries}/pkgconfig"
    )
    flags = flags.replace("-lferrule", "-l:libferrule.a") if static else f"{flags} -Wl,-rpath,{libraries}"
    call("cc", "-std=c99", "-pedantic-errors", EXAMPLES / "run_model.c", *flags.split(), "-o", "run_model")
    check_printed_output(call("./run_model", "dense.onnx"))


def test_find_package(prefix):
    call("cmake", "-S", EXAMPLES, "-B", "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", "build")
    check_printed_output(call("build/run_model", "dense.onnx"))


def test_deb(tmp_path):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("ferrule_*.deb")
    assert "libc6" in call("dpkg-deb", "--field", package, "Depends")
    call("dpkg-deb", "--extract", package, "root")
    check_printed_output(call("root/usr/bin/ferrule", "run", "dense.onnx", "--input", "x.npy"))


@pytest.mark.full
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_pip(route, tmp_path):
    requirement = f"git+{ROOT.as_uri()}"
    if route == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("ferrule-*-abi3-*.whl")
    call(sys.executable, "-m", "venv", "venv")
    call("venv/bin/pip", "install", requirement)
    check_printed_output(call("venv/bin/ferrule", "run", "dense.onnx", "--input", "x.npy"))
    script = (
        "import ferrule; print('y: f32[1,3]', ferrule.load('dense.onnx').prepare().run({'x': [[1] * 4]})['y'].tolist())"
    )
    check_printed_output(call("venv/bin/python", "-c", script))
