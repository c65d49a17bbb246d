/* Lays out block-quantised weights as steps.cu says. Padding has a scale of 0. A thread writes one lane of one step.
 *
 * Follows: steps.cu
 * Parameters:
 *   TO                         the packed weights
 *   CODES, CODES_STRIDE*       [column, block, byte]
 *   SCALES, SCALES_STRIDE*     [column, block]
 *   [ZEROS], ZEROS_STRIDE*     the same, if HAS_ZEROS
 *   BLOCK, SPLIT_NIBBLES       codes in a block, and whether a byte holds one from each half of it
 *   COLUMNS, DEPTH             of the weights
 *   STRIPS, STEPS, STEP_BYTES  the packed extents, and the size of a step */

FUNCTION u32 code_at(Env env, index_t column, int depth) {
    if (column >= COLUMNS || depth >= DEPTH)
        return 0;
    int within = depth % BLOCK, byte = SPLIT_NIBBLES ? within % (BLOCK / 2) : within / 2;
    bool is_high = SPLIT_NIBBLES ? within >= BLOCK / 2 : within % 2;
    return CODES[column * CODES_STRIDE0 + depth / BLOCK * CODES_STRIDE1 + byte * CODES_STRIDE2] >> 4 * is_high & 15;
}

KERNEL {
    BEGIN;
    WAIT_FOR_INPUTS();
    index_t number = GROUP * (THREADS / 32) + THREAD / 32;
    int lane = THREAD % 32, first = number % STEPS * 64;
    index_t column = number / STEPS * 16 + lane / 4;
    if (number / STEPS >= STRIPS)
        return;
    u8 *step = TO + number * STEP_BYTES;
    EACH(w, 4) {
        u32 word = 0;
        EACH(i, 8)
        word |= code_at(env, column + i % 2 * 8, first + w / 2 * 32 + lane % 4 * 8 + w % 2 * 4 + (i & 2) + i / 4)
                << 4 * i;
        ((u32 *)step)[lane * 4 + w] = word;
    }
    PARAMETER_TYPE *parameters = (PARAMETER_TYPE *)(step + CODE_BYTES) + lane;
    int depth = first + lane / 2 % 2 * 32;
    column += lane % 2 * 8;
    bool present = column < COLUMNS && depth < DEPTH;
    parameters[0] = present ? SCALES[column * SCALES_STRIDE0 + depth / BLOCK * SCALES_STRIDE1] : 0;
#if HAS_ZEROS
    parameters[32] =
        SCALES_narrow(present ? (f32)ZEROS_get(column * ZEROS_STRIDE0 + depth / BLOCK * ZEROS_STRIDE1) : 0);
#endif
}
