"""Many requests at once through a language model."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from . import _native
from ._errors import ArgumentError, Error, InputError
from ._generator import packed_tokens
from ._options import encode_options

if TYPE_CHECKING:
    from ._native import EngineHandle

Ending = Literal["stop", "limit", "context", "no_token", "cancelled", "failed"]
_ENDINGS: tuple[Ending | None, ...] = (None, "stop", "limit", "context", "no_token", "cancelled", "failed")
_FIGURES = (
    "batch",
    "running",
    "waiting",
    "steps",
    "preemptions",
    "guessed",
    "accepted",
    "cache_tokens",
    "cache_free_tokens",
    "cache_live_tokens",
)
NO_TOKEN = "no token can come next: the logits hold NaN, or every token is masked or biased away"


class Event(NamedTuple):
    """A request's next token, or its end, or both.

    Attributes:
        request: What `Engine.submit` returned.
        token: None if the request ends without one.
        ending: None until the request's last event. "stop" is a stop token, "limit" is `max_tokens`, and "context" a
            full context. After "failed", `Engine.failure` has the cause.
        cached_tokens: Of the prompt, which an earlier request had computed.
        logprob: With `logprobs`, the token's under the model alone.
        best: With `logprobs`, the 20 likeliest tokens and theirs.
    """

    request: int
    token: int | None
    ending: Ending | None
    cached_tokens: int
    logprob: float
    best: tuple[tuple[int, float], ...]


class Engine:
    """Requests that share steps and a paged KV cache. `Plan.engine` makes one.

    One thread calls `step`, `run` or `generate`. Any may call the rest meanwhile.

    Attributes:
        device: Where it runs.
    """

    def __init__(self, handle: EngineHandle, device: str) -> None:
        self._handle, self._stepping = handle, threading.RLock()
        self.device = device

    def submit(
        self,
        tokens: Iterable[int],
        max_tokens: int | None = None,
        *,
        stop: Iterable[int] = (),
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        repetition_penalty: float = 1,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        bias: Mapping[int, float] | None = None,
        seed: int = 0,
        logprobs: bool = False,
        masked: bool = False,
    ) -> int:
        """Queues a prompt, and returns the request's number. Most arguments are those of `Generator.generate`.

        Args:
            presence_penalty: Is taken from the logit of each token that the request has drawn.
            frequency_penalty: Likewise, for each time that it has.
            bias: Is added to these tokens' logits.
            logprobs: Give each event its log-probabilities.
            masked: Each draw waits for `allow`.
        """
        options = encode_options(
            max_tokens=max_tokens,
            stop=stop,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            bias=bias,
            seed=seed,
            logprobs=logprobs,
            masked=masked,
        )
        return _native.engine_submit(self._handle, packed_tokens(tokens), options)

    def allow(self, request: int, mask: bytes) -> None:
        """Says which tokens a masked request may draw next: token t is bit t % 8 of byte t // 8."""
        _native.engine_allow(self._handle, request, mask)

    def cancel(self, request: int) -> None:
        """Ends a request at the next step, unless it has ended."""
        _native.engine_cancel(self._handle, request)

    def step(self) -> list[Event]:
        """Runs one step, and collects. A step that fails is tried again, and then costs one request."""
        with self._stepping, contextlib.suppress(Error):
            _native.engine_step(self._handle)
        return self.collect()

    def run(self) -> None:
        """Steps until `stop`, without the interpreter's lock, and sleeps while there is no work."""
        with self._stepping:
            _native.engine_run(self._handle)

    def stop(self) -> None:
        """For good: ends `run`, and every wait in `collect`."""
        _native.engine_stop(self._handle)

    def collect(self, wait: bool = False) -> list[Event]:
        """The oldest events, up to 4096. With `wait`, it gives none only once the engine is stopped."""
        return [
            Event._make((request, None if token < 0 else token, _ENDINGS[ending], cached, logprob, best))
            for request, token, ending, cached, logprob, best in _native.engine_collect(self._handle, wait)
        ]

    def failure(self) -> Error | None:
        """Why a step last failed."""
        try:
            _native.engine_failure(self._handle)
        except Error as error:
            return error
        return None

    def figures(self) -> dict[str, int]:
        """The counts of `fr_engine_figure`, by name."""
        return {name: _native.engine_figure(self._handle, name) for name in _FIGURES}

    def generate(
        self, prompts: Iterable[Iterable[int]], max_tokens: int | None = None, *, seed: int = 0, **options: Any
    ) -> list[list[int]]:
        """The new tokens of each prompt, on an engine that has no other request. Prompt i draws with `seed` + i."""
        with self._stepping:
            figures = self.figures()
            if figures["running"] + figures["waiting"] or options.get("masked"):
                raise ArgumentError("generate needs an engine with no other request, and takes no masks")
            replies: list[list[int]] = []
            live: dict[int, list[int]] = {}
            try:
                for prompt in prompts:
                    replies.append([])
                    live[self.submit(prompt, max_tokens, seed=seed + len(replies) - 1, **options)] = replies[-1]
                    while len(live) > 2 * figures["batch"]:
                        self._take(self.step(), live)
                while live:
                    self._take(self.step(), live)
            finally:
                for request in live:
                    self.cancel(request)
                while live and self.step():
                    pass
            return replies

    def _take(self, events: list[Event], live: dict[int, list[int]]) -> None:
        for event in (event for event in events if event.request in live):
            if event.ending in ("no_token", "failed"):
                raise (event.ending == "failed" and self.failure()) or InputError(NO_TOKEN)
            if event.token is not None:
                live[event.request].append(event.token)
            if event.ending:
                del live[event.request]
