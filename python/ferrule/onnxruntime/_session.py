"""A plan behind the interface of `onnxruntime.InferenceSession`."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._errors import ArgumentError, Error, InputError, UnsupportedError
from .._model import load
from .._ports import Port
from .._values import value_of
from ._options import RunOptions, SessionOptions
from ._providers import Provider, choose, providers_of
from ._types import spelling_of
from ._values import IOBinding, OrtValue, unwrapped


@dataclass(frozen=True)
class NodeArg:
    """An input or output, in ONNX Runtime's spelling."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What the file says of itself."""

    custom_metadata_map: dict[str, Any]
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    graph_name: str = ""
    graph_description: str = ""
    version: int = 0


def _node_args(ports: Iterable[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, spelling_of(port.type), list(port.shape or ())) for port in ports]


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
        self._model_path = None if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        self._model, self._sess_options = load(path_or_bytes), sess_options or SessionOptions()
        hints = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}
        self._options = {key: value for key, value in options.items() if key not in hints}
        self.set_providers(providers, provider_options)

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Prepares the model again, for the first of them that is present."""
        device, settings = choose(providers, provider_options or ()) if providers else ("auto", {})
        chosen: dict[str, Any] = {
            "device": device,
            "threads": getattr(self._sess_options, "intra_op_num_threads", None),
        }
        if isinstance(self._sess_options, SessionOptions):
            chosen |= self._sess_options._plan_options({n for port in self._model.inputs for n in port.shape or ()})
        self.plan = self._model.prepare(**(chosen | self._options))
        self._settings = {key: str(value) for key, value in settings.items()}
        self._names = [port.name for port in self.plan.outputs]

    def _run(
        self, names: Iterable[str], feed: Mapping[str, Any], options: Any, on_device: bool, out: Any = None
    ) -> list[Any]:
        if unknown := [name for name in names if name not in self._names]:
            raise InputError(f"there is no output {unknown[0]!r}. The model has {', '.join(self._names)}")
        feed = {name: unwrapped(value) for name, value in feed.items()}
        plan = self.plan
        state = plan._take_idle_state()
        try:
            with options._watching(state) if isinstance(options, RunOptions) else contextlib.nullcontext():
                outputs = state._run(feed, out, on_device, True)
        finally:
            plan._idle.append(state)
        return [outputs[name] for name in names]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Returns the named outputs, or all of them, in order."""
        return self._run(output_names or self._names, input_feed, run_options, False)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, OrtValue], run_options: Any = None
    ) -> list[OrtValue]:
        return [OrtValue(value) for value in self.run(output_names, input_dict_ort_values, run_options)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Calls back on another thread, with the outputs, `user_data`, and the error's message or ""."""

        def work() -> None:
            try:
                outputs = self.run(output_names, input_feed, run_options)
            except Error as error:
                callback([], user_data, str(error))
            else:
                callback(outputs, user_data, "")

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        bound = iobinding._outputs
        places = {name: place for name, place in bound.items() if isinstance(place, str)}
        out = {name: target for name, target in bound.items() if name not in places}
        iobinding.synchronize_inputs()
        on_device = self.plan.device != "cpu" and any(place != "cpu" for place in places.values())
        results = self._run(bound, iobinding._inputs, run_options, on_device, out)
        iobinding._results = [
            OrtValue._on(value, places[name]) if name in places else OrtValue(value)
            for name, value in zip(bound, results, strict=True)
        ]

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no default."""
        return _node_args(port for port in self.plan.inputs if not port.optional or port.type == "optional")

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default."""
        return _node_args(port for port in self.plan.inputs if port.optional and port.type != "optional")

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self.plan.outputs)

    def get_providers(self) -> list[str]:
        """The device that it runs on, then the CPU."""
        return providers_of({self.plan.device.partition(":")[0]})

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        first, *others = self.get_providers()
        index = self.plan.device.partition(":")[2]
        return {first: self._settings | ({"device_id": index} if index else {})} | {name: {} for name in others}

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_modelmeta(self) -> ModelMetadata:
        fields = {}
        for field in ModelMetadata.__dataclass_fields__.keys() - {"custom_metadata_map"}:
            with contextlib.suppress(ArgumentError):  # which says that the file has none
                fields[field] = value_of(_native.model_property(self._model._handle, f"onnx:{field}".encode())).item()
        return ModelMetadata(self._model.properties, **fields)

    def enable_fallback(self) -> None:
        """Has no effect: a device that fails raises."""

    disable_fallback = enable_fallback

    def end_profiling(self) -> str:
        if getattr(self._sess_options, "enable_profiling", False):
            raise UnsupportedError("no profile is written as it runs: use session.plan.profile, or `ferrule profile`")
        return ""
