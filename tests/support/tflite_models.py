"""Writes TFLite models without TensorFlow. A table is a dict by field number."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np

TENSOR_TYPES = {"float32": 0, "float16": 1, "int32": 2, "uint8": 3, "int64": 4, "bool": 6, "int16": 7, "int8": 9}
TENSOR_TYPES |= {"resource": 13, "int4": 17}
# Each builtin's code, and that of its options in their union.
BUILTINS = {
    "ADD": (0, 11), "CONV_2D": (3, 1), "DEQUANTIZE": (6, 0), "EMBEDDING_LOOKUP": (7, 0), "FULLY_CONNECTED": (9, 8),
    "LSH_PROJECTION": (15, 0), "MUL": (18, 21), "RNN": (24, 7), "SVDF": (27, 6), "CUSTOM": (32, 0), "PAD": (34, 0),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (44, 71), "LESS": (58, 0), "NEG": (59, 0), "IF": (118, 92), "WHILE": (119, 93),
    "DENSIFY": (124, 0), "CALL_ONCE": (129, 103), "VAR_HANDLE": (142, 111), "READ_VARIABLE": (143, 0),
    "ASSIGN_VARIABLE": (144, 0), "SUB": (41, 28), "SHAPE": (77, 55), "TRANSPOSE_CONV": (67, 49), "QUANTIZE": (114, 0),
    "BATCH_MATMUL": (126, 101),
}  # fmt: skip
byte = np.int8


def _write(builder, value):
    """Gives the offset of a table, a text, an array or a list of tables."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        offsets = [_write(builder, item) for item in value]
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    scalars = {int: builder.PrependInt32Slot, float: builder.PrependFloat32Slot, byte: builder.PrependInt8Slot}
    offsets = {slot: _write(builder, item) for slot, item in value.items() if type(item) not in scalars}
    builder.StartObject(max(value, default=0) + 1)
    for slot, item in value.items():
        scalars.get(type(item), builder.PrependUOffsetTRelativeSlot)(slot, offsets.get(slot, item), None)
    return builder.EndObject()


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple = ()  # None where an extent varies
    dtype: str = "float32"
    data: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    variable: bool = False
    sparsity: dict | None = None

    def table(self, buffers):
        table = {0: np.int32([e or 1 for e in self.shape]), 1: byte(TENSOR_TYPES[self.dtype]), 3: self.name}
        table |= {5: byte(self.variable), 7: np.int32([e or -1 for e in self.shape])}
        if self.data is not None:
            table[2] = len(buffers)
            buffers.append({0: np.frombuffer(self.data.tobytes(), np.uint8)})
        if self.scale is not None:
            scales = np.float32(self.scale).reshape(-1)
            table[4] = {2: scales, 3: np.full(scales.shape, self.zero, np.int64)}
        return table | ({6: self.sparsity} if self.sparsity else {})


def constant(array, **more):
    array = np.asarray(array)
    return Tensor("constant", array.shape, array.dtype.name, array, **more)


@dataclass
class Op:
    name: str  # a builtin's, or else a custom operator's
    inputs: list
    outputs: list
    options: list | bytes = field(default_factory=list)


def _subgraph(inputs, ops, outputs, codes, buffers):
    used = [*inputs, *outputs, *(t for op in ops for t in op.inputs + op.outputs if t)]
    places = {tensor: i for i, tensor in enumerate(dict.fromkeys(used))}

    def indices(tensors):
        return np.int32([places.get(tensor, -1) for tensor in tensors])

    nodes = []
    for op in ops:
        code, options_type = BUILTINS.get(op.name, BUILTINS["CUSTOM"])
        nodes.append({0: len(codes), 1: indices(op.inputs), 2: indices(op.outputs)})
        codes.append({0: byte(min(code, 127)), 3: code} | ({} if op.name in BUILTINS else {1: op.name}))
        if isinstance(op.options, bytes):
            nodes[-1][5] = np.frombuffer(op.options, np.uint8)
        elif options_type:
            nodes[-1] |= {3: byte(options_type), 4: dict(enumerate(op.options))}
    return {0: [tensor.table(buffers) for tensor in places], 1: indices(inputs), 2: indices(outputs), 3: nodes}


def model_bytes(*subgraphs, signatures=()):
    """A subgraph is (inputs, ops, outputs). Signature i is subgraph i's, and calls its ports in0, out0 and so on."""
    codes, buffers = [], [{}]
    graphs = [_subgraph(*subgraph, codes, buffers) for subgraph in subgraphs]

    def aliases(prefix, tensors):
        return [{0: f"{prefix}{i}", 1: int(tensor)} for i, tensor in enumerate(tensors)]

    listed = [
        {0: aliases("in", graphs[i][1]), 1: aliases("out", graphs[i][2]), 2: name, 4: i}
        for i, name in enumerate(signatures)
    ]
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, {0: 3, 1: codes, 2: graphs, 4: buffers, 7: listed}), b"TFL3")
    return bytes(builder.Output())
