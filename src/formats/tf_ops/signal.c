/* Fourier transforms and the audio front end of speech models. */
#include "formats/tf_ops/complex.h"

#include <math.h>
#include <stdlib.h>

static Value *fitted(Builder *b, Value *x, int axis, Dim length) {
    Dim kept = dim_min(extent_of(x, axis), length);
    return build_pad_axis(b, build_slice(b, x, axis, DIM(0), kept, 1), axis, DIM(0), dim_sub(length, kept), NULL);
}

/* Along an axis that counts from the end, cropped or padded to `length`. The first `bins` results are kept. */
static TfValue transformed(Builder *b, TfValue z, int axis, Dim length, Dim bins, bool inverse) {
    Value *pairs = fitted(b, build_stack(b, -1, VALUE_LIST(z.tensor, z.second)), axis - 1, length);
    pairs = BUILD(b, &op_fft, &(FftAttrs){inverse}, build_move_axis(b, pairs, axis - 1, -2));
    pairs = build_move_axis(b, build_slice(b, pairs, -2, DIM(0), bins, 1), -2, axis - 1);
    if (inverse)
        pairs = build_div(b, pairs, build_cast(b, build_dim(b, FR_I64, length), type_of(pairs)));
    return complex_of_pairs(b, pairs);
}

static Dim one_sided(Dim length) {
    return dim_add(dim_div(length, DIM(2)), DIM(1));
}

/* `mode` is the number of axes, negative for the inverse. */
static void fft(TfCall *c) {
    c->results[0] = complex_operand(c, 0);
    for (int back = 1; back <= abs(c->mode); back++) {
        Dim length = extent_of(c->in[0], -back);
        c->results[0] = transformed(c->b, c->results[0], -back, length, length, c->mode < 0);
    }
}

static void real_fft(TfCall *c) {
    Shape lengths = build_read_shape(c->b, c->in[1]);
    c->results[0] = complex_operand(c, 0);
    for (int back = 1; back <= lengths.rank; back++) {
        Dim length = lengths.at[lengths.rank - back];
        c->results[0] = transformed(c->b, c->results[0], -back, length, back == 1 ? one_sided(length) : length, false);
    }
}

static Value *with_mirror(Builder *b, Value *half, Dim length, double sign) {
    half = fitted(b, half, -1, one_sided(length));
    Value *mirror = build_reverse(b, build_slice(b, half, -1, DIM(1), dim_sub(length, one_sided(length)), 1), -1);
    return build_concat(b, -1, VALUE_LIST(half, build_scaled(b, mirror, sign)));
}

static void inverse_real_fft(TfCall *c) {
    Shape lengths = build_read_shape(c->b, c->in[1]);
    if (!BUILDER_CHECK(c->b, lengths.rank, "it needs a length"))
        return;
    TfValue z = complex_operand(c, 0);
    for (int back = 2; back <= lengths.rank; back++)
        z = transformed(c->b, z, -back, lengths.at[lengths.rank - back], lengths.at[lengths.rank - back], true);
    Dim length = lengths.at[lengths.rank - 1];
    z = complex_of(with_mirror(c->b, z.tensor, length, 1), with_mirror(c->b, z.second, length, -1));
    c->out[0] = transformed(c->b, z, -1, length, length, true).tensor;
}

static Value *build_counting(Builder *b, Dim count, double step, double start) {
    return build_with(b, MAP_ADD, build_scaled(b, build_positions(b, FR_F32, count), step), start);
}

/* [samples, channels] to [channels, frames, bins], through a periodic Hann window. */
static void spectrogram(TfCall *c) {
    Builder *b = c->b;
    FramesAttrs frames = {.axis = 1, .size = tf_int(c, "window_size", 0), .step = tf_int(c, "stride", 0)};
    if (!BUILDER_CHECK(b, frames.size > 1 && frames.size <= INT32_MAX, "the window's size is out of range"))
        return;
    int64_t length = 1;
    while (length < frames.size)
        length *= 2;
    Value *cosines = build_unary(b, MAP_COS, build_counting(b, DIM(frames.size), 2 * M_PI / (double)frames.size, 0));
    Value *x = build_mul(b, BUILD(b, &op_frames, &frames, build_swap_axes(b, c->in[0], 0, 1)),
                         build_with(b, MAP_ADD, build_scaled(b, cosines, -0.5), 0.5));
    TfValue z = complex_of(x, build_broadcast_like(b, build_like(b, x, 0), x));
    Value *power = complex_squared_magnitude(b, transformed(b, z, -1, DIM(length), one_sided(DIM(length)), false));
    c->out[0] = tf_int(c, "magnitude_squared", 0) ? power : build_unary(b, MAP_SQRT, power);
}

