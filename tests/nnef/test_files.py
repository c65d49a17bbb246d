"""Folders, archives, tensor files, resources and nested models, sound and damaged."""

import gzip
import json
import struct
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import ferrule
from support.nnef_models import TRACT, TRACT_VENDOR, archive, dat, dat_bytes, document, folder, load, run

X, W = np.float32([1, 2, 3]), np.float32([10, 20, 30])
LABEL = "layers/" + "long." * 18 + "/weights"


def files(label: str = LABEL) -> dict[str, Any]:
    return {
        "graph.nnef": document(f"y = x + variable(label = '{label}', shape = [3]);", {"x": X}),
        f"{label}.dat": dat(W),
    }


def assert_adds(source: Any) -> None:
    np.testing.assert_array_equal(ferrule.load(source).prepare("cpu").run({"x": X})["y"], X + W)


@pytest.mark.parametrize("layout", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz"])
@pytest.mark.parametrize("prefix", ["", "./", "model.nnef/"])
def test_archives(layout: int, mode: str, prefix: str) -> None:
    entries = {"._graph.nnef": b"\0\5\26\7"} | files()
    assert_adds(archive({prefix + name: contents for name, contents in entries.items()}, mode, format=layout))


def test_gzip_in_several_members() -> None:
    plain = archive(files())
    assert_adds(gzip.compress(plain[:700]) + gzip.compress(plain[700:]))


def test_folder_or_its_document(tmp_path: Path) -> None:
    assert_adds(folder(tmp_path, files()))
    assert_adds(tmp_path / "graph.nnef")


@pytest.mark.parametrize("as_tar", [False, True])
def test_a_plan_does_not_see_its_file_change(as_tar: bool, tmp_path: Path) -> None:
    x = np.zeros(1000, np.float32)
    entries: dict[str, Any] = {
        "graph.nnef": document("y = x + variable(label = 'w', shape = [1000]);", {"x": x}),
        "w.dat": dat(x + 5),
    }
    folder(tmp_path, {"model.tar": archive(entries)} if as_tar else entries)
    path = tmp_path / ("model.tar" if as_tar else "w.dat")
    plan = ferrule.load(path if as_tar else tmp_path).prepare("reference")
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index((x + 5).tobytes()))
        file.write(np.float32(7).tobytes())
    assert plan.run({"x": x})["y"][:2].tolist() == [5, 5]


def test_names_never_reach_outside(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(ferrule.ModelError, match=r"no file '\.\./w\.dat'"):
        ferrule.load(folder(tmp_path / "model", files("../w")))
    empty = tmp_path / "a" / "b"
    empty.mkdir(parents=True)
    monkeypatch.chdir(empty)
    assert_adds(archive(files() | {"../escaped": "text"}, "w:gz"))
    assert list((tmp_path / "a").rglob("*")) == [empty]


def variable(file: bytes, shape: list[int]) -> Any:
    return run(f"y = variable(label = 'w', shape = {shape});", TRACT, {"w.dat": file})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "?"])
def test_standard_types(dtype: str) -> None:
    array = np.array([[0, 1, -1]]).astype(dtype)
    np.testing.assert_array_equal(variable(dat(array), [1, 3]), array, strict=True)


def test_packed_and_vendor_types() -> None:
    assert variable(dat_bytes((9,), b"\xa0\x80", 1, 5), [9]).tolist() == [1, 0, 1, 0, 0, 0, 0, 0, 1]
    assert variable(dat_bytes((3,), b"\x7f\x80", 4, 3), [3]).tolist() == [7, -1, -8]
    assert variable(dat_bytes((2,), b"\1\0\0\0a\0\0\0\0", 0xFFFFFFFF, 0x1000, TRACT_VENDOR), [2]).tolist() == ["a", ""]
    assert variable(dat_bytes((1,), np.complex64(1 + 2j).tobytes(), 64, 0, TRACT_VENDOR), [1]).tolist() == [[1, 2]]
    block = np.float16([0.5, 0]).tobytes() + np.arange(-16, 16, dtype=np.int8).tobytes()
    for code in (0x3080, 0x3081):
        q8_1 = variable(dat_bytes((1, 32), block, 0xFFFFFFFF, code, TRACT_VENDOR), [1, 32])
        np.testing.assert_array_equal(q8_1[0], np.arange(-16, 16) / 2)


