"""Operators that sort, select or look up, at sizes that reach their quicker paths."""

import numpy as np
import pytest

import ferrule
from support.onnx_models import Fixed, assert_like_peer, one_node, run

rng = np.random.default_rng(0)


def words(count: int) -> np.ndarray:
    """They share long beginnings, and some are the beginnings of others."""
    return np.array(
        ["é" * rng.integers(9) + "".join(rng.choice(["a", "b"], rng.integers(4))) for _ in range(count)], object
    )


@pytest.mark.parametrize("most", [0, 3, 40, 2**62])
@pytest.mark.parametrize("threshold", [[], [0.6]])
def test_suppression_among_crowded_boxes_with_tied_scores(most, threshold):
    corners = rng.random((2, 900, 2), np.float32) * 30
    boxes, scores = np.concatenate([corners + 10, corners], 2), rng.integers(0, 50, (2, 3, 900)).astype(np.float32) / 50
    limits = [Fixed(np.float32([limit])) for limit in [0.3, *threshold]]
    assert_like_peer("cpu", *one_node("NonMaxSuppression", [boxes, scores, Fixed([most]), *limits]))


@pytest.mark.parametrize("count", [0, 1, 50, 3000])
@pytest.mark.parametrize(
    "draw",
    [
        lambda n: rng.integers(-300, 300, n) << 40,
        lambda n: rng.integers(-128, 128, n, np.int8),
        lambda n: rng.integers(0, 2**64, n, np.uint64),
        lambda n: rng.choice(np.float32([-np.inf, -2.5, -1e-45, -0.0, 0, 1e-45, 3, np.inf, np.nan]), n),
        lambda n: rng.integers(-1, 2, (n, 5), np.int32),
        words,
    ],
)
def test_unique_is_numpy_s(count, draw):
    x = draw(count)
    axis = {"axis": 0} if x.ndim > 1 else {}
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True, **axis)
    for found, wanted in zip(run(*one_node("Unique", [x], 4, **axis)), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("shape", [(700,), (300, 3), (3, 300), (5, 1, 7, 20), (4, 0, 2)])
@pytest.mark.parametrize("odds", [0.01, 0.5])
def test_nonzero_is_numpy_s(shape, odds):
    x = np.where(rng.random(shape) < odds, rng.choice([np.nan, -1e-45, 2], shape), rng.choice([0, -0.0], shape))
    for given in (x.astype(np.float32), x != 0, np.where(x != 0, np.iinfo(np.int64).min, 0)):
        np.testing.assert_array_equal(run(*one_node("NonZero", [given]))[0], np.nonzero(given))


def test_labels_of_text():
    keys = sorted(set(words(60)))
    attributes = {"keys_strings": keys, "values_int64s": rng.permutation(len(keys)).tolist()}
    assert_like_peer("cpu", *one_node("ai.onnx.ml.LabelEncoder", [words(5000)], **attributes))


def test_labels_whose_hashes_all_collide():
    inverse = pow(0x9E3779B97F4A7C15, -1, 2**64)
    folded = np.array([i * inverse % 2**64 for i in range(200)], np.uint64)
    keys = (folded ^ folded >> np.uint64(32)).view(np.int64)
    attributes = {"keys_int64s": keys[:150].tolist(), "values_int64s": list(range(150))}
    assert_like_peer("cpu", *one_node("ai.onnx.ml.LabelEncoder", [keys], **attributes))


@pytest.mark.parametrize(("name", "updates"), [("GatherND", []), ("ScatterND", [np.zeros(600, np.float32)])])
def test_a_late_index_out_of_range_is_named(name, updates):
    indices = np.zeros((600, 2), np.int64)
    indices[555, 1] = 7
    with pytest.raises(ferrule.InputError, match="7"):
        run(*one_node(name, [np.zeros((9, 4), np.float32), indices, *updates]))
