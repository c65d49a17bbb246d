"""NNEF models written from text and arrays, independently of Ferrule's writer."""

import io
import struct
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ferrule

REGISTRIES = ("core", "pulse", "transformers", "onnx", "extra")
TRACT = "".join(f"extension tract_registry tract_{name};\n" for name in REGISTRIES)
TRACT_VENDOR, Q4_0, Q4_0_SEQUENTIAL = 0x5452, 0x3040, 0x2040


def dat_bytes(shape: tuple[int, ...], data: bytes, bits: int, code: int, vendor: int = 0) -> bytes:
    extents = (*shape, *[0] * (8 - len(shape)))
    header = struct.pack("<4sII8IIHH", b"\x4e\xef\x01\x00", len(data), len(shape), *extents, bits, code, vendor)
    return header.ljust(128, b"\0") + data


def dat(array: NDArray[Any]) -> bytes:
    return dat_bytes(
        array.shape, array.tobytes(), 8 * array.itemsize, {"f": 0, "u": 1, "i": 4, "b": 5}[array.dtype.kind]
    )


def q4_0(rng: np.random.Generator, rows: int, columns: int, code: int) -> tuple[bytes, NDArray[np.float32]]:
    """A random matrix of blocks: its file, and its values."""
    codes = rng.integers(0, 16, (rows, columns // 32, 32), np.uint8)
    scales = rng.normal(size=(rows, columns // 32, 1)).astype(np.float16)
    low, high = (codes[..., :16], codes[..., 16:]) if code == Q4_0 else (codes[..., ::2], codes[..., 1::2])
    blocks = np.concatenate([scales.view(np.uint8), low | high << 4], axis=2)
    values = (codes.astype(np.float32) - 8) * scales.astype(np.float32)
    return dat_bytes((rows, columns), blocks.tobytes(), 0xFFFFFFFF, code, TRACT_VENDOR), values.reshape(rows, columns)


def document(body: str, inputs: Mapping[str, NDArray[Any]], *, head: str = "", outputs: str = "y") -> str:
    """A graph whose inputs have the arrays' shapes. It is tract's if `head` names a registry."""

    def external(array: NDArray[Any]) -> str:
        if "tract_registry" not in head:
            kind = {"f": "scalar", "i": "integer", "b": "logical"}[array.dtype.kind]
            return f"external<{kind}>(shape = {[*array.shape]})"
        name = "bool" if array.dtype == bool else f"{array.dtype.kind}{8 * array.itemsize}"
        return f"tract_core_external(shape = {[*array.shape]}, datum_type = '{name}')"

    externals = "".join(f"{name} = {external(array)};\n" for name, array in inputs.items())
    return f"version 1.0;\n{head}\ngraph g({', '.join(inputs)}) -> ({outputs})\n{{\n{externals}{body}\n}}\n"


def archive(files: Mapping[str, bytes | str], mode: Any = "w", **options: Any) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=mode, **options) as tar:
        for name, contents in files.items():
            data = contents.encode() if isinstance(contents, str) else contents
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return stream.getvalue()


def folder(path: Path, files: Mapping[str, bytes | str]) -> Path:
    for name, contents in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def load(text: str, files: Mapping[str, bytes | str] | None = None, **options: Any) -> ferrule.Model:
    return ferrule.load(archive({"graph.nnef": text, **(files or {})}), **options)


def run(body: str, head: str = "", files: Mapping[str, bytes | str] | None = None, **inputs: NDArray[Any]) -> Any:
    """The output y of one run on the CPU."""
    return load(document(body, inputs, head=head), files).prepare("cpu", threads=1).run(inputs)["y"]
