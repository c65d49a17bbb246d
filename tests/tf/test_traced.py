"""Small functions that TensorFlow traces, against TensorFlow. Opt-in: it needs tensorflow-cpu."""

import numpy as np
import pytest

import ferrule

tf = pytest.importorskip("tensorflow")

from support import keras_models  # noqa: E402

pytestmark = pytest.mark.full
ROWS = np.float32([[1, 2], [3, 4], [5, 6]])


def column(length):
    return np.arange(length, dtype=np.float32).reshape(1, -1, 1, 1)


def traced(function, x):
    return tf.function(function).get_concrete_function(tf.TensorSpec(x.shape, x.dtype, name="x"))


def run(path, x):
    model = ferrule.load(path)
    (y,) = model.prepare("cpu").run({model.inputs[0].name: x}).values()
    return y


FUNCTIONS = {
    "nearest": (lambda x: tf.compat.v1.image.resize_nearest_neighbor(x, [224, 1]), column(480)),
    "nearest, centred": (lambda x: tf.image.resize(x, [299, 1], "nearest"), column(10)),
    "masked logits": (lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([0], x), np.float32([[1, 2, -np.inf]])),
    "scatter": (lambda x: tf.TensorArray(tf.float32, 3).scatter([2, 0, 1], x).stack(), ROWS),
    "split": (lambda x: tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 2]).read(1), ROWS),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_frozen(name, tmp_path):
    function, x = FUNCTIONS[name]
    keras_models.freeze(traced(function, x), tmp_path / "model.pb")
    np.testing.assert_allclose(run(tmp_path / "model.pb", x), function(tf.constant(x)), rtol=1e-6)


def test_a_seeded_draw_differs_on_each_trip(tmp_path):
    def draws(x):
        drawn = tf.TensorArray(tf.float32, 3)
        for i in tf.range(3):
            drawn = drawn.write(i, tf.random.uniform([], seed=1))
        return drawn.stack() + x

    keras_models.freeze(traced(draws, np.float32(0)), tmp_path / "model.pb")
    assert len(set(run(tmp_path / "model.pb", np.float32(0)))) > 1


def test_an_assertion_beside_an_assignment(tmp_path):
    module = tf.Module()
    module.total = tf.Variable(ROWS)

    def add(x):
        tf.Assert(tf.reduce_all(x < 100), ["too large"])
        return module.total.assign_add(x) + 0

    tf.saved_model.save(module, tmp_path, signatures=traced(add, ROWS))
    np.testing.assert_array_equal(run(tmp_path, ROWS), 2 * ROWS)


def test_tflite_casts_to_complex_and_skips_prints(tmp_path):
    def function(x):
        tf.print(x)
        return tf.math.imag(tf.signal.rfft(x) + tf.cast(x[:5], tf.complex64))

    x = np.float32([3, 1, 4, 1, 5, 9, 2, 6])
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced(function, x)])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    np.testing.assert_allclose(run(converter.convert(), x), np.fft.rfft(x).imag, atol=1e-5)
