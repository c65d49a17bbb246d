"""Ferrule against compiled PyTorch on an NVIDIA GPU, in float16, as a Markdown table and a chart.

A workload is MODEL:BATCH, or MODEL:BATCH:LENGTH to run a text model at a length that its plan was not prepared for.
Inputs and outputs stay on the GPU, and each result is checked at the shape that is timed. The peer is Inductor with
frozen weights, compiled for each shape and replayed as one CUDA graph. It fails if any workload is slower than that.
"""

import argparse
import json
import multiprocessing
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier, Lock

import numpy as np

from _chart import Row, write_chart

BUILD = Path(__file__).resolve().parents[1] / "build"
WORKLOADS = """resnet50:1 resnet50:32 mobilenetv2:1 vit-base:1 vit-base:32 minilm:1 bert-base:1 bert-base:32
whisper-base-encoder:1 conformer:1 convnext-tiny:1 efficientnet-b0:1 swin-tiny:1
densenet121:1 wav2vec2-base:1 t5-small-encoder:1 unet:1 detector:1 roberta-base:1
convnext-tiny:16 efficientnet-b0:16 swin-tiny:16 densenet121:16 wav2vec2-base:16 t5-small-encoder:16 unet:16
detector:16 roberta-base:16
bert-base:1:17 bert-base:1:100 bert-base:1:500"""
TOLERANCE = 5e-3
FLOPS_PER_MS, BYTES_PER_MS = 800e9, 3e9  # as measured on an H100


def median_ms(run: Callable[[], object]) -> float:
    import torch

    times = []
    for _ in range(220):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        run()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return statistics.median(times[20:])


def graphed(run: Callable[[], object]) -> Callable[[], None]:
    import torch

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        run()
    return graph.replay


def write_case(workload: str, zoo: Path) -> tuple[object, list[object]]:
    """Saves the workload's inputs and PyTorch's float32 result, and gives the model and inputs in float16."""
    import torch

    import _zoo

    name, batch, *length = workload.split(":")
    model = _zoo.seeded(name)
    inputs = _zoo.MODELS[name].inputs(int(batch))
    if length:
        shape = (int(batch), int(length[0]))
        inputs = {"input_ids": torch.randint(30000, shape), "attention_mask": torch.ones(shape, dtype=torch.int64)}
    torch.backends.cudnn.allow_tf32 = False
    expected = model.cuda()(*(x.cuda() for x in inputs.values())).cpu().numpy()
    np.savez(zoo / f"{workload}.out.npz", output=expected)
    np.savez(zoo / f"{workload}.in.npz", **{key: x.numpy() for key, x in _zoo.halved(inputs).items()})
    model, arguments = model.half(), [x.cuda() for x in _zoo.halved(inputs).values()]
    if arguments[0].dim() == 4:
        return model.to(memory_format=torch.channels_last), [arguments[0].to(memory_format=torch.channels_last)]
    return model, arguments


def weight_bytes(model: object) -> int:
    """Of the weights that a run reads whole, which embeddings are not."""
    layers = [layer for layer in model.modules() if type(layer).__name__ != "Embedding"]
    return sum(weights.nbytes for layer in layers for weights in layer.parameters(recurse=False))


def time_peer(workload: str, zoo: Path, gpu: Lock, all_compiled: Barrier) -> tuple[float, int]:
    """Workloads compile side by side, and are timed one at a time once all have."""
    import torch
    from torch._inductor import config

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    try:
        model, inputs = write_case(workload, zoo)
        config.freezing, config.compile_threads, torch.backends.cudnn.benchmark = True, 2, True
        with gpu:  # cuDNN picks its algorithms by timing them
            model(*inputs)
        compiled, size = torch.compile(model, dynamic=False), weight_bytes(model)
        compiled(*inputs)
    finally:
        all_compiled.wait()
    with gpu:
        return median_ms(graphed(lambda: compiled(*inputs))), size


def time_peers(workloads: list[str], zoo: Path) -> list[tuple[float, int]]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(workloads), context) as pool:
        shared = manager.Lock(), manager.Barrier(len(workloads))
        return [job.result() for job in [pool.submit(time_peer, workload, zoo, *shared) for workload in workloads]]


def time_ferrule(command: Path, workload: str, zoo: Path) -> tuple[float, float]:
    """Its median milliseconds, and the operations that it counts."""
    name, _, *length = workload.split(":")
    flags = [zoo / name / "model.onnx", "--inputs", zoo / f"{workload}.in.npz", "--device", "cuda", "--strict-device"]
    for key, x in np.load(zoo / name / "inputs.npz").items() if length else ():
        flags += ["--shape", f"{key}=1,{x.shape[1]}"]
    check = ["--expect", zoo / f"{workload}.out.npz", "--tolerance", str(TOLERANCE)]
    subprocess.run([command, "run", *flags, *check], check=True, stdout=subprocess.DEVNULL)
    bench, profile = (
        json.loads(subprocess.check_output([command, verb, *flags, "--json"])) for verb in ("bench", "profile")
    )
    return bench["median_ms"], sum(kernel["flops"] for kernel in profile["kernels"])


def race(command: Path, workloads: list[str], zoo: Path) -> list[Row]:
    import _zoo

    _zoo.cases(zoo, {workload.split(":")[0] for workload in workloads}, half=True)
    rows = []
    print("| Workload | Ferrule, ms | Compiled PyTorch | Floor | PyTorch / Ferrule |\n|---|---|---|---|---|")
    for workload, (peer, size) in zip(workloads, time_peers(workloads, zoo), strict=True):
        ours, flops = time_ferrule(command, workload, zoo)
        rows.append(Row(workload, ours, peer, max(flops / FLOPS_PER_MS, size / BYTES_PER_MS)))
        print(f"| {workload} | {ours:.3f} | {peer:.3f} | {rows[-1].floor:.3f} | {peer / ours:.2f} |", flush=True)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS.split())
    parser.add_argument("--ferrule", type=Path, default=BUILD / "release/ferrule")
    parser.add_argument("--zoo", type=Path, default=BUILD / "zoo16", help="where the models are exported to")
    parser.add_argument("--chart", type=Path, default=BUILD / "gpu.svg")
    args = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        print("skipped: this machine has no NVIDIA GPU")
        sys.exit()
    results = race(args.ferrule, args.workloads, args.zoo)
    write_chart(results, args.chart)
    sys.exit(any(row.ours > row.peer for row in results))
