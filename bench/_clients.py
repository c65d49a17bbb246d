"""Streaming clients that each ask again as soon as they are answered. They read little of a reply, and are spread over
processes, so that the server is what is timed."""

import asyncio
import json
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

Body = dict[str, Any]
LAST_CHUNK = b"\r\n0\r\n\r\n"
CLIENTS_IN_PROCESS = 32
START_DELAY = 0.2  # seconds, for every process to start and connect


class Reply(NamedTuple):
    asked: float  # times are of time.monotonic, which processes share
    first: float
    ended: float
    events: int
    tokens: int


async def _ask(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes) -> Reply:
    asked, first, text = time.monotonic(), 0.0, bytearray()
    writer.write(request)
    while not text.endswith(LAST_CHUNK):
        part = await reader.read(1 << 16)
        text += part
        assert part and b"HTTP/1.1 200".startswith(text[:12]), text
        first = first or (b"data: " in text and time.monotonic())
    ended = time.monotonic()
    *events, usage, _ = text.split(b"\r\ndata: ", 1)[1].split(b"data: ")
    return Reply(asked, first, ended, len(events), json.loads(usage.splitlines()[0])["usage"]["completion_tokens"])


async def _client(port: int, path: str, bodies: list[Body], start: float) -> list[Reply]:
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length:"
    contents = [json.dumps(body | {"stream": True, "stream_options": {"include_usage": True}}) for body in bodies]
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.sleep(start - time.monotonic())
    replies = [await _ask(reader, writer, f"{head} {len(text)}\r\n\r\n{text}".encode()) for text in contents]
    writer.close()
    return replies


def _some_clients(port: int, path: str, clients: list[list[Body]], start: float) -> list[Reply]:
    async def together() -> list[list[Reply]]:
        return await asyncio.gather(*(_client(port, path, bodies, start) for bodies in clients))

    return [reply for replies in asyncio.run(together()) for reply in replies]


def run_clients(port: int, path: str, clients: list[list[Body]]) -> list[Reply]:
    """Each client sends its bodies in turn, over one connection."""
    count = max(min(len(clients) // CLIENTS_IN_PROCESS, (os.cpu_count() or 1) // 2), 1)
    start = time.monotonic() + START_DELAY
    with ProcessPoolExecutor(count) as pool:
        shares = [pool.submit(_some_clients, port, path, clients[index::count], start) for index in range(count)]
        return [reply for share in shares for reply in share.result()]
