"""Arrays, images and labels, as people save them."""

import io
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

from support import models
from support.harness import ferrule_command, sample

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_identity(declared, *flags, status=0):
    """What a model with this input receives, or else the message."""
    Path("model.onnx").write_bytes(models.identity(declared))
    done = ferrule_command("run", "model.onnx", "--device=reference", "--output=y.npy", *flags, status=status)
    return done.stderr if status else np.load("y.npy")


def save_version(file, version):
    np.lib.format.write_array(file, X, version=version)


def save_in_folder(file):
    array = io.BytesIO()
    np.save(array, X)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", array.getvalue())
        archive.writestr("__MACOSX/", "")
        archive.writestr("__MACOSX/._x.npy", "\0\5\26\7")


SAVERS = {
    "npy": lambda file: np.save(file, X),
    "npy version 2": lambda file: save_version(file, (2, 0)),
    "npy version 3": lambda file: save_version(file, (3, 0)),
    "float64": lambda file: np.save(file, X.astype(np.float64)),
    "float16": lambda file: np.save(file, X.astype(np.float16)),
    "bfloat16": lambda file: np.save(file, X.astype(ml_dtypes.bfloat16)),
    "integers": lambda file: np.save(file, X.astype(np.int64)),
    "fortran": lambda file: np.save(file, np.asfortranarray(X)),
    "big-endian": lambda file: np.save(file, X.astype(">f8")),
    "npz": lambda file: np.savez(file, x=X),
    "compressed": lambda file: np.savez_compressed(file, x=X),
    "arr_0": lambda file: np.savez(file, X),
    "zipped by Finder": save_in_folder,
    "raw proto": lambda file: file.write(onnx.numpy_helper.from_array(X, "other").SerializeToString()),
    "typed proto": lambda file: file.write(onnx.helper.make_tensor("", 1, X.shape, X.ravel()).SerializeToString()),
}


def save_as(form):
    with open("saved", "wb") as file:
        SAVERS[form](file)


@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.parametrize("flag", ["--inputs=saved", "--input=x=saved"])
def test_forms_of_one_array(form, flag):
    save_as(form)
    np.testing.assert_array_equal(run_identity("float[n,3]", flag), X, strict=True)


@pytest.mark.parametrize("form", ["npy", "npz", "compressed", "raw proto"])
def test_a_cut_file_is_refused(form):
    save_as(form)
    whole = Path("saved").read_bytes()
    for size in [*sample(range(len(whole)), 8), *range(len(whole) - 22, len(whole), 3)]:  # a zip's closing record
        Path("saved").write_bytes(whole[:size])
        assert "saved" in run_identity("float[n,3]", "--inputs=saved", status=3)


@pytest.mark.parametrize(
    ("declared", "array", "expected"),
    [
        ("int64[n]", np.array([1, -2], np.int32), np.array([1, -2])),
        ("int32[n]", np.array([3.0, -2.0]), np.array([3, -2], np.int32)),
        ("bool[n]", np.array([1, 0]), np.array([True, False])),
        ("float", np.float64(2.5), np.float32(2.5)),
        ("float[n,3]", np.zeros((0, 3)), np.zeros((0, 3), np.float32)),
        ("string[n]", np.array(["naïve", "", "日本🙂"]), np.array(["naïve", "", "日本🙂"])),
    ],
)
def test_lossless_casts(declared, array, expected):
    np.save("x.npy", array)
    np.testing.assert_array_equal(run_identity(declared, "--input", "x.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("declared", "array", "words"),
    [
        ("int32[n]", np.array([1, 2**31]), "is 2147483648, which i32 cannot hold"),
        ("uint8[n]", np.array([-1]), "is -1, which u8 cannot hold"),
        ("int64[n]", np.array([0.5]), "is 0.5, which i64 cannot hold"),
        ("int64[n]", np.array([np.nan]), "is nan, which i64 cannot hold"),
        ("float[n]", np.array([{}]), "pickled"),
        ("float[n]", np.array([1j]), "'c16'"),
        ("float[n]", np.array(["1"]), "cannot convert string[1] to f32"),
        ("float[n,4]", X, "f32[2,3]"),
    ],
)
def test_refused_arrays(declared, array, words):
    np.save("x.npy", array)
    assert words in run_identity(declared, "--input", "x.npy", status=3)


@pytest.mark.parametrize("flag", ["--inputs=unnamed.npz", "--input=a.npy", "--input=c=a.npy", "--input=a=a.npy"])
def test_an_unclear_name_lists_the_inputs(flag):
    Path("two.onnx").write_bytes(models.sum_and_difference())
    np.savez("unnamed.npz", [1], [2])
    np.save("a.npy", [1])
    assert "The model takes:\n  a: f32[n]\n  b: f32[n]" in ferrule_command("run", "two.onnx", flag, status=3).stderr


@pytest.fixture
def picture(rng):
    return Image.fromarray(rng.integers(0, 256, (6, 8, 3), np.uint8)).resize((64, 48), Image.Resampling.BICUBIC)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
def test_png_pixels(picture, mode):
    picture.convert(mode).save("x.png")
    found = run_identity("uint8[1,h,w,3]", "--input", "x.png")
    np.testing.assert_array_equal(found[0], np.asarray(picture.convert(mode).convert("RGB")))


def test_resize_crop_and_normalise_as_pillow_does(picture):
    picture.save("x.png")
    flags = ["--input=x.png", "--resize=24", "--mean=0.4,0.5,0.6", "--std=0.25", "--bgr"]
    pixels = np.asarray(picture.resize((32, 24), Image.Resampling.BILINEAR))[2:22, 6:26] / 255
    expected = ((pixels - [0.4, 0.5, 0.6]) / 0.25).transpose(2, 0, 1)[None, ::-1]
    np.testing.assert_allclose(run_identity("float[1,3,20,20]", *flags), expected, atol=1.01 / 255 / 0.25)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(picture, orientation):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "maker", orientation
    picture.save("x.jpg", exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open("x.jpg")))
    np.testing.assert_allclose(run_identity("uint8[h,w,3]", "--input=x.jpg").astype(int), expected, atol=3)


@pytest.mark.parametrize(
    ("ending", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8"), ("\r\n", "utf-16")]
)
def test_top_labels(ending, encoding):
    Path("model.onnx").write_bytes(models.identity("float[1,3]"))
    Path("labels.txt").write_bytes(ending.join(["cat", "dog", "café au lait ", "  ", ""]).encode(encoding))
    np.save("x.npy", [[0.25, 0.125, 0.5]])
    lines = ferrule_command("run", "model.onnx", "--input=x.npy", "--top=2", "--labels=labels.txt").stdout.splitlines()
    assert [line.split(maxsplit=2) for line in lines] == [["0.5000", "2", "café au lait"], ["0.2500", "0", "cat"]]


def test_labels_must_match_the_classes():
    Path("labels.txt").write_text("background\ncat\ndog\nfox\n")
    np.save("x.npy", X)
    assert "4 labels, but the model has 3" in run_identity(
        "float[n,3]", "--input=x.npy", "--labels=labels.txt", status=3
    )


@pytest.mark.parametrize(("declared", "unit"), [("uint16", 1), ("float", 65535)])
def test_a_png_of_16_bits_keeps_its_depth(declared, unit):
    pixels = np.uint16([[10, 200], [255, 65535]])
    Image.fromarray(pixels).save("x.png")
    np.testing.assert_allclose(run_identity(f"{declared}[1,1,2,2]", "--input=x.png")[0, 0], pixels / unit, rtol=1e-6)
