"""ONNX Runtime's Python interface, on Ferrule. `ferrule.replace_onnxruntime()` puts it under ONNX Runtime's name."""

from .._native import version as _version
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, ModelMetadata, NodeArg
from ._values import IOBinding, OrtValue

__version__ = "1.32.0"  # the release that this follows: libraries choose their calls by it
SessionIOBinding = IOBinding


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Ferrule {_version}"


def _no_effect(*arguments: object, **keywords: object) -> None:
    """Ferrule has no log and no telemetry, and finds its libraries and sizes its threads by itself."""


disable_telemetry_events = enable_telemetry_events = preload_dlls = set_global_thread_pool_sizes = _no_effect
set_default_logger_severity = set_default_logger_verbosity = _no_effect

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "__version__",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
]
