"""Answers each line of a text file with a chat model on Dask workers, and writes the replies as lines of JSON.

Each worker prepares the plan once, and runs a whole part of the lines at a time through an engine.
Needs `pip install distributed` and Ferrule's extra `text`.
"""

import argparse
import json
from pathlib import Path

from distributed import Client, LocalCluster

import ferrule


def answer(prompts: list[list[int]], plan: ferrule.Plan, most: int, stops: frozenset[int]) -> list[list[int]]:
    batch = min(len(prompts), 256 if plan.device.startswith("cuda") else 16)
    return plan.engine(batch, memory_share=0.5).generate(prompts, most, stop=stops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a path that the workers see too")
    parser.add_argument("questions", type=Path)
    parser.add_argument("replies", type=Path)
    parser.add_argument("--scheduler", help="its address; by default, two workers start on this machine")
    parser.add_argument("--part", type=int, default=1024, help="lines in a task")
    parser.add_argument("--max-tokens", type=int, default=256)
    arguments = parser.parse_args()

    model = ferrule.load(arguments.model)
    chat, questions = ferrule.ChatFormat(model), arguments.questions.read_text("utf-8-sig").splitlines()
    prompts = [chat.encode([{"role": "user", "content": question}]) for question in questions]
    parts = [prompts[start : start + arguments.part] for start in range(0, len(prompts), arguments.part)]

    cluster = arguments.scheduler or LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with Client(cluster) as client:
        plan = client.scatter(model.decoder().prepare(), broadcast=True, hash=False)
        done = client.gather(client.map(answer, parts, plan=plan, most=arguments.max_tokens, stops=chat.stops))
        print(f"answered {len(questions)} lines on {len(client.nthreads())} workers")
    replies = chat.tokenizer.decode_batch([tokens for part in done for tokens in part])
    rows = ({"question": question, "reply": reply} for question, reply in zip(questions, replies, strict=True))
    arguments.replies.write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main()
