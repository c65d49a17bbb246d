"""OpenAI's embeddings, and reranking as Cohere and Jina have it. Texts of different requests share a run."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from . import bodies
from .encoder import Encoder, Floats, unit
from .protocol import Refusal, check_model, json_response, parse

if TYPE_CHECKING:
    from tokenizers import Encoding

_ROUND_TOKENS = 8192  # that are taken from the queue at once


@dataclass
class _Text:
    encoding: Encoding
    result: asyncio.Future[Floats]


class Batcher:
    """No text waits for others to come: a round takes those that came during the last, from each request in turn."""

    def __init__(self, encoder: Encoder, runner: Executor) -> None:
        self._encoder, self._runner = encoder, runner
        self._queues: list[list[_Text]] = []
        self._worker: asyncio.Task[None] | None = None

    async def run(self, encodings: Sequence[Encoding]) -> Floats:
        texts = [_Text(encoding, asyncio.get_running_loop().create_future()) for encoding in encodings]
        self._queues.append(sorted(texts, key=lambda text: len(text.encoding)))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            results = np.stack(await asyncio.gather(*(text.result for text in texts)))
        finally:
            for text in texts:
                text.result.cancel()
        if not np.isfinite(results).all():
            raise Refusal(500, "the model gave NaN or an infinity")
        return results

    def _take_round(self) -> list[_Text]:
        taken, tokens = [], 0
        while self._queues and tokens < _ROUND_TOKENS:
            queue = self._queues.pop(0)
            if not queue[-1].result.done():
                taken.append(queue.pop())
                tokens += len(taken[-1].encoding)
                self._queues += [queue] if queue else []
        return sorted(taken, key=lambda text: len(text.encoding))

    async def _work(self) -> None:
        while texts := self._take_round():
            while texts:  # the longest, and those that padding makes at most a third longer
                batch = [texts.pop()]
                shortest = 0.75 * len(batch[0].encoding) - 4
                while texts and len(texts[-1].encoding) >= shortest and len(batch) != self._encoder.rows:
                    batch.append(texts.pop())
                await self._run_batch(batch)

    async def _run_batch(self, batch: list[_Text]) -> None:
        """A batch that fails is halved, until the failure is one text's."""
        encodings = [text.encoding for text in batch]
        try:
            results = await asyncio.get_running_loop().run_in_executor(self._runner, self._encoder.run, encodings)
        except Exception as error:  # its request answers for it
            if len(batch) > 1:
                await self._run_batch(batch[: len(batch) // 2])
                await self._run_batch(batch[len(batch) // 2 :])
            elif not batch[0].result.done():
                batch[0].result.set_exception(error)
            return
        for text, result in zip(batch, results, strict=True):
            if not text.result.done():
                text.result.set_result(result)


class Embeddings:
    def __init__(self, names: tuple[str, ...], encoder: Encoder, runner: Executor) -> None:
        self._names, self._encoder, self._batcher = names, encoder, Batcher(encoder, runner)
        self.routes = [
            Route("/v1/embeddings", self.embeddings, methods=["POST"]),
            *(Route(path, self.rerank, methods=["POST"]) for path in ("/v1/rerank", "/rerank")),
        ]

    async def _encode(
        self, texts: Sequence[str | tuple[str, str]], truncate: bool, param: str
    ) -> tuple[Floats, dict[str, int]]:
        encodings = await asyncio.to_thread(self._encoder.tokenize, texts, truncate, param)
        return await self._batcher.run(encodings), dict.fromkeys(
            ("prompt_tokens", "total_tokens"), sum(map(len, encodings))
        )

    async def embeddings(self, request: Request) -> Response:
        body = parse(bodies.Embedding, request.state.body)
        check_model(body.model, self._names)
        if self._encoder.is_reranker:
            raise Refusal(400, "this model is a reranker, and has no embeddings: use /v1/rerank", "model")
        vectors, usage = await self._encode(
            [body.input] if isinstance(body.input, str) else body.input, body.truncate, "input"
        )
        if body.dimensions and body.dimensions > vectors.shape[1]:
            raise Refusal(400, f"the model has {vectors.shape[1]} dimensions", "dimensions")
        if body.dimensions and body.dimensions < vectors.shape[1]:
            vectors = unit(vectors[:, : body.dimensions])

        def write() -> Response:
            is_packed = body.encoding_format == "base64"
            written = [
                base64.b64encode(row.astype("<f4").tobytes()).decode() if is_packed else row.tolist() for row in vectors
            ]
            data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(written)]
            return json_response({"object": "list", "data": data, "model": self._names[0], "usage": usage})

        return await asyncio.to_thread(write)

    async def rerank(self, request: Request) -> Response:
        body = parse(bodies.Rerank, request.state.body)
        check_model(body.model, self._names)
        texts = [each if isinstance(each, str) else each.text for each in body.documents]
        if self._encoder.is_reranker:
            logits, usage = await self._encode([(body.query, text) for text in texts], body.truncate, "documents")
            scores = np.exp(-np.logaddexp(0, -logits[:, 0].astype(float)))
        else:
            vectors, usage = await self._encode([*texts, body.query], body.truncate, "documents")
            scores = unit(vectors[:-1]) @ unit(vectors[-1])
        results = [
            {"index": index, "relevance_score": float(scores[index])}
            | ({"document": {"text": texts[index]}} if body.return_documents else {})
            for index in np.argsort(-scores, kind="stable")[: body.top_n].tolist()
        ]
        return json_response({"model": self._names[0], "results": results, "usage": usage})
