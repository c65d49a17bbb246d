"""`ferrule serve` under streaming clients that each ask again as soon as they are answered, beside the engine alone.

With --soak it mixes replies, drops and bad requests for so many seconds, and fails if a reply is lost or memory grows.
Other flags go to the server.
"""

import argparse
import asyncio
import itertools
import json
import math
import os
import random
import statistics
import string
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import ferrule
from _chart import write_curves
from _clients import Body, run_clients

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.servers import CHAT_MODEL, Server, eventually, serve

ROUNDS = 3  # of requests, for each client
WARMING_TOKENS = 12
SCHEMA = {
    "type": "object",
    "properties": {"yes": {"type": "boolean"}},
    "required": ["yes"],
    "additionalProperties": False,
}
MOST_GROWTH = 4 << 20  # bytes, from a soak's middle to its end


async def post(server: Server, path: str, body: object, leave_after: float | None = None) -> tuple[int, list]:
    """The status, and each line of the reply with its time. HTTP/1.0 spares reading chunks."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port, limit=1 << 24)
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = (
        f"POST {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    )
    writer.write(f"{head}\r\n\r\n".encode() + content)
    try:
        if leave_after is not None:
            await asyncio.sleep(leave_after)
            return 0, []
        status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
        return status, [(time.perf_counter(), line) async for line in reader if b"{" in line]
    finally:
        writer.close()


def requests(count: int, given: argparse.Namespace, seed: int) -> list[Body]:
    """No two begin alike, but for a chat's template."""
    chance = random.Random(seed)

    def prompt() -> Body:
        if not given.chat:
            return {"prompt": [chance.randrange(256) for _ in range(given.prompt)]}
        words = " ".join(chance.choices(string.ascii_lowercase, k=given.prompt))
        return {"messages": [{"role": "user", "content": words}]}

    return [{"max_tokens": given.generate, "temperature": 0, "ignore_eos": True} | prompt() for _ in range(count)]


def engine_alone(given: argparse.Namespace) -> list[float]:
    """Tokens a second, with the clients' requests all there at the start."""
    model, rates = ferrule.load(given.model), []
    encode = ferrule.ChatFormat(model).encode if given.chat else None
    work = [
        [encode(body["messages"]) if encode else body["prompt"] for body in requests(ROUNDS * clients, given, clients)]
        for clients in given.clients
    ]
    context = max(len(prompt) for prompts in work for prompt in prompts) + given.generate
    plan = model.decoder(context).prepare(given.device, quantize=given.quantize)
    for clients, prompts in zip(given.clients, work, strict=True):
        engine = plan.engine(clients)
        engine.generate([prompt[::-1] for prompt in prompts[: 2 * clients]], WARMING_TOKENS)
        began = time.perf_counter()
        rates.append(sum(map(len, engine.generate(prompts, given.generate))) / (time.perf_counter() - began))
    return rates


