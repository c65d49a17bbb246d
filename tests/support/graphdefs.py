"""Writes GraphDefs and SavedModels without TensorFlow."""

import struct
from dataclasses import dataclass

import numpy as np

DATA_TYPES = {"float32": 1, "float64": 2, "int32": 3, "bytes": 7, "int64": 9, "bool": 10, "float16": 19}


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    """One occurrence for each value: an integer, a float, a text or a message."""
    encoded = bytearray()
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        elif isinstance(value, float):
            encoded += varint(number << 3 | 5) + struct.pack("<f", value)
        else:
            contents = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(contents)) + contents
    return bytes(encoded)


def entries(number, mapping):
    return field(number, *(field(1, key) + field(2, value) for key, value in mapping.items()))


def shape_message(shape):
    return field(2, *(field(1, -1 if extent is None else extent) for extent in shape))


def tensor_header(dtype, shape):
    return field(1, DATA_TYPES[dtype]) + field(2, shape_message(shape))


@dataclass
class Call:
    function: str


def attribute(value):
    """A tuple is a shape, a list holds integers or calls, a NumPy type is a type, and bytes are a TensorProto."""
    if isinstance(value, Call):
        return field(10, field(1, value.function))
    if isinstance(value, list):
        return field(1, b"".join(field(9, field(1, v.function)) if isinstance(v, Call) else field(3, v) for v in value))
    if isinstance(value, tuple):
        return field(7, shape_message(value))
    if isinstance(value, type):
        return field(6, DATA_TYPES[np.dtype(value).name])
    return field({str: 2, int: 3, float: 4, bool: 5, bytes: 8}[type(value)], value)


def node(name, op, *inputs, **attributes):
    encoded = {key: attribute(value) for key, value in attributes.items()}
    return field(1, name) + field(2, op) + field(3, *inputs) + entries(5, encoded)


def const(name, value, *controls):
    """Python numbers become 32-bit."""
    array = np.asarray(value)
    if not isinstance(value, np.ndarray) and array.dtype.itemsize == 8:
        array = array.astype(f"{array.dtype.kind}4")
    return node(
        name, "Const", *controls, value=tensor_header(array.dtype.name, array.shape) + field(4, array.tobytes())
    )


def placeholder(name, shape, dtype=np.float32):
    return node(name, "Placeholder", dtype=dtype, shape=tuple(shape))


def function(name, arguments, nodes, results, effects=()):
    named = {f"result{i}": tensor for i, tensor in enumerate(results)}
    signature = field(1, name) + field(2, *(field(1, a) for a in arguments)) + field(3, *(field(1, r) for r in named))
    return field(1, signature) + field(3, *nodes) + entries(4, named) + entries(6, {e: e for e in effects})


def graph(*nodes, functions=()):
    return field(1, *nodes) + field(2, field(1, *functions)) + field(4, field(1, 1000))


def _table(items):
    """A LevelDB table with a block for every two items, whose keys share prefixes."""

    def block(pairs):
        contents, previous = b"", b""
        for key, value in pairs:
            shared = next((i for i, (a, b) in enumerate(zip(previous, key, strict=False)) if a != b), 0)
            contents += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
            previous = key
        return contents + struct.pack("<II", 0, 1)

    table = bytearray()

    def append(contents):
        handle = varint(len(table)) + varint(len(contents))
        table.extend(contents + bytes(5))
        return handle

    index = [(items[i : i + 2][-1][0], append(block(items[i : i + 2]))) for i in range(0, len(items), 2)]
    footer = append(block([])) + append(block(index))
    return bytes(table) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def write_saved_model(folder, variables, nodes, functions, signatures):
    """`signatures` maps a name to its inputs and outputs, each a map from a name to a tensor."""
    keys = {name: f"{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in sorted(variables)}
    data, index = b"\0", [(b"", field(1, 1))]  # one byte in, so that nothing is aligned
    for name, key in keys.items():
        value = variables[name]
        index.append(
            (key.encode(), tensor_header(value.dtype.name, value.shape) + field(4, len(data)) + field(5, value.nbytes))
        )
        data += value.tobytes()
    restore = [
        node("keys", "Const", value=field(1, DATA_TYPES["bytes"]) + field(8, *keys.values())),
        node("read", "RestoreV2", "prefix", "keys:output:0"),
    ]
    for i, name in enumerate(keys):
        restore += [
            node(f"item{i}", "Identity", f"read:tensors:{i}"),
            node(f"set{i}", "AssignVariableOp", name, f"item{i}:output:0"),
        ]
    whole = graph(
        *(node(name, "VarHandleOp") for name in keys),
        *nodes,
        node("prefix", "Placeholder"),
        node("restore", "StatefulPartitionedCall", "prefix", *keys, f=Call("restore")),
        functions=[*functions, function("restore", ["prefix", *keys], restore, ["prefix"])],
    )
    described = {
        name: b"".join(entries(1 + i, {key: field(1, t) for key, t in side.items()}) for i, side in enumerate(sides))
        for name, sides in signatures.items()
    }
    meta_graph = field(1, field(4, "serve")) + field(2, whole) + field(3, field(3, "restore")) + entries(5, described)
    (folder / "variables").mkdir(parents=True)
    (folder / "saved_model.pb").write_bytes(field(1, 1) + field(2, meta_graph))
    (folder / "variables" / "variables.index").write_bytes(_table(index))
    (folder / "variables" / "variables.data-00000-of-00001").write_bytes(data)
    return folder
