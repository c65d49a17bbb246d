/* float32 products on the tensor cores, at float32's accuracy (3xTF32). An operand is a tf32 and a remainder, and
 * a b = high(a) high(b) + [remainder(a) high(b) + high(a) remainder(b)], but for less than a rounding of float32.
 *
 * The tensor cores ignore a float's low 13 bits, and truncate their sums. So the first product is summed there over a
 * short depth only, and then by ordinary additions. The *correction* in brackets is too small for truncation to matter,
 * and has sums of its own. Remainders are scaled up, or those of the smallest numbers would underflow.
 *
 * Follows: warp.cu */

#define REMAINDER_SCALE 1024.0f

/* With a little more than the scale, so that truncation rounds it, and leaves a remainder of 11 bits as it is. */
FUNCTION u32 remainder_after(u32 bits, u32 high) {
    return f32_bits((bits_f32(bits) - bits_f32(high & ~0x1fffu)) * (REMAINDER_SCALE + 0.36f));
}

/* The second operand is its own high part. The first is rounded, so that the product of the remainders, which is left
 * out, has no bias. */
struct SplitRows {
    u32 high[4], remainder[4];

    __device__ __forceinline__ void set(const u32 (&bits)[4]) {
        EACH(i, 4) {
            high[i] = fabsf(bits_f32(bits[i])) < 0x1p127f ? bits[i] + 0x1000 : bits[i];
            remainder[i] = remainder_after(bits[i], high[i]);
        }
    }
};

/* An infinite operand spoils the correction alone, and the sum then needs none. */
template <int COUNT> FUNCTION void apply_corrections(f32 (&sums)[COUNT], const f32 (&corrections)[COUNT]) {
    EACH(i, COUNT)
    sums[i] = fabsf(corrections[i]) < F32_INFINITY ? fmaf(corrections[i], 1 / REMAINDER_SCALE, sums[i]) : sums[i];
}

/* The compiler splits an operand once for all the calls that take it. */
FUNCTION void multiply_add_fully(f32 *sums, f32 *corrections, const u32 (&a)[4], u32 b0, u32 b1) {
    SplitRows rows;
    rows.set(a);
    f32 step[4] = {};
    multiply_add(step, rows.high, b0, b1);
    multiply_add(corrections, rows.remainder, b0, b1);
    multiply_add(corrections, rows.high, remainder_after(b0, b0), remainder_after(b1, b1));
    EACH(i, 4)
    sums[i] += step[i];
}
