"""What the CPU costs beyond a float32 run: the first result, peak memory, and the gain from bf16.

The zoo is exported to the folder on first use. Linux only, since memory is read from /proc.
"""

import argparse
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from _engines import ZOO, feed_of, with_ferrule
from _race import race

MOST_FIRST_MS, MOST_MEMORY, LEAST_BF16_GAIN = 300, 1.25, 1.5


def private_bytes(process: int) -> int:
    """Anonymous memory: a mapped model file is shared with other processes, and can be dropped."""
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def first_result_ms(case: Path) -> float:
    feed = feed_of(case)
    start = time.perf_counter()
    with_ferrule(case / "model.onnx", feed, threads=1)()
    return 1e3 * (time.perf_counter() - start)


def in_fresh_process(case: Path) -> tuple[float, int]:
    """Milliseconds from file to first result, and the most private memory that that added."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(feed_of, case).result()
        (child,) = multiprocessing.active_children()
        before = peak = private_bytes(child.pid)
        job = pool.submit(first_result_ms, case)
        while not job.done():
            peak = max(peak, private_bytes(child.pid))
            time.sleep(0.002)
        return job.result(), peak - before


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", nargs="?", type=Path, default=ZOO)
    zoo = parser.parse_args().zoo
    import _zoo

    resnet, bert = _zoo.cases(zoo, ["resnet50", "bert-base"])
    # A virtual machine that has handed its free pages back to its host takes several times as long to get them again.
    first_ms, *_, slowest_ms = sorted(in_fresh_process(resnet)[0] for _ in range(5))
    print(f"resnet50, file to first result: {first_ms:.0f} ms at best, {slowest_ms:.0f} ms at worst")
    memory = in_fresh_process(bert)[1] / sum(file.stat().st_size for file in bert.glob("model.onnx*"))
    print(f"bert-base, peak private memory: {memory:.2f} times its file")
    runs = {name: with_ferrule(bert / "model.onnx", feed_of(bert), 1, precision=name) for name in ("f32", "bf16")}
    times = race(runs, tolerance=3e-2)
    gain = times["f32"] / times["bf16"]
    print(f"bert-base: f32 {times['f32']:.1f} ms, bf16 {times['bf16']:.1f} ms, {gain:.2f} times as fast")
    sys.exit(first_ms >= MOST_FIRST_MS or memory >= MOST_MEMORY or gain < LEAST_BF16_GAIN)
