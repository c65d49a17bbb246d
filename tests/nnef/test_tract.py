"""Ferrule beside tract and torch-to-nnef. Opt-in: install the `tract` dependency group, and run the full tests."""

import importlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import ferrule
from support import nnef_models
from support.harness import BUILD, ROOT
from support.models import model_bytes, saved
from support.nnef_models import TRACT, document

pytestmark = pytest.mark.full
tract = pytest.importorskip("tract")


def tract_nnef() -> Any:
    return tract.nnef().with_onnx().with_pulse().with_tract_transformers().with_tract_extra()


def assert_agrees_with_tract(path: Path, steps: list[dict[str, Any]], tolerance: float = 1e-4, skip: int = 0) -> None:
    """Over consecutive runs of one state. The first `skip` runs give nothing that is defined."""
    model = ferrule.load(path)
    ours, theirs = model.prepare("cpu").state(), tract_nnef().load(path).into_runnable().spawn_state()
    for step, inputs in enumerate(steps):
        found = ours.run(inputs)
        for port, tensor in zip(model.outputs, theirs.run([inputs[port.name] for port in model.inputs]), strict=True):
            expected = tensor.to_numpy()
            assert (found[port.name].dtype, found[port.name].shape) == (expected.dtype, expected.shape)
            if step >= skip:
                scale = np.abs(expected.astype(float)).max(initial=0)
                np.testing.assert_allclose(found[port.name].astype(float), expected, 0, tolerance * scale)


def export(module: Any, arguments: tuple[Any, ...], folder: Path, axes: Any = None, **names: Any) -> Path:
    """torch-to-nnef would download tract's command only to ask its version, so a script answers for it."""
    exporter = pytest.importorskip("torch_to_nnef")
    version = tract.version()
    command = folder / "tract"
    command.write_text(f"#!/bin/sh\necho tract {version}\n")
    command.chmod(0o755)
    target = exporter.TractNNEF(version, check_io=False, dynamic_axes=axes, specific_tract_binary_path=command)
    return Path(exporter.export_model_to_nnef(module.eval(), arguments, folder / "model.nnef.tgz", target, **names))


def test_resnet_from_torch(tmp_path: Path, rng: np.random.Generator) -> None:
    torch, timm = pytest.importorskip("torch"), pytest.importorskip("timm")
    torch.manual_seed(0)
    image = rng.normal(size=(1, 3, 96, 96)).astype(np.float32)
    resnet = timm.create_model("resnet18", zero_init_last=False)
    path = export(resnet, (torch.from_numpy(image),), tmp_path, input_names=["image"], output_names=["scores"])
    assert_agrees_with_tract(path, [{"image": image}])


LAYERS, HEADS, KEY_HEADS, HEAD_SIZE, VOCABULARY = 2, 4, 2, 32, 256
CACHES = [f"cache_{kind}_{layer}" for layer in range(LAYERS) for kind in ("key", "value")]


def q4_0_llama(folder: Path) -> Path:
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    quantize = pytest.importorskip("torch_to_nnef.compress").quantize_weights_min_max_Q4_0
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HEADS * HEAD_SIZE,
        intermediate_size=256,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        num_key_value_heads=KEY_HEADS,
        initializer_range=0.1,
    )
    llama = transformers.LlamaForCausalLM(config).requires_grad_(False)
    quantize(llama, to_quantize_module_classes=(torch.nn.Linear, torch.nn.Embedding))

    class Decoder(torch.nn.Module):  # type: ignore[name-defined, misc]
        def __init__(self) -> None:
            super().__init__()
            self.llama = llama

        def forward(self, ids: Any, *past: Any) -> tuple[Any, ...]:
            cache = transformers.DynamicCache()
            for layer in range(LAYERS):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
                # `update` joins them to an empty vector, which tract refuses to concatenate.
                cache.layers[layer].keys, cache.layers[layer].values = past[2 * layer : 2 * layer + 2]
            length = past[0].shape[2] + ids.shape[1]
            positions = torch.arange(past[0].shape[2], length)
            hidden = torch.arange(length).unsqueeze(0) > positions.unsqueeze(1)
            mask = (hidden.to(torch.float32) * torch.finfo(torch.float32).min)[None, None]
            logits = self.llama(ids, mask, positions.unsqueeze(0), cache, use_cache=True).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    arguments = (torch.tensor([[1, 2, 3]]), *(torch.randn(1, KEY_HEADS, 5, HEAD_SIZE) for _ in CACHES))
    inputs = ["input_ids", *(f"in_{name}" for name in CACHES)]
    axes = {"input_ids": {1: "S"}} | {name: {2: "P"} for name in inputs[1:]}
    outputs = ["outputs", *(f"out_{name}" for name in CACHES)]
    return export(Decoder(), arguments, folder, axes, input_names=inputs, output_names=outputs)


