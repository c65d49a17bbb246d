"""Requests in the engine. It steps on a thread of its own, and each batch of its events becomes text on the event loop
at once, so a reply goes on whether or not its client reads."""

from __future__ import annotations

import asyncio
import queue
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._engine import NO_TOKEN, Engine, Event
from .._errors import Error
from .grammar import next_mask
from .protocol import Refusal, log
from .reply import Piece, Sections, StopStrings

if TYPE_CHECKING:
    from llguidance import LLMatcher

    from .._text import Detokenizer
    from .metrics import Metrics

_LONGEST_REST = 0.01  # seconds
_CROWDED_EVENTS = 4096  # as many as the engine gives at once, so more are waiting


@dataclass
class Choice:
    """One sequence of a request."""

    prompt: list[int]
    options: Mapping[str, Any]  # for Engine.submit
    text: Detokenizer
    stop_strings: Collection[str]
    sections: Sections | None = None
    matcher: LLMatcher | None = None
    most_calls: int | None = None

    cached_tokens: int = 0
    tokens: int = 0
    calls: int = 0
    finish_reason: str | None = None
    # Since they were last taken.
    pieces: list[Piece] = field(default_factory=list)
    scored: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._stops = StopStrings(self.stop_strings)
        self.submitted = self.first_token = time.monotonic()

    def begin_with(self, text: str) -> None:
        self.pieces.append(Piece("content", text))

    def take_pieces(self) -> list[Piece]:
        pieces, self.pieces = self.pieces, []
        return pieces

    def take(self, events: list[Event]) -> None:
        self.cached_tokens = events[0].cached_tokens
        # Tokens after a stop string are not the reply's, so with those each is looked at alone.
        for run in ([event] for event in events) if self.stop_strings else [events]:
            ending = run[-1].ending
            self.tokens += len(run)
            spoken = run[:-1] if ending == "stop" else run
            self.scored += spoken if self.options["logprobs"] else ()
            text = self.text.add([event.token for event in spoken if event.token is not None], bool(ending))
            text = self._stops.add(text, bool(ending)) if self.stop_strings else text
            ends = bool(ending) or self._stops.found
            pieces = self.sections.add(text, ends) if self.sections else [Piece("content", text)] * bool(text)
            for piece in pieces:
                if self.calls != self.most_calls:
                    self.pieces.append(piece)
                    self.calls += piece.field == "tool_calls"
            is_whole = ending == "stop" or self._stops.found or self.calls == self.most_calls
            if ends or is_whole:
                self.finish_reason = "length" if not is_whole else "tool_calls" if self.calls else "stop"
                return


class Job:
    """A request's choices."""

    def __init__(self, choices: list[Choice]) -> None:
        self.choices = choices
        self.requests: list[int] = []
        self._error: Exception | None = None
        self._news = asyncio.Event()

    def tell(self, error: Exception | None = None) -> None:
        self._error = self._error or error
        self._news.set()

    async def updates(self) -> AsyncIterator[None]:
        """Yields when a choice may have news, until all have ended."""
        is_over = False
        while not is_over:
            await self._news.wait()
            self._news.clear()
            if self._error:
                raise self._error
            is_over = all(choice.finish_reason for choice in self.choices)
            yield


class Jobs:
    def __init__(self, engine: Engine, metrics: Metrics, most_sequences: int) -> None:
        self._engine, self._metrics, self._most = engine, metrics, most_sequences
        self._live: dict[int, tuple[Job, Choice]] = {}
        self._masked = 0  # of those
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._step, self._collect)]
        self.failure: Error | None = None  # which has ended the engine
        metrics.watch(engine)

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for thread in self._threads:
            thread.start()

    async def stop(self) -> None:
        self._engine.stop()
        for thread in self._threads:
            await asyncio.to_thread(thread.join)

    def _step(self) -> None:
        try:
            self._engine.run()
        except Error as error:
            self.failure = error
            log.critical("%s", error)

    def _collect(self) -> None:
        """After each batch the loop rests for as long as it worked, so that it has time for new requests. Events that
        come meanwhile make the next batch larger, and so cheaper for each token."""
        rests: queue.SimpleQueue[float] = queue.SimpleQueue()

        def dispatch(events: list[Event]) -> None:
            began = time.monotonic()
            self._dispatch(events)
            # This follows the replies that the events woke. A grammar's next mask holds its sequence up.
            most = _LONGEST_REST if len(events) < _CROWDED_EVENTS and not self._masked else 0
            self._loop.call_soon(lambda: rests.put(min(time.monotonic() - began, most)))

        while events := self._engine.collect(wait=True):
            self._loop.call_soon_threadsafe(dispatch, events)
            time.sleep(rests.get())

    def submit(self, job: Job) -> None:
        """The caller cancels the job at its end, however that comes."""
        if len(self._live) + len(job.choices) > self._most:
            raise Refusal(429 if len(job.choices) <= self._most else 400, f"the queue holds {self._most} sequences")
        for choice in job.choices:
            request = self._engine.submit(choice.prompt, masked=choice.matcher is not None, **choice.options)
            job.requests.append(request)
            self._live[request] = job, choice
            self._masked += choice.matcher is not None
            if choice.matcher is not None:
                self._ask_for_mask(request, choice.matcher, None)

    def cancel(self, job: Job) -> None:
        for request in job.requests:
            self._end(request)

    def _end(self, request: int) -> None:
        if request not in self._live:
            return
        self._engine.cancel(request)
        _, choice = self._live.pop(request)
        self._masked -= choice.matcher is not None
        counts = {"prompt": len(choice.prompt), "cached": choice.cached_tokens, "generated": choice.tokens}
        for kind, count in counts.items():
            self._metrics.tokens.labels(kind).inc(count)
        if choice.tokens > 1:
            self._metrics.between_tokens.observe((time.monotonic() - choice.first_token) / (choice.tokens - 1))

    def _fail(self, job: Job, error: Exception) -> None:
        self.cancel(job)
        job.tell(error)

    def _ask_for_mask(self, request: int, matcher: LLMatcher, token: int | None) -> None:
        job, _ = self._live[request]

        def allow() -> None:
            try:
                self._engine.allow(request, next_mask(matcher, token))
            except Exception as error:  # or the request would wait for ever
                self._loop.call_soon_threadsafe(self._fail, job, error)

        self._loop.run_in_executor(None, allow)

    def _dispatch(self, events: list[Event]) -> None:
        by_request: defaultdict[int, list[Event]] = defaultdict(list)
        for event in events:
            by_request[event.request].append(event)
        for request, own in by_request.items():
            if request not in self._live:
                continue
            job, choice = self._live[request]
            try:
                self._take(request, choice, own)
                job.tell()
            except Exception as error:  # it must not cost the other requests their events
                self._fail(job, error)

    def _take(self, request: int, choice: Choice, events: list[Event]) -> None:
        if events[-1].ending in ("failed", "no_token"):
            raise (events[-1].ending == "failed" and self._engine.failure()) or Refusal(500, NO_TOKEN)
        if not choice.tokens:
            choice.first_token = time.monotonic()
            self._metrics.first_token.observe(choice.first_token - choice.submitted)
        choice.take(events)
        if choice.finish_reason:
            self._end(request)
        elif choice.matcher is not None:
            self._ask_for_mask(request, choice.matcher, events[-1].token)
