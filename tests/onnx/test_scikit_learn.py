"""scikit-learn's models as skl2onnx converts them, against ONNX Runtime."""

import numpy as np
import pytest

from support.onnx_models import assert_like_peer, normal, one_node

skl2onnx = pytest.importorskip("skl2onnx")
from sklearn import linear_model, naive_bayes, pipeline, svm  # noqa: E402
from sklearn.feature_extraction import FeatureHasher, text  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

CORPUS = np.array(
    ["The quick brown fox.", "A lazy dog sleeps, the fox runs", "Dogs and foxes: 2 kinds", "the the END", "Über café"],
    object,
)
UNSEEN = np.array(["the brown dog runs the fox", "", "nothing known", "Café END, the quick"], object)


@pytest.mark.parametrize(("classes", "kernel"), [(2, "rbf"), (3, "linear"), (4, "poly"), (7, "rbf")])
@pytest.mark.parametrize("kind", [svm.SVC, svm.NuSVC])
def test_svc_probabilities(device, rng, kind, classes, kernel):
    labels = np.arange(20 * classes) % classes
    x = normal(rng, len(labels), 5) + 1.5 * normal(rng, classes, 5)[labels]
    fitted = kind(kernel=kernel, probability=True, random_state=0).fit(x, labels)
    model = skl2onnx.to_onnx(fitted, x[:1], options={"zipmap": classes == 3})
    assert_like_peer(device, model, {"X": x}, {"X": normal(rng, 1, 5)})


def test_svm_without_support_vectors(device, rng):
    attributes = {
        "coefficients": normal(rng, 12).tolist(),
        "rho": [0.5, 0, 0],
        "kernel_params": [0.0] * 3,
        "classlabels_ints": [4, 5, 6],
    }
    assert_like_peer(device, *one_node("ai.onnx.ml.SVMClassifier", [normal(rng, 9, 4)], 2, **attributes))


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (text.CountVectorizer(), {}),
        (text.CountVectorizer(binary=True, lowercase=False, ngram_range=(2, 3)), {}),
        (text.CountVectorizer(analyzer="char", ngram_range=(1, 2)), {}),
        (text.TfidfVectorizer(ngram_range=(1, 2), stop_words=["the", "and"]), {}),
        (text.TfidfVectorizer(sublinear_tf=True, norm="l1"), {"tokenexp": r"\b\w\w+\b"}),
        (text.TfidfVectorizer(), {"separators": [" ", "[.,:]"]}),
    ],
)
def test_text_vectorizers(device, vectorizer, options):
    steps = pipeline.make_pipeline(
        vectorizer, naive_bayes.MultinomialNB() if options else linear_model.LogisticRegression()
    )
    steps.fit(CORPUS, [0, 1, 2, 1, 0])
    settings = {type(vectorizer): options | {"locale": "C.UTF-8"}}
    for fitted, shape in [(vectorizer, (-1,)), (steps, (-1, 1))]:
        model = skl2onnx.to_onnx(fitted, CORPUS.astype(str).reshape(shape), options=settings)
        assert_like_peer(device, model, *({"X": texts.reshape(shape)} for texts in (CORPUS, UNSEEN, UNSEEN[:1])))


def test_feature_hasher(device):
    words = np.array([["a", "bb"], ["ccc", "a"], ["eeeee", "dddd"]])
    model = skl2onnx.to_onnx(FeatureHasher(8, input_type="string", dtype=np.float32).fit(words), words)
    assert_like_peer(device, model, {"X": words.astype(object)})
