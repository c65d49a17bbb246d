/* Attention's two products by mma.sync. `queries` is where the lane's first load_matrices reads.
 *
 * Follows: softmax.cu, tf32x3.cu */

#define SET_WARPS 1
#define VALUE_PITCH (ELEMENT_BYTES * VALUE_DEPTH + 16)

FUNCTION int key_offset(int place, int chunk, int chunks) {
    return (place * (chunks + 1) + chunk) * 16;
}

FUNCTION void publish_keys() {}

FUNCTION void score_keys(Scores &scores, u32 queries, u32 keys, int part) {
    int lane = threadIdx.x % 32;
    keys += (part * WARP_KEYS + lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
    Scores corrections = {};
    EACH(s, STRIPS)
    EACH(i, WARP_KEYS / 2)
    scores[s][i] = 0;
    EACH(step, DEPTH / (2 * CHUNK)) {
        u32 a[STRIPS][4], b[4];
        EACH(s, STRIPS)
        load_matrices(a[s], queries + s * 16 * PITCH + step * 32);
        EACH(k, WARP_KEYS / 16) {
            load_matrices(b, keys + k * 16 * PITCH + step * 32);
            EACH(s, STRIPS)
            EACH(h, 2)
            multiply_add_fully(&scores[s][k * 8 + h * 4], &corrections[s][k * 8 + h * 4], a[s], b[2 * h], b[2 * h + 1]);
        }
    }
    EACH(s, STRIPS)
    apply_corrections(scores[s], corrections[s]);
}

#if TF32X3
/* A thread has the weights of two adjacent keys, which stand for the two depths that its operands take. */
FUNCTION void add_values(Results &results, const Scores &weights, u32 values, int part) {
    int lane = threadIdx.x % 32;
    const u8 *first = (const u8 *)__cvta_shared_to_generic(values) + (part * WARP_KEYS + lane % 4 * 2) * VALUE_PITCH;
    Results corrections = {};
    EACH(k, WARP_KEYS / 8)
    EACH(c, VALUE_DEPTH / 8) {
        const u32 *b = (const u32 *)(first + k * 8 * VALUE_PITCH) + c * 8 + lane / 4;
        EACH(s, STRIPS) {
            const f32 *four = &weights[s][k * 4];
            const u32 a[4] = {f32_bits(four[0]), f32_bits(four[2]), f32_bits(four[1]), f32_bits(four[3])};
            multiply_add_fully(&results[s][c * 4], &corrections[s][c * 4], a, b[0], b[VALUE_PITCH / 4]);
        }
    }
    EACH(s, STRIPS)
    apply_corrections(results[s], corrections[s]);
}
#else
FUNCTION void add_values(Results &results, const Scores &weights, u32 values, int part) {
    int lane = threadIdx.x % 32;
    values += (part * WARP_KEYS + lane % 16) * VALUE_PITCH + lane / 16 * 16;
    EACH(k, WARP_KEYS / 16) {
        u32 a[STRIPS][4], b[4];
        EACH(s, STRIPS)
        narrow_weights(a[s], &weights[s][k * 8]);
        EACH(c, VALUE_DEPTH / 16) {
            load_matrices_transposed(b, values + k * 16 * VALUE_PITCH + c * 32);
            EACH(s, STRIPS) {
                multiply_add(&results[s][c * 8], a[s], b[0], b[1]);
                multiply_add(&results[s][c * 8 + 4], a[s], b[2], b[3]);
            }
        }
    }
}
#endif