static double mel_of(double hertz) {
    return 1127 * log1p(hertz / 700);
}

/* [bins, channels]: triangles whose peaks are evenly spaced in mels. */
static Value *mel_filters(const TfCall *c, Dim bins, int64_t channels) {
    Builder *b = c->b;
    double lowest = tf_real(c, "lower_frequency_limit", 20), highest = tf_real(c, "upper_frequency_limit", 4000);
    double hertz_per_bin =
        tf_demand_real(c, c->in[1], "the sample rate") / 2 / ((double)lowering_demand_dim(b, bins, "the bins") - 1);
    double spacing = (mel_of(highest) - mel_of(lowest)) / ((double)channels + 1);
    Value *bin = build_unsqueeze(b, build_positions(b, FR_F32, bins), 1);
    Value *mels = build_scaled(b, build_unary(b, MAP_LOG1P, build_scaled(b, bin, hertz_per_bin / 700)), 1127);
    Value *peaks = build_counting(b, DIM(channels), spacing, mel_of(lowest) + spacing);
    Value *fall = build_scaled(b, build_unary(b, MAP_ABS, build_sub(b, mels, peaks)), -1 / spacing);
    Value *used = build_with(b, MAP_GREATER_EQUAL, bin, floor(1.5 + lowest / hertz_per_bin));
    return build_select(b, used, build_unary(b, MAP_RELU, build_with(b, MAP_ADD, fall, 1)), build_like(b, bin, 0));
}

static void mfcc(TfCall *c) {
    Builder *b = c->b;
    int64_t channels = tf_int(c, "filterbank_channel_count", 40);
    Value *energies =
        build_matmul(b, build_unary(b, MAP_SQRT, c->in[0]), mel_filters(c, extent_of(c->in[0], -1), channels));
    Value *logs = build_unary(b, MAP_LOG, build_with(b, MAP_MAX, energies, 1e-12));
    Value *angles =
        build_mul(b, build_unsqueeze(b, build_counting(b, DIM(channels), 1, 0.5), 1),
                  build_counting(b, DIM(tf_int(c, "dct_coefficient_count", 13)), M_PI / (double)channels, 0));
    c->out[0] = build_matmul(b, logs, build_scaled(b, build_unary(b, MAP_COS, angles), sqrt(2 / (double)channels)));
}

/* Channels that the file lacks repeat its last one, and samples that it lacks are zero. */
static void decode_wav(TfCall *c) {
    Builder *b = c->b;
    Value *const *decoded = builder_node(b, &op_decode_wav, NULL, 1, c->in);
    if (!decoded)
        return;
    Value *x = decoded[0];
    int64_t channels = tf_int(c, "desired_channels", -1), samples = tf_int(c, "desired_samples", -1);
    x = samples < 0 ? x : fitted(b, x, 0, DIM(samples));
    if (channels >= 0) {
        Value *last = build_dim(b, FR_I64, dim_sub(extent_of(x, 1), DIM(1)));
        x = build_gather(b, x, build_binary(b, MAP_MIN, build_positions(b, FR_I64, DIM(channels)), last), 1);
    }
    c->out[0] = build_scaled(b, build_cast(b, x, FR_F32), 0x1p-15);
    c->out[1] = decoded[1];
}

const TfOperator tf_signal_ops[] = {
    TF_OP("AudioSpectrogram", spectrogram, 1),
    TF_OP("DecodeWav", decode_wav, 1, .outputs = "audio sample_rate"),
    TF_OP("FFT", fft, 1, 1, TF_ANY_VALUES),
    TF_OP("FFT2D", fft, 1, 2, TF_ANY_VALUES),
    TF_OP("FFT3D", fft, 1, 3, TF_ANY_VALUES),
    TF_OP("IFFT", fft, 1, -1, TF_ANY_VALUES),
    TF_OP("IFFT2D", fft, 1, -2, TF_ANY_VALUES),
    TF_OP("IFFT3D", fft, 1, -3, TF_ANY_VALUES),
    TF_OP("IRFFT", inverse_real_fft, 2, .flags = TF_ANY_VALUES),
    TF_OP("IRFFT2D", inverse_real_fft, 2, .flags = TF_ANY_VALUES),
    TF_OP("IRFFT3D", inverse_real_fft, 2, .flags = TF_ANY_VALUES),
    TF_OP("Mfcc", mfcc, 2),
    TF_OP("RFFT", real_fft, 2),
    TF_OP("RFFT2D", real_fft, 2),
    TF_OP("RFFT3D", real_fft, 2),
    {0},
};
