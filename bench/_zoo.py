"""Public architectures with seeded weights, exported to ONNX without any download.

Each lands in a folder of its name as model.onnx, with inputs.npz and outputs.npz (PyTorch in float32) at batch 2. The
batch axis, and the sequence axis of text models, are symbolic. Seeded weights serve speed and agreement, not accuracy.
"""

import copy
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from _networks import Detector, Tagger, UNet

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Entry:
    build: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Inputs]  # of the batch size


class FirstOutput(torch.nn.Module):
    """Calls a transformers model with positional inputs and keeps its main output."""

    def __init__(self, model: torch.nn.Module, *names: str) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, args, strict=True)))[0]


def calibrated(model: torch.nn.Module, side: int) -> torch.nn.Module:
    """Fresh batch norms are identities or zeros, which would hide a wrong fold or a dead branch."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.1, 0.4)
            torch.nn.init.normal_(layer.bias, 0.3, 0.1)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side))
    return model


def over_images(build: Callable[[], torch.nn.Module], side: int) -> Entry:
    return Entry(lambda: calibrated(build(), side), lambda batch: {"image": torch.randn(batch, 3, side, side)})


def vision(name: str, **config: float) -> Entry:
    def build() -> torch.nn.Module:
        import timm

        return timm.create_model(name, **config)

    return over_images(build, 224)


def bert(length: int, family: str = "bert", **config: int) -> Entry:
    def build() -> torch.nn.Module:
        from transformers import AutoConfig, AutoModel

        model = AutoModel.from_config(AutoConfig.for_model(family, **config), add_pooling_layer=False)
        return FirstOutput(model, "input_ids", "attention_mask")

    def inputs(batch: int) -> Inputs:
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[-1, -3:] = 0
        return {"input_ids": torch.randint(30000, (batch, length)), "attention_mask": mask}

    return Entry(build, inputs)


def whisper_encoder() -> torch.nn.Module:
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(d_model=512, encoder_layers=6, encoder_attention_heads=8, encoder_ffn_dim=2048)
    return FirstOutput(WhisperEncoder(config), "input_features")


def conformer() -> torch.nn.Module:
    """FastConformer: its relative-position attention is the pad-reshape-slice form of DiagGather."""
    from transformers import ParakeetEncoder, ParakeetEncoderConfig

    config = ParakeetEncoderConfig(
        hidden_size=512, num_hidden_layers=17, intermediate_size=2048, attn_implementation="eager"
    )
    return FirstOutput(ParakeetEncoder(config), "input_features")


def wav2vec2() -> torch.nn.Module:
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    return FirstOutput(Wav2Vec2Model(Wav2Vec2Config()), "input_values")


def t5_encoder() -> torch.nn.Module:
    from transformers import T5Config, T5EncoderModel

    return FirstOutput(T5EncoderModel(T5Config(attn_implementation="eager")), "input_ids", "attention_mask")


ZOO = {
    "resnet50": vision("resnet50"),
    "mobilenetv2": vision("mobilenetv2_100"),
    "vit-base": vision("vit_base_patch16_224"),
    "minilm": bert(32, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "bert-base": bert(128),
    "whisper-base-encoder": Entry(whisper_encoder, lambda batch: {"mel": torch.randn(batch, 80, 3000)}),
    "conformer": Entry(conformer, lambda batch: {"mel": torch.randn(batch, 1000, 80)}),
}

# Kept apart, to show how the speed carries over to what no kernel was tuned for.
HELD_OUT = {
    "unet": over_images(UNet, 256),
    "detector": over_images(Detector, 640),
    "roberta-base": bert(384, "roberta"),
    "convnext-tiny": vision("convnext_tiny", ls_init_value=0.3),
    "efficientnet-b0": vision("efficientnet_b0"),
    "densenet121": vision("densenet121"),
    "swin-tiny": vision("swin_tiny_patch4_window7_224"),
    "wav2vec2-base": Entry(wav2vec2, lambda batch: {"samples": torch.randn(batch, 80000)}),
    "t5-small-encoder": Entry(t5_encoder, bert(256).inputs),
}
MODELS = ZOO | HELD_OUT | {"lstm": Entry(Tagger, lambda batch: {"frames": torch.randn(batch, 100, 128)})}


@torch.no_grad()
def sharpened(model: torch.nn.Module) -> torch.nn.Module:
    """Fresh weights attend almost uniformly, which would hide a wrong attention kernel."""
    for name, layer in model.named_modules():
        role = name.rpartition(".")[2]
        if role in ("query", "key", "q_proj", "k_proj", "relative_k_proj"):
            layer.weight *= 3
        elif role == "qkv":
            layer.weight[: 2 * layer.in_features] *= 2
    return model


def seeded(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return sharpened(MODELS[name].build().eval())


def halved(inputs: Inputs) -> Inputs:
    return {name: x.half() if x.is_floating_point() else x for name, x in inputs.items()}


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    expected = expected.astype(np.float64)
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def export(folder: Path, half: bool) -> None:
    torch.set_num_threads(2)
    model, inputs = seeded(folder.name), MODELS[folder.name].inputs(2)
    with torch.no_grad():
        expected = model(*inputs.values()).numpy()
    if half:
        model, inputs = copy.deepcopy(model).half(), halved(inputs)
    shapes = [{0: "batch"} if x.is_floating_point() else {0: "batch", 1: "sequence"} for x in inputs.values()]
    folder.mkdir(parents=True, exist_ok=True)
    feed = {name: x.numpy() for name, x in inputs.items()}
    for optimize in (True, False):  # some onnxscript releases fold ResNet's batch norms wrongly
        torch.onnx.export(
            model,
            tuple(inputs.values()),
            folder / "model.onnx",
            input_names=list(inputs),
            output_names=["output"],
            dynamic_shapes=(tuple(shapes),) if isinstance(model, FirstOutput) else tuple(shapes),
            opset_version=18,
            optimize=optimize,
            verbose=False,
        )
        runtime = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
        if relative_error(runtime.run(None, feed)[0], expected) < (1e-2 if half else 1e-4):
            (folder / "tolerance").write_text("5e-3" if half else "1e-4")
            np.savez(folder / "inputs.npz", **feed)
            np.savez(folder / "outputs.npz", output=expected)
            return
    raise RuntimeError(f"{folder}: the export disagrees with PyTorch")


def cases(folder: Path, names: Iterable[str] = ZOO, half: bool = False) -> list[Path]:
    """The models' folders. Those that are missing are exported first, side by side."""
    folders = [folder / name for name in names]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(export, case, half) for case in folders if not (case / "outputs.npz").exists()]:
            job.result()
    return folders
