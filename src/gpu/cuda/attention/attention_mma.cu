/* Attention's two products by mma.sync. `queries` is where the lane's first load_matrices reads.
 *
 * Follows: softmax.cu */

#define SET_WARPS 1
#define VALUE_PITCH (2 * VALUE_DEPTH + 16)

FUNCTION int key_offset(int place, int chunk, int chunks) {
    return (place * (chunks + 1) + chunk) * 16;
}

FUNCTION void publish_keys() {}

FUNCTION void score_keys(Scores &scores, u32 queries, u32 keys, int part) {
    int lane = threadIdx.x % 32;
    keys += (part * WARP_KEYS + lane / 16 * 8 + lane % 8) * PITCH + lane / 8 % 2 * 16;
    EACH(s, STRIPS)
    EACH(i, WARP_KEYS / 2)
    scores[s][i] = 0;
    EACH(step, DEPTH / 16) {
        u32 a[STRIPS][4], b[4];
        EACH(s, STRIPS)
        load_matrices(a[s], queries + s * 16 * PITCH + step * 32);
        EACH(k, WARP_KEYS / 16) {
            load_matrices(b, keys + k * 16 * PITCH + step * 32);
            EACH(s, STRIPS) {
                multiply_add(&scores[s][k * 8], a[s], b[0], b[1]);
                multiply_add(&scores[s][k * 8 + 4], a[s], b[2], b[3]);
            }
        }
    }
}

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
