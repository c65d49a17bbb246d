"""What a call from Python adds to a run: a model of one tiny node, against the same run from C."""

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnx.parser

import ferrule

COMMAND = Path(__file__).resolve().parents[1] / "build" / "release" / "ferrule"
CALLS = 20  # in one timing: few, so that the median is free of the scheduler, as the command's is
MOST_ADDED_US = 5


def added_microseconds(input_count: int, folder: Path) -> float:
    names = [f"x{index}" for index in range(input_count)]
    declared = ", ".join(f"float[4] {name}" for name in names)
    graph = f'<ir_version: 10, opset_import: ["" : 21]> g ({declared}) => (float[4] y) {{ y = Sum({",".join(names)}) }}'
    onnx.save(onnx.parser.parse_model(graph), path := folder / "model.onnx")
    flags = ["--device", "cpu", "--threads", "1", "--seconds", "0.3", "--json"]
    from_c = 1e3 * json.loads(subprocess.check_output([COMMAND, "bench", path, *flags]))["host_ms"]

    plan, inputs = ferrule.load(path).prepare("cpu", threads=1), {name: np.ones(4, np.float32) for name in names}
    timer = timeit.Timer("plan.run(inputs)", globals={"plan": plan, "inputs": inputs})
    from_python = 1e6 * statistics.median(timer.repeat(5001, CALLS)) / CALLS
    np.testing.assert_array_equal(plan.run(inputs)["y"], input_count)
    print(f"{input_count} inputs: C {from_c:.2f} us, Python {from_python:.2f} us, added {from_python - from_c:.2f} us")
    return from_python - from_c


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(max(added_microseconds(count, Path(scratch)) for count in (1, 3, 8)) > MOST_ADDED_US)
