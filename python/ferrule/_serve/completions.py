"""OpenAI's chat completions and completions."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from . import bodies
from .jobs import Choice, Job, Jobs
from .prompts import Prompts
from .protocol import check_model, dumps, json_response, parse, refusal_for

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks
_QUICK_BODY_BYTES = 2048
Body = TypeVar("Body", bound=bodies.Sampled)
Render = Callable[[int, Choice], dict[str, Any]]


class _EventStream(Response):
    def __init__(self, parts: AsyncIterator[bytes]) -> None:
        self._parts = parts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [
            (b"content-type", b"text/event-stream"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        async for part in self._parts:
            await send({"type": "http.response.body", "body": part, "more_body": True})
        await send({"type": "http.response.body"})


def _event(content: object) -> bytes:
    return b"data: " + dumps(content) + b"\n\n"


def _usage(choices: list[Choice], each: int) -> dict[str, Any]:
    prompt, generated = sum(len(choice.prompt) for choice in choices[::each]), sum(choice.tokens for choice in choices)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": prompt + generated,
        "prompt_tokens_details": {"cached_tokens": sum(choice.cached_tokens for choice in choices[::each])},
    }


async def _stream(job: Job, body: bodies.Sampled, head: dict[str, Any], render: Render) -> AsyncIterator[bytes]:
    unfinished = dict(enumerate(job.choices))
    before, _, after = _event(head | {"choices": [None]}).rpartition(b"null")
    try:
        async for _ in job.updates():
            part = b""
            for index, choice in list(unfinished.items()):
                if choice.pieces or choice.scored or choice.finish_reason:
                    part += before + dumps(render(index, choice)) + after
                if choice.finish_reason:
                    del unfinished[index]
            if part:
                yield part
    except Exception as error:  # the status is out, so the stream carries it
        yield _event(refusal_for(error).for_openai())
        return
    if body.stream_options and body.stream_options.include_usage:
        yield _event(head | {"choices": [], "usage": _usage(job.choices, body.n or 1)})
    yield b"data: [DONE]\n\n"


async def _choices_for(
    request: Request, body: Body, make: Callable[[Body], list[Choice]], is_plain: bool
) -> list[Choice]:
    """A short request with no grammar takes less time here than its way to another thread and back would."""
    is_quick = is_plain and not body.response_format and len(request.state.body) <= _QUICK_BODY_BYTES
    return make(body) if is_quick else await asyncio.to_thread(make, body)


class Completions:
    def __init__(self, names: tuple[str, ...], prompts: Prompts, jobs: Jobs) -> None:
        self._names, self._prompts, self._jobs = names, prompts, jobs
        self.routes = [
            Route("/v1/chat/completions", self.chat_completions, methods=["POST"]),
            Route("/v1/completions", self.completions, methods=["POST"]),
        ]

    async def _answer(
        self, request: Request, body: bodies.Sampled, choices: list[Choice], kinds: tuple[str, str, str], render: Render
    ) -> Response:
        """`kinds` are the prefix of the id, and what a whole reply and a part of one are called."""
        job = Job(choices)
        request.state.cleanup.callback(self._jobs.cancel, job)
        self._jobs.submit(job)
        head = {
            "id": f"{kinds[0]}-{secrets.token_hex(12)}",
            "object": kinds[2 if body.stream else 1],
            "created": int(time.time()),
            "model": self._names[0],
        }
        if body.stream:
            return _EventStream(_stream(job, body, head, render))
        async for _ in job.updates():
            pass
        rendered = [render(index, choice) for index, choice in enumerate(choices)]
        return json_response(head | {"choices": rendered, "usage": _usage(choices, body.n or 1)})

    def _scored(self, token: int, logprob: float) -> dict[str, Any]:
        spelling = self._prompts.grammars.tokens.decode_bytes([token])
        value = logprob if logprob > _LEAST_LOGPROB else _LEAST_LOGPROB
        return {"token": spelling.decode(errors="replace"), "logprob": value, "bytes": list(spelling)}

    def _take_scores(self, choice: Choice, alternatives: int) -> list[dict[str, Any]]:
        events, choice.scored = choice.scored, []
        return [
            self._scored(event.token or 0, event.logprob)
            | {"top_logprobs": [self._scored(*pair) for pair in event.best[:alternatives]]}
            for event in events
        ]

    async def chat_completions(self, request: Request) -> Response:
        body = parse(bodies.Chat, request.state.body)
        check_model(body.model, self._names)
        calls: dict[int, int] = {}  # so far, of each choice that has begun

        def render(index: int, choice: Choice) -> dict[str, Any]:
            message: dict[str, Any] = {} if index in calls else {"role": "assistant", "content": ""}
            calls.setdefault(index, 0)
            for field, text, name in choice.take_pieces():
                if field != "tool_calls":
                    message[field] = message.get(field, "") + text
                    continue
                # Mistral's template insists on nine letters and digits.
                call = {
                    "id": secrets.token_hex(5)[:9],
                    "type": "function",
                    "function": {"name": name, "arguments": text},
                }
                message.setdefault(field, []).append(call | ({"index": calls[index]} if body.stream else {}))
                calls[index] += 1
            if not body.stream and calls[index]:
                message["content"] = message["content"] or None
            scores = {"content": self._take_scores(choice, body.top_logprobs or 0)} if body.logprobs else None
            key = "delta" if body.stream else "message"
            return {"index": index, key: message, "logprobs": scores, "finish_reason": choice.finish_reason}

        is_plain = not (body.tools or body.logprobs or body.chat_template_kwargs)
        choices = await _choices_for(request, body, self._prompts.chat, is_plain)
        return await self._answer(
            request, body, choices, ("chatcmpl", "chat.completion", "chat.completion.chunk"), render
        )

    async def completions(self, request: Request) -> Response:
        body = parse(bodies.Completion, request.state.body)
        check_model(body.model, self._names)
        offsets: dict[int, int] = {}

        def take_scores(index: int, choice: Choice) -> dict[str, list[Any]]:
            scores: dict[str, list[Any]] = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
            for each in self._take_scores(choice, body.logprobs or 0):
                best = {one["token"]: one["logprob"] for one in (*reversed(each["top_logprobs"]), each)}
                row = (each["token"], each["logprob"], best, offsets.get(index, 0))
                offsets[index] = row[-1] + len(each["token"])
                for column, value in zip(scores.values(), row, strict=True):
                    column.append(value)
            return scores

        def render(index: int, choice: Choice) -> dict[str, Any]:
            return {
                "index": index,
                "text": "".join([piece.text for piece in choice.take_pieces()]),
                "logprobs": None if body.logprobs is None else take_scores(index, choice),
                "finish_reason": choice.finish_reason,
            }

        choices = await _choices_for(request, body, self._prompts.completion, body.logprobs is None)
        return await self._answer(request, body, choices, ("cmpl", "text_completion", "text_completion"), render)
