"""`ferrule serve` under streaming clients that each ask again as soon as they are answered, beside the engine alone.

With --soak it mixes replies, drops and bad requests for so many seconds, and fails if a reply is lost or memory grows.
Other flags go to the server.
"""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import sys
import time
from collections import Counter
from pathlib import Path

import ferrule
from _chart import write_curves

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.servers import CHAT_MODEL, Server, eventually, serve

ROUNDS = 3  # of requests, for each client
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


def prompts(count: int, length: int, seed: int) -> list[list[int]]:
    chance = random.Random(seed)
    return [[chance.randrange(256) for _ in range(length)] for _ in range(count)]


async def load(server: Server, clients: int, given: argparse.Namespace) -> tuple[float, float, float]:
    """Tokens a second, and the median milliseconds to the first token and between tokens."""
    waiting, firsts, gaps = prompts(ROUNDS * clients, given.prompt, clients), [], []
    options = {
        "max_tokens": given.generate,
        "temperature": 0,
        "ignore_eos": True,
        "stream_options": {"include_usage": True},
    }

    async def client() -> None:
        while waiting:
            began = time.perf_counter()
            status, lines = await post(server, "/v1/completions", options | {"prompt": waiting.pop(), "stream": True})
            assert status == 200 and json.loads(lines[-1][1][6:])["usage"]["completion_tokens"] == given.generate
            firsts.append(1e3 * (lines[0][0] - began))
            gaps.append(1e3 * (lines[-1][0] - lines[0][0]) / (given.generate - 1))

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return (
        len(firsts) * given.generate / (time.perf_counter() - began),
        statistics.median(firsts),
        statistics.median(gaps),
    )


def engine_alone(plan: ferrule.Plan, clients: int, given: argparse.Namespace) -> float:
    engine = plan.engine(clients)
    engine.generate(prompts(clients, given.prompt, 0), 4)
    began = time.perf_counter()
    replies = engine.generate(prompts(ROUNDS * clients, given.prompt, clients), given.generate)
    return sum(map(len, replies)) / (time.perf_counter() - began)


def sweep(given: argparse.Namespace, flags: list[str]) -> None:
    plan = ferrule.load(given.model).decoder(given.prompt + given.generate).prepare(quantize=given.quantize)
    alone = [engine_alone(plan, clients, given) for clients in given.clients]
    del plan
    with serve(given.model, "--batch", max(given.clients), *flags) as server:
        rows = [asyncio.run(load(server, clients, given)) for clients in given.clients]
    print(
        "| Clients | Engine alone, tokens/s | Over HTTP | First token, ms | Between tokens, ms |\n|---|---|---|---|---|"
    )
    for clients, own, (served, first, gap) in zip(given.clients, alone, rows, strict=True):
        print(f"| {clients} | {own:.0f} | {served:.0f} | {first:.0f} | {gap:.1f} |")
    if given.chart:
        curves = {
            "Time to the first token, ms": [row[1] for row in rows],
            "Time between tokens, ms": [row[2] for row in rows],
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
    parser.add_argument("--quantize")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 2, 4, 8, 16])
    parser.add_argument("--prompt", type=int, default=32)
    parser.add_argument("--generate", type=int, default=128)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--soak", type=float, metavar="SECONDS")
    arguments, others = parser.parse_known_args()
    (check_soak if arguments.soak else sweep)(
        arguments, others + ["--quantize", arguments.quantize] * bool(arguments.quantize)
    )
