"""Races Keras MobileNetV2 at one thread: TFLite against LiteRT with XNNPACK, and the frozen graph against ONNX.

    python bench/tensorflow_lite.py [FOLDER]

The models are made in FOLDER (build/bench/tensorflow) unless they are there, which needs tensorflow-cpu and tf2onnx.
The race needs ai-edge-litert. The two sides take turns, and each figure is a median of this thread's CPU time.
"""

import importlib.util
import statistics
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "build" / "release" / "python")]
ROUNDS, RUNS = 20, 5


def make_models(folder):
    import tf2onnx

    from support import keras_models

    folder.mkdir(parents=True, exist_ok=True)
    model = keras_models.vision_model("MobileNetV2")
    frozen = keras_models.freeze(keras_models.traced(model, batch=1), folder / "model.pb")
    for kind in ("float", "int8"):
        keras_models.to_tflite(frozen, folder / f"{kind}.tflite", keras_models.example(model, 2), kind)
    ends = {"input_names": [frozen.inputs[0].name], "output_names": [frozen.outputs[0].name]}
    tf2onnx.convert.from_graph_def(frozen.graph.as_graph_def(), **ends, output_path=str(folder / "model.onnx"))


def ferrule_runner(path, x):
    import ferrule

    model = ferrule.load(path)
    inputs = {model.inputs[0].name: x}
    state = model.prepare("cpu", threads=1).state()
    return lambda: next(iter(state.run(inputs).values()))


def litert_runner(path, x, **options):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1, **options)
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run():
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def race(title, ours, theirs, expected):
    error = np.abs(ours().astype(float) - expected).max()
    if error > (1 if expected.dtype == np.int8 else 1e-3 * np.abs(expected).max()):
        sys.exit(f"{title}: the result is off by {error:.3g}")
    times = ([], [])
    for _ in range(ROUNDS):
        for run, taken in zip((ours, theirs), times, strict=True):
            run()
            for _ in range(RUNS):
                start = time.thread_time()
                run()
                taken.append(1e3 * (time.thread_time() - start))
    first, second = map(statistics.median, times)
    print(f"{title:28}{first:7.2f} ms against{second:7.2f} ms: {first / second:.2f} of the time")


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "build" / "bench" / "tensorflow"
    made = (folder / "model.onnx").exists()
    needed = ["ai_edge_litert"] if made else ["ai_edge_litert", "tensorflow", "tf2onnx"]
    if not all(map(importlib.util.find_spec, needed)):
        print("skipped: pip install ai-edge-litert tensorflow-cpu tf2onnx")
        return
    if not made:
        make_models(folder)
    from ai_edge_litert.interpreter import OpResolverType

    image = np.random.default_rng(0).uniform(-1, 1, (1, 224, 224, 3)).astype(np.float32)
    for kind, x in (("float", image), ("int8", (image * 127).astype(np.int8))):
        path = folder / f"{kind}.tflite"
        expected = litert_runner(path, x, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)()
        race(f"{kind} TFLite, LiteRT", ferrule_runner(path, x), litert_runner(path, x), expected)
    from_onnx = ferrule_runner(folder / "model.onnx", image)
    race("frozen graph, ONNX", ferrule_runner(folder / "model.pb", image), from_onnx, from_onnx())


if __name__ == "__main__":
    main()
