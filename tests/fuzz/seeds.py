"""Gathers the fuzzers' first inputs: `python -m fuzz.seeds FOLDER` fills one subfolder for each target.

The loaders' tests are run up to their first call of `ferrule.load`, and what they were about to load is kept.
"""

import hashlib
import io
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import onnx_suite
from support.harness import ROOT, SHARED
from support.samples import SAVED_MODEL_FILES, SEPARATOR, samples, state_sample

LARGEST = 1 << 14


def file_seeds(contents):
    if contents[4:8] == b"TFL3":
        yield "tflite", contents
    elif contents.startswith(b"version"):
        yield "nnef", contents
    elif contents[257:262] == b"ustar" or contents.startswith(b"\x1f\x8b"):
        yield from archive_seeds(contents)
    else:
        yield "graphdef" if contents.startswith(b"\n") else "onnx", contents


def archive_seeds(contents):
    try:
        with tarfile.open(fileobj=io.BytesIO(contents)) as tar:
            files = {entry.name: tar.extractfile(entry).read() for entry in tar if entry.isfile()}
    except (tarfile.TarError, EOFError):
        files = {}
    if list(files) == ["graph.nnef"]:
        yield "nnef", files["graph.nnef"]
    else:
        yield "tar", contents
    if sorted(files) == ["graph.nnef", "w.dat"]:
        yield "dat", files["graph.nnef"] + SEPARATOR + files["w.dat"]


def model_seeds(source):
    if isinstance(source, bytes):
        yield from file_seeds(source)
    elif isinstance(source, Path) and source.is_file() and source.stat().st_size <= LARGEST:
        yield from file_seeds(source.read_bytes())
    elif isinstance(source, Path) and all((source / name).is_file() for name in SAVED_MODEL_FILES):
        yield "saved_model", SEPARATOR.join((source / name).read_bytes() for name in SAVED_MODEL_FILES)


def suite_seeds():
    """Each input but the first is stored in the model, where the fuzzer can change its values."""
    for name in onnx_suite.case_names():
        model = onnx_suite.load_model(name)
        inputs, _ = next(onnx_suite.data_sets(name, model))
        for i, (port, value) in list(enumerate(zip(model.graph.input, inputs, strict=False)))[:0:-1]:
            if port.type.HasField("tensor_type"):
                model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
                del model.graph.input[i]
        yield "onnx", model.SerializeToString()


def array_seeds():
    for dtype in ("<f4", ">i8", "?", "<U3", "S2", "<f2"):
        array = np.arange(6).reshape(2, 3).astype(dtype).T
        for save in (np.save, np.savez, np.savez_compressed):
            save(stream := io.BytesIO(), array)
            yield "npy", stream.getvalue()
    yield "npy", onnx.numpy_helper.from_array(np.float32([[1, 2]])).SerializeToString()


class Keeper:
    """A pytest plugin."""

    def __init__(self, folder):
        self.folder = folder

    def keep(self, seeds):
        for target, contents in seeds:
            if len(contents) <= LARGEST:
                (self.folder / target).mkdir(parents=True, exist_ok=True)
                (self.folder / target / hashlib.sha1(contents).hexdigest()).write_bytes(contents)

    @pytest.fixture(autouse=True)
    def _stop_at_load(self, monkeypatch):
        def load(source, **_):
            self.keep(model_seeds(source))
            pytest.skip("its model is kept")

        monkeypatch.setattr("ferrule.load", load)


def main():
    keeper = Keeper(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        folders = samples(Path(scratch)) | {"state": state_sample(Path(scratch))}
        keeper.keep((name, SEPARATOR.join(files.values())) for name, files in folders.items())
    keeper.keep(array_seeds())
    keeper.keep(suite_seeds())
    for path in SHARED.glob("cases/*/*/model.*"):
        keeper.keep(model_seeds(path))
    folders = [str(ROOT / "tests" / name) for name in ("onnx", "tf", "nnef")]
    unwanted = "not (opencl or cuda or metal or test_suite or test_cases or test_build)"
    sys.exit(pytest.main(["-q", "-rN", "--no-header", "-k", unwanted, *folders], plugins=[keeper]))


if __name__ == "__main__":
    main()
