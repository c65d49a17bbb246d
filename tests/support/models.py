"""Small ONNX models, written in ONNX's text syntax."""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from numpy.typing import ArrayLike, NDArray

WEIGHTS = np.arange(12, dtype=np.float32).reshape(4, 3) / 8 - 0.7


def model_bytes(graph: str, **weights: ArrayLike) -> bytes:
    """`graph` is what follows a graph's name. A node is named after its first output, with `node_` before it."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> model {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    for node in model.graph.node:
        node.name = f"node_{node.output[0]}"
    return model.SerializeToString()


def saved(path: Path, contents: bytes) -> Path:
    path.write_bytes(contents)
    return path


def identity(declared: str) -> bytes:
    """From x to y, both of a type such as `float[n,3]`."""
    return model_bytes(f"({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def dense() -> bytes:
    return model_bytes("(float[batch,4] x) => (float[batch,3] y) { h = MatMul(x, w) y = Relu(h) }", w=WEIGHTS)


def dense_result(x: ArrayLike) -> NDArray[np.float64]:
    return np.maximum(np.asarray(x, np.float64) @ WEIGHTS, 0)


def sum_and_difference() -> bytes:
    return model_bytes("(float[n] a, float[n] b) => (float[n] sum, float[n] gap) { sum = Add(a, b) gap = Sub(a, b) }")
