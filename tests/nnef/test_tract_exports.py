"""What tract writes loads, and gives what ONNX's suite and ONNX Runtime give for the model that it came from."""

import faulthandler
import multiprocessing

import numpy as np
import onnxruntime
import pytest
import tract

import ferrule
from support import models, onnx_suite
from support.harness import sample


def exported(source, folder, pulse=0):
    theirs = tract.onnx().load(source).into_model()
    if pulse:
        theirs.transform(tract.Pulse(pulse, symbol="T"))
    tract.nnef().with_onnx().with_pulse().write_model_to_tar(theirs, folder / "model.nnef.tar")
    return folder / "model.nnef.tar"


STREAMS = {
    "padded": "t = Conv<pads=[1,1]>(x, a)  y = Conv<pads=[1,1]>(t, b)",
    "valid": "t = Conv(x, a)  y = Conv(t, b)",
    "causal": "t = Conv<pads=[4,0], dilations=[2]>(x, a)  y = Conv<pads=[2,0]>(t, b)",
    "strided": "t = Conv<pads=[1,1]>(x, a)  y = Conv<pads=[1,1], strides=[2]>(t, b)",
    "residual": "t = Conv<pads=[1,1]>(x, a)  u = Add(t, x)  y = Conv(u, b)",
    "pooled": "t = Conv(x, a)  y = MaxPool<kernel_shape=[2], strides=[2]>(t)",
    "longer": "t = Conv<pads=[2,2]>(x, a)  y = Conv<pads=[0,2]>(t, b)",
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_flushed_stream_gives_the_whole_sequence(name, tmp_path, rng):
    weights = {key: rng.normal(size=(2, 2, 3)).astype(np.float32) for key in "ab"}
    data = models.model_bytes(f"(float[1,2,T] x) => (float[1,2,?] y) {{ {STREAMS[name]} }}", **weights)
    model = ferrule.load(exported(models.saved(tmp_path / "model.onnx", data), tmp_path, pulse=4))
    model.save(tmp_path / "again.nnef")
    for pulsed in model, ferrule.load(tmp_path / "again.nnef"):
        for length in range(9, 15):
            stream, feed = pulsed.prepare("cpu").stream(), {"x": rng.normal(size=(1, 2, length)).astype(np.float32)}
            stream.push(feed)
            stream.flush()
            (found,) = stream.pull().values()
            np.testing.assert_allclose(found, onnxruntime.InferenceSession(data).run(None, feed)[0], atol=1e-4)


def export_and_check(source, inputs, expected, tolerances):
    faulthandler.disable()
    found = tract.nnef().with_onnx().load(exported(source, source.parent)).into_runnable().run(inputs)
    onnx_suite.assert_agrees([tensor.to_numpy() for tensor in found], expected, *tolerances)


def tract_passes(*case):
    """Whether tract runs what it wrote, and gets the suite's numbers. Some cases end its process."""
    child = multiprocessing.get_context("fork").Process(target=export_and_check, args=case)
    child.start()
    child.join()
    return child.exitcode == 0


def test_the_onnx_suite_as_tract_exports_it(tmp_path):
    failures, count = [], 0
    for name in sample([name for name in onnx_suite.case_names() if onnx_suite.verdict_on(name) is None], 150):
        proto = onnx_suite.load_model(name)
        inputs, expected = next(onnx_suite.data_sets(name, proto))
        if not all(isinstance(x, np.ndarray) and x.dtype.kind in "fiub" for x in inputs + expected):
            continue
        source = models.saved(tmp_path / "model.onnx", proto.SerializeToString())
        if not tract_passes(source, inputs, expected, onnx_suite.tolerances(name)):
            continue
        count += 1
        try:
            model = ferrule.load(tmp_path / "model.nnef.tar")
            found = model.prepare("cpu").run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
            onnx_suite.assert_agrees(list(found.values()), expected, *onnx_suite.tolerances(name))
        except (ferrule.Error, AssertionError) as error:
            failures.append(f"{name}: {' '.join(str(error).split())[-200:]}")
    print(f"{count} cases were exported")
    assert count > 30
    assert not failures, "\n".join(failures)
