"""Random graphs on `reference`, which every other device is tested against, and on ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from support.harness import FULL
from support.onnx_models import normal, prepare, run_peer
from support.onnx_suite import assert_agrees

# All are continuous, so a rounding error early in a graph stays small.
UNARY = ("Relu", "Tanh", "Sigmoid", "Abs", "Neg", "Erf", "Sin", "Softplus", "Elu", "HardSigmoid", "Softsign", "Gelu")
BINARY = ("Add", "Sub", "Mul", "Min", "Max", "Mean")
REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
MOST_ELEMENTS = 4000


class RandomGraph:
    """Each step is a method that applies an operator to x, and gives the result's name and shape, or None."""

    def __init__(self, rng):
        self.rng, self.nodes, self.weights = rng, [], []
        self.feed = {"x": normal(rng, *rng.integers(1, 7, rng.integers(1, 5)))}
        self.values = [("x", list(self.feed["x"].shape))]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def below(self, bound):
        return int(self.rng.integers(bound))

    def fixed(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def add(self, op, *inputs, **attributes):
        names = [operand if isinstance(operand, str) else self.fixed(operand) for operand in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def unary(self, x, shape, axis):
        return self.add(self.pick(UNARY), x), shape

    def binary(self, x, shape, axis):
        twins = [name for name, other in self.values if other == shape]
        weights = normal(self.rng, *(self.pick([1, extent]) for extent in shape[axis:]))
        return self.add(self.pick(BINARY), x, self.pick([self.pick(twins), weights])), shape

    def along_axis(self, x, shape, axis):
        if self.below(2):
            return self.add("CumSum", x, np.int64(axis), reverse=self.below(2), exclusive=self.below(2)), shape
        return self.add(self.pick(["Softmax", "LogSoftmax"]), x, axis=axis - self.pick([0, len(shape)])), shape

    def normalize(self, x, shape, axis):
        return self.add("LayerNormalization", x, normal(self.rng, *shape[axis:]), axis=axis, epsilon=0.1), shape

    def reduce(self, x, shape, axis):
        keep = len(shape) == 1 or self.below(2)
        y = self.add(self.pick(REDUCTIONS), x, np.int64([axis]), keepdims=int(keep))
        return y, shape[:axis] + [1] * keep + shape[axis + 1 :]

    def transpose(self, x, shape, axis):
        order = self.rng.permutation(len(shape)).tolist()
        return self.add("Transpose", x, perm=order), [shape[i] for i in order]

    def reshape(self, x, shape, axis):
        if len(shape) < 5 and self.below(2):
            return self.add("Unsqueeze", x, np.int64([axis])), [*shape[:axis], 1, *shape[axis:]]
        target = self.add("Concat", self.add("Shape", x, end=axis), np.int64([-1]), axis=0)
        return self.add("Reshape", x, target), [*shape[:axis], int(np.prod(shape[axis:]))]

    def resized(self, shape, axis, extent):
        return [*shape[:axis], extent, *shape[axis + 1 :]]

    def slice(self, x, shape, axis):
        start, end, step = self.below(2 * shape[axis]) - shape[axis], self.below(16) - 8, self.pick([1, 2, -1, -3])
        count = len(range(shape[axis])[start:end:step])
        if count:
            return self.add("Slice", x, *np.int64([[start], [end], [axis], [step]])), self.resized(shape, axis, count)
        return None

    def gather(self, x, shape, axis):
        indices = self.rng.integers(-shape[axis], shape[axis], 1 + self.below(5))
        return self.add("Gather", x, indices, axis=axis), self.resized(shape, axis, len(indices))

    def concat(self, x, shape, axis):
        twin = self.pick([name for name, other in self.values if other == shape])
        return self.add("Concat", x, twin, axis=axis), self.resized(shape, axis, 2 * shape[axis])

    def pad(self, x, shape, axis):
        pads, mode = self.rng.integers(0, shape[axis], 2), self.pick(["constant", "edge", "reflect"])
        y = self.add("Pad", x, pads, np.float32(0.5), np.int64([axis]), mode=mode)
        return y, self.resized(shape, axis, shape[axis] + int(pads.sum()))

    def matmul(self, x, shape, axis):
        columns = 1 + self.below(8)
        return self.add("MatMul", x, normal(self.rng, shape[-1], columns) / shape[-1]), [*shape[:-1], columns]

    def window(self, x, shape, axis):
        if len(shape) < 3:
            return None
        kernel = [1 + self.below(min(extent, 3)) for extent in shape[2:]]
        strides, pads = [1 + self.below(2) for _ in kernel], [self.below(size) for size in kernel * 2]
        sides = zip(shape[2:], kernel, strides, pads, pads[len(kernel) :], strict=False)
        places = [(extent + before + after - size) // stride + 1 for extent, size, stride, before, after in sides]
        op = self.pick(["Conv", "MaxPool", "AveragePool"])
        groups = self.pick([1, shape[1]])
        weights = [normal(self.rng, shape[1], shape[1] // groups, *kernel) / 4] if op == "Conv" else []
        more = {"Conv": {"group": groups}, "AveragePool": {"count_include_pad": self.below(2)}}.get(op, {})
        return self.add(op, x, *weights, kernel_shape=kernel, strides=strides, pads=pads, **more), shape[:2] + places

    def model(self):
        steps = [self.unary, self.binary, self.along_axis, self.normalize, self.reduce, self.transpose, self.reshape]
        steps += [self.slice, self.gather, self.concat, self.pad, self.matmul, self.window]
        while len(self.values) < 12:
            x, shape = self.pick(self.values[-3:])
            result = self.pick(steps)(x, shape, self.below(len(shape)))
            if result and np.prod(result[1]) <= MOST_ELEMENTS:
                self.values.append(result)
        declared = [self.pick([f"d{axis}", extent]) for axis, extent in enumerate(self.values[0][1])]
        inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, declared)]
        outputs = [onnx.ValueInfoProto(name=name) for name, _ in self.values[-4:]]
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


@pytest.mark.parametrize("batch", range(50 if FULL else 2))
def test_random_graphs_agree(batch, rng):
    for _ in range(100):
        graph = RandomGraph(rng)
        model = graph.model()
        expected = run_peer(model, graph.feed)
        tolerance = 1e-4 * max(1, *(np.abs(result).max() for result in expected))
        try:
            for device in ("reference", "cpu"):
                assert_agrees(list(prepare(model, device, threads=1).run(graph.feed).values()), expected, 0, tolerance)
        except Exception:
            print(onnx.printer.to_text(model))
            raise
