"""One caller's side of a plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._tensor import Tensor
from ._values import input_handles, output_handles, value_of

if TYPE_CHECKING:
    from ._native import PlanHandle, StateHandle
    from ._ports import Port

_FIGURES = ("kernels", "host_nodes", "replays", "arena_bytes", "compiles")


class State:
    """Working memory, a stream, and the values that a model keeps from run to run. `Plan.state` makes one.

    It serves one thread at a time.
    """

    def __init__(
        self,
        plan: PlanHandle,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        stream: int,
        original: State | None = None,
    ) -> None:
        self._plan = plan
        self._handle: StateHandle = _native.new_state(plan, stream, original._handle if original else None)
        self._inputs, self._outputs = inputs, outputs
        self._is_async = bool(stream)
        self._stream = _native.native_stream(self._handle) if _native.plan_device(plan).startswith("cuda") else 0

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None, on_device: bool | None = None
    ) -> dict[str, Any]:
        """Runs as `Plan.run` does, but from where this state's last run left off."""
        return self._run(inputs, out, on_device, False)

    def _run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None, on_device: bool | None, afresh: bool
    ) -> dict[str, Any]:
        on_device = on_device if on_device is None else bool(on_device)
        results = _native.run(self._handle, inputs, out, on_device, afresh, value_of)
        if results is None:
            results = self._convert_and_run(inputs, out or {}, on_device, afresh)
        if self._is_async:
            for result in results.values():
                if isinstance(result, Tensor):
                    result._stream, result._wait = self._stream, self.wait
        return results

    def _convert_and_run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any], on_device: bool | None, afresh: bool
    ) -> dict[str, Any]:
        sources = input_handles(inputs, self._inputs, self._stream)
        targets = output_handles(out, self._outputs, self._stream)
        results = _native.run(self._handle, sources, targets, on_device, afresh, value_of)
        assert results is not None
        results.update(out)
        return results

    def clone(self) -> State:
        """A state with a copy of the values that last between runs, on a stream of its own."""
        return State(self._plan, self._inputs, self._outputs, 0, self)

    def wait(self) -> None:
        """Waits for the runs that are queued on the caller's stream."""
        _native.wait_for(self._handle)

    def cancel(self) -> None:
        """From another thread: ends the run in progress with `CancelledError`. The state stays usable."""
        _native.cancel(self._handle)

    def reset(self) -> None:
        """Puts the values that last between runs back to their initial ones."""
        _native.reset(self._handle)

    def trim(self) -> None:
        """Gives back working memory, which the next run takes again."""
        _native.trim(self._handle)

    def figures(self) -> dict[str, int]:
        """Of the last run: kernels, host_nodes, replays and arena_bytes; and the plan's compiles so far."""
        return {name: int(_native.figure(self._handle, name)) for name in _FIGURES}
