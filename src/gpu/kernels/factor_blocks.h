/* A block-quantised matrix as the second factor of a product. A read takes B_WIDTH codes of one block.
 *
 * Parameters:
 *   CODES                        packs of [block, byte]
 *   SCALES, SCALE_OFFSET(block)  a scale for each block
 *   [ZEROS, ZERO_OFFSET(block)]  zero points; without them, the middle of the codes' range
 *   B_LINES, B_WIDTH             the matrix's columns, and the codes in a read
 *   BLOCK, BLOCKS                codes in a block (a divisor), and blocks in a column
 *   BITS, READ_BYTES             of a code, and of a read
 *   SPLIT_NIBBLES                whether a byte holds a code from each half of the block, and not two adjacent ones */
typedef index_t B_Line; /* the number of its first block */

typedef struct {
    CODES_pack codes;
    SCALES_type scale;
    sum_t zero;
    int shift; /* where a byte holds a code from each half of the block */
} B_Raw;

FUNCTION B_Line B_line(Env env, index_t batch, index_t line) {
    return MIN(line, B_LINES - 1) * BLOCKS;
}

FUNCTION B_Raw B_fetch(Env env, B_Line line, index_t k, bool wanted) {
    const index_t block = line + BLOCK_div(k), within = BLOCK_mod(k);
    const bool upper = SPLIT_NIBBLES && B_WIDTH < BLOCK && within >= BLOCK / 2;
    const index_t byte = !SPLIT_NIBBLES ? within / (8 / BITS) : upper ? within - BLOCK / 2 : within;
    B_Raw raw;
    raw.codes = CODES_fetch(env, block, byte, wanted);
    raw.scale = wanted ? SCALES[SCALE_OFFSET(block)] : 0;
#ifdef ZEROS
    raw.zero = wanted ? (sum_t)ZEROS_get(ZERO_OFFSET(block)) : 0;
#else
    raw.zero = 1 << (BITS - 1);
#endif
    raw.shift = upper ? 4 : 0;
    return raw;
}

FUNCTION void B_decode(B_Line line, B_Raw raw, PRIVATE sum_t *values) {
    const sum_t scale = (sum_t)SCALES_widen(raw.scale), offset = -raw.zero * scale;
    EACH(i, B_WIDTH) {
        const int byte = SPLIT_NIBBLES ? i % READ_BYTES : i * BITS / 8;
        const int shift = SPLIT_NIBBLES ? raw.shift + i / READ_BYTES * 4 : i * BITS % 8;
        values[i] = fma((sum_t)((u32)raw.codes.at[byte] >> shift & ((1 << BITS) - 1)), scale, offset);
    }
}
