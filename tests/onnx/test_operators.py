"""What ONNX's suite leaves out: old versions, rare attributes and contributed operators. ONNX Runtime is the oracle."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ferrule
from support.onnx_models import Fixed, assert_like_peer, normal, one_node, prepare, run, run_peer
from support.onnx_suite import assert_agrees

MS = "com.microsoft."
rng = np.random.default_rng(0)


def x(*shape: int) -> np.ndarray:
    return normal(rng, *shape)


def w(*shape: int) -> Fixed:
    return Fixed(x(*shape))


def floats(*values: float) -> Fixed:
    return Fixed(np.array(values, np.float32))


def ids(limit: int, *shape: int) -> np.ndarray:
    return rng.integers(0, limit, shape, np.int32)


def case(name: str, operands: list, outputs=1, **attributes):
    return pytest.param(*one_node(name, operands, outputs, **attributes), id=name)


BOXES = np.array([[0, 1.2, 0.4, 7.5, 6], [1, -3, 2, 4, 20], [0, 5, 5, 5, 5]], np.float32)
FLOAT_CASES = [
    case("Affine", [x(5)], opset=8, alpha=2.0, beta=0.5),
    case("ImageScaler", [x(1, 2, 3, 3)], opset=8, scale=0.5, bias=[1.0, -2.0]),
    case("Clip", [x(5)], opset=10, min=-0.5),
    case("Softmax", [x(2, 3, 4)], opset=11, axis=1),
    case("Hardmax", [x(2, 3, 4)], opset=11),
    case("Pad", [x(2, 3)], opset=10, pads=[1, -1, 0, 2], value=3.0),
    case("Slice", [x(4, 5)], opset=9, starts=[-3, 1], ends=[100, -1]),
    case("Split", [x(2, 5)], 2, opset=11, axis=-1, split=[1, 4]),
    case("Squeeze", [x(1, 3, 1)], opset=11),
    case("TopK", [x(3, 6)], 2, opset=9, k=2),
    case("ReduceSum", [x(2, 3, 4)], opset=11, axes=[0, -1], keepdims=0),
    case("Dropout", [x(4)], opset=7, ratio=0.3),
    case("Upsample", [x(1, 2, 3, 4)], opset=7, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    case("Upsample", [x(1, 2, 3, 4), floats(1, 1, 2, 3)], opset=9),
    case("Resize", [x(1, 1, 10, 9), floats(1, 1, 0.7, 1 / 3)], opset=10, mode="linear"),
    case("Resize", [x(1, 1, 10, 9), floats(1, 1, 0.7, 0.4)], opset=10),
    case("Resize", [x(1, 2, 5, 4), floats(), floats(), np.array([1, 2, 7, 3])], opset=11, mode="cubic"),
    case("Resize", [ids(256, 1, 1, 4, 4).astype(np.uint8), None, floats(1, 1, 2, 2)]),
    case("ConvTranspose", [x(1, 4, 5), w(4, 3, 3), w(6)], group=2, strides=[2], dilations=[2], output_padding=[1]),
    case("ConvTranspose", [x(1, 2, 3, 3), w(2, 1, 3, 3)], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("Conv", [x(1, 2, 7, 6), w(3, 2, 2, 3)], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("GlobalLpPool", [x(1, 2, 3, 4)], p=3),
    case("MaxRoiPool", [x(2, 3, 9, 9), BOXES], pooled_shape=[2, 3], spatial_scale=0.8),
    case("RoiAlign", [x(2, 3, 9, 9), BOXES[:, 1:], np.array([0, 1, 0])], output_height=2, output_width=3),
    case("RoiAlign", [x(2, 3, 9, 9), BOXES[:, 1:], np.array([0, 1, 0])], opset=10, mode="max", sampling_ratio=2),
    case("Det", [x(2, 5, 5)]),
    case("DFT", [x(2, 7, 3, 2), Fixed(10)], opset=17, inverse=1),
    case("STFT", [x(2, 50, 1), Fixed(7), w(12)], opset=17),
    case("Unique", [ids(3, 20, 2).astype(np.int64)], 4, axis=0, sorted=0),
    case(
        "NonMaxSuppression", [abs(x(2, 40, 4)), x(2, 3, 40), Fixed([9]), floats(0.2), floats(-0.5)], center_point_box=1
    ),
    *(
        case("GridSample", [x(2, 3, 4, 5), x(2, 6, 3, 2) * 1.5], mode=mode, padding_mode=edge, align_corners=corners)
        for mode in ("linear", "nearest", "cubic")
        for edge in ("zeros", "border", "reflection")
        for corners in (0, 1)
    ),
    case(
        "StringNormalizer",
        [np.array(["Ünï", "The", "ÉCOLE"], object)],
        case_change_action="LOWER",
        stopwords=["the"],
        locale="C.UTF-8",
    ),
    case("StringSplit", [np.array(["  a  b c ", "", "x"], object)], 2, maxsplit=1),
    case(
        "TfIdfVectorizer",
        [np.array([list("abcabdab"), list("ccabcxbc")], object)],
        pool_strings=list("ab" + "abbcac" + "abc"),
        ngram_counts=[0, 2, 8],
        ngram_indexes=[1, 0, 2, 5, 4, 3],
        weights=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0],
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
    ),
    case(MS + "BiasGelu", [x(2, 8), w(8)]),
    case(MS + "FastGelu", [x(2, 8), w(8)]),
    case(MS + "Gelu", [x(2, 8)]),
    case(MS + "QuickGelu", [x(2, 8)]),
    case(MS + "ScaledSiLU", [x(2, 8)], alpha=0.7),
    case(MS + "ScaledSiLU", [x(2, 8), x()]),
    case(MS + "CDist", [x(3, 4), w(5, 4)], metric="euclidean"),
    case(MS + "SkipLayerNormalization", [x(2, 3, 8), x(1, 3, 8), w(8), w(8), w(8)], [1, 0, 0, 1]),
    case(MS + "SkipSimplifiedLayerNormalization", [x(2, 3, 8), x(2, 3, 8), w(8), w(8)], [1, 0, 0, 1], epsilon=0.1),
    case(
        MS + "EmbedLayerNormalization",
        [ids(9, 2, 3), ids(2, 2, 3), w(9, 8), w(5, 8), w(2, 8), w(8), w(8), np.tri(2, 3, 1, np.int32)],
        3,
    ),
    case(MS + "FusedConv", [x(1, 2, 5, 5), w(3, 2, 3, 3), w(3), x(1, 3, 3, 3)], activation="Relu"),
    case(MS + "FusedConv", [x(1, 2, 5), w(3, 2, 3)], activation="Clip", activation_params=[-1.0, 0.5]),
    case(MS + "FusedConv", [x(1, 2, 5), w(3, 2, 3)], activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case(MS + "FusedGemm", [x(2, 4), w(3, 4), w(3)], transB=1, activation="LeakyRelu", activation_alpha=0.2),
    case(MS + "FusedMatMul", [x(2, 4, 3), x(2, 5, 4)], transA=1, transB=1, alpha=0.5),
    case(MS + "FusedMatMul", [x(3, 2, 4), x(4, 2, 5)], transBatchA=1, transBatchB=1),
]


@pytest.mark.parametrize(("model", "feed"), FLOAT_CASES)
def test_operator(device, model, feed):
    assert_like_peer(device, model, feed)


def gelu(values: np.ndarray, approximate: str = "none") -> np.ndarray:
    return run_peer(*one_node("Gelu", [values], approximate=approximate))[0]


def test_operators_that_the_peer_has_only_on_gpus(device):
    a, bias, weights = x(2, 3, 8), x(8), x(8, 8)
    image, skip, filters = x(2, 3, 3, 8), x(2, 8), x(4, 2, 2, 8)
    summed = image + skip[:, None, None] + bias
    normed = run_peer(*one_node("GroupNormalization", [summed.transpose(0, 3, 1, 2), *weights[:2]], num_groups=2))[0]
    normed = normed.transpose(0, 2, 3, 1)
    convolved = run_peer(*one_node("Conv", [image.transpose(0, 3, 1, 2), filters.transpose(0, 3, 1, 2)]))[0]
    for (model, feed), expected in [
        (one_node(MS + "BiasAdd", [a, bias, a]), a + bias + a),
        (one_node(MS + "BiasSplitGelu", [a, bias]), (a + bias)[..., :4] * gelu((a + bias)[..., 4:])),
        (one_node(MS + "GemmFastGelu", [a, weights, bias]), gelu(a @ weights + bias, "tanh")),
        (one_node(MS + "GroupNorm", [summed, *weights[:2]], groups=2, activation=1), normed / (1 + np.exp(-normed))),
        (one_node(MS + "SkipGroupNorm", [image, *weights[:2], skip, bias], groups=2, activation=0), normed),
        (one_node(MS + "NhwcConv", [image, filters]), convolved.transpose(0, 2, 3, 1)),
    ]:
        assert_agrees(run(model, feed, device)[0], expected, 1e-4, 2e-5)


def test_deformable_convolution_in_groups(device):
    operands = [x(2, 4, 5, 6), w(6, 2, 2, 3), x(2, 24, 3, 4), w(6), x(2, 12, 3, 4)]
    model, feed = one_node("DeformConv", operands, group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 0, 0])
    assert_agrees(run(model, feed, device), ReferenceEvaluator(model).run(None, feed), 1e-4, 2e-5)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}),
        ("GRU", {"clip": 0.7, "linear_before_reset": 1}),
        ("LSTM", {}),
        ("LSTM", {"clip": 0.7}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["Sigmoid", "Relu", "Softsign"]}),
    ],
    ids=str,
)
def test_recurrent_layers(device, cell, attributes, direction):
    ways, gates, states = (
        1 + (direction == "bidirectional"),
        {"RNN": 4, "GRU": 12, "LSTM": 16}[cell],
        1 + (cell == "LSTM"),
    )
    operands = [x(5, 3, 2), w(ways, gates, 2), w(ways, gates, 4), w(ways, 2 * gates), np.array([5, 2, 1], np.int32)]
    operands += [x(ways, 3, 4) for _ in range(states)] + ([w(ways, 12)] if cell == "LSTM" and attributes else [])
    each_way = {name: value * ways if isinstance(value, list) else value for name, value in attributes.items()}
    assert_like_peer(device, *one_node(cell, operands, 1 + states, hidden_size=4, direction=direction, **each_way))


def test_random_numbers_have_their_distributions(device):
    count = 20000
    uniform = run(*one_node("RandomUniform", [], shape=[count], low=2.0, high=4.0), device)[0]
    assert uniform.min() >= 2 and uniform.max() <= 4 and abs(uniform.mean() - 3) < 0.03
    gaussian = run(*one_node("RandomNormalLike", [x(2, count)], mean=1.0, scale=2.0), device)[0]
    assert abs(gaussian.mean() - 1) < 0.07 and abs(gaussian.std() - 2) < 0.05
    assert abs(np.mean(abs(gaussian - 1) < 2) - 0.6827) < 0.02 and abs(np.corrcoef(gaussian)[0, 1]) < 0.05
    coins = run(*one_node("Bernoulli", [np.full(count, 0.2, np.float32)]), device)[0]
    assert set(coins) == {0, 1} and abs(coins.mean() - 0.2) < 0.02
    chances = np.array([0.1, 0.6, 0.3], np.float32)
    draws = run(*one_node("Multinomial", [np.log(chances[None]) + 5], sample_size=count), device)[0]
    np.testing.assert_allclose(np.bincount(draws[0]) / count, chances, atol=0.025)


def test_only_a_seed_repeats_random_numbers():
    plan = prepare(one_node("RandomUniform", [], shape=[8])[0])
    assert not np.array_equal(plan.run({})["y0"], plan.run({})["y0"])
    seeded = run(*one_node("RandomUniform", [], shape=[1000], seed=7.0))[0]
    np.testing.assert_allclose(seeded, np.random.RandomState(7).uniform(size=1000), atol=1e-7)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
@pytest.mark.parametrize("index", [3, -4, -(2**63)])
def test_an_index_out_of_range_is_named(op, index):
    with pytest.raises(ferrule.InputError, match=f"index {index} is out of range"):
        run(*one_node(op, [x(2, 3), np.int64([[0, -3], [2, index]])], axis=1))
