"""Writes a GGUF file with the shape of a published model and seeded weights, a tensor at a time.

Its vocabulary and chat template are made up.

python _seeded_gguf.py SHAPE {Q4_0,Q4_K_M,Q8_0,BF16} OUT.gguf
"""

import itertools
import string
import sys
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


class Shape(NamedTuple):
    family: str
    layers: int
    width: int
    heads: int
    key_heads: int
    head_size: int
    hidden: int
    vocabulary: int
    experts: int = 0


SHAPES = {
    "tiny": Shape("llama", 2, 256, 4, 2, 64, 256, 1024),  # so that a run's time is the host's own
    "1b": Shape("llama", 16, 2048, 32, 8, 64, 8192, 128256),
    "8b": Shape("llama", 32, 4096, 32, 8, 128, 14336, 128256),
    "30b-a3b": Shape("qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, experts=128),
}
CHOSEN_EXPERTS = 8
# A prime, so that no two rows agree.
POOL_BLOCKS = 100_003
# The bytes at which a block has halves, and each one's size beside the first.
HALVES = {Type.Q4_K: {0: 1.0, 2: 7.5}, Type.Q6_K: {208: 1.0}}
MARKS = ("<|im_start|>", "<|im_end|>")
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """Byte-level BPE: the bytes, then each short run of letters with and without a space before it, then the marks."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = itertools.count(0x100)
    singles = [chr(byte if byte in printable else next(others)) for byte in range(256)]
    words = (
        first + "".join(rest)
        for length in itertools.count(1)
        for first in (singles[ord(" ")], *string.ascii_lowercase)
        for rest in itertools.product(string.ascii_lowercase, repeat=length)
    )
    merged = list(itertools.islice(words, size - len(singles) - len(MARKS)))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*singles, *merged, *MARKS])
    writer.add_token_types([gguf.TokenType.NORMAL] * (size - len(MARKS)) + [gguf.TokenType.CONTROL] * len(MARKS))
    writer.add_token_merges([f"{word[:-1]} {word[-1]}" for word in merged])
    writer.add_eos_token_id(size - 1)
    writer.add_chat_template(TEMPLATE)


def block_pool(kind: gguf.GGMLQuantizationType, depth: int, rng: np.random.Generator) -> np.ndarray:
    """Blocks whose values have a spread of about depth ** -0.5."""
    if kind == Type.BF16:
        return gguf.quantize(rng.normal(0, depth**-0.5, (POOL_BLOCKS, 1)).astype(np.float32), kind)
    blocks = rng.integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)

    def scale(factors: np.ndarray) -> None:
        for at, share in HALVES.get(kind, {0: 1.0}).items():
            blocks[:, at : at + 2] = (share * factors).astype(np.float16)[:, None].view(np.uint8)

    scale(np.ones(POOL_BLOCKS))
    spread = np.sqrt(np.mean(gguf.dequantize(blocks[:256], kind) ** 2))
    scale(rng.uniform(0.5, 1.5, POOL_BLOCKS) * rng.choice([-1, 1], POOL_BLOCKS) / (spread * depth**0.5))
    return blocks


def tensors_of(s: Shape, mix: str) -> dict[str, tuple[gguf.GGMLQuantizationType, tuple[int, ...]]]:
    usual = Type.Q4_K if mix == "Q4_K_M" else Type[mix]
    finer = Type.Q6_K if mix == "Q4_K_M" else usual
    tensors = {
        "token_embd": (usual, (s.vocabulary, s.width)),
        "output": (finer, (s.vocabulary, s.width)),
        "output_norm": (Type.F32, (s.width,)),
    }
    stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
    for i in range(s.layers):
        some = finer if i < s.layers // 8 or i >= 7 * s.layers // 8 or (i - s.layers // 8) % 3 == 2 else usual
        layer = {
            "attn_norm": (Type.F32, (s.width,)),
            "attn_q": (usual, (s.heads * s.head_size, s.width)),
            "attn_k": (usual, (s.key_heads * s.head_size, s.width)),
            "attn_v": (some, (s.key_heads * s.head_size, s.width)),
            "attn_output": (usual, (s.width, s.heads * s.head_size)),
            "ffn_norm": (Type.F32, (s.width,)),
            f"ffn_gate{suffix}": (usual, (*stack, s.hidden, s.width)),
            f"ffn_up{suffix}": (usual, (*stack, s.hidden, s.width)),
            f"ffn_down{suffix}": (some, (*stack, s.width, s.hidden)),
        }
        if s.experts:
            layer |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (Type.F32, (s.head_size,)))
            layer["ffn_gate_inp"] = (Type.F32, (s.experts, s.width))
        tensors |= {f"blk.{i}.{name}": tensor for name, tensor in layer.items()}
    return tensors


def write(path: Path, s: Shape, mix: str) -> Path:
    writer, rng, tensors = gguf.GGUFWriter(path, s.family), np.random.default_rng(0), tensors_of(s, mix)
    counts = {
        "context_length": 8192,
        "block_count": s.layers,
        "embedding_length": s.width,
        "feed_forward_length": s.hidden,
        "vocab_size": s.vocabulary,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.key_heads,
        "attention.key_length": s.head_size,
        "attention.value_length": s.head_size,
    }
    if s.experts:
        counts |= {
            "expert_count": s.experts,
            "expert_used_count": CHOSEN_EXPERTS,
            "expert_feed_forward_length": s.hidden,
        }
    for key, count in counts.items():
        writer.add_uint32(f"{s.family}.{key}", count)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(5e5)
    add_vocabulary(writer, s.vocabulary)
    for name, (kind, shape) in tensors.items():
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(f"{name}.weight", stored, np.dtype(np.uint8), int(np.prod(stored)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    pools: dict[object, np.ndarray] = {}
    for kind, shape in tensors.values():
        if kind == Type.F32:
            floats = rng.uniform(0.5, 1.5, shape) if len(shape) == 1 else rng.normal(0, shape[1] ** -0.5, shape)
            writer.write_tensor_data(floats.astype(np.float32))
            continue
        count = int(np.prod(shape)) // gguf.GGML_QUANT_SIZES[kind][0]
        if (kind, shape) not in pools:
            pools[kind, shape] = np.tile(block_pool(kind, shape[-1], rng), (count // POOL_BLOCKS + 2, 1))
        writer.write_tensor_data(pools[kind, shape][rng.integers(POOL_BLOCKS) :][:count])
    writer.close()
    return path


if __name__ == "__main__":
    write(Path(sys.argv[3]), SHAPES[sys.argv[1]], sys.argv[2])
