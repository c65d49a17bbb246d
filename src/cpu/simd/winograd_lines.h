/* Winograd's transforms along one axis, on a vector of channels at a time. F(2, 3) interpolates at 0, 1, -1 and
 * infinity. F(4, 3) and F(2, 5) do so at 0, +-NEAR, +-FAR and infinity, which round several times less than the
 * customary 1 and 2. F(2, 7) has 0, +-1/2, +-1, +-2 and infinity. At a stride of two, the outer taps are F(2, 2) and
 * the middle one is multiplied as it is. */
#pragma once

#include "cpu/simd/vector.h"

typedef enum LineKind { ONE_TAP, THREE_BY_2, THREE_BY_4, THREE_STRIDED, FIVE_BY_2, SEVEN_BY_2 } LineKind;

#define AXIS_OF_ONE_TAP                                                                                                \
    { 1, 1, 1, 1, 1 }
#define AXIS_OF_THREE_BY_2                                                                                             \
    { 3, 1, 2, 4, 4 }
#define AXIS_OF_THREE_BY_4                                                                                             \
    { 3, 1, 4, 6, 6 }
#define AXIS_OF_THREE_STRIDED                                                                                          \
    { 3, 2, 2, 5, 4 }
#define AXIS_OF_FIVE_BY_2                                                                                              \
    { 5, 1, 2, 6, 6 }
#define AXIS_OF_SEVEN_BY_2                                                                                             \
    { 7, 1, 2, 8, 8 }

static const WinogradAxis line_axes[] = {AXIS_OF_ONE_TAP,       AXIS_OF_THREE_BY_2, AXIS_OF_THREE_BY_4,
                                         AXIS_OF_THREE_STRIDED, AXIS_OF_FIVE_BY_2,  AXIS_OF_SEVEN_BY_2};

#define NEAR 0.625f
#define FAR 1.5f
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

INLINE Floats plus_times(Floats x, float factor, Floats y) {
    return multiply_add(splat(factor), y, x);
}

INLINE void weights_of_three(Floats *to, const Floats *g, int size) {
    to[0] = g[0] * (size == 2 ? 1 : 1 / (NEAR2 * FAR2));
    to[size + 1] = g[2];
    UNROLLED
    for (int i = 1; i < size; i += 2) {
        float point = size == 2 ? 1 : i == 1 ? NEAR : FAR, square = point * point;
        float scale = size == 2 ? 0.5f : 0.5f / (square * (2 * square - NEAR2 - FAR2));
        Floats even = plus_times(g[0], square, g[2]);
        to[i] = plus_times(even, point, g[1]) * scale;
        to[i + 1] = plus_times(even, -point, g[1]) * scale;
    }
}

/* Undoes the last, to within rounding. */
INLINE void taps_of_three(Floats *g, const Floats *from, int size) {
    g[0] = from[0] * (size == 2 ? 1 : NEAR2 * FAR2);
    g[1] = (from[1] - from[2]) * (size == 2 ? 1 : NEAR * (NEAR2 - FAR2));
    g[2] = from[size + 1];
}

INLINE void input_of_three(Floats *to, const Floats *d, int size) {
    if (size == 2) {
        to[0] = d[0] - d[2], to[1] = d[1] + d[2], to[2] = d[2] - d[1], to[3] = d[3] - d[1];
        return;
    }
    Floats near_even = plus_times(d[4], -FAR2, d[2]), near_odd = plus_times(d[3], -FAR2, d[1]);
    Floats far_even = plus_times(d[4], -NEAR2, d[2]), far_odd = plus_times(d[3], -NEAR2, d[1]);
    to[0] = plus_times(plus_times(d[4], -(NEAR2 + FAR2), d[2]), NEAR2 * FAR2, d[0]);
    to[1] = plus_times(near_even, NEAR, near_odd), to[2] = plus_times(near_even, -NEAR, near_odd);
    to[3] = plus_times(far_even, FAR, far_odd), to[4] = plus_times(far_even, -FAR, far_odd);
    to[5] = plus_times(plus_times(d[5], -(NEAR2 + FAR2), d[3]), NEAR2 * FAR2, d[1]);
}

