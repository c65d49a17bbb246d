"""What happens to a model's file afterwards never changes a result in silence."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support import models

FEED = {"i": np.array([1, 39_999])}


def lookup(rng):
    """Large enough to be mapped."""
    graph = "(int64[n] i) => (float[n,?] y) { e = Gather(t, i)  y = MatMul(e, w) }"
    return models.model_bytes(graph, t=rng.random((40_000, 64), np.float32), w=rng.random((64, 64), np.float32))


@pytest.fixture
def path(tmp_path, rng):
    (tmp_path / "model.onnx").write_bytes(lookup(rng))
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("cut", [False, True])
def test_a_plan_outlives_its_file(path, device, cut, rng):
    plan = ferrule.load(path).prepare(device)
    expected = ferrule.load(path.read_bytes()).prepare("reference").run(FEED)["y"]
    path.write_bytes(b"" if cut else lookup(rng))
    np.testing.assert_allclose(plan.run(FEED)["y"], expected, rtol=1e-5)
    np.testing.assert_allclose(plan.run({"i": FEED["i"][:1]})["y"], expected[:1], rtol=1e-5)


@pytest.mark.parametrize("cut", [False, True])
def test_a_file_that_changes_before_prepare_is_an_error_or_harmless(path, cut, rng):
    model, expected = ferrule.load(path), ferrule.load(path).prepare("cpu").run(FEED)["y"]
    path.write_bytes(b"" if cut else lookup(rng))
    try:
        found = model.prepare("cpu").run(FEED)["y"]
    except ferrule.FileError:
        return
    np.testing.assert_array_equal(found, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without names")
@pytest.mark.parametrize("place", ["disk", "missing", "limited"])
def test_a_large_embedding_outlives_its_file_with_or_without_a_disk(tmp_path, place, rng, monkeypatch):
    import resource

    table, path = rng.random((40_000, 128), np.float32), tmp_path / "model.onnx"
    path.write_bytes(models.model_bytes("(int64[n] i) => (float[n,?] y) { y = Gather(t, i) }", t=table))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing" if place == "missing" else tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]) if place == "limited" else limits)
    try:
        plan = ferrule.load(path).prepare("cpu")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    path.write_bytes(b"")
    np.testing.assert_array_equal(plan.run(FEED)["y"], table[FEED["i"]])
    assert list(tmp_path.iterdir()) == [path]
    del plan
    assert f"{tmp_path}/#" not in Path("/proc/self/maps").read_text()


def test_a_pickle_is_tied_to_the_contents_of_the_file(path, rng):
    plan = ferrule.load(path).prepare("cpu")
    pickled, other = pickle.dumps(plan), path.with_name("other")
    shutil.copy(path, other)
    other.replace(path)
    np.testing.assert_array_equal(pickle.loads(pickled).run(FEED)["y"], plan.run(FEED)["y"])
    other.write_bytes(lookup(rng))
    other.replace(path)
    with pytest.raises(ferrule.FileError, match="no longer the model"):
        pickle.loads(pickled)
    with pytest.raises(ferrule.FileError, match="has changed"):
        pickle.dumps(plan)
