"""Ferrule runs neural networks on GPUs and CPUs.

plan = ferrule.load("model.onnx").prepare(device="auto")
outputs = plan.run({"input": array})
"""

from ._errors import (
    ArgumentError,
    CancelledError,
    DeviceError,
    DeviceUnavailableError,
    Error,
    FileError,
    InputError,
    LimitError,
    ModelError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._generator import Generator
from ._model import Model, devices, load
from ._native import version as __version__
from ._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)
from ._plan import Plan
from ._ports import Port
from ._state import State
from ._stream import Stream
from ._tensor import Tensor
from ._text import generate

__all__ = [
    "ArgumentError",
    "CancelledError",
    "DeviceError",
    "DeviceUnavailableError",
    "Error",
    "ExecutionMode",
    "FileError",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "LimitError",
    "Model",
    "ModelError",
    "OutOfMemoryError",
    "Plan",
    "Port",
    "SessionOptions",
    "State",
    "Stream",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "devices",
    "generate",
    "get_available_providers",
    "load",
]
