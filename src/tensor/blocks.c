#include "tensor/blocks.h"

#include <string.h>

static const int8_t nonlinear_levels[BLOCK_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};
static const int8_t doubled_e2m1[BLOCK_LEVELS] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static const BlockFormat formats[] = {
    {"q4_0", 32, 18, .low = {4, 16, 2}, .zero = 8},
    {"q4_0_sequential", 32, 18, .low = {4, 1, 2}, .zero = 8}, /* tract's first layout */
    {"q4_1", 32, 20, .low = {4, 16, 4}, .minimum_offset = 2},
    {"q5_0", 32, 22, .low = {4, 16, 6}, .high = {1, 1, 2}, .zero = 16},
    {"q5_1", 32, 24, .low = {4, 16, 8}, .high = {1, 1, 4}, .minimum_offset = 2},
    {"q8_0", 32, 34, .low = {8, 1, 2}, .is_signed = true},
    {"q8_1", 32, 36, .low = {8, 1, 4}, .is_signed = true},
    {"tq2_0", 256, 66, .low = {2, 32, 0}, .zero = 1, .scale_offset = 64},
    {"iq4_nl", 32, 18, .low = {4, 16, 2}, .levels = nonlinear_levels},
    {"mxfp4", 32, 17, .low = {4, 16, 1}, .levels = doubled_e2m1, .is_power = true},
    {0},
};

const BlockFormat *block_format(const char *name) {
    const BlockFormat *format = formats;
    while (format->name && strcmp(format->name, name) != 0)
        format++;
    return format->name ? format : NULL;
}