@pytest.fixture(scope="module")
def llama(tmp_path_factory: pytest.TempPathFactory) -> Path:
    with pytest.importorskip("torch").compiler.set_stance("force_eager"):  # or the exporter compiles code
        return q4_0_llama(tmp_path_factory.mktemp("llama"))


def test_q4_0_llama_from_torch(llama: Path, rng: np.random.Generator) -> None:
    ops = [node["op"] for node in ferrule.load(llama).outline("reference")["nodes"]]
    assert (ops.count("block_matmul"), ops.count("block_gather")) == (7 * LAYERS + 1, 1)
    for tokens, past in ((7, 0), (1, 7), (3, 4)):
        caches = {f"in_{name}": rng.normal(size=(1, KEY_HEADS, past, HEAD_SIZE)).astype(np.float32) for name in CACHES}
        assert_agrees_with_tract(llama, [{"input_ids": rng.integers(0, VOCABULARY, (1, tokens)), **caches}])


def test_generation_from_that_llama(llama: Path) -> None:
    generator, peer = ferrule.load(llama).decoder().prepare("cpu").generator(), tract_nnef().load(llama).into_runnable()
    tokens, caches = [3, 1, 4, 1, 5], [np.zeros((1, KEY_HEADS, 0, HEAD_SIZE), np.float32) for _ in CACHES]
    for _ in range(8):
        generator.append(tokens)
        logits, *caches = (tensor.to_numpy() for tensor in peer.run([np.array([tokens]), *caches]))
        np.testing.assert_allclose(generator.logits()[0], logits[0, -1], 0, 1e-4 * np.abs(logits).max())
        tokens = [int(logits[0, -1].argmax())]


