"""Attention, rotary embedding and block-quantised weights, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from support.onnx_models import Fixed, assert_like_peer, normal, one_node, run, run_peer

HEADS, KEY_HEADS, SIZE = 4, 2, 32


def rotary_tables(pairs: int) -> list[Fixed]:
    angles = np.outer(np.arange(32), 100.0 ** -(np.arange(pairs) / pairs)).astype(np.float32)
    return [Fixed(np.cos(angles)), Fixed(np.sin(angles))]


def grouped(rng, fresh, held, room, *, packed=False, pairs=0, extra=(), **attributes):
    """`held` is how many keys each batch item has afterwards, and `room` is the length of the past."""
    batch = len(held)
    qkv = [normal(rng, batch, fresh, heads * SIZE) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
    past = [None if room is None else normal(rng, batch, KEY_HEADS, room, SIZE) for _ in range(2)]
    for item, length in enumerate(held):
        for cache in past if room else ():
            cache[item, :, max(length - fresh, 0) :] = 0
    operands = [np.concatenate(qkv, 2), None, None] if packed else qkv
    operands += [
        *past,
        np.array(held, np.int32) - 1,
        np.int32(max(held)),
        *(rotary_tables(pairs) if pairs else [None] * 2),
    ]
    attributes |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": int(pairs > 0)}
    return one_node("com.microsoft.GroupQueryAttention", [*operands, *extra], 3, **attributes)


@pytest.mark.parametrize(
    ("fresh", "held", "room"),
    [(5, [5, 5], 0), (5, [5], None), (1, [7, 7], 6), (3, [9], 6), (1, [4, 7], 6), (1, [4, 7], 12)],
    ids=["prompt", "no past", "step", "chunk", "ragged step", "roomy cache"],
)
@pytest.mark.parametrize(
    "settings",
    [
        {"pairs": 16},
        {"pairs": 8, "rotary_interleaved": 1, "packed": True},
        {"local_window_size": 3, "softcap": 2.0, "scale": 0.3},
        {"smooth_softmax": 1},
    ],
    ids=str,
)
def test_group_query_attention(device, rng, fresh, held, room, settings):
    assert_like_peer(device, *grouped(rng, fresh, held, room, **settings))


def test_group_query_attention_with_positions_a_bias_and_sinks(device, rng):
    extra = [np.array([[3], [11]]), normal(rng, 2, 1, 1, 7), normal(rng, HEADS)]
    assert_like_peer(device, *grouped(rng, 1, [7, 7], 6, pairs=16, extra=extra, local_window_size=4))


def test_a_prompt_padded_on_the_right(device, rng):
    model, feed = grouped(rng, 5, [5, 3], 0, pairs=16)
    found, expected = run(model, feed, device)[0], run_peer(model, feed)[0]
    np.testing.assert_allclose(found[0], expected[0], atol=2e-5)
    np.testing.assert_allclose(found[1, :3], expected[1, :3], atol=2e-5)


MASKS = {
    "none": lambda keys: None,
    "ends": lambda keys: np.array([keys, 2], np.int32),
    "keys": lambda keys: (np.arange(keys) % [[3], [2]] == 0).astype(np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("keys", "past", "causal"), [(3, 0, 1), (6, 0, 0), (3, 2, 1)])
def test_multi_head_attention(device, rng, mask, keys, past, causal):
    operands = [normal(rng, 2, length, 16) for length in (3, keys, keys)]
    operands += [Fixed(normal(rng, 48)), MASKS[mask](keys + past), normal(rng, 1, 2, 3, keys + past)]
    operands += [normal(rng, 2, 2, past, 8) for _ in range(2) if past]
    attributes = {"num_heads": 2, "unidirectional": causal}
    assert_like_peer(device, *one_node("com.microsoft.MultiHeadAttention", operands, 3 if past else 1, **attributes))


def test_multi_head_attention_to_cached_keys(device, rng):
    operands = [normal(rng, 2, 3, 16), normal(rng, 2, 2, 5, 8), normal(rng, 2, 2, 5, 8), Fixed(normal(rng, 48))]
    assert_like_peer(device, *one_node("com.microsoft.MultiHeadAttention", operands, num_heads=2))


@pytest.mark.parametrize("mask", [*MASKS, "ranges"])
@pytest.mark.parametrize("past", [0, 2])
def test_attention_with_its_projection(device, rng, mask, past):
    masked = (
        np.array([4, 3, 0, 0], np.int32) + np.array([past, 0, 0, int(not past)], np.int32)
        if mask == "ranges"
        else MASKS[mask](4 + past)
    )
    operands = [normal(rng, 2, 4, 6), Fixed(normal(rng, 6, 48) / 3), Fixed(normal(rng, 48)), masked]
    operands += [normal(rng, 2, 2, 2, past, 8)] if past else []
    attributes = {"unidirectional": 1} if past else {"qkv_hidden_sizes": [12, 12, 24]}
    assert_like_peer(
        device, *one_node("com.microsoft.Attention", operands, 2 if past else 1, num_heads=2, **attributes)
    )


def test_quantised_attention(device, rng):
    codes = [rng.integers(0, 256, (2, 4, 8), np.uint8), Fixed(rng.integers(-64, 64, (8, 24), np.int8))]
    scales = [np.float32(0.01), Fixed(np.full(24, 0.01, np.float32))]
    operands = [*codes, Fixed(normal(rng, 24)), *scales, MASKS["keys"](4), np.uint8(120), Fixed(np.zeros(24, np.int8))]
    assert_like_peer(device, *one_node("com.microsoft.QAttention", operands, num_heads=2))


def test_a_softcap_leaves_masked_keys_hidden(device, rng):
    operands = [normal(rng, 1, 2, 3, 8), normal(rng, 1, 2, 5, 8), normal(rng, 1, 2, 5, 8), np.tri(3, 5, 1, bool)]
    assert_like_peer(device, *one_node("Attention", operands, opset=23, softcap=1.5))


@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "attributes"),
    [
        ((2, 3, 16), [5], 4, {}),
        ((2, 2, 3, 8), [[0, 1, 2], [7, 3, 1]], 4, {"interleaved": 1}),
        ((2, 3, 16), [[0, 1, 2], [7, 3, 1]], 2, {"num_heads": 2, "rotary_embedding_dim": 4}),
    ],
)
def test_rotary_embedding(device, rng, shape, positions, pairs, attributes):
    operands = [normal(rng, *shape), np.array(positions), *rotary_tables(pairs)]
    assert_like_peer(device, *one_node("com.microsoft.RotaryEmbedding", operands, **attributes))


def blocks(rng, rows, columns, bits, size, zeros):
    count = -(-columns // size)
    codes, scales = rng.integers(0, 256, (rows, count, size * bits // 8), np.uint8), normal(rng, rows, count) / 2**bits
    packed = rng.integers(0, 256, (rows, -(-count * bits // 8)), np.uint8)
    given = {"none": None, "packed": packed, "floats": normal(rng, rows, count) + 2 ** (bits - 1)}[zeros]
    return Fixed(codes), Fixed(scales), None if given is None else Fixed(given)


@pytest.mark.parametrize(("columns", "size"), [(96, 32), (40, 16), (256, 128), (100, 256)])
@pytest.mark.parametrize(("bits", "zeros"), [(4, "none"), (4, "packed"), (4, "floats"), (8, "packed"), (2, "none")])
def test_matmul_n_bits(device, rng, columns, size, bits, zeros):
    operands = [normal(rng, 2, 3, columns), *blocks(rng, 10, columns, bits, size, zeros), None, Fixed(normal(rng, 10))]
    layout = {"K": columns, "N": 10, "bits": bits, "block_size": size}
    model, feed = one_node("com.microsoft.MatMulNBits", operands, accuracy_level=1, **layout)
    expected = run_peer(model, feed)[0]
    for level, limit in ((0, 1e-5), (4, 2e-2)):
        found = run(*one_node("com.microsoft.MatMulNBits", operands, accuracy_level=level, **layout), device)[0]
        assert np.linalg.norm(found - expected) <= limit * np.linalg.norm(expected)


def test_matmul_n_bits_with_reordered_groups(device, rng):
    groups = Fixed(rng.permutation(np.arange(64, dtype=np.int32) // 16))
    operands = [normal(rng, 3, 64), *blocks(rng, 8, 64, 4, 16, "none"), groups]
    assert_like_peer(device, *one_node("com.microsoft.MatMulNBits", operands, K=64, N=8, block_size=16))


@pytest.mark.parametrize("zeros", ["none", "packed"])
def test_gather_block_quantized(device, rng, zeros):
    codes, scales, offsets = blocks(rng, 10, 64, 4, 16, zeros)
    operands = [Fixed(codes.value.reshape(10, -1)), np.array([[9, 0, 4]]), scales, offsets]
    assert_like_peer(device, *one_node("com.microsoft.GatherBlockQuantized", operands, block_size=16))


def test_gather_of_4_bit_elements(device, rng):
    codes, zeros = (Fixed(rng.integers(-8, 8, (10, width)).astype(ml_dtypes.int4)) for width in (32, 2))
    operands = [codes, np.array([9, 0, 4]), Fixed(normal(rng, 10, 2)), zeros]
    assert_like_peer(device, *one_node("com.microsoft.GatherBlockQuantized", operands, block_size=16))


def test_a_quantised_cache_is_refused(rng):
    with pytest.raises(ferrule.UnsupportedError, match="quantised"):
        run(*grouped(rng, 1, [7], 6, extra=[None, None, None, np.ones(1, np.float32)]))
