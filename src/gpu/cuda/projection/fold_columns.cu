/* Packs a matrix as pack_columns.cu does, with the norm before it folded in. A thread takes one column.
 *
 * The norm's gain multiplies the weights, and its shift joins the bias. A column that sums to zero is blind to a row's
 * mean, so if the norm subtracts that, each column loses its own. Rounding must not undo that: each weight's error is
 * carried into the next. One power of two brings the whole matrix to the top of a half's range.
 *
 * Follows: warp.cu
 * Parameters:
 *   PACKS                                     false in a first launch, which only finds each column's peak
 *   FROM, COLUMN_STRIDE, DEPTH_STRIDE         the matrix
 *   COLUMNS, DEPTH, PADDED_COLUMNS, BLOCKS    its extents, and the packed ones
 *   PAIRS_HALVES                              whether the halves of its columns are to alternate
 *   [GAIN, SHIFT, BIAS]                       the norm's vectors, and the product's
 *   [GAIN_STRIDE, SHIFT_STRIDE, BIAS_STRIDE]  of those
 *   CENTRES                                   whether the norm subtracts the mean
 *   TO, COLUMN_SHIFTS, PEAKS                  the packed matrix; and for each column, its bias and its largest weight
 *   MATRIX_FACTOR                             that undoes the power of two */

FUNCTION f32 plain_weight(Env env, int column, int depth) {
    return FROM_get((index_t)column * COLUMN_STRIDE + depth * DEPTH_STRIDE);
}

FUNCTION f32 gained_weight(Env env, int column, int depth) {
#ifdef GAIN
    return plain_weight(env, column, depth) * GAIN_get(depth * GAIN_STRIDE);
#else
    return plain_weight(env, column, depth);
#endif
}

FUNCTION f32 column_shift(Env env, int column) {
    f32 shift = 0;
#ifdef SHIFT
    UNROLL_BY_8 for (int depth = 0; depth < DEPTH; depth++) shift +=
        plain_weight(env, column, depth) * SHIFT_get(depth * SHIFT_STRIDE);
#endif
#ifdef BIAS
    shift += BIAS_get(column * BIAS_STRIDE);
#endif
    return shift;
}

/* Without a norm, nothing would undo it. */
FUNCTION f32 matrix_factor(Env env) {
#ifdef GAIN
    f32 peak = 0;
    for (int column = THREAD; column < PADDED_COLUMNS; column += THREADS)
        peak = fmaxf(peak, PEAKS[column]);
    for (int mask = 16; mask; mask /= 2)
        peak = fmaxf(peak, __shfl_xor_sync(0xffffffffu, peak, mask));
    peak = fminf(fmaxf(peak, 0x1p-60f), 0x1p100f);
    return bits_f32(f32_bits(peak) & 0x7f800000) * 0x1p-13f;
#else
    return 1;
#endif
}

KERNEL {
    BEGIN;
    WAIT_FOR_INPUTS();
    int column = GROUP * THREADS + THREAD, position = interleaved(column);
    int given = MIN(PAIRS_HALVES ? column / 2 + column % 2 * (COLUMNS / 2) : column, COLUMNS - 1);
    f64 total = 0;
    f32 peak = 0;
    UNROLL_BY_8 for (int depth = 0; depth < DEPTH; depth++) {
        total += gained_weight(env, given, depth);
        peak = fmaxf(peak, fabsf(gained_weight(env, given, depth)));
    }
    if (!PACKS) {
        COLUMN_SHIFTS_set(column, column_shift(env, given));
        PEAKS[column] = peak;
        return;
    }
    f32 factor = matrix_factor(env), mean = CENTRES ? (f32)(total / DEPTH) : 0, carried = 0;
    if (column == 0)
        *MATRIX_FACTOR = factor;
    for (int chunk = 0; chunk < BLOCKS * 8; chunk++) {
        __align__(16) FROM_type weights[8] = {};
        EACH(i, chunk * 8 < DEPTH && column < COLUMNS ? 8 : 0) {
            f32 wanted = (gained_weight(env, given, chunk * 8 + i) - mean) * (1 / factor) + carried;
            weights[i] = FROM_narrow(wanted);
            carried = CENTRES ? wanted - FROM_widen(weights[i]) : 0;
        }
        ((u32x4 *)TO)[((index_t)(chunk / 8) * PADDED_COLUMNS + position) * 8 + (chunk ^ position) % 8] =
            *(const u32x4 *)weights;
    }
}
