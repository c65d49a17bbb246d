"""Saving: what is saved runs as its original did, with the same names, and is written once and whole."""

import json
import resource
import signal
import subprocess
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import ferrule
from support import models, nnef_models, onnx_suite
from support.harness import COMMAND, ferrule_command, sample

FIXTURE = Path(__file__).with_name("version_1.nnef.tgz")
X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3


def text_of(path: Path) -> str:
    with tarfile.open(path) as tar:
        return tar.extractfile("graph.nnef").read().decode(errors="replace")  # type: ignore[union-attr]


def reloaded(model: ferrule.Model, folder: Path, **options: Any) -> ferrule.Model:
    model.save(folder / "model.nnef.tar", **options)
    return ferrule.load(folder / "model.nnef.tar")


def is_repeatable(case: str) -> bool:
    return onnx_suite.verdict_on(case) not in ("refused", "random")


@pytest.mark.parametrize("name", sample([name for name in onnx_suite.case_names() if is_repeatable(name)], 200))
def test_onnx_suite_round_trips(name: str, tmp_path: Path) -> None:
    proto = onnx_suite.load_model(name)
    given, expected = next(onnx_suite.data_sets(name, proto))
    inputs = {port.name: value for port, value in zip(proto.graph.input, given, strict=False)}
    found = reloaded(ferrule.load(proto.SerializeToString()), tmp_path).prepare("reference").run(inputs)
    onnx_suite.assert_agrees(list(found.values()), expected, *onnx_suite.tolerances(name))


@pytest.mark.parametrize("name", ["model.nnef", "model.nnef.tar", "model.nnef.tgz"])
def test_same_bytes_each_time(name: str, tmp_path: Path) -> None:
    source = models.saved(tmp_path / "model.onnx", models.dense())
    model, contents = ferrule.load(source), []
    for attempt in range(3):
        path = tmp_path / str(attempt) / name
        path.parent.mkdir()
        if attempt:
            model.save(path)
        else:
            ferrule_command("convert", source, path)
        contents.append([file.read_bytes() for file in sorted(path.parent.rglob("*")) if file.is_file()])
        np.testing.assert_allclose(ferrule.load(path).prepare("cpu").run({"x": X})["y"], models.dense_result(X), 1e-6)
    assert contents[0] == contents[1] == contents[2]


def test_a_plain_model_is_standard_nnef(tmp_path: Path) -> None:
    reloaded(ferrule.load(models.dense()), tmp_path, symbols={"batch": 2})
    text = text_of(tmp_path / "model.nnef.tar")
    assert "matmul(" in text
    assert "extension" not in text


def test_names_survive(tmp_path: Path) -> None:
    names = ["a/b:0", "a_b_0", "graph", "0", "q\"'\\ #;\n", "名前", "x" * 300, "inf"]
    ports = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch size's"]) for name in names]
    nodes = [onnx.helper.make_node("Neg", [names[i]], [names[i + 4]]) for i in range(4)]
    graph = onnx.helper.make_graph(nodes, "names", ports[:4], [*ports[4:], ports[0]])
    model = ferrule.load(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)]).SerializeToString()
    )
    again = reloaded(model, tmp_path)
    assert (again.inputs, again.outputs) == (model.inputs, model.outputs)
    found = again.prepare("cpu").run({name: [i] for i, name in enumerate(names[:4])})
    assert [found[name][0] for name in names[4:]] == [0, -1, -2, -3]


def test_precision_set_and_select(tmp_path: Path) -> None:
    source, path = models.saved(tmp_path / "model.onnx", models.dense()), tmp_path / "model.nnef.tar"
    ferrule_command("convert", source, path, "--precision", "f16", "--set", "batch=2", "--select", "h")
    model = ferrule.load(path)
    assert [(port.name, port.type, port.shape) for port in model.outputs] == [("h", "f32", (2, 3))]
    assert models.WEIGHTS.astype(np.float16).tobytes() in path.read_bytes()
    np.testing.assert_allclose(model.prepare("cpu").run({"x": X})["h"], X @ models.WEIGHTS, 0, 1e-2)


