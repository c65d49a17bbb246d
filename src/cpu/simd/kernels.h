/* Every template that needs only the vector layer, and the table of them. */
#pragma once

#include "cpu/simd/byte_winograd.h"
#include "cpu/simd/casts.h"
#include "cpu/simd/codes.h"
#include "cpu/simd/depthwise_3x3.h"
#include "cpu/simd/doubles.h"
#include "cpu/simd/maps.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/pairs.h"
#include "cpu/simd/reductions.h"
#include "cpu/simd/requantize.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/sliding_window.h"
#include "cpu/simd/square_slide.h"
#include "cpu/simd/winograd.h"

INLINE Floats add_pairs(Floats a, Floats b, Floats sum) {
    return (Floats)add_pair_products((Words)sum, (Words)a, (Words)b);
}

DEFINE_MULTIPLY(multiply_floats, multiply_add, true)
DEFINE_MULTIPLY(multiply_pairs, add_pairs, false)

#define KERNELS                                                                                                        \
    {                                                                                                                  \
        .lanes = LANES,                                                                                                \
        .floats = {PACK_F32, LANES, PANEL, FR_NO_TYPE, multiply_floats, NULL, .slide = COMPACT ? NULL : slide_floats}, \
        .pairs = {PACK_I16_PAIRS, LANES, PANEL, FR_NO_TYPE, multiply_pairs, .convert = convert_to_pairs},              \
        .float_maps = float_maps, .integer_maps = integer_maps, .reductions = reductions, .from_float = from_float,    \
        .from_integer = from_integer, .widen = widen, .narrow = narrow, .copy = copy_words, .dequantize = dequantize,  \
        .quantize = quantize, .look_up = look_up, .exp_of_difference = ROOMY ? exp_of_difference : NULL,               \
        .normalize = ROOMY ? normalize_centred : NULL, .normalize_rms = ROOMY ? normalize_uncentred : NULL,            \
        .affines = AFFINES, .add_codes = ROOMY ? add_codes : NULL,                                                     \
        .requantize = ESTIMATES ? requantize : requantize_exactly,                                                     \
        .requantize_exactly = ESTIMATES ? requantize_exactly : NULL, .taps = tap_kernels,                              \
        .slide_square = ROOMY && !COMPILED_AGAIN ? slide_square : NULL, .winograd = winograd_kernels,                  \
        .byte_winograd = ROOMY ? &byte_winograd : NULL, .rows = &row_kernels, .codes = &code_kernels,                  \
        .multiply_doubles = FEW_LOOPS ? NULL : multiply_doubles                                                        \
    }
