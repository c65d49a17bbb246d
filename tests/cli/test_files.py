"""Models and inputs as people keep them, and files that the command must not write over."""

import gzip
import wave
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

from support import models
from support.harness import ferrule_command
from support.nnef_models import dat, dat_bytes

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n"


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(models.dense())
    np.savez("io.npz", x=X, y=models.dense_result(X), note={"run": 1})


def run(*words, status=0):
    return ferrule_command("run", *words, "--device", "cpu", status=status)


def seen_by(port, path):
    Path("same.onnx").write_bytes(models.model_bytes(f"({port} x) => ({port} y) {{ y = Identity(x) }}"))
    run("same.onnx", "--input", path, "--output", "y.npy")
    return np.load("y.npy")


def test_one_npz_gives_inputs_and_expected_outputs():
    done = run("m.onnx", "--inputs", "io.npz", "--expect", "io.npz")
    assert done.stdout.startswith("y: agrees")
    assert done.stdout.count("\n") == 1


def test_inputs_alone_are_nothing_to_compare_with():
    np.savez("x.npz", x=X)
    assert "no arrays to compare" in run("m.onnx", "--inputs", "x.npz", "--expect", "x.npz", status=None).stderr


@pytest.mark.parametrize("kept", ["folder", "gzip", "zip", "zipped folder"])
def test_a_model_as_it_is_kept(kept):
    if kept == "folder":
        Path("kept").mkdir()
        Path("kept/model.onnx").write_bytes(models.dense())
        Path("kept/config.json").write_text("{}")
    elif kept == "gzip":
        Path("kept").write_bytes(gzip.compress(models.dense()))
    else:
        with zipfile.ZipFile("kept", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write("m.onnx", "m.onnx" if kept == "zip" else "export/m.onnx")
    run("kept", "--inputs", "io.npz", "--expect", "io.npz")


def test_a_git_lfs_pointer_is_named():
    Path("m.onnx").write_text(LFS_POINTER)
    assert "Git LFS" in run("m.onnx", "--inputs", "io.npz", status=None).stderr


@pytest.mark.parametrize("target", ["m.onnx", "weights", "io.npz", "link", "./m.onnx"])
def test_output_never_replaces_what_is_read(target):
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("link").symlink_to("m.onnx")
    before = Path(target).read_bytes()
    assert "will not write over" in run("m.onnx", "--input", "x=io.npz", "--output", target, status=None).stderr
    assert Path(target).read_bytes() == before


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_png_is_turned_upright(turn, rng):
    exif = Image.Exif()
    exif[274] = turn
    Image.fromarray(rng.integers(0, 256, (5, 7, 3), np.uint8)).save("x.png", exif=exif)
    np.testing.assert_array_equal(seen_by("uint8[h,w,3]", "x.png"), ImageOps.exif_transpose(Image.open("x.png")))


def test_bmp(rng):
    pixels = rng.integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save("x.bmp")
    np.testing.assert_array_equal(seen_by("uint8[h,w,3]", "x.bmp"), pixels)


def test_wav(rng):
    samples = rng.integers(-32768, 32768, (9000, 2), np.int16)
    with wave.open("x.wav", "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    np.testing.assert_array_equal(seen_by("int16[n,2]", "x.wav"), samples)
    np.testing.assert_array_equal(seen_by("float[batch,2,n]", "x.wav"), samples.T[None] / 32768)
    np.testing.assert_array_equal(seen_by("float[batch,n]", "x.wav"), samples.mean(1)[None] / 32768)
    Path("m.onnx").write_bytes(models.model_bytes("(float[1,100] x) => (float[1,100] y) { y = Neg(x) }"))
    assert "no axis for 9000 samples" in run("m.onnx", "--input", "x.wav", status=None).stderr


def test_dat():
    Path("x.dat").write_bytes(dat(X))
    run("m.onnx", "--input", "x.dat", "--expect", "io.npz")
    Path("x.dat").write_bytes(dat(X)[:-1])
    assert "cut short" in run("m.onnx", "--input", "x.dat", status=None).stderr
    Path("x.dat").write_bytes(dat_bytes((3, 4), np.packbits(X[0, :3, None] < X[0]).tobytes(), 1, 5))
    np.testing.assert_array_equal(seen_by("bool[3,4]", "x.dat"), X[0, :3, None] < X[0])
