"""Pretrained models from the Hugging Face hub, against ONNX Runtime. Exports are kept in pytest's cache."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from support.harness import require_device

pytestmark = pytest.mark.full
hub = pytest.importorskip("huggingface_hub")

MINILM = "Xenova/all-MiniLM-L6-v2"
Inputs = dict[str, np.ndarray]


@pytest.fixture(params=["cpu", "cuda", "metal"])
def device(request: pytest.FixtureRequest) -> str:
    return require_device(request.param)


@pytest.fixture
def folder(request: pytest.FixtureRequest) -> Path:
    return request.config.cache.mkdir("pretrained")


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(found - expected.astype(float)) / np.linalg.norm(expected))


def assert_matches(path: Path | str, device: str, runs: list[Inputs], limit: float = 1e-4, **options: object) -> None:
    """One plan serves every run, with a relative L2 error of at most `limit` in each output."""
    peer = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    plan = ferrule.load(path).prepare(device, **options)
    for inputs in runs:
        found = plan.run(inputs)
        for port, expected in zip(peer.get_outputs(), peer.run(None, inputs), strict=True):
            assert found[port.name].shape == expected.shape
            error = relative_error(found[port.name], expected)
            print(f"{port.name} {expected.shape}: relative error {error:.1e}")
            assert error <= limit, port.name


def exported(path: Path, make: Callable[[], object], sample: Inputs, axes: dict[str, list[int]], dynamo: bool) -> Path:
    """Exports the first output of a module that takes `sample` as keyword arguments. `axes` are those that vary."""
    if path.exists():
        return path
    torch = pytest.importorskip("torch")

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.inner = make()

        def forward(self, *values: object) -> object:
            result = self.inner(**dict(zip(sample, values, strict=True)))
            return result if isinstance(result, torch.Tensor) else result[0]

    if dynamo:
        varying = {"dynamic_shapes": (tuple(dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in sample),)}
    else:
        varying = {"dynamic_axes": {name: {axis: f"{name}_{axis}" for axis in axes[name]} for name in sample}}
    values, partial = tuple(map(torch.from_numpy, sample.values())), path.with_suffix(".partial")
    with torch.no_grad():
        torch.onnx.export(
            FirstOutput().eval(),
            values,
            partial,
            input_names=list(sample),
            dynamo=dynamo,
            external_data=False,
            **varying,
        )
    return partial.rename(path)


def transformer(kind: str, name: str, **settings: object) -> Callable[[], object]:
    return lambda: getattr(pytest.importorskip("transformers"), kind).from_pretrained(name, **settings)


def sentences(rng: np.random.Generator, batch: int, length: int) -> Inputs:
    mask = np.arange(length) < np.append(rng.integers(2, length, batch - 1), length)[:, None]
    return {"input_ids": rng.integers(1000, 20000, (batch, length)), "attention_mask": mask.astype(np.int64)}


def minilm_runs(rng: np.random.Generator, shapes: list[tuple[int, int]]) -> list[Inputs]:
    runs = [sentences(rng, *shape) for shape in shapes]
    return [run | {"token_type_ids": np.zeros_like(run["input_ids"])} for run in runs]


PRECISIONS = pytest.mark.parametrize(("precision", "limit"), [("f32", 1e-4), ("f16", 5e-3)])
EXPORTERS = pytest.mark.parametrize("dynamo", [False, True], ids=["torchscript", "dynamo"])


@PRECISIONS
def test_minilm(device, rng, precision, limit):
    assert_matches(
        hub.hf_hub_download(MINILM, "onnx/model.onnx"),
        device,
        minilm_runs(rng, [(1, 12), (3, 70)]),
        limit,
        precision=precision,
    )


def test_minilm_in_int8(device, rng):
    """Once a last-bit difference moves one code, the layers amplify it to the size of the quantisation error. That
    happens between ONNX Runtime's own optimisation levels too, and to any long input. So short inputs must often agree
    closely, and all must be as near the float model as the peer's results are."""
    paths = [hub.hf_hub_download(MINILM, f"onnx/{name}.onnx") for name in ("model", "model_quantized")]
    exact, peer = (onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in paths)
    plan, errors = ferrule.load(paths[1]).prepare(device), []
    for inputs in minilm_runs(rng, [(1, 4)] * 10 + [(3, 70)]):
        found, expected, truth = (
            plan.run(inputs)["last_hidden_state"],
            peer.run(None, inputs)[0],
            exact.run(None, inputs)[0],
        )
        errors.append(relative_error(found, expected))
        assert errors[-1] <= 1.1 * relative_error(expected, truth)
    assert np.median(errors) <= 1e-4
    assert relative_error(found, truth) <= 1.1 * relative_error(expected, truth)


