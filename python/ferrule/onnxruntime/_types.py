"""Element types as ONNX Runtime spells them."""

import importlib
from typing import Any

import numpy as np

from .._types import NUMPY_NAMES, dtype_of, type_of

_NAMES = NUMPY_NAMES | {"f32": "float", "f64": "double", "string": "string"}
_TYPES = {f"tensor({name})": type_name for type_name, name in _NAMES.items()}
NUMBERS = "? f32 u8 i8 u16 i16 i32 i64 string bool f16 f64 u32 u64 ? ? bf16".split()  # noqa: SIM905


def spelling_of(type_name: str | None) -> str:
    return f"tensor({_NAMES[type_name]})" if type_name in _NAMES else type_name or ""


def type_named(element_type: Any) -> str:
    """From a NumPy type, or ONNX's number for one."""
    return NUMBERS[element_type] if isinstance(element_type, int) else type_of(np.dtype(element_type))


class TypeHelper:
    """What libraries take from `onnxruntime.transformers.io_binding_helper`."""

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return dtype_of(_TYPES[ort_type]).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(importlib.import_module("torch"), NUMPY_NAMES[_TYPES[ort_type]])

    @staticmethod
    def get_io_numpy_type_map(session: Any) -> dict[str, type[np.generic]]:
        ports = [*session.get_inputs(), *session.get_outputs()]
        return {port.name: TypeHelper.ort_type_to_numpy_type(port.type) for port in ports}
