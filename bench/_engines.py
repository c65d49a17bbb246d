"""An ONNX model as a function of no arguments, on the CPU, in Ferrule and in each of its peers."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime

import ferrule
from _race import Run

ZOO = Path(__file__).resolve().parents[1] / "build" / "zoo"

Feed = dict[str, np.ndarray]


def with_ferrule(model: Path, feed: Feed, threads: int, **options: object) -> Run:
    plan = ferrule.load(model).prepare("cpu", threads=threads, **options)
    return lambda: next(iter(plan.run(feed).values()))


def with_onnxruntime(model: Path, feed: Feed, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def with_openvino(model: Path, feed: Feed, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    graph = core.read_model(model)
    graph.reshape({name: x.shape for name, x in feed.items()})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def symbols_of(model: Path, feed: Feed) -> dict[str, int]:
    axes = [pair for port in ferrule.load(model).inputs for pair in zip(port.shape, feed[port.name].shape, strict=True)]
    return {name: extent for name, extent in axes if isinstance(name, str)}


def with_tract(model: Path, feed: Feed, threads: int) -> Run | None:
    import tract

    if threads > 1:  # its Python package has no setting for them
        return None
    try:
        graph = tract.onnx().load(model)
        inputs = [feed[graph.input_name(index)] for index in range(graph.input_count())]
        typed = graph.into_model()
        typed.transform(tract.SetSymbols(symbols_of(model, feed)))
        runnable = typed.into_runnable()
        runnable.run(inputs)
    except tract.TractError as error:
        print(f"tract refuses {model}: {str(error).splitlines()[0]}", file=sys.stderr)
        return None
    return lambda: runnable.run(inputs)[0].to_numpy()  # noqa: PLW0108


PEERS = {"onnxruntime": with_onnxruntime, "openvino": with_openvino, "tract": with_tract}


def feed_of(case: Path) -> Feed:
    """The case's inputs, with a symbolic batch axis cut to one item."""
    ports, arrays = ferrule.load(case / "model.onnx").inputs, np.load(case / "inputs.npz")
    return {port.name: arrays[port.name][: None if isinstance(port.shape[0], int) else 1] for port in ports}
