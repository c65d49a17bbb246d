"""One small model of each format, with weights and control flow, as the files of a folder."""

import json

import gguf
import numpy as np
import safetensors.numpy

import ferrule
from support import graphdefs, nnef_models, tflite_models
from support.graphdefs import Call, const, function, node, placeholder
from support.llama import Llama
from support.models import WEIGHTS, model_bytes
from support.tflite_models import Op, Tensor, constant

SEPARATOR = b"\n--next file--\n"  # between a folder's files in a fuzz target's input
SAVED_MODEL_FILES = ("saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001")


def onnx_sample():
    return model_bytes(
        """(float[n,4] x) => (float[n,3] y, int64[2,m] places, string[n,3] words) {
            h = MatMul(x, w)
            y = Loop(trips, "", h) <body = step (int64 i, bool go, float[n,3] a) => (bool on, float[n,3] b) {
                on = Identity(go)
                b = Softmax(a)
            }>
            places = NonZero(h)
            words = Cast <to = 8> (y)
        }""",
        w=WEIGHTS,
        trips=np.int64(2),
    )


def graphdef_sample():
    nodes = [placeholder("x", [None, 4]), const("w", WEIGHTS), node("y", "PartitionedCall", "x", "w", f=Call("dense"))]
    dense = function("dense", ["x", "w"], [node("sums", "MatMul", "x", "w")], ["sums:product:0"])
    return graphdefs.graph(*nodes, functions=[dense])


def saved_model_sample(scratch):
    body = [node("before", "ReadVariableOp", "total"), node("add", "AssignAddVariableOp", "total", "x", "^before")]
    folder = graphdefs.write_saved_model(
        scratch,
        {"total": np.float32([5, 5])},
        [placeholder("x", [2]), node("count", "StatefulPartitionedCall", "x", "total", f=Call("counter"))],
        [function("counter", ["x", "total"], body, ["before:value:0"], effects=["add"])],
        {"serving_default": ({"step": "x:0"}, {"before": "count:0"})},
    )
    return {name: (folder / name).read_bytes() for name in SAVED_MODEL_FILES}


def tflite_sample():
    x, y, flag = Tensor("x"), Tensor("y"), Tensor("flag", dtype="bool")
    return tflite_models.model_bytes(
        ([x], [Op("WHILE", [x], [y], [1, 2])], [y]),
        ([x], [Op("LESS", [x, constant(np.float32(100))], [flag])], [flag]),
        ([x], [Op("ADD", [x, x], [y])], [y]),
    )


def nnef_sample(body):
    return nnef_models.document(body, {"x": np.zeros((1, 2, 4, 4), np.float32)}).encode()


def state_sample(scratch):
    """A language model, and a saved state of it without the checksum."""
    llama = Llama(layers=1, width=8, heads=2, key_heads=1, head_size=4, hidden=8, vocabulary=8, positions=16)
    model = llama.save(scratch / "decoder.onnx")
    generator = ferrule.load(model).decoder(16).prepare("cpu", threads=1).generator()
    generator.append([3, 1, 4])
    generator.logits()
    generator.save(scratch / "state")
    return {"decoder.onnx": model.read_bytes(), "state": (scratch / "state").read_bytes()[:-8]}


def checkpoint_weights():
    """Of a Qwen3 with experts, by their names in GGUF and in transformers."""
    layer = {
        ("attn_norm", "input_layernorm"): [4],
        ("attn_q", "self_attn.q_proj"): [4, 4],
        ("attn_k", "self_attn.k_proj"): [2, 4],
        ("attn_v", "self_attn.v_proj"): [2, 4],
        ("attn_q_norm", "self_attn.q_norm"): [2],
        ("attn_k_norm", "self_attn.k_norm"): [2],
        ("attn_output", "self_attn.o_proj"): [4, 4],
        ("ffn_norm", "post_attention_layernorm"): [4],
        ("ffn_gate_inp", "mlp.gate"): [2, 4],
        ("ffn_gate_up_exps", "mlp.experts.gate_up_proj"): [2, 4, 4],
        ("ffn_down_exps", "mlp.experts.down_proj"): [2, 4, 2],
    }
    shapes = {("token_embd", "model.embed_tokens"): [8, 4], ("output_norm", "model.norm"): [4]}
    shapes |= {(f"blk.0.{ours}", f"model.layers.0.{theirs}"): shape for (ours, theirs), shape in layer.items()}
    rng = np.random.default_rng(0)
    return {names: rng.standard_normal(shape).astype(np.float16) for names, shape in shapes.items()}


def gguf_sample(scratch, tensors=None, architecture="qwen3moe", **settings):
    """`tensors` replaces some by name; None leaves one out."""
    writer = gguf.GGUFWriter(scratch / "sample.gguf", architecture)
    for key, number in (
        {"block_count": 1, "context_length": 64, "attention.head_count": 2, "expert_used_count": 1} | settings
    ).items():
        (writer.add_string if isinstance(number, str) else writer.add_uint32)(f"{architecture}.{key}", number)
    writer.add_token_list(list("abcdefgh"))
    for name, weight in (
        {names[0]: weight for names, weight in checkpoint_weights().items()} | (tensors or {})
    ).items():
        if weight is not None:
            writer.add_tensor(f"{name}.weight", weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return (scratch / "sample.gguf").read_bytes()


def safetensors_sample(**settings):
    config = {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_experts_per_tok": 1,
        "tie_word_embeddings": True,
    }
    weights = {f"{names[1]}.weight": weight for names, weight in checkpoint_weights().items()}
    return {"config.json": json.dumps(config | settings).encode(), "model.safetensors": safetensors.numpy.save(weights)}


def samples(scratch):
    """By fuzz target. `scratch` is a folder to write in."""
    weighted = {
        "graph.nnef": nnef_sample("w = variable(shape = [2, 2, 3, 3], label = 'w'); y = relu(conv(x, w));"),
        "w.dat": nnef_models.dat(np.arange(36, dtype=np.float32).reshape(2, 2, 3, 3)),
    }
    return {
        "onnx": {"model": onnx_sample()},
        "graphdef": {"model": graphdef_sample()},
        "saved_model": saved_model_sample(scratch / "sample"),
        "tflite": {"model": tflite_sample()},
        "nnef": {"model": nnef_sample("y = max_pool(x * [for i in [1.0, 2.0] yield i][1], size = [1, 1, 2, 2]);")},
        "dat": weighted,
        "tar": {"model": nnef_models.archive(weighted, "w:gz")},
        "gguf": {"model": gguf_sample(scratch)},
        "safetensors": safetensors_sample(),
    }


FORMATS = ("onnx", "graphdef", "saved_model", "tflite", "nnef", "dat", "tar", "gguf", "safetensors")


def written(files, folder):
    """The path to load."""
    nnef_models.folder(folder, files)
    return folder / "model" if "model" in files else folder
