"""tf.functions in every form that TensorFlow saves, against TensorFlow itself. Opt-in: it needs tensorflow-cpu."""

import numpy as np
import pytest

import ferrule

tf = pytest.importorskip("tensorflow")

from support import keras_models  # noqa: E402

pytestmark = pytest.mark.full
FILTER = np.random.default_rng(0).normal(size=(3, 3, 4, 4)).astype(np.float32)
MATRIX = FILTER[0, 0]
IDS = np.array([[2, 0], [1, 1], [3, 0], [0, 2]])


def branch(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.cond(x[0, 1] > 0, lambda: x @ MATRIX, lambda: x[1:]), lambda: -x)


def halve(x):
    return tf.while_loop(lambda y: tf.reduce_max(tf.abs(y)) > 0.1, lambda y: [y / 2], [x])[0]


def grow(x):
    open_rows = (tf.TensorShape([]), tf.TensorShape([None, 4]))
    step = lambda i, y: (i + 1, tf.concat([y, y[-1:] * 2], 0))  # noqa: E731
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, x), open_rows)[1]


def ragged(x):
    items = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 4])
    return tf.while_loop(lambda i, _: i < len(x), lambda i, a: (i + 1, a.write(i, x[i:])), (0, items))[1].concat()


def speech(x):
    spectrum = tf.signal.stft(tf.reshape(x, [-1]), 16, 4)
    return tf.concat([tf.abs(spectrum), tf.signal.irfft(spectrum)], 1)


def mfcc(x):
    sound = tf.reshape(tf.tile(x, [1, 20]) * np.linspace(-1, 1, 80, dtype=np.float32) ** 3, [-1, 1])
    power = tf.raw_ops.AudioSpectrogram(input=sound, window_size=200, stride=50, magnitude_squared=True)
    return tf.raw_ops.Mfcc(spectrogram=power, sample_rate=8000, filterbank_channel_count=20)


def suppress(x):
    corners = tf.reshape(x, [-1, 4])
    return tf.image.non_max_suppression(corners, corners[:, 0], 9, 0.2, 0.0)


ROWS, IMAGE = (None, 4), (2, None, 7, 4)
PORTABLE = {
    "branch": (ROWS, branch),
    "halve": (ROWS, halve),
    "masks": (IMAGE, lambda x: x[-1, None, ..., ::-2, 1:-1]),
    "atrous": (IMAGE, lambda x: tf.nn.atrous_conv2d(x, FILTER, 2, "SAME")),
    "batched_gather": ((4, 3, 5, 2), lambda x: tf.gather(x, IDS, axis=2, batch_dims=1)),
    "einsum": (IMAGE, lambda x: tf.einsum("bhwc,cd->bdhw", x, MATRIX)),
    "gelu": (ROWS, tf.nn.gelu),
    "bilinear": (IMAGE, lambda x: tf.image.resize(x, (11, 5))),
    "nearest": (IMAGE, lambda x: tf.image.resize(x, (11, 5), "nearest")),
    "cumsum": (ROWS, lambda x: tf.cumsum(x, 0, exclusive=True, reverse=True)),
    "diagonal": ((4, 4), lambda x: tf.linalg.set_diag(x, x[0]) + tf.linalg.diag(x[1])),
    "unique": (ROWS, lambda x: tf.unique(tf.round(x[:, 0]))[1]),
    "segments": ((4, 4), lambda x: tf.math.unsorted_segment_max(x, [1, 0, 1, 0], 2)),
    "conv3d": ((1, 5, 6, 7, 4), lambda x: tf.nn.conv3d(x, np.stack([FILTER, -FILTER]), [1, 1, 2, 3, 1], "SAME")),
    "spectrum": ((3, 16), lambda x: tf.abs(tf.signal.rfft(x))),
    "suppress": (IMAGE, suppress),
}
GRAPHS_ONLY = {
    "grow": (ROWS, grow),
    "ragged": (ROWS, ragged),
    "scan": (ROWS, lambda x: tf.scan(lambda h, row: tf.tanh(h + row), x)),
    "nested": (IMAGE, lambda x: tf.map_fn(lambda y: tf.map_fn(lambda z: halve(z) @ MATRIX, y), x)),
    "case": (
        ROWS,
        lambda x: tf.switch_case(tf.argmax(x[0], output_type=tf.int32), [lambda: x, lambda: -x, lambda: x * x]),
    ),
    "speech": (ROWS, speech),
    "mfcc": (ROWS, mfcc),
    "bicubic": (IMAGE, lambda x: tf.image.resize(x, (11, 5), "bicubic")),
    "unsorted": ((3, 40), lambda x: tf.math.top_k(x, 11, sorted=False).indices),
    "explicit": (IMAGE, lambda x: tf.nn.conv2d(x, FILTER, 2, [[0, 0], [2, 0], [1, 3], [0, 0]])),
    "patches": (IMAGE, lambda x: tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "SAME")),
    "search": (ROWS, lambda x: tf.searchsorted(tf.sort(x), x * 0.7, side="right")),
    "mean": ((4, 4), lambda x: tf.math.segment_mean(x, [0, 0, 2, 2]) + tf.math.segment_min(x, [0, 0, 2, 2])),
}
CASES = [(name, form) for name in PORTABLE | GRAPHS_ONLY for form in ("switch", "functional", "saved")]
CASES += [(name, "tflite") for name in PORTABLE]