def loop_seconds(server: Server) -> float:
    """The CPU time of the server's first thread, which runs its event loop."""
    path = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/stat")
    return sum(map(int, path.read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK") if path.exists() else math.nan


class Load(NamedTuple):
    rate: float
    first_ms: float
    between_ms: float
    tokens_in_event: float
    loop_us: float  # for each token


def load(server: Server, clients: int, given: argparse.Namespace) -> Load:
    bodies, before = requests(ROUNDS * clients, given, clients), loop_seconds(server)
    path = "/v1/chat/completions" if given.chat else "/v1/completions"
    replies = run_clients(server.port, path, [bodies[client::clients] for client in range(clients)])
    assert all(reply.tokens == given.generate for reply in replies)
    tokens = len(replies) * given.generate
    return Load(
        tokens / (max(reply.ended for reply in replies) - min(reply.asked for reply in replies)),
        1e3 * statistics.median(reply.first - reply.asked for reply in replies),
        1e3 * statistics.median(reply.ended - reply.first for reply in replies) / (given.generate - 1),
        tokens / sum(reply.events for reply in replies),
        1e6 * (loop_seconds(server) - before) / tokens,
    )


def sweep(given: argparse.Namespace, flags: list[str]) -> None:
    with ProcessPoolExecutor(1) as pool:  # so that all its memory is back before the server takes its share
        alone = pool.submit(engine_alone, given).result()
    print(
        "| Clients | Engine alone, tokens/s | Over HTTP | Share | First token, ms | Between tokens, ms "
        f"| Tokens in an event | Event loop, µs a token |\n{'|---' * 8}|"
    )
    rows = []
    with serve(given.model, "--batch", max(given.clients), *flags) as server:
        for clients, own in zip(given.clients, alone, strict=True):
            rows.append(row := load(server, clients, given))
            print(
                f"| {clients} | {own:.0f} | {row.rate:.0f} | {row.rate / own:.2f} | {row.first_ms:.0f} "
                f"| {row.between_ms:.1f} | {row.tokens_in_event:.1f} | {row.loop_us:.0f} |",
                flush=True,
            )
    if given.chart:
        curves = {
            "Time to the first token, ms": [row.first_ms for row in rows],
            "Time between tokens, ms": [row.between_ms for row in rows],
        }
        write_curves("clients at once", given.clients, curves, given.chart)


async def mixed_request(server: Server, chance: random.Random) -> str:
    path, count = "/v1/chat/completions", chance.randint(1, 12)
    words = " ".join(str(chance.randrange(1000)) for _ in range(chance.randint(1, 12)))
    body = {"messages": [{"role": "user", "content": words}], "max_tokens": count, "ignore_eos": True}
    body |= {"n": chance.randint(1, 2), "logprobs": chance.random() < 0.2, "frequency_penalty": chance.choice([0, 1])}
    kind = chance.choice(["whole", "stream", "schema", "drop", "bad"])
    if kind == "drop":
        await post(server, path, body | {"max_tokens": 300, "stream": chance.random() < 0.5}, chance.random())
    elif kind == "bad":
        wrong = chance.choice(
            [b"{", body | {"n": 0}, body | {"logit_bias": {"999999": 1}}, body | {"tool_choice": "required"}]
        )
        assert (await post(server, path, wrong))[0] == 400
    elif kind == "schema":
        schema = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
        _, lines = await post(server, path, body | {"max_tokens": 40, "response_format": schema})
        assert json.loads(json.loads(lines[0][1])["choices"][0]["message"]["content"]).keys() == {"yes"}
    else:
        _, lines = await post(
            server, path, body | {"stream": kind == "stream", "stream_options": {"include_usage": True}}
        )
        assert json.loads(lines[-1][1].removeprefix(b"data: "))["usage"]["completion_tokens"] == count * body["n"]
    return kind


async def soak(server: Server, seconds: float, seeds: itertools.count) -> Counter[str]:
    end, done = time.monotonic() + seconds, Counter()

    async def client(chance: random.Random) -> None:
        while time.monotonic() < end:
            done[await mixed_request(server, chance)] += 1

    await asyncio.gather(*(client(random.Random(next(seeds))) for _ in range(12)))
    return done


def check_soak(given: argparse.Namespace, flags: list[str]) -> None:
    """The KV cache is kept small, so that it is soon all in use, and requests are preempted."""
    with serve(given.model, "--context", 512, "--cache-tokens", 1024, *flags) as server:
        sizes, seeds = [], itertools.count()
        for _ in range(4):
            done = asyncio.run(soak(server, given.soak / 4, seeds))
            eventually(
                lambda: server.metric("ferrule_kv_cache_live_tokens") + server.metric("ferrule_requests_waiting") == 0
            )
            sizes.append(server.metric("process_resident_memory_bytes"))
            print(f"{dict(done)}: {sizes[-1] / 2**20:.1f} MiB resident", flush=True)
        assert "Traceback" not in server.log() and "failed" not in server.log(), server.log()
    sys.exit(sizes[-1] - sizes[1] > MOST_GROWTH)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=CHAT_MODEL)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quantize")
    parser.add_argument("--chat", action="store_true", help="ask for chat completions, with --prompt words")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--prompt", type=int, default=32)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    arguments, others = parser.parse_known_args()
    (check_soak if arguments.soak else sweep)(
        arguments,
        others + ["--device", arguments.device] + ["--quantize", arguments.quantize] * bool(arguments.quantize),
    )