def test_safetensors(tmp_path: Path) -> None:
    header = json.dumps({"__metadata__": {}, "wé": {"dtype": "F32", "shape": [3], "data_offsets": [1, 13]}}).encode()
    entries = {
        "graph.nnef": files("wé")["graph.nnef"],
        "a.safetensors": struct.pack("<Q", len(header)) + header + b"\0" + W.tobytes(),
    }
    assert_adds(archive(entries))
    assert_adds(folder(tmp_path, entries))


def test_resources() -> None:
    body = "y = x * tract_resource_get('config', '$.audio.gains[1]') + tract_resource_get('config', '$.rows');"
    config = json.dumps({"name": None, "audio": {"gains": [1, -2.5]}, "rows": [1, 2, 3]})
    np.testing.assert_array_equal(run(body, TRACT, {"config.json": config}, x=X), X * -2.5 + [1, 2, 3])


@pytest.mark.parametrize("as_archive", [False, True])
def test_nested_models(as_archive: bool) -> None:
    inner = files("w")
    inner["graph.nnef"] = inner["graph.nnef"].replace("external<scalar>(shape = [3])", "external(shape = [N])")
    entries = {"inner.nnef.tgz": archive(inner, "w:gz")} if as_archive else {f"inner/{k}": v for k, v in inner.items()}
    body = "y = tract_core_submodel(tract_core_submodel([x], label = 'inner'), label = 'inner');"
    np.testing.assert_array_equal(run(body, TRACT, entries, x=X), X + 2 * W)


def test_a_model_that_holds_itself() -> None:
    with pytest.raises(ferrule.LimitError, match="models are nested more than 8 deep"):
        run("y = tract_core_submodel([x], label = '.');", TRACT, x=X)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (dat(W)[:-1], "holds 11 bytes of data, but its shape needs 12"),
        (dat(W)[:100], "no NNEF tensor file"),
        (dat(W[:2]), r"its shape is \[2\], but the graph declares \[3\]"),
        (dat_bytes((3,), bytes(9), 24, 0), "24 bits is not supported"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=["short", "header", "shape", "type", "pointer"],
)
def test_bad_tensor_files(file: bytes, message: str) -> None:
    with pytest.raises(ferrule.Error, match=f"'w.dat': .*{message}"):
        load(files("w")["graph.nnef"], {"w.dat": file})


def test_bad_archives() -> None:
    plain, compressed = archive(files("w")), archive(files("w"), "w:gz")
    flipped = compressed[:-6] + bytes([compressed[-6] ^ 1]) + compressed[-5:]
    for damaged, message in (
        (plain[:600], "truncated"),
        (compressed[:-20], "truncated"),
        (flipped, "damaged"),
        (gzip.compress(b"text" * 500), "not a model in a format"),
        (archive({"notes.txt": ""}), "holds no model"),
    ):
        with pytest.raises(ferrule.ModelError, match=message):
            ferrule.load(damaged)


def test_an_entry_past_the_limit_is_refused_unread() -> None:
    entry = tarfile.TarInfo("w.dat")
    entry.size = 5 << 30
    with pytest.raises(ferrule.LimitError, match="may unpack to at most 4 GiB"):
        ferrule.load(gzip.compress(entry.tobuf()))


def test_an_empty_quantisation_file_is_refused(tmp_path: Path) -> None:
    with pytest.raises(ferrule.ModelError, match=r"graph\.quant lists no tensor"):
        ferrule.load(folder(tmp_path, files() | {"graph.quant": ""}))


@pytest.mark.parametrize("line_end", ["\r", "\r\n"])
def test_line_ends(line_end: str, tmp_path: Path) -> None:
    entries = files()
    entries["graph.nnef"] = ("# a note\n" + entries["graph.nnef"]).replace("\n", line_end)
    assert_adds(folder(tmp_path, entries))
