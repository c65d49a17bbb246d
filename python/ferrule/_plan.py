"""A model prepared for one device."""

from __future__ import annotations

import functools
import json
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._engine import Engine
from ._generator import Generator
from ._options import encode_options
from ._ports import Port
from ._state import State
from ._stream import Stream
from ._values import input_handles

if TYPE_CHECKING:
    from ._model import Model
    from ._native import TensorHandle


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)


class Plan:
    """A model with its weights packed and its kernels compiled. `Model.prepare` makes one.

    Any number of threads may run it at once. It pickles as its model and options, and is prepared anew when loaded.

    Attributes:
        model: What it was prepared from.
        device: Where it runs, such as "cuda:0" or "cpu".
        fallback: Why "auto" passed over a GPU that the machine has, or None. It is also a warning, once.
        inputs: What a run takes.
        outputs: What a run gives.
    """

    def __init__(
        self, model: Model, options: tuple[bytes, ...], progress: Callable[[str, float], object] | None = None
    ) -> None:
        self.model, self._options = model, options
        self._handle = _native.prepare(model._handle, options, progress)
        self.device = _native.plan_device(self._handle)
        self.fallback = _native.plan_fallback(self._handle)
        if self.fallback:
            _warn_once(self.fallback)
        self.inputs, self.outputs = (tuple(Port(*row) for row in rows) for rows in _native.plan_ports(self._handle))
        self._idle: list[State] = []

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None, on_device: bool | None = None
    ) -> dict[str, Any]:
        """Runs the model once, from its initial state, and returns its outputs by name.

        Other threads run meanwhile, and Ctrl-C ends the run.

        Args:
            inputs: By name: NumPy arrays, lists, or anything with `__dlpack__`, such as PyTorch tensors. Host values
                are cast to the model's types, but never so that an integer changes. A sequence is a list, a map is a
                dict, and an empty optional is None.
            out: Arrays to fill, by output name, in place of new ones.
            on_device: Whether new outputs stay on a GPU, as `Tensor`s. By default they do if an input is there.
        """
        state = self._take_idle_state()
        try:
            return state._run(inputs, out, on_device, True)
        finally:
            self._idle.append(state)

    def _take_idle_state(self) -> State:
        try:
            return self._idle.pop()
        except IndexError:
            return self.state()

    def state(self, stream: int | None = None) -> State:
        """A state of one's own, for a model that keeps values between runs, or to run on one's own stream.

        Args:
            stream: A CUDA stream, such as `torch.cuda.Stream().cuda_stream`, that outlives the state. A run whose
                outputs stay on the device then returns once it is queued there.
        """
        return State(self._handle, self.inputs, self.outputs, stream or 0)

    def stream(self) -> Stream:
        """A new stream, if the model is pulsed. Any number of streams share the plan."""
        return Stream(_native.new_stream(self._handle), self.inputs, self.outputs)

    def generator(self, batch: int = 1, *, chunk: int | None = None) -> Generator:
        """A new generator, if the model is a decoder. Any number of generators share the plan.

        Args:
            batch: How many sequences it has.
            chunk: The most tokens of a sequence in one run, which bounds the working memory.
        """
        handle = _native.new_generator(self._handle, encode_options(batch=batch, chunk=chunk))
        return Generator(handle, batch, self.device)

    def engine(
        self,
        batch: int | None = None,
        *,
        chunk: int | None = None,
        cache_tokens: int | None = None,
        memory_share: float | None = None,
        share_prefixes: bool = True,
        draft: Plan | None = None,
        drafts: int | None = None,
    ) -> Engine:
        """A new engine, for many requests at once, if the model is a decoder.

        Args:
            batch: The most requests that run at once, while others wait; 16 by default.
            chunk: The most tokens in one step.
            cache_tokens: The room in the KV cache; by default the context for each of the batch.
            memory_share: Make that less, if it would take more than this share of the device's free memory.
                The batch shrinks too, if its logits and recurrent states would take half of that.
            share_prefixes: A prompt takes over what another that begins alike has computed.
            draft: The plan of a smaller decoder with the same tokens, to guess ahead. Guesses change no token.
            drafts: How many tokens to guess: 4 by default with `draft`. Without it, from the request's own tokens.
        """
        options = encode_options(
            batch=batch,
            chunk=chunk,
            cache_tokens=cache_tokens,
            memory_share=memory_share,
            share_prefixes=share_prefixes,
            drafts=drafts,
        )
        return Engine(_native.new_engine(self._handle, draft._handle if draft else None, options), self.device)

    def trim(self) -> None:
        """Gives back the working memory of `run`."""
        self._idle.clear()

    def profile(self, inputs: Mapping[str, Any], *, runs: int | None = None) -> dict[str, Any]:
        """Times each kernel, as `ferrule profile --json` does."""
        return dict(json.loads(_native.report_profile(self._handle, self._in_order(inputs), encode_options(runs=runs))))

    def compare(self, inputs: Mapping[str, Any], *, tolerance: float | None = None) -> dict[str, Any]:
        """Measures how far each node departs from the reference device, as `ferrule compare --json` does."""
        options = encode_options(tolerance=tolerance)
        return dict(json.loads(_native.report_compare(self._handle, self._in_order(inputs), options)))

    def _in_order(self, inputs: Mapping[str, Any]) -> tuple[TensorHandle | None, ...]:
        handles = input_handles(inputs, self.inputs, 0)
        return tuple(handles.get(port.name) for port in self.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.model, self._options)

    def __repr__(self) -> str:
        return f"<ferrule.Plan on {self.device} of {self.model!r}>"
