/* Fourier transforms, windows and mel filters. A signal's last axis is (real), or (real, imaginary). */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

#include <math.h>

/* Cuts an axis short, or pads it with zeros. */
static Value *with_extent(Builder *b, Value *x, int axis, Dim extent) {
    Dim kept = dim_min(extent, extent_of(x, axis));
    return build_pad_axis(b, build_slice(b, x, axis, DIM(0), kept, 1), axis, DIM(0), dim_sub(extent, kept), NULL);
}

static Dim half_spectrum(Dim length) {
    return dim_add(dim_div(length, DIM(2)), DIM(1));
}

static Value *transformed(Builder *b, Value *x, Dim length, bool inverse) {
    return BUILD(b, &op_fft, &(FftAttrs){inverse}, with_extent(b, with_extent(b, x, -2, length), -1, DIM(2)));
}

/* Each bin but the first and the middle one stands for its conjugate too, which doubles its share of the real part. */
static Value *real_inverse(Builder *b, Value *x, Dim length) {
    Value *bin = build_iota(b, FR_I64, SHAPE(half_spectrum(length), DIM(1)), 0);
    Value *alone =
        build_with(b, MAP_EQUAL, build_binary(b, MAP_MOD, build_scaled(b, bin, 2), build_dim(b, FR_I64, length)), 0);
    x = build_mul(b, with_extent(b, x, -2, half_spectrum(length)),
                  build_select(b, alone, build_like(b, x, 1), build_like(b, x, 2)));
    return with_extent(b, transformed(b, x, length, true), -1, DIM(1));
}

static void dft(OnnxCall *c) {
    Builder *b = c->b;
    bool inverse = attr_int(c, "inverse", 0), one_sided = attr_int(c, "onesided", 0);
    int axis = build_axis(b, c->version < 20 ? attr_int(c, "axis", 1) : demand_int(c, c->in[2], -2, "the axis"),
                          rank_of(c->in[0]));
    BUILDER_CHECK(b, axis < rank_of(c->in[0]) - 1, "the last axis cannot be transformed");
    Value *x = build_move_axis(b, build_widened(b, c->in[0]), axis, -2);
    Dim length = inverse && one_sided ? dim_mul(dim_sub(extent_of(x, -2), DIM(1)), DIM(2)) : extent_of(x, -2);
    length = c->in[1] ? build_read_dim(b, c->in[1]) : length;
    Value *y = inverse && one_sided ? real_inverse(b, x, length) : transformed(b, x, length, inverse);
    if (inverse)
        y = build_div(b, y, build_dim(b, type_of(y), length));
    else if (one_sided)
        y = with_extent(b, y, -2, half_spectrum(length));
    c->out[0] = build_cast(b, build_move_axis(b, y, -2, axis), type_of(c->in[0]));
}

static void stft(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = rank_of(c->in[0]) == 2 ? build_unsqueeze(b, c->in[0], 2) : c->in[0], *window = c->in[2];
    FramesAttrs frames = {.axis = 1, .step = demand_int(c, c->in[1], 1, "the step")};
    frames.size = c->in[3]
                      ? demand_int(c, c->in[3], 1, "the frame length")
                      : lowering_demand_dim(b, window ? extent_of(window, 0) : extent_of(x, 1), "the frame length");
    check_rank(b, x, 3, "the signal");
    x = BUILD(b, &op_frames, &frames, build_widened(b, x));
    x = window ? build_mul(b, x, build_unsqueeze(b, build_widened(b, window), 1)) : x;
    Value *y = transformed(b, x, DIM(frames.size), false);
    y = attr_int(c, "onesided", 1) ? with_extent(b, y, -2, half_spectrum(DIM(frames.size))) : y;
    c->out[0] = build_cast(b, y, type_of(c->in[0]));
}

enum { BLACKMAN, HAMMING, HANN };

