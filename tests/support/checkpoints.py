"""Small seeded checkpoints of each family as transformers saves them, their GGUF files, and transformers' logits.

They take a while to make, so they are kept in the build folder until this file or transformers changes.
"""

import fcntl
import functools
import shutil
import zlib
from importlib.metadata import version
from pathlib import Path

import numpy as np

from support import llama_cpp_source

TOKENS = np.random.default_rng(7).integers(3, 200, 80).tolist()
PROMPT = 70

SMALL = dict(
    vocab_size=203,
    hidden_size=88,
    intermediate_size=136,
    num_hidden_layers=2,
    num_attention_heads=6,
    num_key_value_heads=2,
    head_dim=24,
    max_position_embeddings=512,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
)
# Sizes that the tuned kernels take.
EVEN = SMALL | dict(hidden_size=128, intermediate_size=192, num_attention_heads=4, head_dim=64)
WINDOWED = dict(num_hidden_layers=4, sliding_window=20, layer_types=["sliding_attention", "full_attention"] * 2)
LLAMA3 = dict(
    rope_type="llama3",
    rope_theta=5e5,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
YARN = dict(rope_type="yarn", rope_theta=1e4, factor=4.0, original_max_position_embeddings=128)
LONGROPE = dict(
    rope_type="longrope",
    rope_theta=1e4,
    partial_rotary_factor=0.75,
    short_factor=[1 + i / 9 for i in range(9)],
    long_factor=[1.0 + i for i in range(9)],
)
GEMMA3_ROPE = dict(
    full_attention=dict(rope_type="linear", factor=8.0, rope_theta=1e6),
    sliding_attention=dict(rope_type="default", rope_theta=1e4),
)
GEMMA4 = WINDOWED | dict(global_head_dim=32, vocab_size_per_layer_input=203, final_logit_softcapping=5.0)
DELTA = dict(
    num_hidden_layers=4,
    linear_key_head_dim=16,
    linear_value_head_dim=24,
    linear_num_key_heads=2,
    linear_num_value_heads=4,
    head_dim=32,
)

# A name, to a model_type and its settings.
CASES = {
    "llama": ("llama", SMALL | dict(hidden_size=96, rope_parameters=LLAMA3, tie_word_embeddings=True)),
    "llama_with_biases": ("llama", EVEN | dict(head_dim=128, attention_bias=True, mlp_bias=True)),
    "mistral": ("mistral", SMALL | dict(sliding_window=None)),
    "mistral_with_window": ("mistral", EVEN | dict(sliding_window=33)),
    "qwen2": ("qwen2", SMALL | dict(hidden_size=144, rope_parameters=YARN)),
    "qwen2_with_window": ("qwen2", SMALL | dict(use_sliding_window=True, sliding_window=9, max_window_layers=1)),
    "qwen3": ("qwen3", EVEN),
    "qwen3_moe": (
        "qwen3_moe",
        EVEN | dict(num_experts=7, num_experts_per_tok=3, moe_intermediate_size=96, norm_topk_prob=True),
    ),
    "qwen3_moe_with_dense_layer": (
        "qwen3_moe",
        SMALL | dict(num_experts=5, num_experts_per_tok=2, moe_intermediate_size=44, mlp_only_layers=[0]),
    ),
    "phi3": ("phi3", SMALL | dict(hidden_size=144, original_max_position_embeddings=75, rope_parameters=LONGROPE)),
    "gemma3": (
        "gemma3_text",
        SMALL
        | dict(
            hidden_size=96,
            num_hidden_layers=6,
            sliding_window=20,
            query_pre_attn_scalar=24,
            rope_parameters=GEMMA3_ROPE,
        ),
    ),
    "gemma3_multimodal": ("gemma3", EVEN | WINDOWED | dict(head_dim=256, query_pre_attn_scalar=100)),
    "gemma4": (
        "gemma4_text",
        SMALL | GEMMA4 | dict(num_kv_shared_layers=2, use_double_wide_mlp=True, hidden_size_per_layer_input=16),
    ),
    "gemma4_with_experts": (
        "gemma4_text",
        EVEN
        | GEMMA4
        | dict(
            global_head_dim=512,
            hidden_size_per_layer_input=0,
            attention_k_eq_v=True,
            num_global_key_value_heads=1,
            enable_moe_block=True,
            num_experts=6,
            top_k_experts=2,
            moe_intermediate_size=64,
        ),
    ),
    "gpt_oss": (
        "gpt_oss",
        EVEN
        | dict(
            intermediate_size=96,
            sliding_window=20,
            num_local_experts=5,
            num_experts_per_tok=2,
            max_position_embeddings=131072,
        ),
    ),
    "qwen3_5": ("qwen3_5_text", SMALL | DELTA),
    "gpt2": (
        "gpt2",
        dict(
            vocab_size=203, n_embd=88, n_head=4, n_layer=2, n_positions=100, n_ctx=100, bos_token_id=1, eos_token_id=2
        ),
    ),
}
# GGUF cannot say what sets these apart.
WITHOUT_GGUF = {"mistral_with_window", "qwen2_with_window", "qwen3_moe_with_dense_layer", "gemma3_multimodal"}
VISION = dict(
    hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28, patch_size=14
)


def seeded_model(kind, settings):
    """Its weights are exact in both kinds of half, so that one result serves for all types."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    if kind == "gemma3":
        settings = dict(text_config=settings, vision_config=VISION, mm_tokens_per_image=4)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **settings), attn_implementation="eager")
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if weight.dim() == 1 or name.endswith("bias"):
                weight.add_(0.3 * torch.randn_like(weight))
            else:
                depth = weight.shape[-2 if "c_" in name or (kind == "gpt_oss" and weight.dim() == 3) else -1]
                weight.copy_(
                    torch.randn_like(weight) * depth**-0.5 * (5 if kind == "gpt_oss" and "gate_up" in name else 1)
                )
            if kind == "gemma4_text" and name.endswith(("q_norm.weight", "k_norm.weight")):
                weight.mul_(len(weight) ** -0.25)  # it does not scale its scores, so trained gains are small
            weight.copy_(weight.bfloat16().half())
    return model.eval()


def logits_of(model):
    """After the prompt, and after each further token. Each is a run of its own, as LongRoPE needs."""
    import torch

    with torch.no_grad():
        runs = (model(torch.tensor([TOKENS[:n]]), use_cache=False) for n in range(PROMPT, len(TOKENS) + 1))
        return np.stack([run.logits[0, -1].numpy() for run in runs])


def generated_logits(generator):
    found = []
    for piece in [TOKENS[:PROMPT], *([token] for token in TOKENS[PROMPT:])]:
        generator.append(piece)
        found.append(generator.logits()[0].copy())
    return np.stack(found)


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def error_but_for_flips(found, expected):
    """In halves, a token whose experts score alike may take another. So the two worst positions are left out."""
    return np.sort(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1))[-3]


def _make_all(root):
    jobs = []
    for name, case in CASES.items():
        model = seeded_model(*case)
        model.save_pretrained(root / name / "f32", max_shard_size="300KB")
        np.save(root / name / "logits.npy", logits_of(model))
        model.bfloat16().save_pretrained(root / name / "bf16")
        if name not in WITHOUT_GGUF:
            jobs += [(root / name / "f32", kind, root / name / f"{kind}.gguf") for kind in ("f32", "f16")]
    # The converter counts Gemma's tokens, if it finds their file.
    stubs = [root / name / "f32" / "tokenizer.model" for name in CASES if "gemma" in name]
    for stub in stubs:
        stub.touch()
    llama_cpp_source.convert(*jobs)
    for stub in stubs:
        stub.unlink()


@functools.cache
def checkpoints():
    """A folder with one for each case: logits.npy, the folders f32 and bf16, f32.gguf and f16.gguf."""
    root = llama_cpp_source.SOURCE.with_name("checkpoints")
    stamp = root / f"{zlib.crc32(Path(__file__).read_bytes())}-{version('transformers')}"
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            shutil.rmtree(root, ignore_errors=True)
            _make_all(root)
            stamp.touch()
    return root
