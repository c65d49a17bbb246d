"""`precision="bf16"` against float32 on the CPU, at batch 8, as a Markdown table. The default case is bert-base."""

import argparse
from pathlib import Path

import numpy as np

from _engines import ZOO, feed_of, with_ferrule
from _race import race

BATCH = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    args = parser.parse_args()
    if not args.cases:
        import _zoo

        args.cases = _zoo.cases(ZOO, ["bert-base"])
    print("| Model | Threads | float32, ms | bf16, ms | Ratio |\n" + "|---" * 5 + "|")
    for case in args.cases:
        feed = {name: np.repeat(x, BATCH, 0) for name, x in feed_of(case).items()}
        for threads in args.threads:
            runs = {kind: with_ferrule(case / "model.onnx", feed, threads, precision=kind) for kind in ("f32", "bf16")}
            exact, rounded = race(runs, 2e-2).values()
            print(f"| {case.name} | {threads} | {exact:.1f} | {rounded:.1f} | {exact / rounded:.2f} |", flush=True)


if __name__ == "__main__":
    main()
