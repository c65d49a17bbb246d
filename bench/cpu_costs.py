"""What the CPU costs beyond a float32 run: the first result, and the gain from bf16.

The zoo is exported to the folder on first use.
"""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from _engines import ZOO, feed_of, with_ferrule
from _race import race

MOST_FIRST_MS, LEAST_BF16_GAIN = 300, 1.5


def first_result_ms(case: Path) -> float:
    feed = feed_of(case)
    start = time.perf_counter()
    with_ferrule(case / "model.onnx", feed, threads=1)()
    return 1e3 * (time.perf_counter() - start)


def in_fresh_process(case: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(first_result_ms, case).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", nargs="?", type=Path, default=ZOO)
    zoo = parser.parse_args().zoo
    import _zoo

    resnet, bert = _zoo.cases(zoo, ["resnet50", "bert-base"])
    # A virtual machine that has handed its free pages back to its host takes several times as long to get them again.
    first_ms, *_, slowest_ms = sorted(in_fresh_process(resnet) for _ in range(5))
    print(f"resnet50, file to first result: {first_ms:.0f} ms at best, {slowest_ms:.0f} ms at worst")
    runs = {name: with_ferrule(bert / "model.onnx", feed_of(bert), 1, precision=name) for name in ("f32", "bf16")}
    times = race(runs, tolerance=3e-2)
    gain = times["f32"] / times["bf16"]
    print(f"bert-base: f32 {times['f32']:.1f} ms, bf16 {times['bf16']:.1f} ms, {gain:.2f} times as fast")
    sys.exit(first_ms >= MOST_FIRST_MS or gain < LEAST_BF16_GAIN)
