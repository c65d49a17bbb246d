"""What a call from Python adds to a run, against the same run from C.

    python_call.py [cpu|cuda] [--command FERRULE]

On the CPU the model is one tiny node. On CUDA it is a stack of small layers, its input is a PyTorch tensor, and the
model's own time is the device's.
"""

import argparse
import collections
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx.numpy_helper
import onnx.parser

import ferrule

COMMAND = Path(__file__).resolve().parents[1] / "build" / "release" / "ferrule"
CALLS = 20  # in one timing: few, so that the median is free of the scheduler, as the command's is
MOST_ADDED_US = {"cpu": 5, "cuda": 20}
LAYERS, ROWS, WIDTH = 48, 128, 256
BUSY_CYCLES = 40_000_000  # about 20 ms: work that is not ordered after it reads stale memory


def added_on_cpu(command: Path, folder: Path, input_count: int) -> float:
    names = [f"x{index}" for index in range(input_count)]
    declared = ", ".join(f"float[4] {name}" for name in names)
    graph = f'<ir_version: 10, opset_import: ["" : 21]> g ({declared}) => (float[4] y) {{ y = Sum({",".join(names)}) }}'
    onnx.save(onnx.parser.parse_model(graph), path := folder / "model.onnx")
    flags = ["--device", "cpu", "--threads", "1", "--seconds", "0.3", "--json"]
    from_c = 1e3 * json.loads(subprocess.check_output([command, "bench", path, *flags]))["host_ms"]

    plan, inputs = ferrule.load(path).prepare("cpu", threads=1), {name: np.ones(4, np.float32) for name in names}
    timer = timeit.Timer("plan.run(inputs)", globals={"plan": plan, "inputs": inputs})
    from_python = 1e6 * statistics.median(timer.repeat(5001, CALLS)) / CALLS
    np.testing.assert_array_equal(plan.run(inputs)["y"], input_count)
    print(f"{input_count} inputs: C {from_c:.2f} us, Python {from_python:.2f} us, added {from_python - from_c:.2f} us")
    return from_python - from_c


def write_stack(path: Path) -> np.ndarray:
    """Each layer turns its rows by one rotation, so that errors stay small. Gives the product of them all."""
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0].astype(np.float16)
    names = ["x", *(f"h{index}" for index in range(1, LAYERS)), "y"]
    layers = " ".join(f"{after} = MatMul({before}, w)" for before, after in itertools.pairwise(names))
    kind = f"float16[{ROWS},{WIDTH}]"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21]> g ({kind} x) => ({kind} y) {{{layers}}}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(rotation, "w"))
    onnx.save(model, path)
    return np.linalg.matrix_power(rotation.astype(np.float64), LAYERS)


def check_order(plan: ferrule.Plan, product: np.ndarray) -> None:
    """The input is written late, on the default stream and on another."""
    import torch

    side = torch.cuda.Stream()
    for stream, runner in itertools.product((torch.cuda.default_stream(), side), (plan, plan.state(side.cuda_stream))):
        for _ in range(3):  # launched, recorded, replayed
            source = torch.randn(ROWS, WIDTH, device="cuda", dtype=torch.float16)
            x = torch.zeros_like(source)
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(BUSY_CYCLES)
                x.copy_(source)
                y = torch.from_dlpack(runner.run({"x": x})["y"]).cpu().numpy()
            np.testing.assert_allclose(y, source.cpu().numpy() @ product, atol=0.05)


def median_microseconds(call: Callable[[], object]) -> float:
    times = timeit.repeat(call, number=1, repeat=1200)
    return 1e6 * statistics.median(times[400:])


def added_on_cuda(command: Path, folder: Path) -> float:
    import torch

    product = write_stack(path := folder / "model.onnx")
    flags = ["--device", "cuda", "--seconds", "0.6", "--json"]
    own = 1e3 * json.loads(subprocess.check_output([command, "bench", path, *flags]))["median_ms"]
    plan = ferrule.load(path).prepare("cuda", strict_device=True)
    check_order(plan, product)

    x, other, target = (torch.randn(ROWS, WIDTH, device="cuda", dtype=torch.float16) for _ in range(3))
    held: collections.deque[object] = collections.deque(maxlen=1)
    inputs = itertools.cycle((x, other))
    calls = {
        "a new result": lambda: plan.run({"x": x}),
        "input and result move": lambda: held.append(plan.run({"x": next(inputs)})),
        "into out=": lambda: plan.run({"x": x}, out={"y": target}),
        "and torch.from_dlpack": lambda: torch.from_dlpack(plan.run({"x": x})["y"]),
        "after a torch kernel": lambda: plan.run({"x": x.neg_()}),
    }
    print(f"the model: {own:.1f} us. Results are right, on the default stream and on another")
    added = {name: median_microseconds(call) - own for name, call in calls.items()}
    for name, microseconds in added.items():
        print(f"{name}: added {microseconds:.1f} us")
    return added["a new result"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", nargs="?", choices=list(MOST_ADDED_US), default="cpu")
    parser.add_argument("--command", type=Path, default=COMMAND)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.device == "cuda":
            added = added_on_cuda(arguments.command, Path(scratch))
        else:
            added = max(added_on_cpu(arguments.command, Path(scratch), count) for count in (1, 3, 8))
    sys.exit(added > MOST_ADDED_US[arguments.device])
