"""The wheels of `./dev build wheel`, outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from support import models
from support.platforms import FOLDER, only_on
from support.servers import CHAT_MODEL, serve

pytestmark = only_on("wheel")


def wheel_for(processor):
    (path,) = FOLDER.glob(f"ferrule-*-abi3-manylinux_2_28_{processor}.whl")
    return path


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH")
    models.saved(tmp_path / "dense.onnx", models.dense())
    np.save("x.npy", np.ones((1, 4)))


def check_command(*command):
    subprocess.run([*command, "run", "dense.onnx", "--input", "x.npy", "--output", "y.npy"], check=True)
    np.testing.assert_allclose(np.load("y.npy")[0], models.dense_result(np.ones(4)), atol=1e-6)
    devices = json.loads(subprocess.check_output([*command, "devices", "--json"]))
    found, missing = devices["found"], devices["missing"]
    assert "portable" not in str(found)
    assert not [device for device in missing if device["name"] != "metal" and "this build" in device["reason"]]


def test_a_new_environment_runs_a_model_chats_and_serves(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    subprocess.run(["venv/bin/pip", "install", "--quiet", f"{wheel_for('x86_64')}[serve]"], check=True)
    check_command("venv/bin/ferrule")
    script = "import ferrule; print(ferrule.load('dense.onnx').prepare().run({'x': [[1] * 4]})['y'][0].tolist())"
    found = json.loads(subprocess.check_output(["venv/bin/python", "-c", script]))
    np.testing.assert_allclose(found, models.dense_result(np.ones(4)), atol=1e-6)
    question = "What is the capital of France?"
    assert "Paris" in subprocess.check_output(
        ["venv/bin/ferrule", "chat", CHAT_MODEL, "--temperature", "0"], input=question, text=True
    )
    with serve(CHAT_MODEL, python=tmp_path / "venv/bin/python") as server:
        body = {"messages": [{"role": "user", "content": question}], "temperature": 0}
        assert "Paris" in server.call("/v1/chat/completions", body)[1]["choices"][0]["message"]["content"]
        assert "chat.js" in server.call("/")[1]


def test_the_command_for_arm_runs_under_emulation():
    command = zipfile.ZipFile(wheel_for("aarch64")).extract("ferrule/bin/ferrule")
    os.chmod(command, 0o755)
    check_command("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", command)


@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_it_has_the_notices_of_what_is_linked_in(processor):
    names = [name.partition(".dist-info/licenses/")[2] for name in zipfile.ZipFile(wheel_for(processor)).namelist()]
    assert {"LICENSE", *(f"{name}.txt" for name in ("z", "minizip", "jansson", "stb", "zig-compiler-rt"))} <= set(names)
