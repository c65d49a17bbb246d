"""Small Llama decoders with seeded weights, in each of the ONNX forms that users have."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Llama:
    """`form` is "grouped" (GroupQueryAttention), "attention" (ONNX's operator) or "plain" (concat, matmul, softmax)."""

    form: str = "grouped"
    layers: int = 2
    width: int = 64
    heads: int = 4
    key_heads: int = 2
    head_size: int = 16
    hidden: int = 96
    vocabulary: int = 300
    positions: int = 512
    window: int = 0
    softcap: float = 0
    interleaved: bool = False
    layer_norm: bool = False
    half: bool = False
    block: int = 0  # of 4-bit weights; 0 for floats
    zero_points: bool = False
    int8: bool = False
    takes_positions: bool = True  # the plain form otherwise counts from the extent of its past
    seed: int = 0

    def save(self, path: Path) -> Path:
        model = _Writer(self).model()
        onnx.save(model, path, save_as_external_data=self.width > 512, location=f"{path.name}.data")
        return path


class _Writer:
    def __init__(self, llama: Llama) -> None:
        self.llama, self.nodes, self.weights = llama, [], []
        self.rng = np.random.default_rng(llama.seed)
        self.real = np.float16 if llama.half else np.float32

    def constant(self, value: object) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(value), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, kind: str, *inputs: object, outputs: list[str] | None = None, **attributes: object) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, names, outputs or [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def noise(self, scale: float, *shape: int) -> np.ndarray:
        """From whole numbers, whose stream NumPy keeps the same from release to release."""
        return (self.rng.integers(-127, 128, shape, np.int8) * np.float32(scale / 73)).astype(self.real)

    def linear(self, x: str, depth: int, columns: int) -> str:
        m = self.llama
        if not m.block:
            return self.op("MatMul", x, self.noise(depth**-0.5, depth, columns))
        blocks = -(-depth // m.block)
        operands = [self.rng.integers(0, 256, (columns, blocks, m.block // 2), np.uint8)]
        operands.append(self.noise(depth**-0.5 / 4.6, columns * blocks))
        if m.zero_points:
            operands.append(self.rng.integers(0, 256, columns * -(-blocks // 2), np.uint8))
        layout = {"K": depth, "N": columns, "bits": 4, "block_size": m.block, "accuracy_level": 4 * m.int8}
        return self.op("MatMulNBits", x, *operands, domain="com.microsoft", **layout)

    def norm(self, x: str) -> str:
        gain = 1 + self.noise(0.2, self.llama.width)
        if self.llama.layer_norm:
            return self.op("LayerNormalization", x, gain, self.noise(0.2, self.llama.width))
        return self.op("RMSNormalization", x, gain)

    def extent(self, x: str, axis: int) -> str:
        return self.op("Gather", self.op("Shape", x), axis)

    def grouped(self, qkv: list[str], past: list[str], present: list[str]) -> str:
        m = self.llama
        last = self.op("Sub", self.op("ReduceSum", "attention_mask", [1], keepdims=0), [1])
        lengths = [self.op("Cast", x, to=TensorProto.INT32) for x in (last, self.extent("attention_mask", 1))]
        settings = {"num_heads": m.heads, "kv_num_heads": m.key_heads, "local_window_size": m.window or -1}
        settings |= {"do_rotary": 1, "rotary_interleaved": int(m.interleaved), "softcap": float(m.softcap)}
        outputs = [f"attended{len(self.nodes)}", *present]
        inputs = [*qkv, *past, *lengths, *self.tables]
        return self.op("GroupQueryAttention", *inputs, outputs=outputs, domain="com.microsoft", **settings)

    def visible(self) -> tuple[str, str]:
        """Which keys each query sees, and the queries' positions as [batch, sequence]."""
        past, count = self.extent("past_key_values.0.key", 2), self.extent("input_ids", 1)
        queries = self.op("Range", past, self.op("Add", past, count), 1)
        keys = self.op("Range", 0, self.op("Add", past, count), 1)
        age = self.op("Sub", self.op("Unsqueeze", queries, [1]), keys)
        seen = self.op("And", self.op("GreaterOrEqual", age, 0), self.op("Less", age, self.llama.window or 1 << 30))
        present = self.op("Cast", self.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.BOOL)
        return self.op("And", seen, present), self.op("Expand", queries, self.op("Shape", "input_ids"))

    def plain(self, qkv: list[str], visible: str) -> str:
        m = self.llama
        q, *shared = qkv
        repeats = [1, 1, m.heads // m.key_heads, 1, 1]
        k, v = (self.op("Expand", self.op("Unsqueeze", x, [2]), repeats) for x in shared)
        k, v = (self.op("Reshape", x, [0, m.heads, -1, m.head_size]) for x in (k, v))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        bias = self.op("Where", visible, self.real(0), np.finfo(self.real).min)
        scores = self.op("Add", self.op("Mul", scores, self.real(m.head_size**-0.5)), bias)
        return self.op("MatMul", self.op("Softmax", scores), v)

    def attend(self, qkv: list[str], past: list[str], present: list[str]) -> str:
        m = self.llama
        if m.form == "grouped":
            return self.grouped(qkv, past, present)
        visible, counted = self.visible()
        q, k, v = (self.op("Transpose", self.op("Reshape", x, [0, 0, -1, m.head_size]), perm=[0, 2, 1, 3]) for x in qkv)
        positions = "position_ids" if m.takes_positions else counted
        q, k = (self.op("RotaryEmbedding", x, *self.tables, positions, interleaved=int(m.interleaved)) for x in (q, k))
        if m.form == "attention":
            y = self.op("Attention", q, k, v, visible, *past, outputs=[f"attended{len(self.nodes)}", *present])
        else:
            k, v = (self.op("Concat", past[i], x, outputs=[present[i]], axis=2) for i, x in enumerate((k, v)))
            y = self.plain([q, k, v], visible)
        return self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, m.heads * m.head_size])

    def layer(self, x: str, past: list[str], present: list[str]) -> str:
        m, normed = self.llama, self.norm(x)
        qkv = [self.linear(normed, m.width, count * m.head_size) for count in (m.heads, m.key_heads, m.key_heads)]
        x = self.op("Add", x, self.linear(self.attend(qkv, past, present), m.heads * m.head_size, m.width))
        normed = self.norm(x)
        gate, up = (self.linear(normed, m.width, m.hidden) for _ in range(2))
        gated = self.op("Mul", self.op("Mul", gate, self.op("Sigmoid", gate)), up)
        return self.op("Add", x, self.linear(gated, m.hidden, m.width))

    def model(self) -> onnx.ModelProto:
        m, port = self.llama, helper.make_tensor_value_info
        real = helper.np_dtype_to_tensor_dtype(np.dtype(self.real))
        angles = np.outer(np.arange(m.positions), 10000.0 ** -(np.arange(0, m.head_size, 2) / m.head_size))
        self.tables = [self.constant(f(angles).astype(self.real)) for f in (np.cos, np.sin)]
        inputs = [port("input_ids", TensorProto.INT64, ["batch", "sequence"])]
        inputs.append(port("attention_mask", TensorProto.INT64, ["batch", "total"]))
        if m.form != "grouped" and m.takes_positions:
            inputs.append(port("position_ids", TensorProto.INT64, ["batch", "sequence"]))
        outputs = [port("logits", real, ["batch", "sequence", m.vocabulary])]
        x = self.op("Gather", self.noise(1, m.vocabulary, m.width), "input_ids")
        for layer in range(m.layers):
            past, present = (
                [f"{kind}.{layer}.key", f"{kind}.{layer}.value"] for kind in ("past_key_values", "present")
            )
            inputs += [port(name, real, ["batch", m.key_heads, "past", m.head_size]) for name in past]
            outputs += [port(name, real, ["batch", m.key_heads, "total", m.head_size]) for name in present]
            x = self.layer(x, past, present)
        self.op("Identity", self.linear(self.norm(x), m.width, m.vocabulary), outputs=["logits"])
        graph = helper.make_graph(self.nodes, "llama", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def with_changed_weight(path: Path, shape: tuple[int, ...], at: tuple[int, ...], value: float) -> bytes:
    """The model, with one element changed in its last weight of this shape."""
    model = onnx.load(path)
    weight = [weight for weight in model.graph.initializer if tuple(weight.dims) == shape][-1]
    array = numpy_helper.to_array(weight).copy()
    array[at] = value
    weight.CopyFrom(numpy_helper.from_array(array, weight.name))
    return model.SerializeToString()


class ExplicitPast:
    """One sequence through a model whose past and present are passed by hand, in anything like an InferenceSession."""

    def __init__(self, session: object) -> None:
        self.session, self.length = session, 0
        self.names = [port.name for port in session.get_inputs()]
        self.past = {
            port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float16 if "16" in port.type else np.float32)
            for port in session.get_inputs()
            if port.name.startswith("past")
        }

    def feed(self, tokens: list[int]) -> np.ndarray:
        """The logits after each of the tokens."""
        first, self.length = self.length, self.length + len(tokens)
        given = self.past | {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(first, self.length)[None],
        }
        logits, *present = self.session.run(None, {name: given[name] for name in self.names})
        self.past = dict(zip(self.past, present, strict=True))
        return logits[0].astype(np.float32)


def assert_follows_peer(path: Path | str, device: str, counts: list[int], tolerance: float, **options: object) -> None:
    """Appends so many random tokens at a time. The tolerance is relative to the largest logit."""
    import onnxruntime

    import ferrule

    peer = ExplicitPast(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]))
    decoder = ferrule.load(path).decoder(sum(counts))
    generator, rng = decoder.prepare(device, **options).generator(), np.random.default_rng(0)
    for count in counts:
        tokens = rng.integers(0, decoder.outputs[0].shape[1], count).tolist()
        generator.append(tokens)
        expected = peer.feed(tokens)[-1]
        np.testing.assert_allclose(generator.logits()[0], expected, rtol=0, atol=tolerance * np.abs(expected).max())
