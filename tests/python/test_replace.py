"""One program, run on ONNX Runtime and on Ferrule in its place, prints the same."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import ferrule
from support import models

PROGRAM = """
import importlib.metadata, importlib.util, sys, threading
import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NoSuchFile
from onnxruntime.transformers.io_binding_helper import TypeHelper

def raises(kind, call):
    try:
        call()
    except kind:
        return True

assert importlib.util.find_spec("onnxruntime") and importlib.metadata.version("onnxruntime")
ort.disable_telemetry_events()
options = ort.SessionOptions()
options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, 4
options.add_free_dimension_override_by_name("batch", 2)
options.add_free_dimension_override_by_name("absent", 9)
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
session = ort.InferenceSession(sys.argv[1], options, [("CPUExecutionProvider", {})])
meta, x = session.get_modelmeta(), np.arange(8, dtype=np.float32).reshape(2, 4)
print(meta.custom_metadata_map, meta.producer_name, meta.domain, meta.version, meta.description, meta.graph_name)
print(session.get_providers(), session.get_provider_options(), session.get_inputs()[0].type)
print(TypeHelper.ort_type_to_numpy_type(session.get_outputs()[0].type))
value = ort.OrtValue.ortvalue_from_numpy(x)
print(value.shape(), value.data_type(), value.element_type(), value.device_name(), value.data_ptr() == x.ctypes.data)
print(session.run_with_ort_values(["y"], {"x": value})[0].numpy().round(3))

binding, y = session.io_binding(), np.zeros((2, 3), np.float32)
binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
binding.bind_output("y", "cpu", 0, onnx_float := 1, y.shape, y.ctypes.data)
value.update_inplace(x[::-1].copy())
session.run_with_iobinding(binding)
binding.clear_binding_outputs()
binding.bind_output("y")
session.run_with_iobinding(binding)
print(y.round(3), binding.copy_outputs_to_cpu()[0].round(3), binding.get_outputs()[0].shape())

stop = ort.RunOptions()
stop.terminate = True
print(raises(Exception, lambda: session.run(None, {"x": x}, stop)))
print(raises(InvalidArgument, lambda: session.run(None, {"x": x[:1]})))
print(raises(ValueError, lambda: session.run(None, {})))
print(raises(NoSuchFile, lambda: ort.InferenceSession(sys.argv[1] + ".absent")))
"""
REPLACE = "import ferrule\nferrule.replace_onnxruntime()\n"
UNINSTALL = """import sys, ferrule, numpy
sys.path[:] = [folder for folder in sys.path if "site-packages" not in folder]
"""


def printed(program, path):
    return subprocess.run([sys.executable, "-c", program, path], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_a_program_prints_the_same(tmp_path):
    model = onnx.load_from_string(models.dense())
    model.producer_name, model.domain, model.model_version, model.doc_string = "maker", "org.example", 7, "a note"
    onnx.helper.set_model_props(model, {"labels": "a\nb"})
    path = models.saved(tmp_path / "model.onnx", model.SerializeToString())
    check = "assert ort.get_build_info().startswith('Ferrule')"
    expected = printed(PROGRAM, path)
    assert printed(REPLACE + PROGRAM + check, path) == expected
    assert printed(UNINSTALL + REPLACE + PROGRAM + check, path) == expected


def test_what_would_change_a_result_raises():
    options = ferrule.SessionOptions()
    with pytest.raises(ferrule.UnsupportedError, match="register_operator"):
        options.register_custom_ops_library("own.so")
    with pytest.raises(ferrule.UnsupportedError):
        options.add_initializer("w", None)
    options.optimized_model_filepath = "optimised.onnx"
    with pytest.raises(ferrule.UnsupportedError):
        ferrule.InferenceSession(models.dense(), options)


@pytest.mark.parametrize("gpu", ["cuda"])
def test_binding_buffers_on_a_gpu(gpu):
    torch = pytest.importorskip("torch")
    session = ferrule.InferenceSession(models.dense(), providers=["CUDAExecutionProvider"])
    x, y, binding = torch.rand(5, 4, device=gpu), torch.empty(5, 3, device=gpu), session.io_binding()
    binding.bind_input("x", gpu, 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", gpu, 0, np.float32, y.shape, y.data_ptr())
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(y.cpu(), models.dense_result(x.cpu()), atol=1e-5)
    value = ferrule.onnxruntime.OrtValue.ortvalue_from_shape_and_type([5, 4], np.float32, gpu)
    value.update_inplace(-x.cpu().numpy())
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", gpu)
    session.run_with_iobinding(binding)
    np.testing.assert_allclose(
        torch.from_dlpack(binding.get_outputs()[0]).cpu(), models.dense_result(-x.cpu()), atol=1e-5
    )


class ReadOnly:
    """An array that says so through DLPack alone."""

    def __init__(self, array):
        array.flags.writeable = False
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_a_read_only_array_is_an_input_but_no_output():
    plan, x = ferrule.load(models.dense()).prepare("cpu"), ReadOnly(np.ones((1, 4), np.float32))
    np.testing.assert_allclose(plan.run({"x": x})["y"], models.dense_result(np.ones((1, 4))), atol=1e-5)
    with pytest.raises(ferrule.InputError, match="read-only"):
        plan.run({"x": x}, out={"y": ReadOnly(np.ones((1, 3), np.float32))})
    assert np.from_dlpack(ferrule.Tensor([1.0], "cpu")).flags.writeable
