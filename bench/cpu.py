"""Ferrule against ONNX Runtime, OpenVINO and tract on the CPU, in float32 at batch 1, as a Markdown table.

A case is a folder with model.onnx and inputs.npz. By default they are the zoo, a U-Net, a detector and an LSTM, which
are written under build/ on first use. It fails if any model runs at under 0.9 times ONNX Runtime's speed.
"""

import argparse
import statistics
import sys
from pathlib import Path

from _engines import PEERS, ZOO, feed_of, with_ferrule
from _race import race

LEAST_RATIO = 0.9


def race_case(case: Path, threads: int, peers: list[str]) -> float:
    engines = {name: PEERS[name] for name in peers} | {"ferrule": with_ferrule}
    runs = {name: make(case / "model.onnx", feed_of(case), threads) for name, make in engines.items()}
    times = race({name: run for name, run in runs.items() if run}, tolerance=1e-3)
    cells = [f"{times[name]:.2f}" if name in times else "-" for name in ("ferrule", *peers)]
    ratio = times[peers[0]] / times["ferrule"]
    print(f"| {case.name} | {threads} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
    return ratio


def default_cases() -> list[Path]:
    import _zoo

    return _zoo.cases(ZOO, [*_zoo.ZOO, "unet", "detector", "lstm"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="the ratio is to the first")
    args = parser.parse_args()
    cases = args.cases or default_cases()
    print(f"| Model | Threads | ferrule, ms | {' | '.join(args.peers)} | {args.peers[0]} / ferrule |")
    print("|---" * (4 + len(args.peers)) + "|")
    ratios = {threads: [race_case(case, threads, args.peers) for case in cases] for threads in args.threads}
    for threads, found in ratios.items():
        print(f"{threads} threads: geometric mean {statistics.geometric_mean(found):.2f}, worst {min(found):.2f}")
    sys.exit(min(map(min, ratios.values())) < LEAST_RATIO)
