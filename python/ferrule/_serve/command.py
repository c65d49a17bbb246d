"""ferrule serve: its flags, its socket, and its end."""

from __future__ import annotations

import argparse
import asyncio
import gc
import ipaddress
import logging
import os
import signal
import socket
from pathlib import Path

import uvicorn

from .. import _hub
from .._chat import add_model_flags, plan_arguments
from .._errors import ArgumentError
from .._model import load
from .app import App, Settings
from .encoder import POOLINGS
from .guard import Guard, Rules
from .protocol import log

_TEXT_BODY, _TENSOR_BODY = 4 << 20, 64 << 20
_ENGINE_FLAGS = {
    "batch": "requests that run at once (default 256 on CUDA, else 16)",
    "chunk": "the most tokens in a step",
    "cache_tokens": "room in the KV cache (default: from the free memory)",
    "drafts": "tokens to guess ahead: by --draft (default 4), or else from the request's own text",
}


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ferrule serve",
        description="Serve a language or embedding model by OpenAI's API, or any other by the Open Inference Protocol.",
    )
    add = parser.add_argument
    add("model", help="a file, a folder, or hf:OWNER/NAME[/FILE]")
    add("--name", help="that requests call the model by (default: the file's or repository's)")
    add("--host", default="127.0.0.1", help="any but a loopback address needs --api-key or --no-api-key")
    add("--port", type=int, default=8000, help="default 8000; 0 takes a free one")
    add("--api-key", metavar="KEY", default=os.environ.get("FERRULE_API_KEY"), help="default: $FERRULE_API_KEY")
    add("--no-api-key", action="store_true", help="let anyone who can reach --host call")
    add("--allow-host", action="append", default=[], metavar="NAME", help="without a key, a name to answer to; or '*'")
    add("--max-body", type=_positive, metavar="BYTES", help="default 4 MiB for a language model, else 64 MiB")
    add(
        "--max-queue", type=_positive, default=1024, metavar="N", help="requests, and sequences, in hand (default 1024)"
    )
    add("--timeout", type=_positive, default=60, metavar="S", help="for a body, a reader, and draining (default 60)")
    add("--context", type=_positive, metavar="N", help="tokens in a request (default: the model's, up to 32768)")
    for name, meaning in _ENGINE_FLAGS.items():
        add(f"--{name.replace('_', '-')}", type=_positive, metavar="N", help=meaning)
    add("--draft", metavar="MODEL", help="a smaller model with the same tokens, to guess ahead")
    add("--pooling", choices=list(POOLINGS), help="of an embedding model, in place of its folder's")
    add_model_flags(parser)
    return parser


def _bind(host: str, port: int, is_guarded: bool) -> socket.socket:
    """Before the model loads, so that a taken port is found at once. It listens only later, so probes are refused."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not is_guarded and not ipaddress.ip_address(address[0]).is_loopback:
            raise ArgumentError(f"others can reach {host}, so it needs --api-key KEY, or --no-api-key to let them call")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, OverflowError) as error:
        raise ArgumentError(f"cannot listen on {host}, port {port}: {error}") from error
    return listener


def _names(source: str) -> tuple[str, ...]:
    if source.startswith(_hub.PREFIX):
        owner, name = [*source.removeprefix(_hub.PREFIX).split("/"), ""][:2]
        return name, f"{owner}/{name}", source
    path = Path(os.path.abspath(source))
    return path.name if path.is_dir() else path.stem, path.name, source


async def _serve(app: App, server: uvicorn.Server, listener: socket.socket) -> None:
    if app.jobs:
        app.jobs.start()
    try:
        await server.serve([listener])
    finally:
        if app.jobs:
            await app.jobs.stop()


def main(words: list[str]) -> None:
    given = _parser().parse_args(words)
    if given.api_key == "":
        raise ArgumentError("the API key is empty")
    if not 0 <= given.port < 1 << 16:
        raise ArgumentError(f"there is no port {given.port}")
    logging.basicConfig(format="ferrule: %(message)s")
    log.setLevel(logging.INFO)
    listener = _bind(given.host, given.port, bool(given.api_key) or given.no_api_key)
    engine = {name: value for name in _ENGINE_FLAGS if (value := getattr(given, name))}
    names = (given.name,) if given.name else _names(given.model)
    settings = Settings(
        names,
        given.max_queue,
        given.context,
        given.tokenizer,
        given.pooling,
        given.draft,
        plan_arguments(given),
        engine,
    )
    app = App(load(given.model), settings)
    most_body = given.max_body or (_TEXT_BODY if app.jobs else _TENSOR_BODY)
    rules = Rules(given.api_key, tuple(map(str.lower, given.allow_host)), most_body, given.max_queue, given.timeout)
    config = uvicorn.Config(
        Guard(app, rules, app.metrics),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=given.timeout,
    )
    server = uvicorn.Server(config)
    # uvicorn drains at the signal, and then raises it again. That is an end as it should be.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()  # or each full collection walks all that was imported and loaded, and every stream stalls
    listener.listen(config.backlog)
    host, port = listener.getsockname()[:2]
    log.info("%r at http://%s:%d offers %s", names[0], f"[{host}]" if ":" in host else host, port, app.offers)
    asyncio.run(_serve(app, server, listener))
