"""Single operators at realistic sizes against ONNX Runtime on one thread, as a Markdown table, slowest first.

Name some to race only those. It fails if any runs at under 0.8 times ONNX Runtime's speed.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from _engines import with_ferrule, with_onnxruntime
from _race import race

LEAST_RATIO = 0.8
ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
random = np.random.default_rng(0)


@dataclass
class Operator:
    """The first `fed` operands are inputs, but for single numbers, and the rest constants."""

    name: str
    operands: list[np.ndarray]
    attributes: dict[str, Any] = field(default_factory=dict)
    fed: int = 1
    results: int = 1
    domain: str = ""


def floats(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def integers(below: int, *shape: int, dtype: type = np.int64) -> np.ndarray:
    return random.integers(0, below, shape).astype(dtype)


def vector(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


def boxes(count: int) -> np.ndarray:
    corners = 300 * random.random((1, count, 2), np.float32)
    return np.concatenate([corners, corners + 20], 2)


def elementwise() -> dict[str, Operator]:
    x, scale, zero = floats(1, 64, 112, 112), np.array(0.05, np.float32), np.array(128, np.uint8)
    codes = integers(256, *x.shape, dtype=np.uint8)
    unary = ["Relu", "Sigmoid", "Tanh", "Erf", "Exp", "Sin", "Softplus", "Mish", "HardSwish", "Gelu", "Round", "Sign"]
    return {name: Operator(name, [x]) for name in unary} | {
        "Log": Operator("Log", [np.abs(x) + 1]),
        "Add": Operator("Add", [x, floats(*x.shape)], fed=2),
        "Pow": Operator("Pow", [np.abs(x), np.array(1.7, np.float32)]),
        "Where": Operator("Where", [x > 0, x, floats(*x.shape)], fed=3),
        "Add, int64": Operator("Add", [integers(1000, 1 << 18), integers(1000, 1 << 18)], fed=2),
        "Mul, float64": Operator("Mul", [x.astype(np.float64)] * 2, fed=2),
        "Cast, to int64": Operator("Cast", [x * 100], {"to": onnx.TensorProto.INT64}),
        "Cast, to float64": Operator("Cast", [x], {"to": onnx.TensorProto.DOUBLE}),
        "QuantizeLinear": Operator("QuantizeLinear", [x, scale, zero]),
        "DequantizeLinear": Operator("DequantizeLinear", [codes, scale, zero]),
        "QLinearAdd": Operator(
            "QLinearAdd",
            [codes, scale, zero, codes[::-1, ::-1].copy(), scale, zero, scale, zero],
            fed=4,
            domain=MICROSOFT,
        ),
    }


def reductions() -> dict[str, Operator]:
    x, short, image = floats(512, 1024), floats(1 << 17, 4), floats(1, 64, 56, 56)
    names = ["ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"]
    return {name: Operator(name, [x, vector(1)]) for name in names} | {
        "ReduceProd": Operator("ReduceProd", [1 + x / 100, vector(1)]),
        "ReduceSum, columns": Operator("ReduceSum", [x, vector(0)]),
        "ReduceSum, of 4": Operator("ReduceSum", [short, vector(1)]),
        "ReduceMax, of 4": Operator("ReduceMax", [short, vector(1)]),
        "ArgMax": Operator("ArgMax", [x], {"axis": 1}),
        "CumSum": Operator("CumSum", [x, np.array(1)]),
        "Softmax": Operator("Softmax", [x]),
        "Softmax, of 4": Operator("Softmax", [short]),
        "LayerNormalization": Operator("LayerNormalization", [x, floats(1024), floats(1024)]),
        "InstanceNormalization": Operator("InstanceNormalization", [image, floats(64), floats(64)]),
        "TopK": Operator("TopK", [floats(8, 50000), vector(50)], results=2),
    }


def movements() -> dict[str, Operator]:
    image, table = floats(1, 64, 112, 112), floats(30000, 256)
    places = random.permutation(512 * 512)[:50000]
    pairs = np.stack([places // 512, places % 512], 1)
    return {
        "Transpose": Operator("Transpose", [image], {"perm": [0, 2, 3, 1]}),
        "Concat": Operator("Concat", [image, image], {"axis": 1}, fed=2),
        "Pad": Operator("Pad", [image, vector(0, 0, 3, 3, 0, 0, 3, 3)], {"mode": "reflect"}),
        "Tile": Operator("Tile", [floats(256, 256), vector(4, 4)]),
        "DepthToSpace": Operator("DepthToSpace", [image], {"blocksize": 2}),
        "Gather": Operator("Gather", [table, integers(30000, 2048)], fed=2),
        "GatherElements": Operator("GatherElements", [floats(512, 512), integers(512, 512, 512)], {"axis": 1}, fed=2),
        "GatherND": Operator("GatherND", [floats(512, 512), pairs], fed=2),
        "ScatterND": Operator("ScatterND", [floats(512, 512), pairs, floats(50000)], fed=3),
        "ScatterND, rows": Operator("ScatterND", [table[:4096], np.arange(0, 4096, 2)[:, None], table[:2048]], fed=3),
        "NonZero": Operator("NonZero", [floats(512, 512) > 1]),
        "Compress": Operator("Compress", [floats(1 << 18), floats(1 << 18) > 0], fed=2),
        "OneHot": Operator("OneHot", [integers(100, 4096), np.array(100), np.array([0, 1], np.float32)]),
    }


def images_and_products() -> dict[str, Operator]:
    image, square = floats(1, 64, 56, 56), floats(512, 512)
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    doubling = [image, np.zeros(0, np.float32), np.array([1, 1, 2, 2], np.float32)]
    regions = [image, boxes(100)[0] / 6, np.zeros(100, np.int64)]
    return {
        "MatMul": Operator("MatMul", [square, square]),
        "MatMul, float64": Operator("MatMul", [square.astype(np.float64)] * 2),
        "Conv": Operator("Conv", [image, floats(64, 64, 3, 3)], {"pads": [1, 1, 1, 1]}),
        "ConvTranspose": Operator("ConvTranspose", [image, floats(64, 32, 2, 2)], {"strides": [2, 2]}),
        "MaxPool": Operator("MaxPool", [image], window),
        "AveragePool": Operator("AveragePool", [image], window),
        "Resize, nearest": Operator("Resize", doubling),
        "Resize, linear": Operator("Resize", doubling, {"mode": "linear"}),
        "GridSample": Operator("GridSample", [image, floats(1, 56, 56, 2) / 2], fed=2),
        "RoiAlign": Operator("RoiAlign", regions, {"output_height": 7, "output_width": 7, "sampling_ratio": 2}, fed=3),
    }


def searches() -> dict[str, Operator]:
    detections = [boxes(25000), floats(1, 80, 25000), vector(100), np.array([0.5], np.float32)]
    keys = random.permutation(10**6)[:5000]
    words = np.array([f"word {key}" for key in keys], object)
    values = {"values_int64s": list(range(len(keys)))}
    picks = integers(len(keys), 100000)
    grams = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "mode": "TF", "ngram_counts": [0, 1000]}
    pool = [*range(1000), *(part for pair in range(2000) for part in divmod(pair * 37, 1000))]
    grams |= {"pool_int64s": pool, "ngram_indexes": list(range(3000))}
    return {
        "NonMaxSuppression": Operator("NonMaxSuppression", detections, fed=2),
        "Unique": Operator("Unique", [integers(1000, 100000)], results=4),
        "LabelEncoder": Operator("LabelEncoder", [keys[picks]], values | {"keys_int64s": keys}, domain=ML),
        "LabelEncoder, text": Operator("LabelEncoder", [words[picks]], values | {"keys_strings": words}, domain=ML),
        "RegexFullMatch": Operator("RegexFullMatch", [words], {"pattern": r"[a-z]+ \d*[05]"}),
        "TfIdfVectorizer": Operator("TfIdfVectorizer", [integers(1000, 64, 256)], grams),
    }


def save(operator: Operator, path: Path) -> dict[str, np.ndarray]:
    """Returns what to feed the model."""
    operands = [(f"x{i}", x) for i, x in enumerate(operator.operands)]
    feed, results = (
        {name: x for name, x in operands[: operator.fed] if x.ndim},
        [f"y{i}" for i in range(operator.results)],
    )
    names = [name for name, _ in operands]
    graph = helper.make_graph(
        [helper.make_node(operator.name, names, results, domain=operator.domain, **operator.attributes)],
        operator.name,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in operands if name not in feed],
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid(ML, 3), helper.make_opsetid(MICROSOFT, 1)]
    onnx.save(onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=9)), path)
    return feed


def main() -> None:
    operators = elementwise() | reductions() | movements() | images_and_products() | searches()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as Relu")
    wanted = parser.parse_args().names
    chosen = {title: operator for title, operator in operators.items() if not wanted or operator.name in wanted}
    if not chosen:
        parser.error("no operator has such a name")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for title, operator in chosen.items():
            path = Path(folder) / f"{title}.onnx"
            feed = save(operator, path)
            runs = {"onnxruntime": with_onnxruntime(path, feed, 1), "ferrule": with_ferrule(path, feed, 1)}
            times = race(runs, 1e-4, seconds=0.05)
            rows.append((times["onnxruntime"] / times["ferrule"], title, times["ferrule"], times["onnxruntime"]))
    print("| Operator | Ferrule, ms | ONNX Runtime, ms | Ratio |\n|---|---|---|---|")
    for ratio, title, ours, theirs in sorted(rows):
        print(f"| {title} | {ours:.3f} | {theirs:.3f} | {ratio:.2f} |")
    sys.exit(min(rows)[0] < LEAST_RATIO)


if __name__ == "__main__":
    main()
