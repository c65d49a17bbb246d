"""Small ONNX models, and ONNX Runtime as their oracle."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import ferrule
from support.onnx_suite import assert_agrees

DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3}
Feed = Mapping[str, Any]


class Fixed:
    """An operand that is stored in the model."""

    def __init__(self, value: Any) -> None:
        self.value = np.asarray(value)


def normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def one_node(
    name: str, operands: Sequence[Any], outputs: int | Sequence[bool] = 1, opset: int = 21, **attributes: Any
) -> tuple[onnx.ModelProto, Feed]:
    """A model of one operator, such as "com.microsoft.Gelu", and its inputs. An operand may be None or Fixed."""
    domain, _, op_type = name.rpartition(".")
    names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
    results = [
        f"y{i}" if wanted else "" for i, wanted in enumerate([True] * outputs if isinstance(outputs, int) else outputs)
    ]
    named = [(name, operand) for name, operand in zip(names, operands, strict=True) if name]
    feed = {name: np.asarray(operand) for name, operand in named if not isinstance(operand, Fixed)}
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(operand.value, name) for name, operand in named if isinstance(operand, Fixed)],
    )
    opsets = [helper.make_opsetid(*pair) for pair in ({"": opset} | DOMAINS).items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def parsed(text: str, opset: int = 21) -> onnx.ModelProto:
    """From a graph, and any functions of the domain "local", in ONNX's text form."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "ai.onnx.ml": 3]>{text}')


def run_peer(model: onnx.ModelProto, feed: Feed) -> list[Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return list(
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"]).run(None, feed)
    )


def prepare(model: onnx.ModelProto, device: str = "cpu", **options: Any) -> ferrule.Plan:
    return ferrule.load(model.SerializeToString()).prepare(device, **options)


def run(model: onnx.ModelProto, feed: Feed, device: str = "cpu") -> list[Any]:
    return list(prepare(model, device).run(feed).values())


def assert_like_peer(device: str, model: onnx.ModelProto, *feeds: Feed, atol: float = 2e-5) -> None:
    """One plan serves all the feeds."""
    plan = prepare(model, device)
    for feed in feeds:
        assert_agrees(list(plan.run(feed).values()), run_peer(model, feed), 1e-4, atol)
