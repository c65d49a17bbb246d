"""What must not grow: the time per node of loading and preparing a long chain, and memory over many runs.

./dev bench growth [DEVICE]
"""

import resource
import sys
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ferrule

WIDTH, RUNS, SETTLING_RUNS = 8, 100_000, 10_000
BLOCK = (("MatMul", "w"), ("Add", "b"), ("Tanh",), ("LayerNormalization", "b"), ("Softmax",))


def chain(length: int) -> bytes:
    steps = (BLOCK[i % len(BLOCK)] for i in range(length))
    nodes = [helper.make_node(op, [f"v{i}", *more], [f"v{i + 1}"]) for i, (op, *more) in enumerate(steps)]
    ports = [helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, ["B", "S", WIDTH]) for i in (0, length)]
    shapes = {"w": (WIDTH, WIDTH), "b": (WIDTH,)}
    rng = np.random.default_rng(0)
    weights = [numpy_helper.from_array(rng.standard_normal(shape, np.float32), name) for name, shape in shapes.items()]
    return helper.make_model(helper.make_graph(nodes, "chain", ports[:1], ports[1:], weights)).SerializeToString()


def cpu_seconds_to_prepare(contents: bytes, device: str) -> float:
    start = time.process_time()
    _plan = ferrule.load(contents).prepare(device, threads=1)
    return time.process_time() - start


def time_chains(device: str) -> None:
    chains = [chain(10_000), chain(100_000)]
    short, long = np.min([[cpu_seconds_to_prepare(contents, device) for contents in chains] for _ in range(3)], axis=0)
    print(
        f"load and prepare: 10,000 nodes {1e3 * short:.0f} ms, 100,000 nodes {1e3 * long:.0f} ms, {long / short:.1f}x"
    )


def watch_memory(device: str) -> None:
    """There are far more shapes than a state keeps bindings for. It comes first, since it reads the process's peak."""
    state = ferrule.load(chain(20)).prepare(device, threads=1).state()
    rng = np.random.default_rng(0)
    x = rng.standard_normal((16, 64, WIDTH), np.float32)
    for run in range(1, RUNS + 1):
        state.run({"v0": x[: rng.integers(1, 17), : rng.integers(1, 65)]})
        if run in (SETTLING_RUNS, RUNS):
            print(f"peak resident memory after {run:,} runs: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss} KB")


if __name__ == "__main__":
    chosen = sys.argv[1] if len(sys.argv) > 1 else "cpu"
    watch_memory(chosen)
    time_chains(chosen)
