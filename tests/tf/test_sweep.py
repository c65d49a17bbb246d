"""TensorFlow's operators on drawn shapes, options and values, against TensorFlow and against TFLite's interpreter."""

import io
import wave
import zlib

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ferrule
from support.harness import FULL, sample, sweep_seed

v1, raw = tf.compat.v1, tf.raw_ops
EDGES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, 7.0, -30.0, 100.0, np.inf, -np.inf, np.nan]


class Draw:
    """Makes the inputs of one graph, and keeps their values."""

    def __init__(self, seed):
        self.rng, self.feed = np.random.default_rng(seed), {}

    def n(self, low=1, high=6):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.n(0, len(choices) - 1)]

    def flag(self):
        return self.pick(False, True)

    def shape(self, rank=None):
        return [self.n() for _ in range(rank or self.n(1, 3))]

    def given(self, value):
        name = f"x{len(self.feed)}"
        self.feed[name] = value = np.asarray(value)
        return v1.placeholder(tf.as_dtype(value.dtype), value.shape, name)

    def x(self, *shape):
        return self.given(self.rng.normal(size=shape or self.shape()).astype(np.float32))

    def unit(self, *shape):
        return self.given(self.rng.random(shape, np.float32))

    def edges(self, *shape):
        return self.given(self.rng.choice(np.float32(EDGES), shape or 40))

    def ints(self, low, high, *shape):
        return self.given(self.rng.integers(low, high, shape or 20, np.int32))

    def ids(self, count, high):
        return self.given(np.sort(self.rng.integers(0, high, count, np.int32)))

    def z(self, *shape):
        return tf.complex(self.x(*shape), self.x(*shape))

    def w(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def image(self, channels=3):
        return self.unit(self.n(1, 2), self.n(5, 13), self.n(5, 13), channels)

    def padding(self):
        return self.pick("SAME", "VALID")

    def sparse(self):
        return tf.sparse.from_dense(tf.nn.relu(self.x(6, 4) - 0.5))

    def boxes(self, *shape):
        corner = self.unit(*shape, 2)
        return tf.concat([corner, corner + self.unit(*shape, 2)], -1)


def parts(z):
    return tf.math.real(z), tf.math.imag(z)


def sound(d):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, 2, 8000, 0, "NONE", ""))
        writer.writeframes(d.rng.bytes(4 * d.n(5, 20)))
    d.feed["x0"] = np.array(file.getvalue(), object)
    return tf.audio.decode_wav(v1.placeholder(tf.string, [], "x0"), d.pick(-1, 1, 3), d.pick(-1, 12))


def nested(d):
    rows = tf.RaggedTensor.from_value_rowids(d.x(12, 2), d.ids(12, 5), 5, validate=False)
    return tf.RaggedTensor.from_row_lengths(rows, tf.constant([2, 0, 3]), validate=False).to_tensor(d.pick(0.0, 1.5))


UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp expm1 floor is_finite is_inf is_nan log log1p
    negative reciprocal rint round rsqrt sigmoid sign sin sinh softplus softsign sqrt square tan tanh""".split()  # noqa: SIM905
BINARY = """add atan2 divide divide_no_nan equal floordiv greater less_equal multiply multiply_no_nan not_equal pow
    squared_difference subtract xdivy xlog1py xlogy""".split()  # noqa: SIM905
WHOLE = ["FloorDiv", "FloorMod", "TruncateDiv", "TruncateMod", "Maximum", "Minimum", "BitwiseXor"]
REDUCTIONS = ["max", "mean", "min", "prod", "sum", "logsumexp", "std"]
METHODS = ["area", "bicubic", "bilinear", "gaussian", "lanczos3", "lanczos5", "mitchellcubic", "nearest"]
KERNELS = ["box", "triangle", "lanczos1", "keyscubic"]


def each(names, case, prefix=""):
    return {prefix + name: lambda d, name=name: case(d, name) for name in names}


CASES = {
    **each(UNARY, lambda d, name: getattr(tf.math, name)(d.edges())),
    **each(BINARY, lambda d, name: getattr(tf.math, name)(d.edges(), d.edges())),
    **each(WHOLE, lambda d, name: getattr(raw, name)(x=d.ints(-50, 50), y=d.ints(-5, 5) * 2 + 1)),
    **each(["elu", "gelu", "leaky_relu", "relu6", "selu", "silu"], lambda d, name: getattr(tf.nn, name)(d.x() * 9)),
    **each(
        REDUCTIONS,
        lambda d, name: getattr(tf.math, "reduce_" + name)(d.x(*d.shape(3)), d.pick(None, -1, [0, 2]), d.flag()),
    ),
    **each(
        METHODS, lambda d, name: tf.image.resize(d.image(), [d.n(1, 20), d.n(1, 20)], name, False, d.flag()), "resize "
    ),
    **each(
        ["ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"],
        lambda d, name: getattr(raw, name)(images=d.image(), size=[d.n(1, 20), d.n(1, 20)], align_corners=d.flag()),
    ),
    **each(
        KERNELS,
        lambda d, name: raw.ScaleAndTranslate(
            images=d.image(), size=[9, 7], scale=abs(d.w(2)) + 0.2, translation=d.w(2), kernel_type=name
        ),
    ),
    **each(
        ["fft", "ifft", "fft2d", "ifft2d", "fft3d"], lambda d, name: parts(getattr(tf.signal, name)(d.z(*d.shape(3))))
    ),
    **each(["exp", "log", "sqrt", "square", "negative"], lambda d, n: parts(getattr(tf.math, n)(d.z(9))), "complex "),
    **each(
        ["sum", "mean", "min", "max", "prod"],
        lambda d, n: getattr(tf.math, "segment_" + n)(d.x(9, 2), d.ids(9, 6)),
        "segment ",
    ),
    **each(
        ["sum", "mean", "sqrt_n"],
        lambda d, n: getattr(tf.sparse, "segment_" + n)(d.x(7, 2), d.ints(0, 7, 9), d.ids(9, 6), d.pick(None, 8)),
        "sparse segment ",
    ),
    "erfc's tail": lambda d: tf.math.log(tf.math.erfc(d.unit(30) * 9)),
    "floormod": lambda d: tf.math.floormod(d.x(20), d.x(20)),
    "softmax": lambda d: (tf.nn.softmax(d.x() * 30), tf.nn.log_softmax(d.x() * 30)),
    "argmax": lambda d: (tf.argmax(d.ints(0, 3, 4, 5), d.pick(0, 1)), tf.argmin(d.ints(0, 3, 4, 5), -1)),
    "top_k": lambda d: tf.math.top_k(d.x(3, 8), d.n()),
    "argsort": lambda d: tf.argsort(d.x(3, 8), d.pick(0, 1)),
    "cumsum": lambda d: tf.cumsum(d.x(3, 5), d.pick(0, -1), d.flag(), d.flag()),
    "cast": lambda d: tf.cast(d.x() * 20, d.pick(tf.int32, tf.int64, tf.bool)),
    "slice": lambda d: d.x(6, 7, 3)[d.n(-7, 7) :: d.pick(1, 2, -1, -3), None, : d.n(-8, 8), ..., d.n(-3, 2)],
    "pad": lambda d: tf.pad(d.x(4, 5), [[d.n(0, 3), d.n(0, 3)]] * 2, d.pick("CONSTANT", "REFLECT", "SYMMETRIC")),
    "roll": lambda d: tf.roll(d.x(4, 5), d.n(-9, 9), d.pick(0, 1)),
    "gather": lambda d: tf.gather(d.x(3, 5, 2), d.ints(0, 5, 3, 4), axis=1, batch_dims=d.pick(0, 1)),
    "gather_nd": lambda d: tf.gather_nd(d.x(3, 3, 3), d.ints(0, 3, 4, d.n(1, 3))),
    "scatter_nd": lambda d: tf.scatter_nd(d.ints(0, 4, 7, 1), d.x(7, 2), [4, 2]),
    "one_hot": lambda d: tf.one_hot(d.ints(-2, 7, 3, 2), 5, 2.0, -1.0, d.pick(0, 1, -1)),
    "reverse_sequence": lambda d: tf.reverse_sequence(d.x(3, 5, 2), d.ints(0, 6, 3), 1, 0),
    "where": lambda d: tf.where(d.x() > 0),
    "unique": lambda d: tf.unique(d.ints(0, 7)),
    "searchsorted": lambda d: tf.searchsorted(d.ids(9, 6), d.ints(-1, 7), d.pick("left", "right")),
    "band_part": lambda d: tf.linalg.band_part(d.x(2, 4, 5), d.n(-1, 3), d.n(-1, 3)),
    "matmul": lambda d: tf.matmul(d.x(2, 4, 4), d.x(1, 4, 4), d.flag(), d.flag()),
    "determinant": lambda d: tf.linalg.det(d.x(2, 3, 3)),
    "einsum": lambda d: tf.einsum("bij,bjk->kib", d.x(2, 3, 4), d.x(2, 4, 5)),
    "conv": lambda d: tf.nn.conv2d(d.image(), d.w(d.n(1, 4), d.n(1, 4), 3, 4), [d.n(1, 3), d.n(1, 3)], d.padding()),
    "dilated": lambda d: tf.nn.atrous_conv2d(d.image(), d.w(2, 3, 3, 4), 2, d.padding()),
    "depthwise": lambda d: tf.nn.depthwise_conv2d(d.image(), d.w(3, 2, 3, d.n(1, 2)), [1, 2, 2, 1], d.padding()),
    "transposed": lambda d: tf.nn.conv2d_transpose(d.x(1, 4, 4, 2), d.w(d.n(1, 4), 3, 3, 2), [1, d.n(7, 8), 8, 3], 2),
    "pools": lambda d: d.pick(tf.nn.max_pool2d, tf.nn.avg_pool2d)(d.image(), d.n(1, 4), d.n(1, 3), d.padding()),
    "lrn": lambda d: tf.nn.lrn(d.image(6), d.n(1, 4), 1.5, 0.3, 0.75),
    "depth_to_space": lambda d: tf.nn.space_to_depth(tf.nn.depth_to_space(d.image(8), 2)[..., :1], 2),
    "patches": lambda d: tf.image.extract_patches(d.image(), [1, 2, 3, 1], [1, d.n(1, 3), 2, 1], [1] * 4, d.padding()),
    "crop_and_resize": lambda d: tf.image.crop_and_resize(d.image(), d.boxes(3), [0] * 3, [d.n(), d.n()]),
    "fake_quant": lambda d: tf.quantization.fake_quant_with_min_max_args(d.x(), -1.3, 0.9, d.n(2, 8), d.flag()),
    "hsv": lambda d: (tf.image.rgb_to_hsv(tf.round(d.image() * 3) / 3), tf.image.hsv_to_rgb(d.image())),
    "hue": lambda d: tf.image.adjust_hue(d.image() - 0.3, d.rng.uniform(-1, 1)),
    "saturation": lambda d: tf.image.adjust_saturation(d.image(), d.rng.uniform(0, 3)),
    "contrast": lambda d: tf.image.adjust_contrast(d.image(), d.rng.uniform(0, 3)),
    "nms": lambda d: tf.image.non_max_suppression(d.boxes(30), d.unit(30), d.n(1, 20), 0.3, 0.2),
    "soft nms": lambda d: tf.image.non_max_suppression_with_scores(d.boxes(30), d.unit(30), d.n(1, 25), 0.4, 0.2, 0.3),
    "combined nms": lambda d: tf.image.combined_non_max_suppression(
        d.boxes(2, 15, d.pick(1, 3)), d.unit(2, 15, 3), d.n(), d.n(1, 60), 0.3, 0.5, d.flag(), d.flag()
    ),
    "complex arithmetic": lambda d: parts(
        d.z(3, 4) * (1.5 - 2j) / d.z(4) + tf.constant([1j, 2, 3 + 1j, 0], tf.complex64)
    ),
    "complex product": lambda d: parts(tf.matmul(d.z(2, 3, 3), d.z(2, 3, 3), adjoint_b=d.flag())),
    "complex views": lambda d: parts(tf.reduce_sum(tf.transpose(d.z(3, 4), conjugate=True), 0)),
    "complex casts": lambda d: tf.abs(tf.cast(d.x(5) * 1e30, tf.complex64) + tf.fill([5], np.complex64(1e30j))),
    "real ffts": lambda d: tf.signal.irfft2d(tf.signal.rfft2d(d.x(2, 8, 8)), d.pick([8, 8], [4, 6])),
    "real 3-D ffts": lambda d: tf.signal.irfft3d(tf.signal.rfft3d(d.x(3, 4, 6))),
    "stft": lambda d: tf.signal.inverse_stft(tf.signal.stft(d.x(2, 70), 16, 4), 16, 4),
    "dct": lambda d: tf.signal.dct(d.x(2, 8), d.pick(2, 3), norm="ortho"),
    "wav": sound,
    "bucketize": lambda d: raw.Bucketize(input=d.edges(), boundaries=[-1, 0, 0.5, 7]),
    "bincount": lambda d: tf.math.bincount(d.ints(0, 9), d.pick(None, 1) and d.x(20), maxlength=6),
    "row bincount": lambda d: tf.math.bincount(d.ints(0, 9, 3, 7), minlength=7, axis=-1, binary_output=d.flag()),
    "ragged": lambda d: tf.ragged.boolean_mask(d.x(4, 6), d.x(4, 6) > 0).to_tensor(
        7.0, shape=d.pick(None, [5, 2], [2, None])
    ),
    "nested ragged": nested,
    "ragged range": lambda d: tf.ragged.range(d.ints(-3, 3, 5), d.ints(0, 9, 5), d.n(1, 3)).to_tensor(),
    "sparse product": lambda d: tf.sparse.sparse_dense_matmul(d.sparse(), d.x(3, 4), adjoint_b=True),
    "sparse sum": lambda d: tf.sparse.add(tf.sparse.reshape(d.sparse(), [2, -1, 3]), d.x(2, 4, 3)),
    "embedding bag": lambda d: tf.nn.safe_embedding_lookup_sparse(
        d.x(9, 3), tf.sparse.from_dense(d.ints(0, 9, 6, 3) * tf.cast(d.x(6, 1) > 0, tf.int32)), combiner="mean"
    ),
}


def in_tflite(session, d, outputs):
    """The converted model and what the interpreter gives, or None where TFLite lacks the operator."""
    inputs = [session.graph.get_tensor_by_name(f"{name}:0") for name in d.feed]
    try:
        data = v1.lite.TFLiteConverter.from_session(session, inputs, outputs).convert()
        peer = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        peer.allocate_tensors()
        for port in peer.get_input_details():
            peer.set_tensor(port["index"], d.feed[port["name"]])
        peer.invoke()
        return data, [peer.get_tensor(port["index"]) for port in peer.get_output_details()]
    except Exception:
        return None


def check(model, feed, expected):
    found = model.prepare("cpu").run({port.name: feed[port.name.removesuffix(":0")] for port in model.inputs})
    for ours, theirs in zip(found.values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=5e-5, strict=True)


@pytest.mark.parametrize("bits", [2, 4])
def test_activations_of_few_bits_are_rounded_and_saturate(bits):
    d = Draw([bits])
    with tf.Graph().as_default(), v1.Session() as session:
        y = tf.quantization.fake_quant_with_min_max_args(d.x(4, 16) * 2, -1.3, 0.9, bits)
        data, expected = in_tflite(session, d, [y])
    check(ferrule.load(data), d.feed, expected)


@pytest.mark.parametrize("name", sample(CASES, 40, sweep_seed()))
def test_agrees(name):
    print(f"FERRULE_TEST_SEED={sweep_seed()}")
    for trial in range(6 if FULL else 2):
        d = Draw([sweep_seed(), zlib.crc32(name.encode()), trial])
        with tf.Graph().as_default() as graph, v1.Session() as session:
            outputs = [tf.identity(y, f"y{i}") for i, y in enumerate(tf.nest.flatten(CASES[name](d)))]
            expected = session.run(outputs, {f"{key}:0": value for key, value in d.feed.items()})
            data = graph.as_graph_def().SerializeToString()
            check(ferrule.load(data, select=[y.op.name for y in outputs]), d.feed, expected)
            # The converter's rewrites are its own, so where it departs from TensorFlow there is nothing to hold to.
            converted = in_tflite(session, d, outputs) if trial < 2 else None
        if converted and all(
            a.shape == np.shape(b) and np.allclose(a, b, 2e-4, 5e-5, True)
            for a, b in zip(converted[1], expected, strict=True)
        ):
            check(ferrule.load(converted[0]), d.feed, converted[1])