INLINE void output_of_three(Floats *to, const Floats *m, int size) {
    Floats near_sum = m[1] + m[2], near_difference = m[1] - m[2];
    if (size == 2) {
        to[0] = m[0] + near_sum, to[1] = near_difference + m[3];
        return;
    }
    Floats far_sum = m[3] + m[4], far_difference = m[3] - m[4];
    to[0] = m[0] + near_sum + far_sum;
    to[1] = plus_times(near_difference * NEAR, FAR, far_difference);
    to[2] = plus_times(near_sum * NEAR2, FAR2, far_sum);
    to[3] = plus_times(plus_times(m[5], NEAR2 * NEAR, near_difference), FAR2 * FAR, far_difference);
}

/* The other kinds are rarer, and have their matrices. `taps` undoes `weights`, by least squares where it has a choice.
 */
typedef float LineMatrix[MAX_TILE_SIDE][MAX_TILE_SIDE];
typedef struct LineMatrices {
    LineMatrix weights, taps, input, output;
} LineMatrices;

static const LineMatrices one_tap = {{{1}}, {{1}}, {{1}}, {{1}}};

static const LineMatrices three_strided = {
    .weights = {{1, 0, 0}, {1, 0, 1}, {0, 0, 1}, {0, 1, 0}},
    .taps = {{1, 0, 0, 0}, {0, 0, 0, 1}, {0, 0, 1, 0}},
    .input = {{1, 0, -1, 0, 0}, {0, 0, 1, 0, 0}, {0, 0, -1, 0, 1}, {0, 1, 0, 0, 0}, {0, 0, 0, 1, 0}},
    .output = {{1, 1, 0, 1, 0}, {0, 1, 1, 0, 1}}};

static const LineMatrices five_by_2 = {
    .weights = {{1.13777778f, 0, 0, 0, 0},
                {-0.688403361f, -0.430252101f, -0.268907563f, -0.168067227f, -0.105042017f},
                {-0.688403361f, 0.430252101f, -0.268907563f, 0.168067227f, -0.105042017f},
                {0.119514472f, 0.179271709f, 0.268907563f, 0.403361345f, 0.605042017f},
                {0.119514472f, -0.179271709f, 0.268907563f, -0.403361345f, 0.605042017f},
                {0, 0, 0, 0, 1}},
    .taps = {{0.592635998f, -0.286270252f, -0.286270252f, -0.286270252f, -0.286270252f, 0.286270252f},
             {0, -1.40625f, 1.40625f, -0.5859375f, 0.5859375f, 0},
             {-1.17202509f, -0.781400086f, -0.781400086f, 1.07797491f, 1.07797491f, -1.46859991f},
             {0, 0.625f, -0.625f, 1.5f, -1.5f, 0},
             {0.251604714f, 0.251604714f, 0.251604714f, 0.251604714f, 0.251604714f, 0.748395286f}},
    .input = {{0.87890625f, 0, -2.640625f, 0, 1, 0},
              {0, -1.40625f, -2.25f, 0.625f, 1, 0},
              {0, 1.40625f, -2.25f, -0.625f, 1, 0},
              {0, -0.5859375f, -0.390625f, 1.5f, 1, 0},
              {0, 0.5859375f, -0.390625f, -1.5f, 1, 0},
              {0, 0.87890625f, 0, -2.640625f, 0, 1}},
    .output = {{1, 1, 1, 1, 1, 0}, {0, 0.625f, -0.625f, 1.5f, -1.5f, 1}}};

