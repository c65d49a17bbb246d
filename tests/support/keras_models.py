"""Keras networks with seeded weights, saved in each of TensorFlow's formats. Needs tensorflow-cpu."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def example(model, count=1, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, *model.input_shape[1:])).astype(np.float32)


def vision_model(name):
    """With untouched batch statistics the signal dies out, and any engine would agree on the zeros."""
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(np.random.normal(0.5, 0.2, layer.beta.shape))
    model(example(model, 2, seed=1), training=True)
    return model


def lstm_model():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [keras.Input((20, 16)), layers.LSTM(32, return_sequences=True), layers.LSTM(24), layers.Dense(10)]
    )


def traced(model, batch=None):
    spec = tf.TensorSpec((batch, *model.input_shape[1:]), name="x")
    return tf.function(lambda x: {"y": model(x, training=False)}).get_concrete_function(spec)


def freeze(function, path: Path, lower_control_flow=True):
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=lower_control_flow)
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    return frozen


def to_tflite(function, path: Path, samples=None, kind="float"):
    """`kind` is float, float16, dynamic, int8 or int16. The last two are calibrated on `samples`."""
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    operators = tf.lite.OpsSet
    if kind != "float":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind in ("int8", "int16"):
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(kind)
        converter.target_spec.supported_ops = [
            operators.TFLITE_BUILTINS_INT8
            if kind == "int8"
            else operators.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    path.write_bytes(converter.convert())
