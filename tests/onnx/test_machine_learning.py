"""The domain ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ferrule
from support.onnx_models import assert_like_peer, normal, one_node, parsed, run, run_peer
from support.onnx_suite import assert_agrees

rng = np.random.default_rng(0)
X = normal(rng, 70, 4)
GAPPY = np.where(rng.random(X.shape) < 0.2, np.float32("nan"), X.round())
WORDS = np.array([["cat", "ant"], ["eel", "dog"]], object)
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def numbers(count: int) -> list[float]:
    return normal(rng, count).tolist()


def forest(prefix: str, targets: int, probabilities: bool = False, trees: int = 5) -> dict[str, list]:
    """Full trees of three levels. Each leaf votes for every target."""
    nodes = [(tree, node) for tree in range(trees) for node in range(15)]
    votes = [(tree, node, target) for tree, node in nodes if node >= 7 for target in range(targets)]
    weights = rng.random(len(votes)) / trees if probabilities else normal(rng, len(votes))
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [rng.choice(TESTS).item() if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": rng.integers(0, 4, len(nodes)).tolist(),
        "nodes_values": rng.integers(-1, 2, len(nodes)).astype(float).tolist(),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        **{prefix + name: [vote[i] for vote in votes] for i, name in enumerate(["treeids", "nodeids", "ids"])},
        prefix + "weights": weights.tolist(),
    }


def machine(classes: int, kernel: str) -> dict[str, object]:
    sizes = [2, 3, 1, 2][:classes]
    return {
        "vectors_per_class": sizes,
        "support_vectors": numbers(4 * sum(sizes)),
        "coefficients": numbers((classes - 1) * sum(sizes)),
        "rho": numbers(classes * (classes - 1) // 2),
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 2.0],
        "classlabels_ints": [5, 6, 7, 8][:classes],
    }


def case(name: str, operand, outputs: int = 1, **attributes):
    operands = operand if isinstance(operand, list) else [operand]
    return pytest.param(*one_node("ai.onnx.ml." + name, operands, outputs, **attributes), id=name)


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        *(
            case(
                "TreeEnsembleRegressor",
                GAPPY,
                n_targets=2,
                aggregate_function=how,
                base_values=[1.0, 2.0],
                **forest("target_", 2),
            )
            for how in ("SUM", "AVERAGE", "MIN", "MAX")
        ),
        *(
            case(
                "TreeEnsembleClassifier",
                GAPPY,
                2,
                classlabels_strings=list("abc"),
                post_transform=how,
                base_values=numbers(3),
                **forest("class_", 3),
            )
            for how in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
        ),
        case("TreeEnsembleClassifier", X, 2, classlabels_int64s=[3, 8], **forest("class_", 1, True)),
        case("TreeEnsembleClassifier", X, 2, classlabels_int64s=[3, 8], **forest("class_", 1)),
        case(
            "TreeEnsembleClassifier",
            X,
            2,
            classlabels_int64s=[0, 1],
            post_transform="LOGISTIC",
            base_values=[0.4],
            **forest("class_", 1),
        ),
        case("LinearRegressor", X, targets=2, coefficients=numbers(8), intercepts=numbers(2)),
        case(
            "LinearClassifier",
            X,
            2,
            classlabels_strings=list("abc"),
            coefficients=numbers(12),
            intercepts=numbers(3),
            post_transform="SOFTMAX",
        ),
        case(
            "LinearClassifier",
            X,
            2,
            classlabels_ints=[4, 2],
            coefficients=numbers(4),
            intercepts=numbers(1),
            post_transform="LOGISTIC",
        ),
        *(
            case("SVMClassifier", X, 2, **machine(*how))
            for how in [(2, "RBF"), (3, "POLY"), (4, "SIGMOID"), (3, "LINEAR")]
        ),
        case("SVMRegressor", X, coefficients=numbers(4), rho=[0.5], kernel_params=[0.0] * 3),
        case(
            "SVMRegressor",
            X,
            n_supports=3,
            support_vectors=numbers(12),
            coefficients=numbers(3),
            rho=[0.1],
            kernel_type="RBF",
            kernel_params=[0.3, 0.0, 0.0],
            one_class=1,
        ),
        case("Scaler", X, offset=numbers(4), scale=numbers(4)),
        *(case("Normalizer", np.vstack([X, 0 * X[:1]]), norm=norm) for norm in ("MAX", "L1", "L2")),
        case("Imputer", GAPPY, imputed_value_floats=numbers(4), replaced_value_float=float("nan")),
        case("Imputer", np.array([[1, -1]]), imputed_value_int64s=[7], replaced_value_int64=-1),
        case("FeatureVectorizer", [X, X[:, :2]], inputdimensions=[3, 4]),
        case("OneHotEncoder", WORDS, cats_strings=["dog", "cat", "ant"]),
        case("OneHotEncoder", np.array([3.0, 1.0], np.float32), cats_int64s=[1, 2, 3], zeros=0),
        case("CategoryMapper", WORDS, cats_strings=["dog", "cat"], cats_int64s=[4, 9], default_int64=-7),
        case("CategoryMapper", np.array([9, 1]), cats_strings=["dog", "cat"], cats_int64s=[4, 9], default_string="?"),
        case("LabelEncoder", GAPPY, keys_floats=[1.0, -1.0], values_strings=["up", "down"]),
        case("ArrayFeatureExtractor", [X[0], np.array([[3], [0]])]),
        case("ZipMap", X[:3], classlabels_strings=list("dcba")),
        case("ZipMap", X[0], classlabels_int64s=[5, 1, 2, 9]),
    ],
)
def test_operator(device, model, feed):
    assert_like_peer(device, model, feed)


def test_probit(device):
    """By Winitzki's approximation, which ONNX Runtime uses too, but with few digits left near one half."""
    trees = forest("target_", 1, True) | {"n_targets": 1}
    (p,) = run_peer(*one_node("ai.onnx.ml.TreeEnsembleRegressor", [X], **trees))
    x = 2 * p.astype(np.float64) - 1
    v = 2 / (np.pi * 0.147) + np.log1p(-x * x) / 2
    expected = np.sign(x) * np.sqrt(2 * (np.sqrt(v * v - np.log1p(-x * x) / 0.147) - v))
    model, feed = one_node("ai.onnx.ml.TreeEnsembleRegressor", [X], post_transform="PROBIT", **trees)
    np.testing.assert_allclose(run_peer(model, feed)[0], expected, atol=1e-3)
    np.testing.assert_allclose(run(model, feed, device)[0], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "feed"),
    [
        case("TreeEnsembleClassifier", X, 2, classlabels_int64s=[0, 1], **forest("class_", 2, True)),
        case("LinearClassifier", X, 2, classlabels_ints=[4, 2], coefficients=numbers(4), intercepts=numbers(1)),
    ],
)
def test_two_classes_whose_scores_the_peer_does_not_rank(model, feed):
    assert_agrees(run(model, feed), ReferenceEvaluator(model).run(None, feed), atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "node", "value"),
    [
        ("string", 'DictVectorizer <string_vocabulary = ["a", "b", "c"]>', {"c": 1.5, "z": 9.0, "a": 2.0}),
        ("int64", "CastMap", {7: 1.5, 2: 2.0}),
        ("int64", 'CastMap <map_form = "SPARSE", max_map = 5>', {3: 1.5, 1: 2.0}),
    ],
)
def test_a_map_as_the_input(keys, node, value):
    assert_like_peer(
        "cpu", parsed(f"g (map({keys}, float) x) => (float[1, n] y) {{ y = ai.onnx.ml.{node} (x) }}"), {"x": value}
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_truenodeids", 0, "reaches no leaf"),
        ("nodes_truenodeids", 99, "has no node 99"),
        ("nodes_featureids", 4, "tests feature 4"),
        ("target_ids", 1, "target that does not exist"),
    ],
)
def test_a_damaged_tree_is_refused(name, value, message):
    attributes = forest("target_", 1)
    attributes[name] = [value] * len(attributes[name])
    with pytest.raises(ferrule.Error, match=message):
        run(*one_node("ai.onnx.ml.TreeEnsembleRegressor", [GAPPY], **attributes))


def test_an_unknown_category_is_refused_unless_it_may_be_zeros():
    with pytest.raises(ferrule.InputError, match="out of range"):
        run(*one_node("ai.onnx.ml.OneHotEncoder", [WORDS], cats_strings=["cat"], zeros=0))