static const LineMatrices seven_by_2 = {
    .weights =
        {{-1, 0, 0, 0, 0, 0, 0},
         {0.711111111f, 0.355555556f, 0.177777778f, 0.0888888889f, 0.0444444444f, 0.0222222222f, 0.0111111111f},
         {0.711111111f, -0.355555556f, 0.177777778f, -0.0888888889f, 0.0444444444f, -0.0222222222f, 0.0111111111f},
         {-0.222222222f, -0.222222222f, -0.222222222f, -0.222222222f, -0.222222222f, -0.222222222f, -0.222222222f},
         {-0.222222222f, 0.222222222f, -0.222222222f, 0.222222222f, -0.222222222f, 0.222222222f, -0.222222222f},
         {0.0111111111f, 0.0222222222f, 0.0444444444f, 0.0888888889f, 0.177777778f, 0.355555556f, 0.711111111f},
         {0.0111111111f, -0.0222222222f, 0.0444444444f, -0.0888888889f, 0.177777778f, -0.355555556f, 0.711111111f},
         {0, 0, 0, 0, 0, 0, 1}},
    .taps = {{-0.757368799f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f,
              -0.242631201f},
             {0, 2, -2, 1, -1, 0.5f, -0.5f, 0},
             {2.90932782f, 1.65932782f, 1.65932782f, -1.34067218f, -1.34067218f, -2.09067218f, -2.09067218f,
              2.34067218f},
             {0, -2.5f, 2.5f, -4.25f, 4.25f, -2.5f, 2.5f, 0},
             {-2.34067218f, -2.09067218f, -2.09067218f, -1.34067218f, -1.34067218f, 1.65932782f, 1.65932782f,
              -2.90932782f},
             {0, 0.5f, -0.5f, 1, -1, 2, -2, 0},
             {0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f, 0.242631201f,
              0.757368799f}},
    .input = {{-1, 0, 5.25f, 0, -5.25f, 0, 1, 0},
              {0, 2, 4, -2.5f, -5, 0.5f, 1, 0},
              {0, -2, 4, 2.5f, -5, -0.5f, 1, 0},
              {0, 1, 1, -4.25f, -4.25f, 1, 1, 0},
              {0, -1, 1, 4.25f, -4.25f, -1, 1, 0},
              {0, 0.5f, 0.25f, -2.5f, -1.25f, 2, 1, 0},
              {0, -0.5f, 0.25f, 2.5f, -1.25f, -2, 1, 0},
              {0, -1, 0, 5.25f, 0, -5.25f, 0, 1}},
    .output = {{1, 1, 1, 1, 1, 1, 1, 0}, {0, 0.5f, -0.5f, 1, -1, 2, -2, 1}}};

INLINE const LineMatrices *matrices_of(LineKind kind) {
    return kind == ONE_TAP         ? &one_tap
           : kind == THREE_STRIDED ? &three_strided
           : kind == FIVE_BY_2     ? &five_by_2
                                   : &seven_by_2;
}

/* Unrolled, this leaves only the terms that the matrix has. */
INLINE void apply_matrix(Floats *to, const Floats *from, const LineMatrix matrix, int rows, int columns) {
    UNROLLED
    for (int r = 0; r < rows; r++) {
        bool is_first = true;
        UNROLLED
        for (int c = 0; c < columns; c++) {
            const float factor = matrix[r][c];
            if (factor == 0)
                continue;
            to[r] = is_first ? from[c] * factor : plus_times(to[r], factor, from[c]);
            is_first = false;
        }
    }
}

#define DEFINE_LINE(name, part, rows, columns)                                                                         \
    INLINE void name(Floats *to, const Floats *from, LineKind kind) {                                                  \
        if (!ROOMY || kind == THREE_BY_2 || kind == THREE_BY_4)                                                        \
            part##_of_three(to, from, line_axes[kind].size);                                                           \
        else                                                                                                           \
            apply_matrix(to, from, matrices_of(kind)->part, line_axes[kind].rows, line_axes[kind].columns);            \
    }

DEFINE_LINE(weight_line, weights, forms, taps)
DEFINE_LINE(tap_line, taps, taps, forms)
DEFINE_LINE(input_line, input, side, side)
DEFINE_LINE(output_line, output, size, side)