static void cosine_window(OnnxCall *c) {
    double alpha = attr_real(c, "alpha", c->version < 29 ? 25.0 / 46 : 0.54F);
    double beta = attr_real(c, "beta", c->version < 29 ? 21.0 / 46 : 0.46F);
    const double terms[][3] = {[BLACKMAN] = {0.42, -0.5, 0.08}, [HAMMING] = {alpha, -beta}, [HANN] = {0.5, -0.5}};
    Builder *b = c->b;
    Dim size = DIM(demand_int(c, c->in[0], 0, "the size"));
    Value *period = build_dim(b, FR_F64, attr_int(c, "periodic", 1) ? size : dim_sub(size, DIM(1)));
    Value *phase = build_div(b, build_positions(b, FR_F64, size), period),
          *sum = build_real(b, FR_F64, terms[c->mode][0]);
    for (int k = 1; k < 3; k++)
        sum = build_add(
            b, sum, build_scaled(b, build_unary(b, MAP_COS, build_scaled(b, phase, 2 * M_PI * k)), terms[c->mode][k]));
    c->out[0] = build_cast(b, sum, attr_type(c, "output_datatype", FR_F32));
}

static void mel_weight_matrix(OnnxCall *c) {
    enum { BANDS, LENGTH, SAMPLE_RATE, LOWEST, HIGHEST };
    Builder *b = c->b;
    Dim bands = DIM(demand_int(c, c->in[BANDS], 0, "the number of bands")), count = dim_add(bands, DIM(2));
    int64_t length = demand_int(c, c->in[LENGTH], 0, "the transform's length");
    /* The mel scale is the logarithm of 1 + hertz / 700. */
    double low = log1p(demand_real(c, c->in[LOWEST], 0, "the lower edge") / 700);
    double high = log1p(demand_real(c, c->in[HIGHEST], 0, "the upper edge") / 700);
    double bins_per_hertz = ((double)length + 1) / demand_real(c, c->in[SAMPLE_RATE], 1, "the sample rate");
    Value *mels = build_with(
        b, MAP_ADD, build_scaled(b, build_positions(b, FR_F64, count), (high - low) / (double)count.value), low);
    Value *edges = build_unary(b, MAP_FLOOR, build_scaled(b, build_unary(b, MAP_EXPM1, mels), 700 * bins_per_hertz));
    Value *bin = build_iota(b, FR_F64, SHAPE(half_spectrum(DIM(length)), DIM(1)), 0);
    Value *peak = build_slice(b, edges, 0, DIM(1), bands, 1), *one = build_like(b, bin, 1);
    Value *foot = build_select(b, build_binary(b, MAP_LESS, bin, peak), build_slice(b, edges, 0, DIM(0), bands, 1),
                               build_slice(b, edges, 0, DIM(2), bands, 1));
    Value *width = build_binary(b, MAP_MAX, build_unary(b, MAP_ABS, build_sub(b, foot, peak)), one);
    Value *weight = build_sub(b, one, build_div(b, build_unary(b, MAP_ABS, build_sub(b, bin, peak)), width));
    c->out[0] = build_cast(b, build_unary(b, MAP_RELU, weight), attr_type(c, "output_datatype", FR_F32));
}

static const OnnxOperator operators[] = {
    {"BlackmanWindow", cosine_window, 1, BLACKMAN, ANY_DEVICE, "output_datatype periodic"},
    {"DFT", dft, 1, 0, ANY_DEVICE, "axis inverse onesided"},
    {"HammingWindow", cosine_window, 1, HAMMING, ANY_DEVICE, "alpha beta output_datatype periodic"},
    {"HannWindow", cosine_window, 1, HANN, ANY_DEVICE, "output_datatype periodic"},
    {"MelWeightMatrix", mel_weight_matrix, 5, 0, ANY_DEVICE, "output_datatype"},
    {"STFT", stft, 2, 0, ANY_DEVICE, "onesided"},
};

const OnnxOperatorSet onnx_signal = OPERATOR_SET("", operators);
