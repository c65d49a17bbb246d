"""An exception for each fr_status."""

from typing import NoReturn


class Error(Exception):
    """The base of every exception that Ferrule raises."""


class ArgumentError(Error, ValueError):
    """The call itself is wrong, such as an unknown option."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class ModelError(Error):
    """The model is damaged, foreign or inconsistent."""


class UnsupportedError(Error):
    """The model is valid, but needs something that Ferrule or the device lacks."""


class InputError(Error, ValueError):
    """An input is missing, or has the wrong type, shape or values."""


class LimitError(Error):
    """The model or an input is past one of the stated limits."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device is out of memory, or a run would pass `memory_limit`."""


class DeviceError(Error):
    """A compile, copy or launch failed."""


class DeviceUnavailableError(DeviceError):
    """There is no such device, or its driver is missing."""


class CancelledError(Error):
    """`State.cancel` ended the run."""


_BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: FileError,
    3: ModelError,
    4: UnsupportedError,
    5: InputError,
    6: LimitError,
    7: OutOfMemoryError,
    8: DeviceUnavailableError,
    9: DeviceError,
    10: DeviceError,
    11: CancelledError,
}


def raise_for(status: int, message: bytes) -> NoReturn:
    raise _BY_STATUS[status](message.decode(errors="replace"))
