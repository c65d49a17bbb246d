"""ONNX Runtime's common calls, so that `import ferrule as onnxruntime` is enough to try Ferrule."""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import ArgumentError, InputError
from ._model import devices, load
from ._ports import Port
from ._types import NUMPY_NAMES

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_DEVICES = {_CUDA: "cuda", "TensorrtExecutionProvider": "cuda", "CoreMLExecutionProvider": "metal", _CPU: "cpu"}
_ONNX_NAMES = NUMPY_NAMES | {"f32": "float", "f64": "double", "string": "string"}

Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    """For `SessionOptions`, where it has no effect."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """For `SessionOptions`, where it has no effect."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Takes any of ONNX Runtime's attributes. Only `intra_op_num_threads` has an effect."""

    intra_op_num_threads: int = 0

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclass(frozen=True)
class NodeArg:
    """An input or output, in ONNX Runtime's spelling."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(port: Port) -> NodeArg:
    spelling = f"tensor({_ONNX_NAMES[port.type]})" if port.type in _ONNX_NAMES else port.type or ""
    return NodeArg(port.name, spelling, list(port.shape or ()))


def _providers_of(device_kinds: set[str]) -> list[str]:
    return [name for name, kind in _DEVICES.items() if kind in device_kinds | {"cpu"} and "Tensorrt" not in name]


def _kinds_found() -> set[str]:
    return {device["name"].partition(":")[0] for device in devices()["found"]}


def get_available_providers() -> list[str]:
    """The devices that are present, under ONNX Runtime's names."""
    return _providers_of(_kinds_found())


def _choose_device(providers: Sequence[Provider], settings: Sequence[Mapping[str, Any]]) -> str:
    """The first provider that is present, and else the CPU, as in ONNX Runtime."""
    for index, provider in enumerate(providers):
        beside = settings[index] if index < len(settings) else {}
        name, options = (provider, beside) if isinstance(provider, str) else provider
        kind = _DEVICES.get(name)
        if kind == "cpu":
            break
        if kind and kind in _kinds_found():
            return f"{kind}:{options.get('device_id', 0)}"
    return "cpu"


class InferenceSession:
    """A `Plan` behind the interface of `onnxruntime.InferenceSession`.

    Attributes:
        plan: The plan itself.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        """Without `providers` it runs on the best device. Further keywords go to `Model.prepare`."""
        if isinstance(providers, str):
            raise ArgumentError("providers must be a list of names")
        chosen: dict[str, Any] = {
            "device": _choose_device(providers, provider_options or ()) if providers else "auto",
            "threads": getattr(sess_options, "intra_op_num_threads", None),
        }
        self.plan = load(path_or_bytes).prepare(**(chosen | options))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them, in order."""
        known = [port.name for port in self.plan.outputs]
        if unknown := [name for name in output_names or () if name not in known]:
            raise InputError(f"there is no output {unknown[0]!r}. The model has {', '.join(known)}")
        outputs = self.plan.run(input_feed)
        return [outputs[name] for name in output_names or known]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return [_node_arg(port) for port in self.plan.inputs if not port.optional or port.type == "optional"]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return [_node_arg(port) for port in self.plan.inputs if port.optional and port.type != "optional"]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs."""
        return [_node_arg(port) for port in self.plan.outputs]

    def get_providers(self) -> list[str]:
        """The device that it runs on, then the CPU."""
        return _providers_of({self.plan.device.partition(":")[0]})
