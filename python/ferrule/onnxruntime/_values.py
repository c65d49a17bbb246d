"""Values that stay where they are, and their binding to a session's ports."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _native
from .._errors import DeviceError, InputError, UnsupportedError
from .._tensor import Tensor, _device, handle_of_dlpack
from .._types import dtype_of, type_of
from ._types import NUMBERS, spelling_of, type_named

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ._session import InferenceSession

_LEGACY_STREAM = 1  # DLPack's name for CUDA's default stream


def _device_named(device_type: str, device_id: int) -> str:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise UnsupportedError(f"a value lies on 'cpu' or 'cuda', not on {device_type!r}")
    return "cpu" if device_type == "cpu" else f"cuda:{device_id}"


def _finish_cuda_work(device: str) -> None:
    """An address says nothing of the stream that fills it, so this waits for all of the device's."""
    driver, context, index = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), int(device.partition(":")[2])
    if driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), index) or driver.cuCtxPushCurrent_v2(context):
        raise DeviceError(f"{device} cannot be reached")
    failed = driver.cuCtxSynchronize()
    driver.cuCtxPopCurrent_v2(ctypes.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(index)
    if failed:
        raise DeviceError(f"earlier work on {device} failed with CUDA error {failed}")


class OrtValue:
    """A NumPy array, a `Tensor` on a GPU, or a sequence or map on the host."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def _on(cls, value: Any, device: str) -> OrtValue:
        if isinstance(value, Tensor) and value.device != device:
            value = value.numpy()
        return cls(Tensor(value, device) if device != "cpu" and isinstance(value, np.ndarray) else value)

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        return cls._on(numpy_obj, _device_named(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        return cls(data.view(dtype_of(type_named(onnx_element_type))))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(type_named(element_type))), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        tensor = Tensor.__new__(Tensor)._adopt(handle_of_dlpack(data, _LEGACY_STREAM, False))
        if tensor.device == "cpu":
            return cls(np.from_dlpack(data))
        _finish_cuda_work(tensor.device)
        return cls(tensor)

    def _type(self) -> str:
        if isinstance(self._value, Tensor):
            return self._value.type
        return "string" if self._value.dtype.kind in "OSU" else type_of(self._value.dtype)

    def numpy(self) -> NDArray[Any]:
        return np.asarray(self._value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._value.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, index = self._value.__dlpack_device__()
        return kind, index

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        return spelling_of(self._type())

    def element_type(self) -> int:
        return NUMBERS.index(self._type())

    def device_name(self) -> str:
        return self._value.device.partition(":")[0] if isinstance(self._value, Tensor) else "cpu"

    def data_ptr(self) -> int:
        return (
            _native.address(self._value._ready_for())
            if isinstance(self._value, Tensor)
            else int(self._value.ctypes.data)
        )

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * dtype_of(self._type()).itemsize

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray | Tensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source = np.asarray(data).reshape(self.shape())
        if isinstance(self._value, Tensor):
            staged = Tensor(source, self._value.device)
            _native.copy_into(self._value._ready_for(), staged._ready_for())
        else:
            np.copyto(self._value, source, casting="no")


def unwrapped(value: Any) -> Any:
    return value._value if isinstance(value, OrtValue) else value


def _at_address(device: str, element_type: Any, shape: Sequence[int], address: int) -> Any:
    type_name = type_named(element_type)
    if device != "cpu":
        return Tensor.__new__(Tensor)._adopt(_native.wrap(_device(device), address, type_name, tuple(shape)))
    size = math.prod(shape) * dtype_of(type_name).itemsize
    if size and not address:
        raise InputError("the buffer's address is null")
    memory = memoryview((ctypes.c_char * size).from_address(address) if size else bytearray())
    return np.frombuffer(memory, dtype_of(type_name)).reshape(shape)


class IOBinding:
    """The inputs of a run, and where its outputs go. `InferenceSession.io_binding` makes one."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}  # an array to fill, or the device to make one on
        self._results: list[OrtValue] = []
        self._foreign: set[str] = set()  # the devices of buffers that were given by address

    def _buffer(self, device: str, element_type: Any, shape: Sequence[int], address: int) -> Any:
        self._foreign |= {device} - {"cpu"}
        return _at_address(device, element_type, shape, address)

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = unwrapped(ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self._inputs[name] = self._buffer(_device_named(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = unwrapped(ortvalue)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        device = _device_named(device_type, device_id)
        if buffer_ptr is not None and (element_type is None or shape is None):
            raise InputError("a buffer needs its element_type and shape")
        self._outputs[name] = (
            device if buffer_ptr is None else self._buffer(device, element_type, shape or (), buffer_ptr)
        )

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [np.array(value.numpy()) if value.is_tensor() else value._value for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        for device in self._foreign:
            _finish_cuda_work(device)

    def synchronize_outputs(self) -> None:
        """A run is complete when it returns."""
