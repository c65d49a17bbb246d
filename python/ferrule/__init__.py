"""Ferrule runs neural networks on GPUs and CPUs.

plan = ferrule.load("model.onnx").prepare(device="auto")
outputs = plan.run({"input": array})
"""

from ._chat_format import ChatFormat
from ._encoder_decoder import EncoderDecoder
from ._engine import Engine, Event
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
from ._operators import Builder, Value, register_operator
from ._plan import Plan
from ._ports import Port
from ._state import State
from ._stream import Stream
from ._tensor import Tensor
from ._text import generate
from .onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    SessionOptions,
    get_available_providers,
)
from .onnxruntime._replace import replace_onnxruntime

__all__ = [
    "ArgumentError",
    "Builder",
    "CancelledError",
    "ChatFormat",
    "DeviceError",
    "DeviceUnavailableError",
    "EncoderDecoder",
    "Engine",
    "Error",
    "Event",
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
    "Value",
    "__version__",
    "devices",
    "generate",
    "get_available_providers",
    "load",
    "register_operator",
    "replace_onnxruntime",
]
