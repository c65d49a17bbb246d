"""Ferrule against ONNX Runtime, OpenVINO and tract on the CPU, in float32 at batch 1, as a Markdown table.

A case is a folder with model.onnx and inputs.npz. By default they are the zoo, a U-Net, a detector and an LSTM, which
are written under build/ on first use. It fails if any model runs at under 0.9 times ONNX Runtime's speed.

With --int8 they are first quantised by ONNX Runtime's tool, in its QDQ form with a scale for each channel. The default
cases are then the convolutional ones, which that form is meant for.
"""

import argparse
import logging
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization

from _engines import PEERS, ZOO, feed_of, with_ferrule
from _race import race

LEAST_RATIO = 0.9
CONVOLUTIONAL = ["resnet50", "mobilenetv2", "unet", "detector"]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, case: Path) -> None:
        self.feeds = iter([feed_of(case)])

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def quantized(case: Path, folder: Path) -> Path:
    target = folder / case.name
    target.mkdir()
    shutil.copy(case / "inputs.npz", target)
    model = onnx.load(case / "model.onnx")
    del model.graph.value_info[:]
    logging.disable(logging.WARNING)
    quantization.quantize_static(
        model, target / "model.onnx", Samples(case), per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    return target


def race_case(case: Path, threads: int, peers: list[str], tolerance: float) -> float:
    engines = {name: PEERS[name] for name in peers} | {"ferrule": with_ferrule}
    runs = {name: make(case / "model.onnx", feed_of(case), threads) for name, make in engines.items()}
    times = race({name: run for name, run in runs.items() if run}, tolerance)
    cells = [f"{times[name]:.2f}" if name in times else "-" for name in ("ferrule", *peers)]
    ratio = times[peers[0]] / times["ferrule"]
    print(f"| {case.name} | {threads} | {' | '.join(cells)} | {ratio:.2f} |", flush=True)
    return ratio


def default_cases(int8: bool) -> list[Path]:
    import _zoo

    return _zoo.cases(ZOO, CONVOLUTIONAL if int8 else [*_zoo.ZOO, "unet", "detector", "lstm"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS), help="the ratio is to the first")
    parser.add_argument("--int8", action="store_true")
    args = parser.parse_args()
    cases, tolerance = args.cases or default_cases(args.int8), 1e-3
    if args.int8:  # a sum that rounds the other way moves a code by one, and later layers carry that on
        scratch = tempfile.TemporaryDirectory()
        cases, tolerance = [quantized(case, Path(scratch.name)) for case in cases], 3e-2
    print(f"| Model | Threads | ferrule, ms | {' | '.join(args.peers)} | {args.peers[0]} / ferrule |")
    print("|---" * (4 + len(args.peers)) + "|")
    ratios = {threads: [race_case(case, threads, args.peers, tolerance) for case in cases] for threads in args.threads}
    for threads, found in ratios.items():
        print(f"{threads} threads: geometric mean {statistics.geometric_mean(found):.2f}, worst {min(found):.2f}")
    sys.exit(min(map(min, ratios.values())) < LEAST_RATIO)
