"""Devices under the names of ONNX Runtime's execution providers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from .._errors import ArgumentError
from .._model import devices

CPU = "CPUExecutionProvider"
_KINDS = {"CUDAExecutionProvider": "cuda", "CoreMLExecutionProvider": "metal", CPU: "cpu"}
_ALIASES = {"TensorrtExecutionProvider": "cuda", "NvTensorRTRTXExecutionProvider": "cuda"}

Provider = str | tuple[str, Mapping[str, Any]]


@functools.cache
def _kinds_found() -> set[str]:
    return {device["name"].partition(":")[0] for device in devices()["found"]}


def providers_of(kinds: set[str]) -> list[str]:
    return [name for name, kind in _KINDS.items() if kind in kinds | {"cpu"}]


def get_all_providers() -> list[str]:
    """Every name that stands for a device."""
    return [*_ALIASES, *_KINDS]


def get_available_providers() -> list[str]:
    """The devices that are present, under ONNX Runtime's names."""
    return providers_of(_kinds_found())


def get_device() -> str:
    return "GPU" if "cuda" in _kinds_found() else "CPU"


def choose(providers: Sequence[Provider], settings: Sequence[Mapping[str, Any]]) -> tuple[str, Mapping[str, Any]]:
    """The device and options of the first provider that is present, and else the CPU, as in ONNX Runtime."""
    if isinstance(providers, str):
        raise ArgumentError("providers must be a list of names")
    for index, provider in enumerate(providers):
        beside = settings[index] if index < len(settings) else {}
        name, options = (provider, beside) if isinstance(provider, str) else provider
        kind = (_KINDS | _ALIASES).get(name)
        if kind == "cpu":
            return kind, options
        if kind and kind in _kinds_found():
            return f"{kind}:{options.get('device_id', 0)}", options
    return "cpu", {}
