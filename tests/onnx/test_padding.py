"""Padded batches through transformers' own encoders, seeded and small, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule
from support.harness import FULL, require_device

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "pad_token_id": 1,
}
FAMILIES = {
    "bert": {},
    "distilbert": {"hidden_dim": 40},
    "xlm-roberta": {},
    "albert": {"embedding_size": 8},
    "mpnet": {},
    "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2},
    "t5": {"d_kv": 12, "d_ff": 40},
    "gpt2": {"use_cache": False},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 12, "use_cache": False},
}
EXPORTS = [
    (family, dynamo)
    for family in FAMILIES
    for dynamo in (False, True)
    if FULL or (family, dynamo) in {("bert", False), ("modernbert", True)}
]


class Encoder(torch.nn.Module):
    def __init__(self, family):
        super().__init__()
        config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES[family], initializer_range=0.3)
        kind = transformers.T5EncoderModel._from_config if family == "t5" else transformers.AutoModel.from_config
        self.model = kind(config)

    def forward(self, ids, mask):
        tokens = self.model(input_ids=ids, attention_mask=mask)[0]
        weights = mask.unsqueeze(-1).expand(tokens.size()).float()
        last = tokens[torch.arange(tokens.shape[0]), (mask * torch.arange(mask.shape[1])).argmax(1)]
        return tokens, (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9), (tokens[:, 0] + last).tanh()


def batch_of(rng, lengths, width, left=False):
    mask = np.arange(width) < np.array(lengths)[:, None]
    mask = mask[:, ::-1] if left else mask
    return {"ids": np.where(mask, rng.integers(2, 50, mask.shape), 1), "mask": mask.astype(np.int64)}


@pytest.fixture(scope="module", params=EXPORTS, ids=lambda each: f"{each[0]}-{'dynamo' if each[1] else 'torchscript'}")
def path(request, tmp_path_factory):
    family, dynamo = request.param
    torch.manual_seed(0)
    sample = batch_of(np.random.default_rng(0), [7, 3, 5], 7)
    if dynamo:
        varying = {"dynamic_shapes": [dict.fromkeys((0, 1), torch.export.Dim.AUTO)] * 2}
    else:
        varying = {"dynamic_axes": {name: [0, 1] for name in sample}}
    path = tmp_path_factory.mktemp("padding") / "model.onnx"
    with torch.no_grad():
        torch.onnx.export(
            Encoder(family).eval(),
            tuple(map(torch.from_numpy, sample.values())),
            path,
            input_names=list(sample),
            output_names=["tokens", "pooled", "ends"],
            dynamo=dynamo,
            **varying,
        )
    return path


def batches(rng):
    return [
        batch_of(rng, [9, 1, 4, 6], 9),
        batch_of(rng, [2, 20], 23),
        batch_of(rng, [5], 5),
        batch_of(rng, [3, 8], 8, left=True),
    ]


def ragged_attentions(model, device="cpu", **options):
    return sum(node["op"] == "ragged_attention" for node in model.outline(device, **options)["nodes"])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pooled_outputs_leave_padding_out_with_no_option(path, rng, device):
    model, peer = ferrule.load(path, select=["pooled", "ends"]), onnxruntime.InferenceSession(path)
    assert ragged_attentions(model, require_device(device)) == 2
    small = {port.name: [4, 9] for port in model.inputs}
    assert ragged_attentions(model, device, shapes=small) == (2 if device == "cpu" else 0)
    plan = model.prepare(device)
    for inputs in [*batches(rng), batch_of(rng, [4, 0], 6)]:
        found = plan.run(inputs)
        for name, expected in zip(found, peer.run(list(found), inputs), strict=True):
            np.testing.assert_allclose(found[name], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("device", ["cpu", "cuda", "metal"])
def test_tokens_keep_their_padding_unless_it_is_skipped(path, rng, device):
    model, peer = ferrule.load(path), onnxruntime.InferenceSession(path)
    assert (ragged_attentions(model), ragged_attentions(model, padding="skip")) == (0, 2)
    plain, skipping = (model.prepare(require_device(device), padding=padding) for padding in (None, "skip"))
    for inputs in batches(rng):
        expected = dict(zip(["tokens", "pooled", "ends"], peer.run(None, inputs), strict=True))
        np.testing.assert_allclose(plain.run(inputs)["tokens"], expected["tokens"], atol=1e-4)
        expected["tokens"] *= inputs["mask"][..., None]
        for name, found in skipping.run(inputs).items():
            np.testing.assert_allclose(found, expected[name], atol=1e-4, err_msg=name)


def test_a_mask_that_is_named_apart_may_still_broadcast(rng):
    node = onnx.helper.make_node
    nodes = [
        node("Transpose", ["x"], ["keys"], perm=[0, 2, 1]),
        node("MatMul", ["x", "keys"], ["scores"]),
        node("Add", ["scores", "bias"], ["biased"]),
        node("Softmax", ["biased"], ["weights"]),
        node("MatMul", ["weights", "x"], ["y"]),
    ]
    shapes = {"x": ["a", "b", 4], "bias": ["c", 1, "d"], "y": None}
    *inputs, output = (onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    graph = onnx.helper.make_graph(nodes, "attention", inputs, [output])
    saved = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=9)
    model, peer = ferrule.load(saved.SerializeToString()), onnxruntime.InferenceSession(saved.SerializeToString())
    assert "attention" in [node["op"] for node in model.outline("cpu")["nodes"]]
    plan = model.prepare("cpu")
    for x, bias in [((2, 5), (2, 5)), ((2, 5), (1, 5)), ((3, 4), (3, 4)), ((1, 6), (3, 1)), ((3, 4), (3, 4))]:
        feed = {
            "x": rng.standard_normal((*x, 4), np.float32),
            "bias": rng.standard_normal((bias[0], 1, bias[1]), np.float32),
        }
        np.testing.assert_allclose(plan.run(feed)["y"], peer.run(None, feed)[0], atol=1e-5)
    with pytest.raises(ferrule.InputError, match="broadcast"):
        plan.run(feed | {"bias": np.zeros((2, 1, 4), np.float32)})
