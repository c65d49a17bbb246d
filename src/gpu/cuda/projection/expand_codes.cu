/* Decodes weights from the layout of steps.cu to that of pack_columns.cu, with the depth in the lanes' order, and over
 * the largest factor. A warp takes one step.
 *
 * Follows: warp.cu, steps.cu
 * Parameters:
 *   TO                 the 16-bit result
 *   STEPS, STEP_BYTES  in a strip, and the size of one
 *   GAIN               which keeps small weights from being subnormal */

KERNEL {
    BEGIN;
    index_t number = GROUP * (THREADS / 32) + THREAD / 32;
    int strip = MIN(number / STEPS, STRIPS - 1), at = number % STEPS, column = strip * 16 + THREAD % 32 / 4;
    Step step = load_step(strip_at(env, 0, strip) + at * STEP_BYTES);
    f32 gain = GAIN / largest_factor(env);
    u32 gains = narrow_pair(column_factor(env, 0, column) * gain, column_factor(env, 0, column + 8) * gain);
    WAIT_FOR_INPUTS();
    if (number / STEPS >= STRIPS)
        return;
    EACH(q, 4) {
        u32 a[4], b[4];
        decode_fragment(a, step, 2 * q);
        decode_fragment(b, step, 2 * q + 1);
        EACH(i, 2) {
            int position = interleaved(column + i * 8), chunk = (q % 2 * 4 + THREAD % 4) ^ position % 8;
            u32 own = twice(gains, i);
            ((u32x4 *)TO)[((i64)(2 * at + q / 2) * (STRIPS * 16) + position) * 8 + chunk] = {
                half_mul(a[i], own), half_mul(a[2 + i], own), half_mul(b[i], own), half_mul(b[2 + i], own)};
        }
    }
}
