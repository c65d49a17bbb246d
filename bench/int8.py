"""Pretrained models quantised by Ferrule and by ONNX Runtime's tools, each run by its own engine on one thread.

The error is against the float model, on inputs outside the calibration set: crops of other photographs of scikit-image,
and other sentences of this manual. It fails if Ferrule's error is the larger.
"""

import logging
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from PIL import Image
from skimage import data
from tokenizers import Tokenizer

import ferrule
from _engines import ZOO, Feed
from _race import race

MINILM = "Xenova/all-MiniLM-L6-v2"
random = np.random.default_rng(0)


def resnet50() -> Path:
    path = ZOO / "resnet50-pretrained.onnx"
    if not path.exists():
        import timm
        import torch

        ZOO.mkdir(parents=True, exist_ok=True)
        network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
        torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), path, input_names=["x"], dynamo=False)
    return path


def crops(*photographs: np.ndarray) -> Feed:
    pictures = []
    for photograph in photographs * 8:
        side = int(min(photograph.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(extent - side + 1) for extent in photograph.shape[:2])
        pictures.append(
            Image.fromarray(photograph[top : top + side, left : left + side]).convert("RGB").resize((224, 224))
        )
    scaled = (np.array(pictures) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"x": scaled.transpose(0, 3, 1, 2).astype(np.float32, order="C")}


def sentences(page: str) -> Feed:
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(64)
    paragraphs = re.findall(
        r"(?<=\n\n)[A-Z].*?(?=\n\n)", (Path(__file__).resolve().parents[1] / "docs" / page).read_text(), re.DOTALL
    )
    ids = np.array([found.ids for found in tokenizer.encode_batch(paragraphs) if len(found) == 64])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def items(feed: Feed) -> list[Feed]:
    return [{name: x[i : i + 1] for name, x in feed.items()} for i in range(len(next(iter(feed.values()))))]


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter(items(feed))

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def peer(path: Path) -> Callable[[Feed], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # or else sums saturate without VNNI
    session = onnxruntime.InferenceSession(path, options)
    return lambda feed: session.run(None, feed)[0]


def ours(model: ferrule.Model, **options: object) -> Callable[[Feed], np.ndarray]:
    plan = model.prepare("cpu", threads=1, **options)
    return lambda feed: next(iter(plan.run(feed).values()))


def compare(title: str, path: Path, calibration: Feed | None, unseen: Feed, convolves: bool = False) -> bool:
    """ONNX Runtime advises its static tool for convolutions, and its dynamic one for transformers."""
    model = ferrule.load(path)
    with tempfile.TemporaryDirectory() as folder:
        theirs = Path(folder, "int8.onnx")
        if calibration and convolves:
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(path, theirs, Samples(calibration), per_channel=True, activation_type=unsigned)
        else:
            quantization.quantize_dynamic(path, theirs, per_channel=True)
        quantized = ours(model.calibrate(calibration)) if calibration else ours(model, quantize="int8")
        engines = {"float": ours(model), "ferrule": quantized, "onnxruntime": peer(theirs)}
    feeds = items(unseen)
    expected = np.array(list(map(peer(path), feeds)))
    errors = [
        np.linalg.norm(np.array(list(map(engines[name], feeds))) - expected) / np.linalg.norm(expected)
        for name in ("ferrule", "onnxruntime")
    ]
    times = race({name: lambda run=run: run(feeds[0]) for name, run in engines.items()}, np.inf)
    print(
        f"| {title} | {errors[0]:.1%} | {errors[1]:.1%} | {' | '.join(f'{ms:.1f}' for ms in times.values())} |",
        flush=True,
    )
    return errors[0] <= errors[1]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    minilm = Path(hf_hub_download(MINILM, "onnx/model.onnx"))
    seen = crops(data.astronaut(), data.coffee(), data.grass(), data.stereo_motorcycle()[0])
    others = crops(data.chelsea(), data.rocket(), data.camera(), data.brick())
    print(
        "| Model | Ferrule's error | ONNX Runtime's | Float, ms | int8, ms | ONNX Runtime's int8, ms |\n"
        + "|---" * 6
        + "|"
    )
    held = [
        compare("resnet50, calibrated", resnet50(), seen, others, convolves=True),
        compare("all-MiniLM-L6-v2, dynamic", minilm, None, sentences("language-models.md")),
        compare("all-MiniLM-L6-v2, calibrated", minilm, sentences("architecture.md"), sentences("language-models.md")),
    ]
    sys.exit(not all(held))
