/* Packed codes are [expert][strip][step], where a step is 16 columns by 128 of depth. They become 16-bit operands of
 * the tensor cores in registers.
 *
 * Lane 4 q + t has columns q and q + 8, at the 32 depths from 32 t on, so it needs few scales. Four of those depths, k
 * to k + 3, make its part of one fragment: registers 0 and 1 have k and k + 2 of the two columns, and 2 and 3 the rest.
 * A word has a byte for each of the four, in which the two columns' LOW_BITS lie side by side, and above them those of
 * the next fragment. HIGH_BITS lie as far apart in words of their own. Levels are the first column's four nibbles, and
 * then the second's. The step ends with the scales, minima, subscales and subminima, each as [q][entry][column].
 *
 * As the low bits of an f16 a code is a subnormal number, the code times 2^-24, so one fused multiply-add gives the
 * weight. For that, each column's scales are divided by a factor, a power of two, which follows the strip's steps.
 * The largest factor follows the last strip.
 *
 * Parameters:
 *   WEIGHTS, STRIPS, STRIP_BYTES, EXPERT_COUNT            the matrix; the strips of one expert
 *   SCALES_AT, MINIMA_AT, SUBSCALES_AT, SUBMINIMA_AT      in a step
 *   KIND, LOW_BITS, HIGH_BITS, ZERO, LEVELS_*             the codes; the levels plus ZERO are bytes of four words
 *   SCALES, MINIMA, HAS_SUBSCALES, SPAN_SIZE, GROUP_SIZE  the rest of the BlockLayout
 *   CODE_*, SCALE_*                                       the values of CodeKind and ScaleKind */

#define LANE_GROUPS CEIL_DIV(32, GROUP_SIZE)
#define SHARES_BYTES (LOW_BITS < 8 && KIND != CODE_LEVEL) /* so the second column's codes count 2^LOW_BITS times */

FUNCTION const u8 *strip_at(Env env, int expert, int strip) {
    return WEIGHTS + ((i64)expert * STRIPS + strip) * STRIP_BYTES;
}

FUNCTION f32 column_factor(Env env, int expert, int column) {
    return ((const f32 *)(strip_at(env, expert, column / 16 + 1) - 128))[column % 16];
}

FUNCTION f32 largest_factor(Env env) {
    return *(const f32 *)strip_at(env, EXPERT_COUNT, 0);
}

FUNCTION u32 half_fma(u32 a, u32 b, u32 c) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

FUNCTION u32 half_mul(u32 a, u32 b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

FUNCTION u32 twice(u32 pair, int column) {
    return __byte_perm(pair, 0, column ? 0x3232 : 0x1010);
}

/* Scales and minima are pairs for the lane's two columns. */
struct Step {
    u32 low[2 * LOW_BITS], high[MAX(2 * HIGH_BITS, 1)];
    u32 scales[LANE_GROUPS], minima[LANE_GROUPS];
};

template <int SIZE> FUNCTION int lane_entry(int group) {
    u32 lane = threadIdx.x % 32;
    return lane / 4 * CEIL_DIV(128, SIZE) + (lane % 4 * 32 + group * GROUP_SIZE) / SIZE;
}

/* Two bytes that count from 128. As the low bits of 1024 they need no conversion. */
FUNCTION u32 subscale_pair(const u8 *entries, int group) {
    u32 pair = __byte_perm(((const u16 *)entries)[lane_entry<GROUP_SIZE>(group)], 0x64, 0x4140);
    asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x64806480));
    return pair;
}

FUNCTION Step load_step(const u8 *from) {
    int lane = threadIdx.x % 32;
    Step step;
    EACH(i, LOW_BITS / 2) {
        u32x4 words = ((const u32x4 *)from)[i * 32 + lane];
        step.low[4 * i] = words.x, step.low[4 * i + 1] = words.y, step.low[4 * i + 2] = words.z,
                     step.low[4 * i + 3] = words.w;
    }
#if HIGH_BITS == 2
    u32x4 words = ((const u32x4 *)(from + LOW_BITS * 256))[lane];
    step.high[0] = words.x, step.high[1] = words.y, step.high[2] = words.z, step.high[3] = words.w;
#elif HIGH_BITS
    u32x2 words = ((const u32x2 *)(from + LOW_BITS * 256))[lane];
    step.high[0] = words.x, step.high[1] = words.y;
#endif
    EACH(group, SCALES ? LANE_GROUPS : 0) {
        int entry = lane_entry<SPAN_SIZE>(group);
        u32 scales = SCALES == SCALE_POWER ? __byte_perm(((const u16 *)(from + SCALES_AT))[entry], 0, 0x1404)
                                           : ((const u32 *)(from + SCALES_AT))[entry];
        u32 minima = MINIMA ? ((const u32 *)(from + MINIMA_AT))[entry] : 0;
        if (HAS_SUBSCALES)
            scales = half_mul(scales, subscale_pair(from + SUBSCALES_AT, group));
        if (HAS_SUBSCALES && MINIMA)
            minima = half_mul(minima, subscale_pair(from + SUBMINIMA_AT, group));
        step.minima[group] = ZERO ? half_mul(scales, (0x8000u | ZERO) * 0x10001u) : minima;
        step.scales[group] = SHARES_BYTES ? half_mul(scales, 0x3c00u | (15u - LOW_BITS) << 26) : scales;
    }
    return step;
}

/* The levels of four nibbles, as bytes. */
FUNCTION u32 look_up(u32 nibbles) {
    return __byte_perm(__byte_perm(LEVELS_0, LEVELS_1, nibbles), __byte_perm(LEVELS_2, LEVELS_3, nibbles),
                       0x3210 | nibbles >> 1 & 0x4444);
}

/* Register `i` of fragment `f`, before its scale. */
FUNCTION u32 code_pair(const Step &step, int f, int i) {
    const int column = i % 2, byte = i / 2 * 8;
#if LOW_BITS == 16
    return step.low[4 * f + i];
#elif KIND == CODE_E4M3
    u32 bytes = step.low[2 * f + column] << (8 - byte);
    return bytes >> 1 & 0x3f803f80 | bytes & 0x80008000;
#elif !SHARES_BYTES
    u32 bytes = KIND == CODE_LEVEL ? look_up(step.low[f] >> 16 * column) : step.low[(2 * f + column) % (2 * LOW_BITS)];
    return __byte_perm(bytes, 0, byte ? 0x4341 : 0x4240);
#else
    u32 pair = step.low[f / (4 / LOW_BITS)] >> (byte + f % (4 / LOW_BITS) * 2 * LOW_BITS) &
               ((1u << LOW_BITS) - 1) * 0x10001u << column * LOW_BITS;
#if HIGH_BITS
    const int own = f % (4 / HIGH_BITS), per_field = LOW_BITS / HIGH_BITS;
    const int at = byte + own / per_field * 2 * LOW_BITS + own % per_field * HIGH_BITS;
    u32 word = step.high[f / (4 / HIGH_BITS)];
    pair |= (at < LOW_BITS ? word << (LOW_BITS - at) : word >> (at - LOW_BITS)) & ((1u << HIGH_BITS) - 1) * 0x10001u
                                                                                      << (column + 1) * LOW_BITS;
#endif
    return pair;
#endif
}

FUNCTION void decode_fragment(u32 (&weights)[4], const Step &step, int f) {
    const int group = f * 4 / GROUP_SIZE;
    EACH(i, 4) {
        u32 pair = code_pair(step, f, i);
        weights[i] = SCALES ? half_fma(pair, twice(step.scales[group], i % 2), twice(step.minima[group], i % 2)) : pair;
    }
}
