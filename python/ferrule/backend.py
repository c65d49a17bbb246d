"""ONNX's standard back-end interface. It needs the package onnx.

import ferrule.backend

outputs = ferrule.backend.prepare(model, "CPU").run([array])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import onnx.backend.base

from ._errors import InputError
from ._model import devices, load
from ._plan import Plan

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(onnx.backend.base.BackendRep):
    """A prepared model.

    Attributes:
        plan: What it runs.
    """

    def __init__(self, plan: Plan, input_names: Sequence[str]) -> None:
        self.plan, self._input_names = plan, input_names
        self._outputs = onnx.backend.base.namedtupledict("Outputs", [port.name for port in plan.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Returns the outputs, which can be indexed by position or by name.

        Args:
            inputs: A dict by name, a list in the graph's order, or the one array that the model takes.
            kwargs: As for `Plan.run`.
        """
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) > len(self._input_names):
                raise InputError(f"the model takes {len(self._input_names)} inputs, not {len(listed)}")
            inputs = dict(zip(self._input_names, listed, strict=False))
        results = self.plan.run(inputs, **kwargs)
        return tuple.__new__(self._outputs, (results[port.name] for port in self.plan.outputs))


class Backend(onnx.backend.base.Backend):
    """Devices have Ferrule's names, in either case: "CPU", "CUDA:1", "opencl"."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Takes the keyword arguments of `Model.prepare`."""
        loaded = load(model.SerializeToString())
        defaults = {tensor.name for tensor in model.graph.initializer}
        names = sorted((value.name for value in model.graph.input), key=defaults.__contains__)
        return BackendRep(loaded.prepare(device.lower(), **kwargs), names)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one node on an array for each input that it names. `opset_version` is the newest by default."""
        version = kwargs.pop("opset_version", onnx.defs.onnx_opset_version())
        taken, given = ([onnx.ValueInfoProto(name=name) for name in side if name] for side in (node.input, node.output))
        graph = onnx.helper.make_graph([node], node.op_type, taken, given)
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether this machine has the device."""
        return any(device.lower() in (found["name"], found["name"].partition(":")[0]) for found in devices()["found"])


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
