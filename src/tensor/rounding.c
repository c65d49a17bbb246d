/* Each group tries step sizes around the one that just covers its range. A trial rounds the group, and then fits the
 * scale, and the minimum if there is one, to those codes by least squares. Large values weigh more, as they matter more
 * to a model. The winners are rounded to what the block can store, and the codes are chosen again against that. */
#include "tensor/rounding.h"

#include "tensor/type.h"

#include <math.h>
#include <string.h>

enum { LARGEST_GROUP = 32, LANES = 8, TRIALS_EACH_WAY = 9 };

typedef struct Group {
    const float *values;
    int count;
    float weights[LARGEST_GROUP];
    float lowest_code, highest_code;
} Group;

/* value = scale * code + minimum */
typedef struct Fit {
    float scale, minimum, error;
} Fit;

/* In a form that vectorises. */
static inline float nearest_code(float level, float lowest, float highest) {
    level = level > lowest ? level : lowest;
    level = level < highest ? level : highest;
    return (level + 0x1.8p23F) - 0x1.8p23F;
}

static float total_of(const float lanes[LANES]) {
    return ((lanes[0] + lanes[4]) + (lanes[1] + lanes[5])) + ((lanes[2] + lanes[6]) + (lanes[3] + lanes[7]));
}

/* The weighted sums of c, c c and c x, over the codes c of the values x. */
typedef struct Sums {
    double codes, squares, products;
} Sums;

static Sums try_step(const Group *g, float inverse, float minimum) {
    float codes[LANES] = {0}, squares[LANES] = {0}, products[LANES] = {0};
    for (int first = 0; first < g->count; first += LANES) {
        for (int i = 0; i < LANES; i++) {
            float x = g->values[first + i];
            float code = nearest_code((x - minimum) * inverse, g->lowest_code, g->highest_code);
            float weighted = g->weights[first + i] * code;
            codes[i] += weighted;
            squares[i] += weighted * code;
            products[i] += weighted * x;
        }
    }
    return (Sums){total_of(codes), total_of(squares), total_of(products)};
}