def test_shared_weights_and_q4_0_are_stored_once_and_as_they_were(tmp_path: Path, rng: np.random.Generator) -> None:
    (blocks, _), inputs = nnef_models.q4_0(rng, 4, 32, nnef_models.Q4_0), {"i": np.int64([1, 3])}
    body = """q = variable(label = 'q', shape = [4, 32]); w = variable(label = 'w', shape = [4, 32]);
        y = linear(tract_core_gather(q, i, axis = 0), w) + linear(tract_core_gather(w, i, axis = 0), q);"""
    files = {"q.dat": blocks, "w.dat": nnef_models.dat(rng.normal(size=(4, 32)).astype(np.float32))}
    model = nnef_models.load(nnef_models.document(body, inputs, head=nnef_models.TRACT), files)
    model.save(tmp_path / "model.nnef")
    assert sorted(path.read_bytes() for path in (tmp_path / "model.nnef").glob("*.dat")) == sorted(files.values())


def test_a_model_that_waits_for_its_inputs(tmp_path: Path) -> None:
    source = models.model_bytes(
        "(float[n,4] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    once = reloaded(ferrule.load(source), tmp_path, symbols={"n": 2})
    plan = reloaded(once, tmp_path).prepare("cpu")
    for axis in (0, 1):
        np.testing.assert_array_equal(plan.run({"x": X, "axes": [axis]})["y"], X.sum(axis))
    with pytest.raises(ferrule.InputError):
        plan.run({"x": X[:1], "axes": [0]})
    with pytest.raises(ferrule.UnsupportedError, match="can only be saved as it is"):
        once.save(tmp_path / "half.nnef", precision="f16")


@pytest.mark.parametrize("name", ["model.nnef", "model.nnef.tgz"])
def test_a_failed_save_leaves_things_as_they_were(name: str, tmp_path: Path, rng: np.random.Generator) -> None:
    def limit_files() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    weights = rng.normal(size=9999).astype(np.float32)
    source = models.saved(
        tmp_path / "model.onnx", models.model_bytes("(float x) => (float[?] y) { y = Add(x, w) }", w=weights)
    )
    old = models.saved(tmp_path / "model.nnef.tgz", b"old")
    done = subprocess.run(
        [COMMAND, "convert", source, tmp_path / name], preexec_fn=limit_files, capture_output=True, check=False
    )
    assert (done.returncode, b"cannot write" in done.stderr) == (3, True)
    assert (sorted(tmp_path.iterdir()), old.read_bytes()) == ([old, source], b"old")


def test_paths_that_are_refused(tmp_path: Path) -> None:
    model, taken = ferrule.load(models.dense()), nnef_models.folder(tmp_path / "model.nnef", {"notes": "mine"})
    with pytest.raises(ferrule.ArgumentError, match="must end in"):
        model.save(tmp_path / "model.onnx")
    with pytest.raises(ferrule.FileError, match="not empty"):
        model.save(taken)
    assert sorted(tmp_path.rglob("*")) == [taken, taken / "notes"]


def test_a_symbol_that_no_input_has_is_still_declared(tmp_path: Path) -> None:
    text = nnef_models.document("y = x * tract_core_cast(K, to = 'f32');", {"x": X}, head="extension tract_symbol K;")
    saved = reloaded(nnef_models.load(text), tmp_path)
    with pytest.raises(ferrule.Error, match="K"):
        saved.prepare("cpu").run({"x": X})


def test_version_1_still_loads() -> None:
    """The fixture was written by the first release. It is never written again."""
    model = ferrule.load(FIXTURE)
    assert (model.properties["author"], model.properties["sizes"].tolist()) == ("Ferrule's tests", [1, 2])
    state, total = model.prepare("cpu").state(), np.zeros(4)
    for x in (X, X[:1] * 0.5):
        found, total = state.run({"x:0": x}), total + x.sum(0)
        np.testing.assert_allclose(found["total"], 10 + total[None], 1e-6)
        np.testing.assert_allclose(found["running"], np.log1p(np.abs(x)).cumsum(0), 1e-5)
        np.testing.assert_array_equal(found["positives"], x[x > 0] * 1.5)


def test_the_command_names_the_format() -> None:
    assert json.loads(ferrule_command("dump", FIXTURE, "--json", "--device", "cpu").stdout)["format"] == "nnef"