@pytest.mark.parametrize("name", ["mobilenetv2", "minilm"])
def test_tract_runs_our_export(name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    pytest.importorskip("timm")
    monkeypatch.syspath_prepend(ROOT / "bench")
    zoo = importlib.import_module("_zoo")
    (case,) = zoo.cases(Path(os.environ.get("FERRULE_ZOO", BUILD.parent / "zoo")), [name])
    ferrule.load(case / "model.onnx").save(tmp_path / "model.nnef.tar")
    inputs = dict(np.load(case / "inputs.npz"))
    assert_agrees_with_tract(tmp_path / "model.nnef.tar", [inputs])
    found = ferrule.load(tmp_path / "model.nnef.tar").prepare("cpu").run(inputs)
    for output, expected in np.load(case / "outputs.npz").items():
        np.testing.assert_allclose(found[output], expected, 0, 1e-4 * np.abs(expected).max())


def converted_by_tract(contents: bytes, folder: Path, pulse: int = 0) -> Path:
    model = tract.onnx().load(saved(folder / "model.onnx", contents)).into_model()
    if pulse:
        model.transform(tract.Pulse(pulse, symbol="S"))
    tract_nnef().write_model_to_tar_gz(model, folder / "model.nnef.tgz")
    return folder / "model.nnef.tgz"


STREAMS = {
    "convolutions": """a = Conv<pads = [2, 2], dilations = [2]>(x, w) b = Relu(a) c = Conv<pads = [1, 1]>(b, w)
        d = Add(c, x) y = Conv<strides = [2]>(d, w)""",
    "padding": "a = Conv(x, w) b = Pad(a, pads) y = MaxPool<kernel_shape = [3]>(b)",
    "recurrent": """a = Conv(x, w) b = Transpose<perm = [2, 0, 1]>(a) c = LSTM<hidden_size = 4>(b, lw, lr)
        d = Squeeze(c, one) e = GRU<hidden_size = 4>(d, gw, gr)
        f = Squeeze(e, one) y = Transpose<perm = [1, 2, 0]>(f)""",
    "running sum": "a = Conv<pads = [1, 1]>(x, w) y = CumSum(a, two)",
}


@pytest.mark.parametrize("pulse", [4, 12])
@pytest.mark.parametrize("name", STREAMS)
def test_model_pulsed_by_tract(name: str, pulse: int, tmp_path: Path, rng: np.random.Generator) -> None:
    shapes = {"w": (4, 4, 3), "lw": (1, 16, 4), "lr": (1, 16, 4), "gw": (1, 12, 4), "gr": (1, 12, 4)}
    weights: dict[str, Any] = {key: rng.normal(0, 0.4, shape).astype(np.float32) for key, shape in shapes.items()}
    graph = f"(float[1,4,S] x) => (float[?,?,?] y) {{ {STREAMS[name]} }}"
    path = converted_by_tract(model_bytes(graph, pads=[0, 0, 2, 0, 0, 1], one=[1], two=2, **weights), tmp_path, pulse)
    steps = [{"x": rng.normal(size=(1, 4, pulse)).astype(np.float32)} for _ in range(60)]
    assert_agrees_with_tract(path, steps, skip=-(-int(ferrule.load(path).properties["pulse.delay"][0]) // pulse) + 1)


BYTES = "s = Mul(x, big) t = Abs(s) a = Cast<to = 2>(t)"
CONVERSIONS = {
    "deconvolution": "y = ConvTranspose<strides = [2], group = 2, output_padding = [1], pads = [1, 0]>(x, w)",
    "local response": "a = Unsqueeze(x, three) b = LRN<size = 3, alpha = 0.5>(a) y = Squeeze(b, three)",
    "cubic": 'y = Resize<mode = "cubic", exclude_outside = 1>(x, "", scales)',
    "average": "y = AveragePool<kernel_shape = [3], pads = [1, 1], count_include_pad = 1>(x)",
    "suppression": "a = NonMaxSuppression(x, scores, three, half, half) b = Cast<to = 1>(a) y = Unsqueeze(b, zero)",
    "integer convolution": f"{BYTES} b = ConvInteger(a, q, zp) y = Cast<to = 1>(b)",
    "integer product": f"{BYTES} b = MatMulInteger(a, m, zp, other) y = Cast<to = 1>(b)",
    "quantised conv": f"{BYTES} b = QLinearConv(a, step, zp, q, fine, other, half0, zp, bias) y = Cast<to = 1>(b)",
    "quantised product": f"{BYTES} b = QLinearMatMul(a, step, zp, m, fine, other, half0, zp) y = Cast<to = 1>(b)",
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_model_converted_by_tract(name: str, tmp_path: Path, rng: np.random.Generator) -> None:
    weights: dict[str, Any] = {
        "w": rng.normal(size=(4, 3, 3)).astype(np.float32),
        "q": rng.integers(0, 256, (3, 4, 2), np.uint8),
        "m": rng.integers(0, 256, (4, 5), np.uint8),
        "scores": np.float32([[[0.9, 0.6, 0.2, 0.7]]]),
        "bias": np.int32([900, -700, 0]),
        "scales": np.float32([1, 1, 2.5]),
        "half": np.float32([0.5]),
        "half0": np.float32(0.5),
        "step": np.float32(0.03),
        "zp": np.uint8(120),
        "fine": np.float32(0.02),
        "other": np.uint8(131),
    }
    graph = f"(float[1,4,4] x) => (float[?,?,?] y) {{ {CONVERSIONS[name]} }}"
    path = converted_by_tract(model_bytes(graph, three=[3], zero=[0], big=np.float32(50), **weights), tmp_path)
    one_step = 1e-2 if name.startswith("quantised") else 1e-4
    assert_agrees_with_tract(path, [{"x": rng.normal(size=(1, 4, 4)).astype(np.float32)}], one_step)


def test_trees_converted_by_tract(tmp_path: Path, rng: np.random.Generator) -> None:
    node = onnx.helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "y"], domain="ai.onnx.ml", classlabels_int64s=[7, 8, 9],
        nodes_treeids=[0, 0, 0, 1, 1, 1], nodes_nodeids=[0, 1, 2] * 2, nodes_featureids=[1, 0, 0, 0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF", "BRANCH_GT", "LEAF", "LEAF"], nodes_values=[0.1, 0, 0, -0.3, 0, 0],
        nodes_truenodeids=[1, 0, 0] * 2, nodes_falsenodeids=[2, 0, 0] * 2, class_treeids=[0, 0, 1, 1],
        class_nodeids=[1, 2, 1, 2], class_ids=[0, 1, 2, 1], class_weights=[0.5, 0.25, 0.75, 0.125],
    )  # fmt: skip
    ports = [
        onnx.helper.make_tensor_value_info(*port) for port in (("x", 1, [9, 2]), ("label", 7, [9]), ("y", 1, [9, 3]))
    ]
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "trees", ports[:1], ports[1:]))
    path = converted_by_tract(model.SerializeToString(), tmp_path)
    assert_agrees_with_tract(path, [{"x": rng.normal(size=(9, 2)).astype(np.float32)}])


STATE = "squeeze(abs(slice(x, axes = [2], begin = [0], end = [1])), axes = [2])"
EXPRESSIONS = [
    "tract_core_clamped_swiglu(x, x * 2.0, alpha = 1.7, limit = 0.8)",
    "tract_core_gelu_approx(x, fast_impl = true)",
    "tract_core_scaled_rms_norm(x, [1.0, 2.0, 3.0, 4.0], axis = 3, eps = 0.01)",
    "tract_core_log_softmax(x, axes = [1, 3])",
    "tract_core_downsample(x, axis = 2, stride = -2)",
    "tract_core_fft(reshape(x, shape = [2, 3, 2, 2]), axis = 1, inverse = true)",
    "tract_core_einsum([x, x], expr = 'abij,abkj->kzib', acc = 'f32')",
    "slice(x, axes = [2, 3], begin = [1, 1], end = [0, 4], stride = [1, -2])",
    "tract_transformers_apply_rope(x, cos(x), sin(x))",
    "tract_transformers_window_kv_sdpa(x, x, x, axis = 2, window = 5, scale = 0.5)",
    "tract_transformers_dyn_kv_cache(x, name = 'c', axis = 2, datum_type = 'f32', past_sequence_shape = [1, 2, P, 4], "
    "input_sequence_shape = [1, 2, 3, 4])",
    "tract_pulse_mask(x, axis = 2, begin = 4, end = 8, value = 9.0)",
    "tract_pulse_pulse_pad(x, axis = 2, before = 2, after = 3, begin_input = 4, end_input = 8, border = 'constant', "
    "value = 9.0, overlap = 1)",
    f"tract_extra_exp_unit_norm(x, {STATE}, axis = 2, alpha = 0.9, skip = 4)",
    f"tract_extra_exp_mean_norm(x, {STATE}, axis = 2, alpha = 0.9, stateless = true, scaling_factor = 4.0)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS, ids=lambda text: text.split("(")[0])
def test_operation(expression: str, tmp_path: Path, rng: np.random.Generator) -> None:
    steps = [{"x": rng.normal(size=(1, 2, 3, 4)).astype(np.float32)} for _ in range(8)]
    text = document(f"y = {expression};", steps[0], head=TRACT + "extension tract_symbol P;")
    assert_agrees_with_tract(nnef_models.folder(tmp_path, {"graph.nnef": text}), steps)
