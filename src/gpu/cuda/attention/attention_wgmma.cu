/* Attention's two products by Hopper's warp groups. Keys and values lie in swizzled panels of 64 elements for each key.
 * `queries` is where the lane's first load_matrices reads.
 *
 * Follows: softmax.cu
 * Parameters:
 *   KEYS_AT_ONCE  that one instruction scores */

#define SET_WARPS 4
#define PANEL_BYTES (ROUND_KEYS * 128)

FUNCTION int key_offset(int place, int chunk, int) {
    return chunk / 8 * PANEL_BYTES + place * 128 + ((chunk ^ place) & 7) * 16;
}

FUNCTION void publish_keys() {
    publish_stores();
}

FUNCTION void score_keys(Scores &scores, u32 queries, u32 keys, int part) {
    u32 a[DEPTH / 16][4];
    EACH(step, DEPTH / 16)
    load_matrices(a[step], queries + step * 32);
    u64 b = matrix_descriptor(keys + part * WARP_KEYS * 128);
    begin_products();
    EACH(step, DEPTH / 16)
    EACH(i, WARP_KEYS / KEYS_AT_ONCE)
    multiply_keys((f32(&)[KEYS_AT_ONCE / 2]) scores[0][i * KEYS_AT_ONCE / 2], a[step],
                  b + (step / 4 * PANEL_BYTES + step % 4 * 32 + i * KEYS_AT_ONCE * 128) / 16, step);
    commit_products();
    await_products<0>();
    pin_sums(scores[0]);
}

FUNCTION void add_values(Results &results, const Scores &weights, u32 values, int part) {
    u32 a[WARP_KEYS / 16][4];
    EACH(k, WARP_KEYS / 16)
    narrow_weights(a[k], &weights[0][k * 8]);
    u64 b = matrix_descriptor(values + part * WARP_KEYS * 128, PANEL_BYTES);
    pin_sums(results[0]);
    begin_products();
    EACH(k, WARP_KEYS / 16)
    multiply_values(results[0], a[k], b + k * 16 * 128 / 16, 1);
    commit_products();
    await_products<0>();
    pin_sums(results[0]);
}
