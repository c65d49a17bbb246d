"""FP8, MXFP4, AWQ and GPTQ checkpoints, against transformers on the weights that they stand for.

transformers decodes MXFP4 itself, and compressed-tensors packs its own form. AWQ's and GPTQ's are packed here.
"""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from transformers import AutoModelForCausalLM
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

import ferrule
from support.checkpoints import checkpoints, error_but_for_flips, generated_logits, logits_of, relative_error
from support.harness import FULL

GROUP = 32


def words(codes, bits, order=None):
    """Packs the last axis into int32, the first code lowest."""
    fields = codes.reshape(*codes.shape[:-1], -1, 32 // bits)[..., order or slice(None)].astype(np.uint32)
    return torch.from_numpy(
        (fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32).copy()
    )


def draw_integers(shape, bits, rng, groups=None):
    rows, depth = shape
    codes, zeros = rng.integers(0, 2**bits, shape), rng.integers(-1, 2, (rows, depth // GROUP)) + 2 ** (bits - 1)
    scales = (rng.uniform(2, 4, zeros.shape) / 2**bits / depth**0.5).astype(np.float16)
    groups = np.arange(depth) // GROUP if groups is None else groups
    return (
        codes,
        zeros,
        torch.from_numpy(scales),
        torch.from_numpy((codes - zeros[:, groups]) * scales[:, groups].astype(float)),
    )


def awq(weight, rng):
    codes, zeros, scales, values = draw_integers(weight.shape, 4, rng)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": words(codes.T, 4, order), "qzeros": words(zeros.T, 4, order), "scales": scales.T}, values


def gptq(weight, rng, bits=4, shortfall=1, shuffles=False):
    groups = (rng.permutation if shuffles else np.arange)(weight.shape[1]) // GROUP
    codes, zeros, scales, values = draw_integers(weight.shape, bits, rng, groups)
    tensors = {"qweight": words(codes, bits).T, "qzeros": words(zeros.T - shortfall, bits), "scales": scales.T}
    return tensors | {"g_idx": torch.from_numpy(groups).int()}, values


def compressed(weight, rng):
    from compressed_tensors.compressors import pack_to_int32

    codes, zeros, scales, values = draw_integers(weight.shape, 4, rng)
    codes, zeros = (torch.from_numpy(each - 8).to(torch.int8) for each in (codes, zeros))
    return {
        "weight_packed": pack_to_int32(codes, 4),
        "weight_zero_point": pack_to_int32(zeros, 4, packed_dim=0),
        "weight_scale": scales,
    }, values


def fp8(weight, rng, name="weight_scale_inv", tile=(128, 128)):
    rows, depth = weight.shape
    scales = torch.from_numpy(rng.uniform(1e-3, 3e-3, (-(-rows // tile[0]), -(-depth // tile[1])))).float()
    spread = scales.repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[:rows, :depth]
    codes = (weight.float() / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"weight": codes, name: scales.squeeze() if min(tile) > 128 else scales}, codes.float() * spread


FORMS = {
    "awq": (awq, {}, {"quant_method": "awq", "bits": 4, "version": "gemm"}),
    "gptq": (gptq, {}, {"quant_method": "gptq", "bits": 4}),
    "gptq_in_order_of_activations": (gptq, {"shuffles": True}, {"quant_method": "gptq", "bits": 4, "desc_act": True}),
    "gptq_v2_in_8_bits": (
        gptq,
        {"bits": 8, "shortfall": 0},
        {"quant_method": "gptq", "bits": 8, "checkpoint_format": "gptq_v2"},
    ),
    "compressed_tensors": (compressed, {}, {"quant_method": "compressed-tensors", "format": "pack-quantized"}),
    "fp8_by_tiles": (fp8, {}, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "fp8_by_rows": (fp8, {"name": "weight_scale", "tile": (1, 999)}, {"quant_method": "compressed-tensors"}),
    "fp8_with_one_scale": (fp8, {"name": "weight_scale", "tile": (999, 999)}, {"quant_method": "fp8"}),
}


def saved(case, tensors, folder, **config):
    shutil.copytree(checkpoints() / case / "bf16", folder)
    safetensors.torch.save_file(
        {name: tensor.contiguous() for name, tensor in tensors.items()}, folder / "model.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return folder


def check(case, replace, config, device, tmp_path):
    """`replace` gives a weight's stored tensors and its values, or None."""
    if device in ("opencl", "metal") and not FULL:
        pytest.skip("slow to compile: runs under ./dev test --full")
    stored, plain = {}, {}
    for name, weight in safetensors.torch.load_file(checkpoints() / case / "bf16" / "model.safetensors").items():
        tensors, values = replace(name, weight) or ({name: weight}, weight)
        stored |= tensors
        plain[name] = values.float()
    peer = AutoModelForCausalLM.from_pretrained(
        saved(case, plain, tmp_path / "plain"), dtype=torch.float32, attn_implementation="eager"
    )
    model = ferrule.load(saved(case, stored, tmp_path / "packed", quantization_config=config))
    found = generated_logits(model.decoder(96).prepare(device, strict_device=True).generator())
    measure = relative_error if device == "cpu" or case == "qwen3" else error_but_for_flips
    assert measure(found, logits_of(peer)) < (1e-4 if device == "cpu" else 4e-2)


@pytest.mark.parametrize(
    ("case", "form"), [*(("qwen3", form) for form in FORMS), ("qwen3_moe", "fp8_by_tiles"), ("qwen3_moe", "awq")]
)
def test_quantised_projections(case, form, device, rng, tmp_path):
    pack, settings, config = FORMS[form]

    def replace(name, weight):
        if not name.endswith("_proj.weight"):
            return None
        tensors, values = pack(weight, rng, **settings)
        return {name.removesuffix("weight") + suffix: tensor for suffix, tensor in tensors.items()}, values

    check(case, replace, config, device, tmp_path)


def test_mxfp4_experts(device, rng, tmp_path):
    def replace(name, weight):
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return None
        shape = (weight.shape[0], weight.shape[2], weight.shape[1] // GROUP)
        blocks = torch.from_numpy(rng.integers(0, 256, (*shape, GROUP // 2), np.uint8))
        scales = torch.from_numpy(rng.integers(120, 124, shape, np.uint8))
        return {f"{name}_blocks": blocks, f"{name}_scales": scales}, convert_moe_packed_tensors(blocks, scales)

    check("gpt_oss", replace, {"quant_method": "mxfp4"}, device, tmp_path)