def save(function, form, path):
    if form == "saved":
        tf.saved_model.save(tf.Module(), str(path), signatures=function)
    elif form == "tflite":
        keras_models.to_tflite(function, path)
    else:
        keras_models.freeze(function, path, lower_control_flow=form == "switch")


@pytest.mark.parametrize(("name", "form"), CASES)
def test_function_agrees(name, form, tmp_path, rng):
    shape, body = (PORTABLE | GRAPHS_ONLY)[name]
    function = tf.function(body).get_concrete_function(tf.TensorSpec(shape, name="x"))
    save(function, form, tmp_path / "model")
    model = ferrule.load(tmp_path / "model")
    plan = model.prepare("cpu")
    for length in (5, 8, 9, 6):
        x = rng.normal(size=[extent or length for extent in shape]).astype(np.float32)
        (found,) = plan.run({model.inputs[0].name: x}).values()
        np.testing.assert_allclose(found, function(tf.constant(x)).numpy(), rtol=1e-4, atol=1e-4, strict=True)


class Accumulator(tf.Module):
    def __init__(self):
        self.total, self.gain = tf.Variable([1.0, 2.0]), tf.Variable(3.0)

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def step(self, x):
        before = self.total * self.gain
        self.total.assign_add(x)
        return {"before": before, "after": self.total + 0}


@pytest.mark.parametrize("form", ["saved", "tflite"])
def test_assigned_variables_are_state(form, tmp_path):
    module, path = Accumulator(), tmp_path / "saved"
    tf.saved_model.save(module, str(path), signatures={"step": module.step})
    if form == "tflite":
        contents = tf.lite.TFLiteConverter.from_saved_model(str(path)).convert()
    state = ferrule.load(path if form == "saved" else contents, signature="step").prepare("cpu").state()
    for x in np.arange(6, dtype=np.float32).reshape(3, 2):
        found = state.run({"x": x})
        for name, expected in module.step(x).items():
            np.testing.assert_array_equal(found[name], expected)


def test_first_version_saved_model_and_its_checkpoint(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, ROWS)
        y = x @ v1.Variable(MATRIX, use_resource=False) + v1.Variable(MATRIX[0], use_resource=True)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"rows": x}, {"scores": y})
        v1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    found = ferrule.load(tmp_path / "saved").prepare("cpu").run({"rows": MATRIX})["scores"]
    np.testing.assert_allclose(found, MATRIX @ MATRIX + MATRIX[0], atol=1e-5)
    for name in (".", "checkpoint", "model.ckpt.index", "model.ckpt.meta"):
        with pytest.raises(ferrule.UnsupportedError, match="training checkpoint"):
            ferrule.load(tmp_path / name)
