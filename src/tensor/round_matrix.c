#include "tensor/round_matrix.h"

#include "base/arithmetic.h"
#include "tensor/rounding.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { BAND = 16 };

typedef struct Job {
    const Tensor *floats;
    const BlockFormat *format;
    const Tensor *blocks;
    atomic_bool *has_failed;
    float *scales; /* without a format: FP8's, one for each row */
} Job;

/* Gives their number. */
static int read_floats(const Tensor *from, int64_t row, int64_t first, float values[BLOCK_CHUNK]) {
    const int64_t size = (int64_t)type_size(from->type);
    const int count = (int)min_i64(BLOCK_CHUNK, from->shape[1] - first);
    const char *at = (const char *)from->data + (row * from->strides[0] + first * from->strides[1]) * size;
    for (int i = 0; i < count; i++, at += from->strides[1] * size) {
        uint16_t half;
        memcpy(size == 2 ? (void *)&half : &values[i], at, size == 2 ? 2 : 4);
        values[i] = size != 2 ? values[i] : from->type == FR_F16 ? f16_to_f32(half) : bf16_to_f32(half);
    }
    return count;
}

/* A band of rows a chunk at a time, so that a transposed matrix is read through the cache. */
static void round_band(const void *context, int64_t band, int thread) {
    (void)thread;
    const Job *job = context;
    const Tensor *from = job->floats, *to = job->blocks;
    for (int64_t first = 0; first < from->shape[1]; first += BLOCK_CHUNK) {
        for (int64_t row = band * BAND; row < min_i64((band + 1) * BAND, from->shape[0]); row++) {
            float values[BLOCK_CHUNK];
            int count = read_floats(from, row, first, values);
            unsigned char *block =
                (unsigned char *)to->data + row * to->strides[0] + first / job->format->values * to->strides[1];
            for (int i = 0; i < count; i += job->format->values, block += job->format->bytes)
                if (!round_block(job->format, values + i, block))
                    atomic_store(job->has_failed, true);
        }
    }
}

/* The band's rows are read twice: for their largest values, and then for their codes. */
static void round_band_to_fp8(const void *context, int64_t band, int thread) {
    (void)thread;
    const Job *job = context;
    const Tensor *from = job->floats;
    const int64_t start = band * BAND, rows = min_i64(BAND, from->shape[0] - start), depth = from->shape[1];
    float values[BLOCK_CHUNK], peaks[BAND] = {0};
    bool is_finite = true;
    for (int64_t first = 0; first < depth; first += BLOCK_CHUNK) {
        for (int64_t row = 0; row < rows; row++) {
            float peak = peaks[row];
            for (int i = 0, count = read_floats(from, start + row, first, values); i < count; i++) {
                peak = fabsf(values[i]) > peak ? fabsf(values[i]) : peak;
                is_finite &= fabsf(values[i]) <= FLT_MAX;
            }
            peaks[row] = peak;
        }
    }
    for (int64_t row = 0; row < rows; row++)
        job->scales[start + row] = fmaxf(peaks[row] / (float)type_highest(FR_F8E4M3FN), FLT_MIN);
    for (int64_t first = 0; is_finite && first < depth; first += BLOCK_CHUNK)
        for (int64_t row = start; row < start + rows; row++)
            round_to_e4m3(values, read_floats(from, row, first, values), job->scales[row],
                          (uint8_t *)job->blocks->data + row * depth + first);
    if (!is_finite)
        atomic_store(job->has_failed, true);
}

bool round_matrix(Threads *threads, const Tensor *floats, const BlockFormat *format, const Tensor *blocks) {
    atomic_bool has_failed = false;
    threads_run(threads, ceil_div(floats->shape[0], BAND), round_band,
                &(Job){floats, format, blocks, &has_failed, NULL});
    return !has_failed;
}

bool round_matrix_to_fp8(Threads *threads, const Tensor *floats, const Tensor *codes, const Tensor *scales) {
    atomic_bool has_failed = false;
    threads_run(threads, ceil_div(floats->shape[0], BAND), round_band_to_fp8,
                &(Job){floats, NULL, codes, &has_failed, scales->data});
    return !has_failed;
}
