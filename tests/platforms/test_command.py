"""The command of another platform, under Wine or qemu."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import ferrule
from support import models
from support.harness import ROOT, SHARED, ferrule_command
from support.llama import Llama
from support.platforms import FOLDER, PAST_32_BITS, PLATFORM, only_on, save_past_32_bits, shared_cases

pytestmark = only_on("windows", "armv7", "musl")
LAUNCHERS = {"windows": "wine", "armv7": "qemu-arm -cpu cortex-a7 -L /usr/arm-linux-gnueabihf", "musl": "qemu-aarch64"}
FOREIGN = "modèle 模型 😀"


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    script = tmp_path_factory.mktemp("command") / "ferrule"
    program = FOLDER / ("ferrule.exe" if PLATFORM == "windows" else "ferrule")
    script.write_text(f'#!/bin/sh\nLC_ALL=C.UTF-8 exec {LAUNCHERS[PLATFORM]} "{program}" "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture
def run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        done = subprocess.run([command, *map(str, words)], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.mark.parametrize("kind", ["onnx", "tflite", "nnef"])
def test_shared_cases(command, shared, kind):
    words = [sys.executable, SHARED / "yardstick" / "cases.py", command, *shared_cases(kind)]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_paths_may_be_in_any_script_and_weights_lie_beside_the_model(run, tmp_path, rng):
    folder, x = tmp_path / FOREIGN, rng.normal(size=(5, 4)).astype(np.float32)
    folder.mkdir()
    model = onnx.load(models.saved(tmp_path / "dense.onnx", models.dense()))
    onnx.save(model, folder / "é.onnx", save_as_external_data=True, location=f"{FOREIGN}.data", size_threshold=0)
    np.save(folder / "ü.npy", x)
    separator = "\\" if PLATFORM == "windows" else "/"
    paths = [f"{FOREIGN}{separator}{name}" for name in ("é.onnx", "ü.npy", "ñ.npy", "ø.nnef")]
    run("convert", paths[0], paths[3])
    for source in (paths[0], paths[3], paths[3] + separator + "graph.nnef"):
        run("run", source, "--input", paths[1], "--output", paths[2])
        np.testing.assert_allclose(np.load(folder / "ñ.npy"), models.dense_result(x), atol=1e-5)
    assert FOREIGN in run("dump", f"{FOREIGN}.onnx", status=3)
    assert "will not write over" in run("run", paths[0], "--input", paths[1], "--output", paths[1], status=2)


@pytest.mark.parametrize("name", ["model.nnef.tgz", "model.nnef.tar"])
def test_a_saved_model_has_the_same_bytes_everywhere(run, tmp_path, name):
    source = models.saved(tmp_path / "dense.onnx", models.dense())
    run("convert", source.name, name)
    ferrule.load(source).save(tmp_path / f"native.{name}")
    assert (tmp_path / name).read_bytes() == (tmp_path / f"native.{name}").read_bytes()


@pytest.mark.skipif(PLATFORM == "armv7", reason="the cross-compiler's glibc comes without iconv's modules")
def test_labels_may_be_saved_as_utf16(run, tmp_path):
    models.saved(tmp_path / "dense.onnx", models.dense())
    np.save("x.npy", np.ones((1, 4)))
    (tmp_path / "labels.txt").write_text("\r\n".join(f"{FOREIGN} {i}" for i in range(3)), "utf-16")
    words = ("run", "dense.onnx", "--input", "x.npy", "--top", 1, "--labels", "labels.txt")
    assert run(*words) == ferrule_command(*words).stdout


def test_an_engine_generates(run, tmp_path):
    Llama().save(tmp_path / "llama.onnx")
    words = ("--prompt", 8, "--generate", 8, "--requests", 5, "--quantize", "q4_0_int8", "--threads", 2, "--json")
    assert json.loads(run("bench", "llama.onnx", *words))["output_tokens_per_s"] > 0


@only_on("armv7")
@pytest.mark.parametrize("case", PAST_32_BITS)
def test_no_size_wraps(run, tmp_path, case):
    np.save("x.npy", save_past_32_bits(case, tmp_path / "model.onnx"))
    done = subprocess.run(
        [*LAUNCHERS[PLATFORM].split(), FOLDER / "ferrule", "run", "model.onnx", "--input", "x.npy"],
        capture_output=True,
        check=False,
    )
    assert done.returncode in (3, 4), done


@only_on("armv7")
def test_no_offset_wraps(run, tmp_path):
    weight = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    for key, value in {"location": "data", "offset": str(2**32), "length": "4"}.items():
        weight.external_data.add(key=key, value=value)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Neg", ["w"], ["y"])], "g", [], [output], [weight])
    (tmp_path / "model.onnx").write_bytes(helper.make_model(graph).SerializeToString())
    with open("data", "wb") as file:
        file.write(bytes(4))
        file.flush()
        assert "bytes" in run("run", "model.onnx", status=3)
        file.truncate(2**32 + 4)
    assert "address space" in run("run", "model.onnx", status=3)


@only_on("armv7")
def test_a_core_without_neon_takes_the_portable_kernels(tmp_path):
    model = models.saved(tmp_path / "dense.onnx", models.dense())
    for core, status in (("cortex-a7", 0), ("cortex-a9", 4)):  # the second has no fused multiply-add
        words = [
            *LAUNCHERS[PLATFORM].replace("cortex-a7", core).split(),
            FOLDER / "ferrule",
            "bench",
            model,
            "--seconds",
            "0.01",
        ]
        assert subprocess.run(words, capture_output=True, check=False).returncode == 0
        assert (
            subprocess.run([*words, "--option", "kernels=neon"], capture_output=True, check=False).returncode == status
        )


@only_on("musl")
def test_the_command_is_static():
    assert "INTERP" not in subprocess.check_output(["readelf", "--program-headers", FOLDER / "ferrule"], text=True)


@only_on("windows")
def test_the_gpus_are_sought_by_their_windows_names(run):
    reasons = {device["name"]: device["reason"] for device in json.loads(run("devices", "--json"))["missing"]}
    assert "nvcuda.dll" in reasons["cuda"] or "this build" in reasons["cuda"]
    assert "libOpenCL.so" not in reasons.get("opencl", "")


@only_on("windows")
@pytest.mark.parametrize(
    "libraries",
    [["libferrule.dll.a"], ["libferrule.a", "-Ldependencies/lib", "-lminizip", "-ljansson", "-lz", "-lbcrypt"]],
)
def test_a_program_links_the_dll_or_the_archive(tmp_path, libraries):
    """Unlike the command it has no manifest, so this is the library's own reading of UTF-8."""
    models.saved(tmp_path / f"{FOREIGN}.onnx", models.dense())
    source = f'''#define main example
        #include "{ROOT}/examples/run_model.c"
        #undef main
        int main(void) {{ return example(2, (char *[]){{"", "{FOREIGN}.onnx", NULL}}); }}'''
    shutil.copy(FOLDER / "ferrule.dll", tmp_path)
    compiler = [
        "x86_64-w64-mingw32-gcc",
        f"-I{ROOT}/include",
        "-o",
        tmp_path / "program.exe",
        "-x",
        "c",
        "-",
        "-x",
        "none",
    ]
    subprocess.run([*compiler, *libraries], input=source.encode(), cwd=FOLDER, check=True)
    printed = subprocess.check_output(["env", "LC_ALL=C.UTF-8", "wine", "program.exe"], cwd=tmp_path, text=True)
    numbers = json.loads(printed[printed.index("[[") : printed.index("]]") + 2])
    np.testing.assert_allclose(numbers[0], models.dense_result(np.ones(4)), atol=1e-6)
