"""Element types, under Ferrule's names and NumPy's."""

import importlib
from typing import Any

import numpy as np

from ._errors import InputError, UnsupportedError

_IN_NUMPY = {
    "bool": "bool",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
_IN_ML_DTYPES = {
    "bf16": "bfloat16",
    "i4": "int4",
    "u4": "uint4",
    "i2": "int2",
    "u2": "uint2",
    "f8e4m3fn": "float8_e4m3fn",
    "f8e4m3fnuz": "float8_e4m3fnuz",
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
}
NUMPY_NAMES = _IN_NUMPY | _IN_ML_DTYPES
_BY_NUMPY_NAME = {theirs: ours for ours, theirs in NUMPY_NAMES.items()}


def type_of(dtype: np.dtype[Any]) -> str:
    if dtype.name not in _BY_NUMPY_NAME:
        raise InputError(f"arrays of {dtype} are not supported")
    return _BY_NUMPY_NAME[dtype.name]


def dtype_of(type_name: str) -> np.dtype[Any]:
    if type_name in _IN_NUMPY:
        return np.dtype(_IN_NUMPY[type_name])
    if type_name not in _IN_ML_DTYPES:
        raise UnsupportedError(f"NumPy has no type for {type_name}")
    try:
        ml_dtypes = importlib.import_module("ml_dtypes")
    except ImportError as cause:
        raise UnsupportedError(f"an array of {type_name} needs the package ml_dtypes: pip install ml_dtypes") from cause
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, _IN_ML_DTYPES[type_name]))
    return dtype
