"""Putting this package in ONNX Runtime's place."""

import importlib.metadata
import os
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

from .. import _errors
from .. import onnxruntime as ours
from ._types import TypeHelper

_NAME = "onnxruntime"
_EXCEPTIONS = {
    "Fail": _errors.Error,
    "RuntimeException": _errors.Error,
    "InvalidArgument": _errors.InputError,
    "NoSuchFile": _errors.FileError,
    "NoModel": _errors.ModelError,
    "InvalidGraph": _errors.ModelError,
    "InvalidProtobuf": _errors.ModelError,
    "NotImplemented": _errors.UnsupportedError,
    "NotFound": _errors.UnsupportedError,
    "EPFail": _errors.DeviceError,
    "EngineError": _errors.DeviceError,
}


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return (
            f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {ours.__version__}\n" if filename == "METADATA" else None
        )

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return Path(path)


class _Finder(importlib.metadata.DistributionFinder):
    """Libraries ask for the installed version before they import."""

    def find_spec(self, *arguments: Any, **keywords: Any) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[importlib.metadata.Distribution]:
        return [_Distribution()] if context and context.name == _NAME else []


def _install(name: str, contents: Mapping[str, object], folders: list[str] | None = None) -> None:
    spec = ModuleSpec(name, None)
    spec.submodule_search_locations = folders
    module = sys.modules[name] = module_from_spec(spec)
    vars(module).update(contents)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def replace_onnxruntime() -> None:
    """From here on, `import onnxruntime` gives Ferrule's. Call it before importing the libraries that use it.

    Where ONNX Runtime is installed, its tools that are plain Python, such as `onnxruntime.quantization`, still import.
    """
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    installed = PathFinder.find_spec(_NAME)
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    interface = {name: getattr(ours, name) for name in ours.__all__}
    _install(_NAME, interface, list(installed.submodule_search_locations or ()) if installed else [])
    _install(f"{_NAME}.capi", {}, [])
    for module in "_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection":
        _install(f"{_NAME}.capi.{module}", interface | _EXCEPTIONS)
    if not installed:
        _install(f"{_NAME}.transformers", {}, [])
        _install(f"{_NAME}.transformers.io_binding_helper", {"TypeHelper": TypeHelper})
    sys.meta_path.append(_Finder())
