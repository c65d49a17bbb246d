"""A sequence through a pulsed model."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._values import input_handles, value_of

if TYPE_CHECKING:
    from ._native import StreamHandle
    from ._ports import Port


class Stream:
    """One sequence, or a batch of them, through the plan of a pulsed model. `Plan.stream` makes one.

    Attributes:
        axes: The time axis of each output that has one, by name.
        delays: By how many of its own frames each of those trails the input.
    """

    def __init__(self, handle: StreamHandle, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self._handle, self._lock = handle, threading.Lock()
        self._inputs, self._outputs = inputs, outputs
        timings = {port.name: _native.stream_timing(self._handle, index) for index, port in enumerate(outputs)}
        self.axes = {name: axis for name, (axis, _) in timings.items() if axis >= 0}
        self.delays = {name: delay for name, (axis, delay) in timings.items() if axis >= 0}

    def clone(self) -> Stream:
        """An independent copy, with the frames that wait to go in or out."""
        with self._lock:
            return Stream(_native.stream_clone(self._handle), self._inputs, self._outputs)

    def push(self, inputs: Mapping[str, Any]) -> None:
        """Takes any number of frames, and runs each pulse that they complete.

        The first push needs every input. One with no time axis stays as first pushed.
        """
        handles = input_handles(inputs, self._inputs, 0)
        with self._lock:
            _native.stream_push(self._handle, tuple(handles.get(port.name) for port in self._inputs))

    def pull(self) -> dict[str, Any]:
        """The frames that are ready, by output name, with the delay removed. There may be none.

        An output with no time axis is given whole each time, and is right once the stream is flushed.
        """
        with self._lock:
            return {port.name: value_of(_native.stream_pull(self._handle, i)) for i, port in enumerate(self._outputs)}

    def flush(self) -> None:
        """Ends the sequence, so that `pull` gives all the frames that are left."""
        with self._lock:
            _native.stream_flush(self._handle)

    def reset(self, row: int | None = None) -> None:
        """Begins a new sequence: in the whole batch, or between two pulses in one row of it."""
        with self._lock:
            if row is None:
                _native.stream_reset(self._handle)
            else:
                _native.stream_restart(self._handle, row)
