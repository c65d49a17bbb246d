"""Arrays that stay on a device."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import InputError
from ._types import dtype_of, type_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from ._native import DeviceHandle, TensorHandle

# DLPack's numbers for kinds of memory.
_HOST, _CUDA, _CUDA_PINNED, _CUDA_MANAGED = 1, 2, 3, 13


@functools.cache
def _device(name: str) -> DeviceHandle:
    return _native.open_device(name)


def handle_of_array(array: NDArray[Any]) -> TensorHandle:
    """Shares the array's memory, unless that is misaligned or in the other byte order."""
    type_name = type_of(array.dtype)
    if not array.dtype.isnative or not array.flags.aligned or any(step % array.itemsize for step in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return _native.from_array(array, type_name)


def _capsule_of(array: Any, **options: int) -> object:
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # as the protocol has a producer from before its versions answer
        return array.__dlpack__(**options)


def handle_of_dlpack(array: Any, stream: int, will_write: bool) -> TensorHandle:
    """Shares the array's memory. Its producer orders `stream` after the work that makes it."""
    kind, index = array.__dlpack_device__()
    if kind in (_HOST, _CUDA_PINNED):
        return _native.from_dlpack(_capsule_of(array), None, will_write)
    if kind not in (_CUDA, _CUDA_MANAGED):
        raise InputError(f"only host and CUDA arrays can pass through DLPack, not those of device type {kind}")
    if not stream:
        raise InputError("the array is on a CUDA device, and the plan is not")
    # PyTorch exports only from its current device.
    torch = sys.modules.get("torch")
    with torch.cuda.device(index) if torch and torch.is_tensor(array) else contextlib.nullcontext():
        return _native.from_dlpack(_capsule_of(array, stream=stream), _device(f"cuda:{index}"), will_write)


class Tensor:
    """An array on a device: what a run gives with `on_device`, and can take again without a copy.

    On CUDA, `torch.from_dlpack`, `cupy.from_dlpack` and `jax.dlpack.from_dlpack` share its memory.

    Attributes:
        device: Where it lies, such as "cuda:0" or "cpu".
        type: Its element type, such as "f32".
        shape: Its extents.
    """

    _wait: Callable[[], None] | None = None  # set while the work that makes it may still be queued on `_stream`
    _stream = 0

    def __init__(self, array: ArrayLike, device: str = "auto") -> None:
        """Copies an array to a device."""
        self._adopt(_native.clone_to(handle_of_array(np.asarray(array)), _device(device)))

    def _adopt(self, handle: TensorHandle, description: tuple[str, str, tuple[int, ...]] | None = None) -> Tensor:
        self._handle = handle
        self.device, self.type, self.shape = description or _native.describe(handle)
        return self

    def _ready_for(self, stream: int | None = None) -> TensorHandle:
        """Its handle, once work on that stream, or else on the host, may use it."""
        if self._wait and stream != self._stream:
            self._wait()
            self._wait = None
        return self._handle

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return _native.to_array(_native.clone_to(self._ready_for(), None), dtype_of(self.type))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a ferrule.Tensor becomes an array only by a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, _, index = self.device.partition(":")
        if kind not in ("cpu", "cuda"):
            raise BufferError(f"a tensor on {self.device} cannot pass through DLPack: use its numpy()")
        return (_CUDA, int(index)) if index else (_HOST, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"the tensor is on {self.device}: use its numpy() for a copy on the host")
        handle = _native.clone_to(self._ready_for(), _device(self.device)) if copy else self._ready_for(stream)
        return _native.to_dlpack(handle, device, max_version is not None and max_version[0] >= 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"<ferrule.Tensor {_native.print_tensor(self._ready_for())}>"
