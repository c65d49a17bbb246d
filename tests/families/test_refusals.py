"""Checkpoints that are damaged, or that ask for what we lack; and sound ones as people keep them."""

import json
import shutil
import struct

import numpy as np
import pytest

import ferrule
from support.samples import gguf_sample, onnx_sample, safetensors_sample, written


def logits_of(source):
    generator = ferrule.load(source).prepare("cpu").generator()
    generator.append([1, 2, 3])
    return generator.logits()


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"architecture": "mamba"}, ferrule.UnsupportedError, "family 'mamba' is not supported, only llama, "),
        ({"tensors": {"blk.0.attn_k": None}}, ferrule.ModelError, "'blk.0.attn_k.weight' is missing"),
        (
            {"tensors": {"blk.0.ffn_up_shexp": np.ones(4, np.float32)}},
            ferrule.UnsupportedError,
            "ffn_up_shexp.weight' has no place",
        ),
        (
            {"tensors": {"blk.0.attn_v": np.ones((2, 6), np.float32)}},
            ferrule.ModelError,
            "attn_v.weight' has rows of 6",
        ),
        ({"tensors": {"output_norm": np.ones(4, np.int32)}}, ferrule.UnsupportedError, "type 26"),
        ({"block_count": 2}, ferrule.ModelError, "'blk.1.attn_output.weight' is missing"),
        ({"block_count": 2**31 - 1}, ferrule.LimitError, "1 to 1024 layers"),
        ({"attention.head_count": 3}, ferrule.ModelError, "does not have 3 heads"),
        ({"embedding_length": 5}, ferrule.ModelError, "a width of 5"),
        ({"expert_used_count": 3}, ferrule.ModelError, "a token takes"),
        ({"attention.causal": 0}, ferrule.UnsupportedError, "'attention.causal'"),
        ({"rope.scaling.type": "novel"}, ferrule.UnsupportedError, "rope scaling 'novel'"),
    ],
)
def test_a_gguf_file(changes, error, words, tmp_path):
    with pytest.raises(error, match=words):
        ferrule.load(gguf_sample(tmp_path, **changes))


@pytest.mark.parametrize(
    ("at", "patch", "words"),
    [
        (4, struct.pack("<I", 1), "versions 2 and 3"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**60), "more than"),
        (24, struct.pack("<Q", 2**60), "damaged"),
    ],
)
def test_a_gguf_header(at, patch, words, tmp_path):
    whole = gguf_sample(tmp_path)
    with pytest.raises(ferrule.Error, match=words):
        ferrule.load(whole[:at] + patch + whole[at + len(patch) :])


def test_version_2_is_read_like_3(tmp_path):
    whole = gguf_sample(tmp_path)
    np.testing.assert_array_equal(logits_of(whole[:4] + struct.pack("<I", 2) + whole[8:]), logits_of(whole))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model_type": "bert"}, "family 'bert' is not supported.*ONNX"),
        ({"hidden_act": "xielu"}, "activation 'xielu'"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "'bitsandbytes'"),
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"tie_word_embeddings": False}, "'lm_head.weight' is missing"),
        ({"rope_theta": "high"}, "'rope_theta' must be a number"),
        ({"rope_theta": 0, "partial_rotary_factor": 0.1}, "rope turns 0 features"),
    ],
)
def test_a_config(settings, words, tmp_path):
    with pytest.raises(ferrule.Error, match=words):
        ferrule.load(written(safetensors_sample(**settings), tmp_path / "model"))


def test_a_pickle_is_refused_with_the_way_to_convert_it(tmp_path):
    files = {"config.json": safetensors_sample()["config.json"], "pytorch_model.bin": b"PK\3\4"}
    with pytest.raises(ferrule.UnsupportedError, match=r"pickle.*save_pretrained"):
        ferrule.load(written(files, tmp_path / "model"))


def test_an_index_cannot_lead_out_of_its_folder(tmp_path):
    files = safetensors_sample()
    (tmp_path / "outside.safetensors").write_bytes(files.pop("model.safetensors"))
    files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": "../outside.safetensors"}}).encode()
    with pytest.raises(ferrule.ModelError, match="in its own folder"):
        ferrule.load(written(files, tmp_path / "model"))


def test_a_context_past_the_models_is_refused(tmp_path):
    with pytest.raises(ferrule.LimitError, match="past the model's 64 positions"):
        ferrule.load(gguf_sample(tmp_path)).decoder(65)


def test_a_model_too_large_for_the_machine_is_refused_with_its_size(tmp_path):
    """A sparse file, whose token table takes 0.9 TB."""
    rows, width = 2**29 - 1, 2**10 - 128
    shapes = {
        "embed_tokens": [rows, width],
        "norm": [width],
        "layers.0.input_layernorm": [width],
        "layers.0.post_attention_layernorm": [width],
    }
    shapes |= {
        f"layers.0.{name}_proj": [width, width]
        for name in ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down")
    }
    header, end = {}, 0
    for name, shape in shapes.items():
        header[f"model.{name}.weight"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [end, end := end + 2 * int(np.prod(shape))],
        }
    text = json.dumps(header).encode()
    folder = written(
        safetensors_sample(model_type="llama") | {"model.safetensors": struct.pack("<Q", len(text)) + text},
        tmp_path / "model",
    )
    with open(folder / "model.safetensors", "ab") as file:
        file.truncate(8 + len(text) + end)
    with pytest.raises(ferrule.OutOfMemoryError, match=r"needs \d{12,13} bytes"):
        ferrule.load(folder).prepare("cpu")


def test_a_folder_as_people_keep_it(tmp_path):
    files = safetensors_sample()
    expected = logits_of(folder := written(files, tmp_path / "model"))
    (folder / "config.json").write_bytes(
        b"\xef\xbb\xbf" + json.dumps(json.loads(files["config.json"]), indent=2).replace("\n", "\r\n").encode()
    )
    written(files, folder / "checkpoint-500")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "model")
    for source in (folder, folder / "model.safetensors", archive):
        np.testing.assert_array_equal(logits_of(source), expected)


def test_an_export_beside_a_checkpoint_is_the_folders_model(tmp_path):
    folder = written(safetensors_sample(model_type="bert") | {"onnx/model.onnx": onnx_sample()}, tmp_path / "model")
    assert ferrule.load(folder).inputs[0].name == "x"
