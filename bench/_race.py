"""Timing engines against each other in one process."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

Run = Callable[[], np.ndarray]


def median_ms(run: Run, seconds: float) -> float:
    time.sleep(0.1)  # lets the last engine's threads stop spinning
    times, deadline = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median_low(times)


def race(runs: Mapping[str, Run], tolerance: float, rounds: int = 3, seconds: float = 0.25) -> dict[str, float]:
    """The best of each engine's medians, over rounds in which they take turns. All must agree with the first."""
    results = {name: np.array(run(), np.float64) for name, run in runs.items()}
    expected = next(iter(results.values()))
    for name, found in results.items():
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error <= tolerance:
            raise SystemExit(f"{name} disagrees with {next(iter(runs))} by {error:.1e}")
    turns = [{name: median_ms(run, seconds) for name, run in runs.items()} for _ in range(rounds)]
    return {name: min(turn[name] for turn in turns) for name in runs}
