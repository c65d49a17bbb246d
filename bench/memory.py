"""Peak resident memory, from the file to the third result, of Ferrule and ONNX Runtime on one thread of the CPU.

Each is measured in a process of its own, above what that held once its imports were done. Mapped pages of the model's
file count. It fails if Ferrule's peak is the higher for any model. Linux only, since the peak is read from /proc.
"""

import argparse
import multiprocessing
import re
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from _engines import ZOO, Feed, feed_of, with_ferrule, with_onnxruntime
from _race import Run

Engine = Callable[[Path, Feed, int], Run]


def resident_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def added_peak_mb(engine: Engine, model: Path, feed: Feed) -> float:
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = resident_mb("VmRSS")
    run = engine(model, feed, 1)
    for _ in range(3):
        run()
    return resident_mb("VmHWM") - before


def in_fresh_process(engine: Engine, case: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(added_peak_mb, engine, case / "model.onnx", feed_of(case)).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path)
    cases = parser.parse_args().cases
    if not cases:
        import _zoo

        cases = _zoo.cases(ZOO, [*_zoo.ZOO, "unet", "detector", "lstm"])
    print("| Model | File, MB | Ferrule | ONNX Runtime |\n" + "|---" * 4 + "|")
    held = True
    for case in cases:
        size = sum(file.stat().st_size for file in case.glob("model.onnx*")) / 1e6
        ours, theirs = (in_fresh_process(engine, case) for engine in (with_ferrule, with_onnxruntime))
        print(f"| {case.name} | {size:.0f} | {ours:.0f} | {theirs:.0f} |", flush=True)
        held &= ours <= theirs
    sys.exit(not held)


if __name__ == "__main__":
    main()
