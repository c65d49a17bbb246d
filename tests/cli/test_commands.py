"""Each command's results, messages and exit status."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import models
from support.harness import ferrule_command

X = np.linspace(-1, 2, 8, dtype=np.float32).reshape(2, 4)
COMMANDS = re.findall(r"^  ([a-z]+)  +[A-Z]", ferrule_command("--help").stdout, re.MULTILINE)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dense.onnx").write_bytes(models.dense())
    Path("two.onnx").write_bytes(models.sum_and_difference())
    np.savez("x.npz", x=X)


def test_run_saves_outputs(device):
    ferrule_command("run", "dense.onnx", "--inputs", "x.npz", "--output", "y.npz", "--device", device)
    np.testing.assert_allclose(np.load("y.npz")["y"], models.dense_result(X), atol=1e-6)


def test_run_prints_selected_tensors():
    np.savez("ab.npz", a=[1, 2], b=[0.5, 4])
    assert (
        ferrule_command("run", "two.onnx", "--inputs=ab.npz").stdout == "sum: f32[2] [1.5, 6]\ngap: f32[2] [0.5, -2]\n"
    )
    ferrule_command("run", "dense.onnx", "--inputs", "x.npz", "--select", "h", "--output", "h.npy")
    np.testing.assert_allclose(np.load("h.npy"), X @ models.WEIGHTS, atol=1e-6)


@pytest.mark.parametrize(
    ("expected", "status", "words"),
    [
        ({"y": models.dense_result(X)}, 0, "y: agrees"),
        ({"y": models.dense_result(X) + 0.01}, 1, "differs in 6 of 6"),
        ({"y": np.full((2, 3), np.nan)}, 1, "differs in 6 of 6"),
        ({"y": np.zeros(6)}, 1, "has shape [2,3], expected [6]"),
        ({"z": np.zeros(6)}, 1, "z: is not an output"),
    ],
)
def test_expect(expected, status, words):
    np.savez("y.npz", **expected)
    assert words in ferrule_command("run", "dense.onnx", "--inputs", "x.npz", "--expect", "y.npz", status=status).stdout


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "usage: ferrule COMMAND"),
        ("walk", 2, "unknown command 'walk'"),
        ("run", 2, "usage: ferrule run MODEL"),
        ("run dense.onnx --fast", 2, "no flag --fast"),
        ("run dense.onnx --inputs", 2, "--inputs must be followed by"),
        ("bench dense.onnx --precision f8", 2, "f16"),
        ("bench dense.onnx --threads -1", 2, "whole number"),
        ("bench dense.onnx --device tpu", 2, "unknown device 'tpu'"),
        ("bench dense.onnx --set batches=2", 2, "'batches'"),
        ("bench dense.onnx --precision f16 --keep-f32 nowhere", 2, "'nowhere'"),
        ("run absent.onnx", 3, "absent.onnx"),
        ("run x.npz", 3, "zip archive"),
        ("run dense.onnx", 3, "x: f32[batch,4]"),
        ("run dense.onnx --inputs x.npz --set batch=3", 3, "input 'x'"),
        ("run dense.onnx --inputs x.npz --output absent/y.npz", 3, "cannot write absent/y.npz"),
        ("bench dense.onnx --device cuda:63", 4, "cuda"),
        ("bench dense.onnx --device reference --set batch=4096 --option memory_limit=64", 4, "cap of 64"),
    ],
)
def test_failures(line, status, words):
    assert words.lower() in ferrule_command(*line.split(), status=status).stderr.lower()


def test_a_failed_run_keeps_the_old_output():
    Path("y.npz").write_text("old")
    np.savez("wide.npz", x=np.zeros((2, 5)))
    ferrule_command("run", "dense.onnx", "--inputs", "wide.npz", "--output", "y.npz", status=3)
    assert Path("y.npz").read_text() == "old"


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_examples_with_real_flags(command):
    flags, examples = ferrule_command(command, "--help").stdout.split("examples:")
    assert f"ferrule {command}" in examples
    assert set(re.findall(r"--[\w-]+", examples)) <= set(re.findall(r"--[\w-]+", flags))


def test_devices_explains_what_is_missing():
    report = json.loads(ferrule_command("devices", "--json").stdout)
    names = {entry["name"].partition(":")[0] for entry in report["found"] + report["missing"]}
    assert names == {"cpu", "reference", "cuda", "metal", "opencl"}
    text = ferrule_command("devices").stdout
    assert all(entry["reason"] and entry["reason"] in text for entry in report["missing"])


def test_bench(device):
    flags = ["--device", device, "--set", "batch=3", "--seconds", "0.01", "--strict-device"]
    figures = json.loads(ferrule_command("bench", "dense.onnx", *flags, "--json").stdout)
    assert all(figures[key] > 0 for key in ("median_ms", "host_ms", "prepare_ms", "kernels"))
    assert (figures["host_nodes"], figures["arena_bytes"] >= 0) == (0, True)
    assert "x [3,4]" in ferrule_command("bench", "dense.onnx", *flags).stdout


@pytest.mark.parametrize(
    ("declared", "found", "expected"),
    [
        ("float", np.float32([1, -3.4e38]), np.float32([900, -3.4e38])),
        ("float", np.float32([1, -1e9]), np.float32([900, -1e9])),
        ("float", np.float32([1.9, 100]), np.uint8([1, 100])),
        ("int64", np.int64([2**53 + 1, 0]), np.uint64([2**53, 0])),
    ],
)
def test_expect_is_not_blinded_by_masks_or_types(declared, found, expected):
    Path("same.onnx").write_bytes(models.identity(f"{declared}[2]"))
    np.save("x.npy", found)
    np.save("y.npy", expected)
    assert "1 of 2" in ferrule_command("run", "same.onnx", "--input=x.npy", "--expect=y.npy", status=1).stdout


@pytest.mark.parametrize("flag", ["--input=b=b.npy", "--shape=b=5"])
def test_a_made_up_input_takes_its_symbols_from_the_others(flag):
    np.save("b.npy", np.zeros(5, np.float32))
    assert "a [5]" in ferrule_command("bench", "two.onnx", flag, "--seconds=0.01").stdout


@pytest.mark.parametrize("line", ["run dense.onnx --inputs x.npz --output y.npz", "convert dense.onnx y.nnef.tgz"])
def test_a_private_file_stays_private(line):
    path = Path(line.split()[-1])
    path.touch(0o600)
    ferrule_command(*line.split())
    assert (path.stat().st_mode & 0o777, path.stat().st_size > 0) == (0o600, True)