static float extreme_of(const float *values, int count) {
    float extreme = 0;
    for (int i = 0; i < count; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    return extreme;
}

/* Errors leave out the sum of x x, which all trials share. The extreme value goes to the codes' longer side. */
static Fit fit_symmetric(const Group *g) {
    float extreme = extreme_of(g->values, g->count), spacing = g->lowest_code < -32 ? 0.5F : 0.12F;
    Fit best = {0};
    for (int trial = -TRIALS_EACH_WAY; fabsf(extreme) > 1e-20F && trial <= TRIALS_EACH_WAY; trial++) {
        Sums s = try_step(g, (g->lowest_code + spacing * (float)trial) / extreme, 0);
        float error = s.squares > 0 ? (float)(-s.products * s.products / s.squares) : 0;
        if (error < best.error)
            best = (Fit){(float)(s.products / s.squares), 0, error};
    }
    return best;
}

/* A minimum cannot be positive. */
static Fit fit_with_minimum(const Group *g) {
    float low = 0, high = g->values[0];
    double weights = 0, values = 0, least = INFINITY;
    for (int i = 0; i < g->count; i++) {
        low = fminf(low, g->values[i]);
        high = fmaxf(high, g->values[i]);
        weights += g->weights[i];
        values += g->weights[i] * g->values[i];
    }
    Fit best = {0, low, 0};
    for (int trial = -TRIALS_EACH_WAY; high - low > 1e-20F && trial <= 2 * TRIALS_EACH_WAY; trial++) {
        float stretch = 0.1F * (float)trial, inverse = (g->highest_code + stretch) / (high - low);
        Sums s = try_step(g, inverse, low + (trial % 2 ? stretch / 2 / inverse : 0));
        double determinant = weights * s.squares - s.codes * s.codes;
        double minimum = determinant > 0 ? fmin((s.squares * values - s.codes * s.products) / determinant, 0) : 0;
        double scale = s.squares > 0 ? (s.products - minimum * s.codes) / s.squares : 0;
        double error = -scale * s.products - minimum * values;
        if (error < least) {
            least = error;
            best = (Fit){(float)scale, (float)minimum, 0};
        }
    }
    return best;
}

static Group group_of(const BlockLayout *layout, const float *values) {
    Group g = {values, layout->group, {0}, (float)-layout->zero, (float)((1 << layout->bits) - 1 - layout->zero)};
    float squares = 0;
    for (int i = 0; i < g.count; i++)
        squares += values[i] * values[i];
    for (int i = 0; i < g.count; i++)
        g.weights[i] = sqrtf(squares / (float)g.count) + fabsf(values[i]);
    return g;
}

/* Gives the weighted error. */
static float choose_codes(const Group *g, float scale, float minimum, uint8_t *codes) {
    float inverse = scale != 0 ? 1 / scale : 0, errors[LANES] = {0};
    for (int first = 0; first < g->count; first += LANES) {
        for (int i = 0; i < LANES; i++) {
            float x = g->values[first + i] - minimum, code = nearest_code(x * inverse, g->lowest_code, g->highest_code);
            errors[i] += g->weights[first + i] * (x - code * scale) * (x - code * scale);
            codes[first + i] = (uint8_t)(int)(code - g->lowest_code);
        }
    }
    return total_of(errors);
}

/* Gives it as it is stored. */
static float store_half(unsigned char *to, float number) {
    uint16_t half = f32_to_f16(number);
    to[0] = (unsigned char)half;
    to[1] = (unsigned char)(half >> 8);
    return f16_to_f32(half);
}

static void store_plane(BitPlane plane, const uint8_t *codes, int count, int shift, unsigned char *block) {
    int period = (int)plane.period, mask = (1 << plane.bits) - 1;
    for (unsigned char *to = block + plane.offset; plane.bits && count > 0; to += period)
        for (int bit = 0; bit < 8; bit += plane.bits, codes += period, count -= period)
            for (int i = 0; i < period; i++)
                to[i] |= (unsigned char)((codes[i] >> shift & mask) << bit);
}

typedef struct Sublevel {
    float unit, lowest, highest;
} Sublevel;

static float sublevel_of(Sublevel level, float wanted, int offset) {
    float nearest = nearest_code(level.unit != 0 ? wanted / level.unit : 0, level.lowest, level.highest);
    return nearest_code(nearest + (float)offset, level.lowest, level.highest);
}

/* The subscale and subminimum nearest to the fit are not always the best, so their neighbours are tried too. */
static void choose_sublevels(const Group *g, Fit fit, Sublevel scales, Sublevel minima, BlockChunk *chunk, int index) {
    float least = INFINITY;
    for (int trial = 0; trial < (minima.unit != 0 ? 9 : 3); trial++) {
        float subscale = sublevel_of(scales, fit.scale, trial % 3 - 1);
        float subminimum = sublevel_of(minima, fit.minimum, trial / 3 - 1);
        uint8_t codes[LARGEST_GROUP];
        float error = choose_codes(g, subscale * scales.unit, subminimum * minima.unit, codes);
        if (error < least || trial == 0) {
            least = error;
            chunk->subscales[index] = (int8_t)subscale;
            chunk->subminima[index] = (int8_t)subminimum;
            memcpy(chunk->codes + index * g->count, codes, (size_t)g->count);
        }
    }
}

/* The inverses of finish_q4_k and finish_q6_k. */
static void store_sublevels(const BlockFormat *format, const BlockChunk *chunk, unsigned char *block) {
    const int8_t *scales = chunk->subscales, *minima = chunk->subminima;
    if (!format->layout.minima)
        memcpy(block + 192, scales, 16);
    for (int i = 0; format->layout.minima && i < 4; i++) {
        block[4 + i] = (unsigned char)(scales[i] | scales[4 + i] >> 4 << 6);
        block[8 + i] = (unsigned char)(minima[i] | minima[4 + i] >> 4 << 6);
        block[12 + i] = (unsigned char)((scales[4 + i] & 15) | (minima[4 + i] & 15) << 4);
    }
}

static bool round_two_levels(const BlockFormat *format, const float *values, BlockChunk *chunk, unsigned char *block) {
    enum { MOST_GROUPS = BLOCK_CHUNK / SMALLEST_GROUP };
    const BlockLayout *layout = &format->layout;
    Group groups[MOST_GROUPS];
    Fit fits[MOST_GROUPS];
    float extreme = 0, lowest = 0;
    int count = BLOCK_CHUNK / layout->group;
    for (int i = 0; i < count; i++) {
        groups[i] = group_of(layout, values + i * layout->group);
        fits[i] = layout->minima ? fit_with_minimum(&groups[i]) : fit_symmetric(&groups[i]);
        extreme = fabsf(fits[i].scale) > fabsf(extreme) ? fits[i].scale : extreme;
        lowest = fminf(lowest, fits[i].minimum);
    }
    Sublevel scales = {0, -128, 127}, minima = {0, 0, 63};
    if (layout->minima) {
        scales = minima;
        minima.unit = -store_half(block + format->minimum_offset, -lowest / 63);
    }
    scales.unit = store_half(block + format->scale_offset, extreme / (layout->minima ? 63 : -128));
    for (int i = 0; i < count; i++)
        choose_sublevels(&groups[i], fits[i], scales, minima, chunk, i);
    store_sublevels(format, chunk, block);
    return isfinite(scales.unit) && isfinite(minima.unit);
}

/* Without a search, so that the codes are those that tract and ggml give. */
static bool round_q4_0(const BlockFormat *format, const float *values, BlockChunk *chunk, unsigned char *block) {
    float scale = extreme_of(values, format->values) / -8, inverse = scale != 0 ? 1 / scale : 0;
    for (int i = 0; i < format->values; i++)
        chunk->codes[i] = (uint8_t)fminf(fmaxf(values[i] * inverse + 8.5F, 0), 15);
    return isfinite(store_half(block + format->scale_offset, scale));
}

static bool round_one_level(const BlockFormat *format, const float *values, BlockChunk *chunk, unsigned char *block) {
    if (block_format_id(format) == BLOCKS_Q4_0)
        return round_q4_0(format, values, chunk, block);
    Group g = group_of(&format->layout, values);
    float scale = store_half(block + format->scale_offset, fit_symmetric(&g).scale);
    (void)choose_codes(&g, scale, 0, chunk->codes);
    for (int i = 0; format->is_signed && i < g.count; i++)
        chunk->codes[i] ^= 0x80;
    return isfinite(scale);
}

bool round_block(const BlockFormat *format, const float *values, unsigned char *block) {
    BlockChunk chunk;
    bool is_sound = true;
    for (int i = 0; i < format->values; i++)
        is_sound &= fabsf(values[i]) < 1e9F;
    memset(block, 0, (size_t)format->bytes);
    if (!is_sound ||
        !(format->layout.has_subscales ? round_two_levels : round_one_level)(format, values, &chunk, block))
        return false;
    store_plane(format->low, chunk.codes, format->values, 0, block);
    store_plane(format->high, chunk.codes, format->values, format->low.bits, block);
    return true;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Adding 2^14 rounds to the step of the subnormal codes. */
void round_to_e4m3(const float *values, int count, float scale, uint8_t *codes) {
    for (int i = 0; i < count; i++) {
        const float size = fabsf(values[i] / scale);
        const uint32_t bits = bits_of(size), normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
        const uint32_t code = size < 0x1p-6F ? bits_of(size + 0x1p14F) & 0xf : normal < 0x7e ? normal : 0x7e;
        codes[i] = (uint8_t)(code | (bits_of(values[i]) >> 24 & 0x80));
    }
}
