"""Python's values as the library's tensors, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import Error, InputError
from ._tensor import Tensor, handle_of_array, handle_of_dlpack
from ._types import dtype_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._native import TensorHandle
    from ._ports import Port


def _handle_of_strings(array: NDArray[Any]) -> TensorHandle:
    try:
        return _native.from_strings(array.ravel().tolist(), array.shape)
    except TypeError:
        stray = next(item for item in array.flat if not isinstance(item, str | bytes))
        raise InputError(f"an array of objects must hold strings, not {type(stray).__name__}") from None


def _array_of(value: object, type_name: str | None = None) -> NDArray[Any]:
    try:
        array = np.asarray(value)
        if array.dtype.kind != "f" or type_name not in ("i64", "u64"):
            return array
        exact = np.array(value, object)  # NumPy rounds a list to floats if no integer type holds all of it
        whole = exact.astype(dtype_of(str(type_name)))
        return whole if np.all(whole.astype(object) == exact) else array
    except (OverflowError, ValueError) as cause:
        raise InputError(str(cause)) from cause


def shared_handle(value: Any, stream: int, will_write: bool = False) -> TensorHandle | None:
    """A handle on the value's own memory, if it is an array of numbers of any library."""
    if isinstance(value, Tensor):
        return value._ready_for(stream)
    if isinstance(value, np.ndarray):
        return None if value.dtype.kind in "OSUT" else handle_of_array(value)
    return handle_of_dlpack(value, stream, will_write) if hasattr(value, "__dlpack__") else None


def _tensor_handle(value: Any, type_name: str | None, stream: int) -> TensorHandle:
    handle = shared_handle(value, stream)
    if handle is None:
        array = _array_of(value, type_name)
        if array.dtype.kind in "OSUT" or (type_name == "string" and array.size == 0):
            handle = _handle_of_strings(array)
        else:
            handle = handle_of_array(array)
    device, found, _ = _native.describe(handle)
    if type_name in (None, found):
        return handle
    if device != "cpu":
        raise InputError(f"it is {found} on {device}, where it is not cast: the model takes {type_name}")
    return _native.convert(handle, str(type_name))


def _map_column(items: list[Any]) -> TensorHandle:
    """Python's floats become f32, which is what the maps of ONNX-ML models hold."""
    return _tensor_handle(items, "f32" if all(type(item) is float for item in items) else None, 0)


def _item_handle(item: Any) -> TensorHandle:
    kind = "map" if isinstance(item, Mapping) else "sequence" if isinstance(item, list) else None
    return handle_of(item, kind, 0)


def handle_of(value: Any, type_name: str | None, stream: int) -> TensorHandle:
    if type_name == "optional":
        return _native.container(type_name, () if value is None else (_item_handle(value),))
    if type_name == "sequence":
        if not isinstance(value, list | tuple):
            raise InputError(f"a sequence is a list of arrays, not {type(value).__name__}")
        return _native.container(type_name, tuple(map(_item_handle, value)))
    if type_name == "map":
        if not isinstance(value, Mapping):
            raise InputError(f"a map is a dict, not {type(value).__name__}")
        return _native.container(type_name, (_map_column(list(value)), _map_column(list(value.values()))))
    return _tensor_handle(value, type_name, stream)


def check_names(values: object, ports: Sequence[Port], role: str) -> None:
    listing = ", ".join(map(str, ports)) or "none"
    if not isinstance(values, Mapping):
        raise InputError(f"the {role}s must be a dict by name, not {type(values).__name__}. The model has {listing}")
    if unknown := values.keys() - {port.name for port in ports}:
        raise InputError(f"there is no {role} {', '.join(sorted(map(repr, unknown)))}. The model has {listing}")


def input_handles(inputs: Mapping[str, Any], ports: Sequence[Port], stream: int) -> dict[str, TensorHandle]:
    check_names(inputs, ports, "input")
    handles = {}
    for port in ports:
        value = inputs.get(port.name)
        if value is None and port.type != "optional":
            continue
        try:
            handles[port.name] = handle_of(value, port.type, stream)
        except Error as cause:
            raise type(cause)(f"input '{port.name}': {cause}") from None
    return handles


def _is_fillable(value: object) -> bool:
    return not isinstance(value, np.ndarray) or bool(value.flags.behaved)


def output_handles(outputs: Mapping[str, Any], ports: Sequence[Port], stream: int) -> dict[str, TensorHandle]:
    check_names(outputs, ports, "output")
    handles = {}
    for name, value in outputs.items():
        handle = shared_handle(value, stream, will_write=True) if _is_fillable(value) else None
        if handle is None:
            raise InputError(f"output '{name}' must be an array of numbers: writable, aligned, in native byte order")
        handles[name] = handle
    return handles


def value_of(handle: TensorHandle) -> Any:
    device, type_name, shape = description = _native.describe(handle)
    if device != "cpu":
        return Tensor.__new__(Tensor)._adopt(handle, description)
    if type_name == "string":
        return np.array(_native.contents(handle), dtype=object).reshape(shape)
    items = [value_of(item) for item in _native.contents(handle)]
    if type_name == "sequence":
        return items
    if type_name == "optional":
        return items[0] if items else None
    if type_name == "map":
        return dict(zip(items[0].tolist(), items[1].tolist(), strict=True))
    return _native.to_array(handle, dtype_of(type_name))
