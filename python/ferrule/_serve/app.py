"""What a model is served as, and the routes that every server has."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from .._chat_format import ChatFormat, text_folder
from .._engine import NO_TOKEN, Engine
from .._errors import ArgumentError, Error, InputError
from .._model import Model, load
from .._plan import Plan
from .completions import Completions
from .embeddings import Embeddings
from .encoder import Encoder, reads_text
from .inference import Inference
from .jobs import Jobs
from .metrics import Metrics
from .prompts import Prompts
from .protocol import Refusal, check_model, json_response, log

_USUAL_CONTEXT = 32768
_MEMORY_SHARE = 0.8
_CUDA_BATCH = 256
_WARMING_PROMPT = 12  # tokens: more than a step takes for each of the batch, and with the reply less than a page
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


@dataclass(frozen=True)
class Settings:
    names: tuple[str, ...]  # the first is the one that replies give
    most_sequences: int
    context: int | None = None
    tokenizer: str | None = None
    pooling: str | None = None
    draft: str | None = None
    plan: dict[str, Any] = field(default_factory=dict)  # for Model.prepare
    engine: dict[str, Any] = field(default_factory=dict)  # for Plan.engine


def _decoder_of(model: Model, settings: Settings, folder: Path | None) -> Model | None:
    """An export is taken for a language model if it has pasts and a tokenizer, and can be made a decoder."""
    properties = model.properties
    longest = properties.get("decoder.longest") or properties.get("decoder.context")
    if longest:
        return model.decoder(settings.context or min(longest, _USUAL_CONTEXT))
    if not (folder or settings.tokenizer) or not any(len(port.shape or ()) == 4 for port in model.inputs):
        return None
    try:
        return model.decoder(settings.context)
    except Error as error:
        log.warning("it is not served as a language model: %s", error)
        return None


def _warm_up(engine: Engine, context: int) -> None:
    """So that no client waits for kernels or working memory. On CUDA a whole batch comes, and then halves with
    each step."""
    batch = engine.figures()["batch"] if engine.device.startswith("cuda") else 1
    prompt = [0] * min(_WARMING_PROMPT if batch > 1 else 1, max(context // 2, 1))
    for number in range(batch, 0, -1):
        engine.submit(prompt, 1 + (batch // number).bit_length())
    while batch:
        for event in engine.step():
            if event.ending in ("failed", "no_token"):
                raise (event.ending == "failed" and engine.failure()) or InputError(NO_TOKEN)
            batch -= event.ending is not None


def _page(name: str, media_type: str) -> Callable[[Request], Response]:
    content = (files(__package__) / name).read_bytes()

    def page(request: Request) -> Response:
        return Response(content, media_type=media_type, headers={"Content-Security-Policy": _PAGE_POLICY})

    return page


class App:
    """Attributes:
    offers: What is served, in words.
    jobs: Of a language model. They are started and stopped with the event loop.
    """

    def __init__(self, model: Model, settings: Settings) -> None:
        self.metrics, self._names, self._created = Metrics(), settings.names, int(time.time())
        self.jobs: Jobs | None = None
        folder = text_folder(Path(model._source)) if isinstance(model._source, str) else None
        decoder = _decoder_of(model, settings, folder)
        routes = self._language(model, decoder, settings) if decoder else self._tensors(model, folder, settings)
        routes += [
            *(Route(path, self.health) for path in ("/health", "/v2/health/live", "/v2/health/ready")),
            Route("/metrics", self.prometheus),
            Route("/v1/models", self.models),
            Route("/v1/models/{name:path}", self.model),
        ]
        self._router = Router(routes, redirect_slashes=False)

    def _language(self, model: Model, decoder: Model, settings: Settings) -> list[Route]:
        chat, context = ChatFormat(settings.tokenizer or model), decoder.properties["decoder.context"]
        plan = decoder.prepare(**settings.plan)
        draft = _prepare_draft(settings, context, chat) if settings.draft else None
        usual: dict[str, Any] = {
            "batch": _CUDA_BATCH if plan.device.startswith("cuda") else None,
            "memory_share": _MEMORY_SHARE,
        }
        engine = plan.engine(draft=draft, **(usual | settings.engine))
        _warm_up(engine, context)
        self.jobs = Jobs(engine, self.metrics, settings.most_sequences)
        figures = engine.figures()
        self.offers = (
            f"chat and completions on {plan.device}, {figures['batch']} at a time, with a context of {context} tokens "
            f"and a KV cache of {figures['cache_tokens']}"
        )
        vocabulary = int((plan.outputs[0].shape or (0,))[-1] or 0)
        routes = Completions(self._names, Prompts(chat, context, vocabulary), self.jobs).routes
        return [
            *routes,
            Route("/", _page("chat.html", "text/html")),
            Route("/chat.js", _page("chat.js", "text/javascript")),
        ]

    def _tensors(self, model: Model, folder: Path | None, settings: Settings) -> list[Route]:
        plan = model.prepare(**settings.plan)
        # One run takes all of a CPU. On a GPU, a second hides the first's copies.
        runner = ThreadPoolExecutor(1 if plan.device == "cpu" else 2)
        routes = Inference(self._names, plan, runner).routes
        self.offers = f"the Open Inference Protocol on {plan.device}"
        if not folder or not reads_text(plan, folder):
            return routes
        encoder = Encoder(plan, folder, settings.pooling)
        if encoder.is_guessed:
            log.warning("the folder states no pooling, so embeddings are the mean of the tokens: see --pooling")
        self.offers = f"{'' if encoder.is_reranker else 'embeddings, '}reranking and {self.offers}"
        return routes + Embeddings(self._names, encoder, runner).routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # with it, the router raises and does not answer in plain text
        try:
            await self._router(scope, receive, send)
        except HTTPException as error:
            raise Refusal(error.status_code, f"{error.detail}: this server offers {self.offers}") from None

    async def health(self, request: Request) -> Response:
        if self.jobs and self.jobs.failure:
            raise Refusal(503, "the device is lost: restart the server")
        return json_response({"live": True, "ready": True})

    async def prometheus(self, request: Request) -> Response:
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def _entry(self) -> dict[str, Any]:
        return {"id": self._names[0], "object": "model", "created": self._created, "owned_by": "ferrule"}

    async def models(self, request: Request) -> Response:
        return json_response({"object": "list", "data": [self._entry()]})

    async def model(self, request: Request) -> Response:
        check_model(request.path_params["name"], self._names)
        return json_response(self._entry())


def _prepare_draft(settings: Settings, context: int, chat: ChatFormat) -> Plan:
    model = load(str(settings.draft))
    own, theirs = chat.tokenizer.get_vocab(False), ChatFormat(settings.tokenizer or model).tokenizer.get_vocab(False)
    if sum(theirs.get(token) == number for token, number in own.items()) < 0.9 * len(own):
        raise ArgumentError("the draft model has other tokens than the model, so it could never guess right")
    return model.decoder(min(context, model.properties.get("decoder.longest", context))).prepare(**settings.plan)
