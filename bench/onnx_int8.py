"""Quantised ONNX models against their float form: six feed-forward blocks as ONNX Runtime's quantiser writes them.

With --minilm, the pretrained all-MiniLM-L6-v2 and its int8 file instead, on one thread beside ONNX Runtime.
"""

import argparse
import json
import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import ferrule
from _race import race

COMMAND = Path(__file__).resolve().parents[1] / "build" / "release" / "ferrule"
WIDTH, BLOCKS = 384, 6
rng = np.random.default_rng(0)


def blocks() -> onnx.ModelProto:
    body = "".join(
        f"""n{i} = LayerNormalization(x{i}, gain) u{i} = MatMul(n{i}, up{i}) r{i} = Relu(u{i})
        d{i} = MatMul(r{i}, down{i}) x{i + 1} = Add(x{i}, d{i})\n"""
        for i in range(BLOCKS)
    )
    ports = f"(float[rows, {WIDTH}] x0) => (float[rows, {WIDTH}] x{BLOCKS})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {ports} {{ {body} }}')
    weights = {"gain": np.ones(WIDTH, np.float32)}
    for i in range(BLOCKS):
        for name, shape in (("up", (WIDTH, 4 * WIDTH)), ("down", (4 * WIDTH, WIDTH))):
            weights[f"{name}{i}"] = rng.standard_normal(shape, np.float32) * shape[0] ** -0.5
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


class Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.feeds = iter([{"x0": rng.standard_normal((256, WIDTH), np.float32)}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def time_blocks(command: Path, device: str, sizes: list[int], folder: Path) -> None:
    paths = {form: folder / f"{form}.onnx" for form in ("float", "dynamic", "QDQ")}
    onnx.save(blocks(), paths["float"])
    quantization.quantize_dynamic(paths["float"], paths["dynamic"])
    quantization.quantize_static(paths["float"], paths["QDQ"], Calibration(), op_types_to_quantize=["MatMul"])
    floats = onnxruntime.InferenceSession(paths["float"], providers=["CPUExecutionProvider"])
    for rows in sizes:
        x, times = rng.standard_normal((rows, WIDTH), np.float32), {}
        np.savez(folder / "x.npz", x0=x)
        for form, path in paths.items():
            flags = [path, "--inputs", folder / "x.npz", "--device", device]
            subprocess.run([command, "run", *flags, "--output", folder / "y.npz"], check=True, capture_output=True)
            found, expected = np.load(folder / "y.npz")[f"x{BLOCKS}"][:32], floats.run(None, {"x0": x[:32]})[0]
            if not np.linalg.norm(found - expected) <= 0.1 * np.linalg.norm(expected):
                raise SystemExit(f"the {form} model is far from the float one")
            report = subprocess.check_output([command, "bench", *flags, "--seconds", "0.3", "--json"])
            times[form] = json.loads(report)["median_ms"]
        print(f"{rows:5} rows:", ", ".join(f"{form} {ms:.3f} ms" for form, ms in times.items()), flush=True)


def race_minilm(file: str, length: int) -> dict[str, float]:
    from huggingface_hub import hf_hub_download

    path, options = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer, plan = onnxruntime.InferenceSession(path, options), ferrule.load(path).prepare("cpu", threads=1)
    ids = rng.integers(1000, 20000, (1, length))
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    runs = {"ONNX Runtime": lambda: peer.run(None, feed)[0], "Ferrule": lambda: plan.run(feed)["last_hidden_state"]}
    return race(runs, 0.2 if "quantized" in file else 1e-4)  # the size of the int8 file's own error


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rows", type=int, nargs="+", default=[32, 512])
    parser.add_argument("--command", type=Path, default=COMMAND)
    parser.add_argument("--minilm", action="store_true")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    if args.minilm:
        for length in (16, 128):
            for file in ("model.onnx", "model_quantized.onnx"):
                print(
                    file, length, "tokens:", *(f"{name} {ms:.1f} ms" for name, ms in race_minilm(file, length).items())
                )
    else:
        with tempfile.TemporaryDirectory() as scratch:
            time_blocks(args.command, args.device, args.rows, Path(scratch))
