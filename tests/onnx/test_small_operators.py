"""Retired operators and ONNX Runtime's small ones, against ONNX Runtime."""

import numpy as np
import pytest

import ferrule
from support.onnx_models import Fixed, assert_like_peer, normal, one_node, run

rng = np.random.default_rng(0)
IMAGE, CUBE = normal(rng, 2, 3, 6, 7), normal(rng, 3, 4, 4)
BOXES = np.array([[0, 0, 1, 1], [0.1, 0.8, 0.7, 0.15], [-0.2, 0.3, 0.6, 1.3]], np.float32)
TOKENS = np.array([[1, 2, 3, 1, 2, 0, 1, 2], [4, 4, 4, 4, 0, 3, 2, 4]])
TEXTS = np.array(["The cat, the  hat;a b", "", "naïve 猫 x_1\nend.", ";;", "aab ab"], object)


def i32(*numbers: object) -> np.ndarray:
    return np.array(numbers, np.int32)


def contributed(name: str, *operands: object, outputs: int = 1, **attributes: object) -> object:
    return pytest.param(*one_node("com.microsoft." + name, operands, outputs, **attributes), id=name)


def retired(name: str, *operands: object, **attributes: object) -> object:
    return pytest.param(*one_node(name, operands, opset=9, **attributes), id=name)


def crop(mode: str, *size: int) -> object:
    return contributed("CropAndResize", IMAGE, BOXES, i32(1, 0, 1), i32(*size), mode=mode, extrapolation_value=9.0)


def tokenizer(texts: np.ndarray = TEXTS, mark: int = 0, mincharnum: int = 1, **how: object) -> object:
    return contributed("Tokenizer", texts, mark=mark, mincharnum=mincharnum, pad_value="#", **how)


CASES = [
    retired("Crop", IMAGE, border=[1, 2, 3, 0]),
    retired("Crop", IMAGE, border=[1, 2, 0, 0], scale=[3, 4]),
    retired("DynamicSlice", IMAGE, np.array([1, -5]), np.array([99, -1]), np.array([1, 3])),
    retired("ParametricSoftplus", IMAGE * 40, alpha=0.5, beta=3.0),
    retired("Scale", IMAGE, scale=-1.5),
    retired("ScaledTanh", IMAGE, alpha=1.7, beta=0.6),
    contributed(
        "ConvTransposeWithDynamicPads",
        *(IMAGE, Fixed(normal(rng, 3, 2, 3, 3)), np.array([1, 0, 2, 1]), Fixed(normal(rng, 2))),
        strides=[2, 2],
        output_padding=[1, 0],
    ),
    *(crop(mode, *size) for mode in ("bilinear", "nearest") for size in [(4, 8), (1, 4)]),
    contributed("ExpandDims", CUBE, np.int32(-2)),
    contributed("GatherND", CUBE, i32([2, 1], [0, 3])),
    contributed("Inverse", CUBE + 3 * np.eye(4, dtype=np.float32)[::-1]),
    contributed("Inverse", CUBE[0].astype(np.float64)),
    *(contributed("MurmurHash3", x, seed=7) for x in (TEXTS, TOKENS, TOKENS.astype(np.int32), CUBE)),
    contributed("MurmurHash3", TEXTS, positive=0),
    *(contributed("NGramRepeatBlock", TOKENS, normal(rng, 2, 5), ngram_size=size) for size in (1, 2, 3, 9, 12)),
    contributed("Pad", CUBE, np.array([0, 1, 2, 1, 0, -1]), np.array([5], np.float32)),
    contributed("Pad", CUBE, np.array([0, 1, 2, 1, 0, 1]), mode="reflect"),
    contributed("Range", np.int32(2), np.int32(7)),
    contributed("Range", np.float32(2), np.float32(-1), np.float32(-0.5)),
    contributed("Trilu", CUBE, np.int64(1), upper=0),
    contributed("UnfoldTensor", IMAGE, dim=2, size=3, step=2),
    contributed("Unique", np.array([2, 1, 1, 3, 4, 3], np.float32), outputs=3),
    contributed(
        "WordConvEmbedding",
        i32([1, 2, 3, 4, 5], [3, 0, 0, 0, 0], [5, 1, 2, 0, 0]),
        *(Fixed(normal(rng, *shape)) for shape in [(4, 1, 2, 3), (4,), (6, 3)]),
    ),
    *(tokenizer(tokenexp=pattern) for pattern in (r"[a-zA-Z0-9_]+", r"\b\w\w+\b", "a|ab|aab", r"^.|.$", ".", r"\S+")),
    tokenizer(tokenexp=r"[^ ,]+", mincharnum=3, mark=1),
    tokenizer(TEXTS[:4].reshape(2, 2), separators=[" ", "[,;]+", r"\."], mark=1),
    tokenizer(separators=["ab", "^a", " "], mincharnum=2),
    tokenizer(separators=[""], mark=1),
    *(tokenizer(tokenexp="z", mark=mark) for mark in (0, 1)),
]


@pytest.mark.parametrize(("model", "feed"), CASES)
def test_operator(device, model, feed):
    assert_like_peer(device, model, feed)


def test_constant_fill():
    """ONNX Runtime has dropped it."""
    model, feed = one_node("ConstantFill", [np.array([2, 3])], opset=6, input_as_shape=1, extra_shape=[4], value=1.5)
    np.testing.assert_array_equal(run(model, feed)[0], np.full((2, 3, 4), 1.5, np.float32), strict=True)


def test_the_tokenizer_names_a_string_that_is_not_utf8():
    model, _ = tokenizer(TEXTS[:2], tokenexp=r"\w+").values
    with pytest.raises(ferrule.InputError, match="string 1 is not UTF-8"):
        run(model, {"x0": np.array([b"fine", b"\xff"], object)})
