"""What stands before every endpoint: who may call, how much they may send, and what happens when they leave."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import ipaddress
import time
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .metrics import Metrics
from .protocol import Refusal, refusal_for

# They tell nothing, and probes have neither the key nor the server's name.
_OPEN_PATHS = ("/health", "/v2/health/live", "/v2/health/ready")
_PAGE_PATHS = ("/", "/chat.js")
_BODIES_AT_ONCE = 16  # the bodies in memory take at most so many times the limit on one


@dataclass(frozen=True)
class Rules:
    api_key: str | None
    hosts: tuple[str, ...]  # names besides localhost; "*" for any
    most_body_bytes: int
    most_requests: int
    patience: float  # seconds for a body to arrive, and for a reader to take the next part of a reply


def _is_own_name(host: str, rules: Rules) -> bool:
    """Another site can reach a local port by pointing its own name at it. It cannot do so with an address."""
    name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(name)
        return True
    return name in ("localhost", *rules.hosts) or "*" in rules.hosts


def _check_caller(path: str, headers: Headers, rules: Rules) -> None:
    host, origin = headers.get("host", ""), headers.get("origin")
    if origin is not None and origin.partition("://")[2].lower() != host.lower():
        raise Refusal(403, "a page from another site may not call this server")
    if path in _OPEN_PATHS:
        return
    if rules.api_key is None:
        if not _is_own_name(host, rules):
            raise Refusal(403, "this server does not answer to that name: start it with --api-key or --allow-host")
    elif path not in _PAGE_PATHS:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(key.encode("latin-1"), rules.api_key.encode()):
            raise Refusal(401, "the API key is missing or wrong", code="invalid_api_key")


def _check_content(path: str, headers: Headers) -> None:
    """A form can send none of these types. Triton's client sends no type, which a page can only do with an Origin."""
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and not (path.startswith("/v2/") and kind in ("", "application/octet-stream")):
        raise Refusal(415, "the Content-Type must be application/json")
    if headers.get("content-encoding", "identity") != "identity":
        raise Refusal(415, "the body must not be compressed")


class Guard:
    """An endpoint finds the whole body in `request.state.body`, and is cancelled if its client leaves. What it puts on
    `request.state.cleanup` is called however the request ends."""

    def __init__(self, app: ASGIApp, rules: Rules, metrics: Metrics) -> None:
        self._app, self._rules, self._metrics = app, rules, metrics
        self._requests = self._body_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.monotonic(), 0

        async def reply(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            with contextlib.ExitStack() as cleanup:
                headers = Headers(scope=scope)
                _check_caller(scope["path"], headers, self._rules)
                body = await self._admit(scope, headers, receive, cleanup) if scope["method"] == "POST" else b""
                if body is not None:
                    scope["state"] = {"body": body, "cleanup": cleanup}
                    await self._answer(scope, receive, reply)
        except Exception as error:  # whatever it is, it is this request's alone
            refusal = refusal_for(error)
            if not status:
                await refusal.response(scope["path"])(scope, receive, reply)
        finally:
            route = getattr(scope.get("endpoint"), "__name__", "none")
            self._metrics.note_request(route, status or 499, time.monotonic() - began)

    def _count(self, requests: int, body_bytes: int) -> None:
        self._requests += requests
        self._body_bytes += body_bytes

    async def _admit(
        self, scope: Scope, headers: Headers, receive: Receive, cleanup: contextlib.ExitStack
    ) -> bytes | None:
        rules, body = self._rules, bytearray()
        too_large = Refusal(413, f"the body may have at most {rules.most_body_bytes} bytes")
        too_many = Refusal(429, "the server's queue is full: try again shortly")
        _check_content(scope["path"], headers)
        if int(headers.get("content-length", 0)) > rules.most_body_bytes:
            raise too_large
        if self._requests >= rules.most_requests:
            raise too_many
        size = 0
        self._count(1, 0)
        cleanup.callback(lambda: self._count(-1, -size))

        async def read() -> bytes | None:
            nonlocal size
            while (message := await receive())["type"] == "http.request":
                body.extend(message["body"])
                self._count(0, len(body) - size)
                size = len(body)
                if size > rules.most_body_bytes:
                    raise too_large
                if self._body_bytes > _BODIES_AT_ONCE * rules.most_body_bytes:
                    raise too_many
                if not message.get("more_body"):
                    return bytes(body)
            return None

        try:
            return await asyncio.wait_for(read(), rules.patience)
        except asyncio.TimeoutError:
            raise Refusal(408, f"the body did not arrive within {rules.patience:g} seconds") from None

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending_since: float | None = None

        async def timed_send(message: Message) -> None:
            nonlocal sending_since
            sending_since = time.monotonic()
            await send(message)
            sending_since = None

        async def await_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        answering = asyncio.ensure_future(self._app(scope, receive, timed_send))
        leaving = asyncio.ensure_future(await_leaving())
        try:
            patience = self._rules.patience
            while not (await asyncio.wait((answering, leaving), timeout=patience, return_when="FIRST_COMPLETED"))[0]:
                if sending_since is not None and time.monotonic() - sending_since > patience:
                    break
        finally:
            leaving.cancel()
            answering.cancel()
        await asyncio.wait((answering,))
        if not answering.cancelled():
            answering.result()
