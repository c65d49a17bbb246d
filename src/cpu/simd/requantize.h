/* From sums of integer products back to bytes in one pass, with the same bits as the steps that it stands for. */
#pragma once

#include "cpu/simd/quantize.h"

/* Some vectors of columns, each of `n` lanes. */
typedef struct ByteColumns {
    char *to;
    const char *from;
    ptrdiff_t to_step, from_step;
    int64_t rows, column, n;
    int vectors;
} ByteColumns;

#define FOR_BYTE_VECTORS(...)                                                                                          \
    UNROLLED for (int v = 0; v < c.vectors; v++) {                                                                     \
        __VA_ARGS__;                                                                                                   \
    }

/* Stores `result`, an expression of the sums `x` and of `v`, clamped. The rows that follow are fetched meanwhile. */
#define STORE_ROWS(result)                                                                                             \
    for (int64_t r = 0; r < c.rows; r++, c.from += c.from_step, c.to += c.to_step) {                                   \
        Words results[BYTE_VECTORS];                                                                                   \
        fetch(c.to, c.rows *c.to_step);                                                                                \
        FOR_BYTE_VECTORS(const Words x = (Words)load_part(c.from + v * sizeof x, c.n); results[v] = (result))          \
        if (c.vectors == BYTE_VECTORS)                                                                                 \
            store_clamped_bytes(c.to, results, low, high);                                                             \
        else                                                                                                           \
            FOR_BYTE_VECTORS(                                                                                          \
                store_bytes(c.to + v * LANES, least(most(results[v], splat_word(low)), splat_word(high)), c.n))        \
    }

INLINE Floats parameter_lanes(Parameter parameter, ByteColumns c, int v) {
    return parameter.each ? load_part((const float *)parameter.each + c.column + v * LANES, c.n)
                          : splat_bits(&parameter.all);
}

INLINE void rescale_columns(const Requantizer *q, ByteColumns c) {
    const int32_t low = q->low, high = q->high;
    const Bits zero = (Bits)splat_word(q->zero);
    Rescaler rescalers[BYTE_VECTORS];
    FOR_BYTE_VECTORS(rescalers[v] =
                         rescaler_of((Words)parameter_lanes(q->scale, c, v), (Words)parameter_lanes(q->offset, c, v)))
    STORE_ROWS((Words)((Bits)rescale_by(x, &rescalers[v]) + zero))
}

/* Both roundings and the zero point add up to one constant under one shift. */
INLINE void rectify_columns(const Requantizer *q, ByteColumns c) {
    const int32_t low = q->low, high = q->high;
    Words multipliers[BYTE_VECTORS], places[BYTE_VECTORS];
    Wides addends[BYTE_VECTORS];
    FOR_BYTE_VECTORS({
        multipliers[v] = (Words)parameter_lanes(q->scale, c, v);
        places[v] = ~(Words)parameter_lanes(q->offset, c, v) & 31;
        Bits half = (Bits)splat_word(1) << (Bits)places[v], zero = (Bits)splat_word(q->zero) << (Bits)places[v];
        addends[v] = wides_of((Words)((half << 31) + (1 << 30)), (Words)(zero + (half >> 1)));
    })
    STORE_ROWS(high_words(x, multipliers[v], addends[v]) >> places[v])
}

INLINE void scale_columns(const Requantizer *q, ByteColumns c) {
    const int32_t low = q->low, high = q->high;
    const Divisor divisor = divisor_of(q->divisor);
    const int32_t zero = q->zero;
    Floats biases[BYTE_VECTORS], scales[BYTE_VECTORS], offsets[BYTE_VECTORS];
    FOR_BYTE_VECTORS(scales[v] = parameter_lanes(q->scale, c, v), offsets[v] = parameter_lanes(q->offset, c, v),
                     biases[v] = parameter_lanes(q->bias, c, v))
    STORE_ROWS(codes_of((to_floats(x) + biases[v]) * scales[v] + offsets[v], &divisor, zero))
}

INLINE void requantize_columns(const Requantizer *q, ByteColumns *c, int vectors, int64_t n) {
    c->vectors = vectors;
    c->n = n;
    if (q->form == REQUANTIZE_RECTIFIED)
        rectify_columns(q, *c);
    else if (q->form == REQUANTIZE_RESCALED)
        rescale_columns(q, *c);
    else
        scale_columns(q, *c);
    c->to += vectors * n;
    c->from += vectors * n * 4;
    c->column += vectors * n;
}

OUTLINE void requantize_exactly(const Requantizer *q, const Plane *out, const Plane *in, int64_t rows, int64_t column,
                                int64_t columns) {
    ByteColumns c = {out->data, in->data, out->row_step, in->row_step, rows, column, 0, 0};
    const int64_t end = column + columns;
    while (!COMPACT && end - c.column >= BYTE_VECTORS * LANES)
        requantize_columns(q, &c, BYTE_VECTORS, LANES);
    if (ROOMY && end - c.column >= 2 * LANES)
        requantize_columns(q, &c, 2, LANES);
    while (c.column < end)
        requantize_columns(q, &c, 1, min_i64(LANES, end - c.column));
}

/* Takes rows by as many as fill a vector of bytes. */
INLINE void estimate_columns(const Requantizer *q, ByteColumns c, int width, int64_t columns) {
    const int height = BYTE_VECTORS / width;
    const CodeBounds bounds = code_bounds(q->low, q->high, q->estimator.margin);
    const float *scales = q->estimator.scales + c.column, *offsets = q->estimator.offsets + c.column;
    for (int64_t rows; c.rows > 0; c.rows -= rows, c.to += rows * c.to_step, c.from += rows * c.from_step) {
        uint64_t doubts = 0;
        int64_t r = 0;
        for (rows = min_i64(c.rows, MOST_RECODED_PIXELS); r + height <= rows; r += height) {
            Words sums[BYTE_VECTORS];
            UNROLLED
            for (int i = 0; i < height * width; i++)
                sums[i] = (Words)load_part(c.from + (r + i / width) * c.from_step + i % width * sizeof(Words),
                                           i % width == width - 1 ? columns - (width - 1) * LANES : LANES);
            fetch(c.to, (r + rows) * c.to_step);
            if (!store_estimated(c.to + r * c.to_step, c.to_step, sums, scales, offsets, &bounds, height, width,
                                 columns))
                doubts |= ((1ull << height) - 1) << r;
        }
        for (; r < rows; r++)
            doubts |= 1ull << r;
        if (doubts)
            requantize_doubts(q, c.to, c.to_step, c.from, c.from_step, doubts, c.column, columns);
    }
}

OUTLINE void requantize(const Requantizer *q, const Plane *out, const Plane *in, int64_t rows, int64_t column,
                        int64_t columns) {
    if (!q->estimator.scales) {
        requantize_exactly(q, out, in, rows, column, columns);
        return;
    }
    for (int64_t done = 0; done < columns; done += BYTE_VECTORS * LANES) {
        const int64_t left = columns - done;
        const ByteColumns c = {(char *)out->data + done,
                               (char *)in->data + 4 * done,
                               out->row_step,
                               in->row_step,
                               rows,
                               column + done,
                               0,
                               0};
        if (left >= BYTE_VECTORS * LANES)
            estimate_columns(q, c, BYTE_VECTORS, BYTE_VECTORS * LANES);
        else if (left > 3 * LANES)
            estimate_columns(q, c, 4, left);
        else if (left > 2 * LANES)
            estimate_columns(q, c, 3, left);
        else if (left > LANES)
            estimate_columns(q, c, 2, left);
        else
            estimate_columns(q, c, 1, left);
    }
}
