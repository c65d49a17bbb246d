"""What the endpoints share: refusals in each protocol's own shape, and reading a body."""

from __future__ import annotations

import json
import logging
import traceback
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.responses import Response

from .._errors import ArgumentError, InputError, LimitError, OutOfMemoryError

log = logging.getLogger("ferrule.serve")
Body = TypeVar("Body", bound=BaseModel)
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_RETRY = {"Retry-After": "1"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: _RETRY, 503: _RETRY}


class Refusal(Exception):
    def __init__(self, status: int, message: str, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.param, self.code = status, message, param, code

    def for_openai(self) -> dict[str, Any]:
        kind = _OPENAI_TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def response(self, path: str) -> Response:
        content = {"error": self.message} if path.startswith("/v2") else self.for_openai()
        return json_response(content, self.status, _HEADERS.get(self.status))


def refusal_for(error: Exception) -> Refusal:
    """A message may quote the request, so the log gets only the place."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError | LimitError | ArgumentError):
        return Refusal(400, str(error))
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("a request failed with %s\n%s", type(error).__name__, place)
    return Refusal(503 if isinstance(error, OutOfMemoryError) else 500, f"{type(error).__name__}: {error}")


def dumps(content: object) -> bytes:
    return _ENCODER.encode(content).encode()


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(dumps(content), status, headers, "application/json")


def parse(kind: type[Body], body: bytes) -> Body:
    try:
        return kind.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        fault = max(error.errors(include_input=False)[:8], key=lambda each: len(each["loc"]))
        place = ".".join(str(part) for part in fault["loc"] if "[" not in str(part) and part not in ("str", "int"))
        raise Refusal(400, f"{place or 'the body'}: {fault['msg']}", place or None) from None


def check_model(asked: str | None, names: tuple[str, ...]) -> None:
    if asked and asked not in names:
        raise Refusal(404, f"this server has the model {names[0]!r}, and no other", "model", "model_not_found")
