"""Models outside the zoo, with seeded weights: a U-Net, a YOLO-style detector and a two-layer LSTM."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """Writes an ONNX graph from one input, "x", and keeps track of each image's channels."""

    def __init__(self, *shape: int) -> None:
        self.shape, self.channels = shape, {"x": shape[1]}
        self.nodes, self.weights, self.rng = [], [], np.random.default_rng(0)

    def constant(self, value: np.ndarray) -> str:
        self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, scale: float, *shape: int) -> str:
        return self.constant(self.rng.standard_normal(shape, np.float32) * np.float32(scale))

    def op(self, kind: str, *inputs: str, channels: int = 0, **attributes: object) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = channels or self.channels.get(inputs[0], 0)
        return name

    def conv(self, x: str, channels: int, size: int, stride: int = 1) -> str:
        weights = self.normal((2 / self.channels[x]) ** 0.5 / size, channels, self.channels[x], size, size)
        window = {"strides": [stride] * 2, "pads": [size // 2] * 4}
        return self.op("Conv", x, weights, self.normal(0.1, channels), channels=channels, **window)

    def concat(self, *parts: str) -> str:
        return self.op("Concat", *parts, axis=1, channels=sum(self.channels[part] for part in parts))

    def save(self, result: str, folder: Path) -> None:
        ports = [[helper.make_tensor_value_info(*port)] for port in (("x", 1, self.shape), (result, 1, None))]
        graph = helper.make_graph(self.nodes, folder.name, *ports, self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
        np.savez(folder / "inputs.npz", x=self.rng.standard_normal(self.shape, np.float32))


def unet(folder: Path) -> None:
    net, skips, x = Net(1, 3, 256, 256), [], "x"

    def twice(x: str, channels: int) -> str:
        return net.op("Relu", net.conv(net.op("Relu", net.conv(x, channels, 3)), channels, 3))

    for channels in (32, 64, 128, 256):
        skips.append(twice(x, channels))
        x = net.op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2])
    x = twice(x, 512)
    for skip in reversed(skips):
        channels = net.channels[skip]
        weights = net.normal((2 * channels) ** -0.5, 2 * channels, channels, 2, 2)
        x = net.op("ConvTranspose", x, weights, net.normal(0.1, channels), strides=[2, 2], channels=channels)
        x = twice(net.concat(skip, x), channels)
    net.save(net.conv(x, 2, 1), folder)


def yolo(folder: Path) -> None:
    """Split-and-concatenate stages, a pooling pyramid, a two-way neck and three heads, at the size of a nano model."""
    net = Net(1, 3, 640, 640)

    def conv(x: str, channels: int, size: int, stride: int = 1) -> str:
        x = net.conv(x, channels, size, stride)
        return net.op("Mul", x, net.op("Sigmoid", x))

    def stage(x: str, channels: int, repeats: int) -> str:
        x, half = conv(x, channels, 1), channels // 2
        bounds = [[net.constant(np.array([value])) for value in (start, start + half, 1)] for start in (0, half)]
        parts = [net.op("Slice", x, *bound, channels=half) for bound in bounds]
        for _ in range(repeats):
            parts.append(net.op("Add", parts[-1], conv(conv(parts[-1], half, 3), half, 3)))
        return conv(net.concat(*parts), channels, 1)

    def doubled(x: str) -> str:
        scales = net.constant(np.array([1, 1, 2, 2], np.float32))
        return net.op("Resize", x, "", scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

    def head(x: str) -> str:
        parts = [net.conv(conv(conv(x, channels, 3), channels, 3), channels, 1) for channels in (64, 80)]
        return net.op("Reshape", net.concat(*parts), net.constant(np.array([1, 144, -1])))

    levels = [conv("x", 16, 3, 2)]
    for channels, repeats in ((32, 1), (64, 2), (128, 2), (256, 1)):
        levels.append(stage(conv(levels[-1], channels, 3, 2), channels, repeats))
    pyramid = [conv(levels[4], 128, 1)]
    for _ in range(3):
        pyramid.append(net.op("MaxPool", pyramid[-1], kernel_shape=[5, 5], pads=[2] * 4))
    top = conv(net.concat(*pyramid), 256, 1)
    middle = stage(net.concat(doubled(top), levels[3]), 128, 1)
    outputs = [stage(net.concat(doubled(middle), levels[2]), 64, 1)]
    for lateral, channels in ((middle, 128), (top, 256)):
        outputs.append(stage(net.concat(conv(outputs[-1], channels // 2, 3, 2), lateral), channels, 1))
    net.save(net.op("Sigmoid", net.op("Concat", *map(head, outputs), axis=2)), folder)


def lstm(folder: Path) -> None:
    net, x, hidden = Net(100, 1, 128), "x", 256
    for width in (128, hidden):
        weights = [net.normal(size**-0.5, 1, 4 * hidden, size) for size in (width, hidden)]
        x = net.op("LSTM", x, *weights, net.normal(0.1, 1, 8 * hidden), hidden_size=hidden)
        x = net.op("Squeeze", x, net.constant(np.array([1])))
    net.save(net.op("MatMul", x, net.normal(hidden**-0.5, hidden, 32)), folder)


WRITERS: dict[str, Callable[[Path], None]] = {"unet": unet, "yolo": yolo, "lstm": lstm}


def cases(folder: Path) -> list[Path]:
    """Each model's folder, written first if it is not there."""
    for name, write in WRITERS.items():
        if not (folder / name / "inputs.npz").exists():
            write(folder / name)
    return [folder / name for name in WRITERS]
