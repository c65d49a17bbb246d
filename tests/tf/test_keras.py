"""Keras networks against TensorFlow and LiteRT. Opt-in: it needs tensorflow-cpu and ai-edge-litert."""

import functools

import numpy as np
import pytest

import ferrule
from support.harness import require_device

tf = pytest.importorskip("tensorflow")
litert = pytest.importorskip("ai_edge_litert.interpreter")

from support import keras_models  # noqa: E402

pytestmark = pytest.mark.full
VISION = ["MobileNetV2", "InceptionV3"]
FORMS = ["frozen.pb", "saved_model", "float.tflite"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(name):
        model = keras_models.vision_model(name) if name in VISION else keras_models.lstm_model()
        folder = tmp_path_factory.mktemp(name)
        keras_models.freeze(keras_models.traced(model), folder / "frozen.pb")
        model.export(folder / "saved_model", verbose=False)
        single = keras_models.freeze(keras_models.traced(model, 1), folder / "single.pb", lower_control_flow=False)
        keras_models.to_tflite(single, folder / "float.tflite")
        return model, folder

    return export


def run(path, x, device="cpu"):
    model = ferrule.load(path)
    (y,) = model.prepare(device).run({model.inputs[0].name: x}).values()
    return y


def assert_close(found, expected, share=3e-4):
    assert np.std(expected) > 1e-2
    np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", [*VISION, "LSTM"])
def test_network_agrees(exported, name, form, device):
    model, folder = exported(name)
    x = keras_models.example(model, 1 if form.endswith("tflite") else 2)
    assert_close(run(folder / form, x, device), model(x).numpy())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", VISION)
@pytest.mark.parametrize("gpu", ["opencl", "cuda", "metal"])
def test_nothing_is_left_to_the_host(exported, name, form, gpu):
    outline = ferrule.load(exported(name)[1] / form).outline(require_device(gpu), strict_device=True)
    assert outline["host_nodes"] == 0


def small_network():
    layers = tf.keras.layers
    tf.keras.utils.set_random_seed(0)
    x = tf.keras.Input((16, 16, 3))
    y = layers.Conv2D(32, 3, strides=2, padding="same", activation="relu6")(x)
    y = y + layers.DepthwiseConv2D(3, padding="same", dilation_rate=2)(layers.Conv2D(32, 1)(y))
    y = layers.LeakyReLU(0.1)(layers.Conv2DTranspose(16, 3, strides=2, padding="same")(y))
    y = layers.MaxPool2D()(layers.ZeroPadding2D(1)(y))
    y = layers.Concatenate()([y * y, layers.AveragePooling2D(3, 1, "same")(y)])
    return tf.keras.Model(x, layers.Dense(64)(layers.GlobalAveragePooling2D()(y)))


@pytest.mark.parametrize("kind", ["float16", "dynamic", "int8", "int16"])
def test_quantised_network_follows_the_reference_kernels(kind, tmp_path):
    model, path = small_network(), tmp_path / "model.tflite"
    frozen = keras_models.freeze(keras_models.traced(model, 1), tmp_path / "model.pb")
    keras_models.to_tflite(frozen, path, keras_models.example(model, 8), kind)
    peer = litert.Interpreter(str(path), experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    peer.allocate_tensors()
    x = keras_models.example(model, seed=3)
    x = (x * np.iinfo(kind).max).astype(kind) if kind.startswith("int") else x
    peer.set_tensor(peer.get_input_details()[0]["index"], x)
    peer.invoke()
    expected = peer.get_tensor(peer.get_output_details()[0]["index"])
    if kind.startswith("int"):
        np.testing.assert_allclose(run(path, x).astype(int), expected, atol=1, rtol=0)
    else:
        assert_close(run(path, x), expected)
