/* A convolution whose groups are too small for tiles. A thread computes WIDTH adjacent channels of PIXELS adjacent
 * pixels, whose windows overlap, so that it loads each pixel of the image once. Its channels are of one group, or, if
 * A_WIDTH is above 1, each of a group of its own.
 *
 * Follows: factor_image.h, epilogue.h
 * Parameters:
 *   B*                                 the weights, as a factor
 *   COUNT, WIDTH, PIXELS               the result's elements, with rows padded to whole runs; as above
 *   CHANNELS, GROUP_RESULTS, RUNS      divisors: the result's channels, those of a group, and the runs of pixels in
 *                                      a row
 *   KERNEL_ROWS, ROW_TAPS, ROW_STRIDE  the window as rows along the last spatial axis
 *   UNROLLED, HELD_DEPTH               whether the depth is small enough to unroll; and that depth, if the weights are
 *                                      all loaded while the kernel before still runs, or else 0 */
#define REACH ((PIXELS - 1) * ROW_STRIDE + ROW_TAPS)

FUNCTION void add_row(Env env, A_Line image, B_Line kernels, PRIVATE const B_Raw *held, index_t row, index_t channel,
                      PRIVATE sum_t *sums) {
    sum_t pixels[REACH][A_WIDTH];
    EACH(tap, ROW_TAPS) {
        const index_t k = (row * ROW_TAPS + tap) * GROUP_CHANNELS + channel;
        sum_t weights[WIDTH];
        B_decode(kernels, HELD_DEPTH ? held[k] : B_fetch(env, kernels, k, true), weights);
        EACH(pixel, PIXELS) {
            const int at = pixel * ROW_STRIDE + tap;
            if (tap < ROW_STRIDE || pixel == PIXELS - 1) {
                A_Line moved = image;
                moved.place.origins[0] += pixel * ROW_STRIDE;
                A_decode(moved, A_fetch(env, moved, k, true), pixels[at]);
            }
            EACH(i, WIDTH)
                sums[pixel * WIDTH + i] += pixels[at][i % A_WIDTH] * weights[i];
        }
    }
}

KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * WIDTH;
    const index_t column = CHANNELS_mod(position), run = CHANNELS_div(position);
    const index_t first = RUNS_mod(run) * PIXELS, row = RUNS_div(run) * OUTPUT0 + first;
    sum_t sums[PIXELS * WIDTH];
    EACH(i, PIXELS * WIDTH)
        sums[i] = 0;
    B_Raw held[MAX(HELD_DEPTH, 1)];
    EACH(k, HELD_DEPTH)
        held[k] = B_fetch(env, B_line(env, 0, column), k, true);
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;

    const A_Line image = A_line(env, GROUP_RESULTS_div(column), row);
    const B_Line kernels = B_line(env, 0, column);
#if UNROLLED
    UNROLL
#endif
    for (index_t i = 0; i < KERNEL_ROWS; i++)
#if HELD_DEPTH
        UNROLL
#endif
    for (index_t channel = 0; channel < GROUP_CHANNELS; channel++)
        add_row(env, image, kernels, held, i, channel, sums);

    Epilogue fetched[PIXELS];
    EACH(pixel, PIXELS)
        fetched[pixel] = fetch_epilogue(env, first + pixel < OUTPUT0 ? row + pixel : row, column);
    EACH(pixel, PIXELS) {
        anchor_t results[WIDTH];
        EACH(i, WIDTH)
            results[i] = (anchor_t)sums[pixel * WIDTH + i];
        if (first + pixel < OUTPUT0)
            finish_fetched(env, fetched[pixel], row + pixel, column, results);
    }
}
