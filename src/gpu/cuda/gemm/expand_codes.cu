/* Dequantises weights, from the layout of steps.cu to that of pack_columns.cu. A warp takes one step, and each lane two
 * whole chunks of its quad's two columns: one from each block.
 *
 * Follows: warp.cu, steps.cu
 * Parameters:
 *   WEIGHTS, TO                the packed codes, and the 16-bit result
 *   STRIPS, STEPS, STEP_BYTES  the packed extents, and the size of a step */

KERNEL {
    BEGIN;
    index_t number = GROUP * (THREADS / 32) + THREAD / 32, strip = MIN(number / STEPS, STRIPS - 1);
    int quad = THREAD % 32 / 4, part = THREAD % 4, step = number % STEPS;
    const u8 *from = WEIGHTS + (strip * STEPS + step) * STEP_BYTES;
    Blocks blocks = load_blocks(from, quad);
    u32x4 codes = ((const u32x4 *)from)[THREAD % 32];
    u32 words[4] = {codes.x, codes.y, codes.z, codes.w};
    WAIT_FOR_INPUTS();
    if (number / STEPS >= STRIPS)
        return;
    EACH(i, 4) {
        f32 values[8];
        EACH(k, 8) {
            /* In the low bits of 2^23, a code needs no conversion. */
            f32 code = bits_f32(words[i / 2 * 2 + k / 4] >> (i % 2 * 4 + (k & 2) * 4 + k % 2 * 16) & 15 | 0x4b000000) -
                       8388608.0f;
            values[k] = (code - blocks.zeros[i]) * blocks.scales[i];
        }
        int position = interleaved(strip * 16 + quad + i % 2 * 8), chunk = (i / 2 * 4 + part) ^ position % 8;
        ((u32x4 *)TO)[((index_t)step * (STRIPS * 16) + position) * 8 + chunk] = narrow_eight(values);
    }
}