@PRECISIONS
@EXPORTERS
def test_resnet18(device, rng, folder, dynamo, precision, limit):
    def make() -> object:
        return pytest.importorskip("timm").create_model("resnet18.a1_in1k", pretrained=True)

    runs = [{"x": rng.standard_normal(shape, np.float32)} for shape in [(2, 3, 224, 224), (1, 3, 160, 200)]]
    path = exported(folder / f"resnet18-{dynamo}.onnx", make, runs[0], {"x": [0, 2, 3]}, dynamo)
    assert_matches(path, device, runs, limit, precision=precision)


@EXPORTERS
def test_distilgpt2(device, rng, folder, dynamo):
    make = transformer("AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False)
    runs = [sentences(rng, 2, 9), sentences(rng, 1, 33)]
    path = exported(folder / f"distilgpt2-{dynamo}.onnx", make, runs[0], {name: [0, 1] for name in runs[0]}, dynamo)
    assert_matches(path, device, runs)


def test_whisper(device, rng, folder):
    make = transformer("WhisperForConditionalGeneration", "openai/whisper-tiny", use_cache=False)
    runs = [
        {
            "input_features": rng.standard_normal((batch, 80, 3000), np.float32) / 2,
            "decoder_input_ids": rng.integers(0, 50000, (batch, length)),
        }
        for batch, length in [(2, 4), (1, 11)]
    ]
    axes = {"input_features": [0], "decoder_input_ids": [0, 1]}
    assert_matches(exported(folder / "whisper.onnx", make, runs[0], axes, dynamo=True), device, runs)


@EXPORTERS
def test_detr(device, rng, folder, dynamo):
    make = transformer("DetrForObjectDetection", "facebook/detr-resnet-50")
    runs = [{"pixel_values": rng.standard_normal(shape, np.float32)} for shape in [(2, 3, 224, 256), (1, 3, 300, 210)]]
    path = exported(folder / f"detr-{dynamo}.onnx", make, runs[0], {"pixel_values": [0, 2, 3]}, dynamo)
    assert_matches(path, device, runs)


def test_piper(device, rng):
    path = hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    no_noise = np.array([0, 1, 0], np.float32)
    runs = [
        {"input": rng.integers(1, 100, (1, length)), "input_lengths": np.array([length]), "scales": no_noise}
        for length in (15, 80)
    ]
    assert_matches(path, device, runs)


def test_kokoro(device, rng):
    """This export has no random operator. But it takes the phase of its sine source's spectrum, which amplifies
    rounding error without bound. So the part before the sine is compared, and then the rest, from the peer's spectrum.
    """
    path = hub.hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    model = onnx.load(path)
    angle = next(node.input[0] for node in model.graph.node if node.op_type == "Sin" and "m_source" in node.name)
    spectrum = next(node.output[0] for node in model.graph.node if node.op_type == "STFT")
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (angle, spectrum))
    peer = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    plan = ferrule.load(path, select=["waveform", angle], feed=[spectrum]).prepare(device)
    for length in (6, 17):
        inputs = {
            "input_ids": np.pad(rng.integers(40, 120, (1, length)), [(0, 0), (1, 1)]),
            "style": rng.standard_normal((1, 256), np.float32) / 10,
            "speed": np.ones(1, np.float32),
        }
        waveform, angles, fed = peer.run(None, inputs)
        found = plan.run(inputs | {spectrum: fed})
        print(relative_error(found[angle], angles), relative_error(found["waveform"], waveform))
        assert relative_error(found[angle], angles) <= 1e-4
        assert relative_error(found["waveform"], waveform) <= 1e-3


def test_vit_keeps_its_logits_in_fp8(device, folder):
    """On the middle of each of scikit-learn's two photographs. Only CUDA rounds the activations too."""
    photographs = np.stack(pytest.importorskip("sklearn.datasets").load_sample_images().images)
    middles = photographs[:, :426, 107:533].reshape(2, 213, 2, 213, 2, 3).mean((2, 4))
    pixels = np.pad(middles, [(0, 0), (5, 6), (5, 6), (0, 0)], "edge").transpose(0, 3, 1, 2) / 127.5 - 1
    inputs = {"pixel_values": np.ascontiguousarray(pixels, np.float32)}
    make = transformer("ViTForImageClassification", "google/vit-base-patch16-224")
    path = exported(folder / "vit-base.onnx", make, inputs, {"pixel_values": [0]}, dynamo=False)
    (found,) = ferrule.load(path).prepare(device, precision="f16", quantize="fp8").run(inputs).values()
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    cosines = (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"cosines {cosines}")
    assert cosines.min() >= 0.99
    np.testing.assert_array_equal(found.argmax(1), expected.argmax(1))
