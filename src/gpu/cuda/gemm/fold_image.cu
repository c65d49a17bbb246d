/* Prepares an image with few channels for the tensor cores. It is padded, and each FOLD rows (the vertical stride)
 * become one, whose pixels hold PIXEL elements. A row of the kernel then covers one contiguous run, which the product
 * reads as that many channels. A thread writes one chunk.
 *
 * Follows: warp.cu
 * Parameters:
 *   FROM, TO                                          the image, and the folded one
 *   IMAGES, HEIGHT, WIDTH, CHANNELS                   the image's extents
 *   IMAGE_STRIDE, Y_STRIDE, X_STRIDE, CHANNEL_STRIDE  and its strides
 *   FOLD, PIXEL, TOP, LEFT                            as above; the padding before the first row and column
 *   PIXELS                                            the fewest that fill whole chunks
 *   FOLDED_HEIGHT, FOLDED_WIDTH                       of the result (divisors) */

#define CHUNKS (PIXELS * PIXEL / CHUNK)

KERNEL {
    BEGIN;
    WAIT_FOR_INPUTS();
    index_t item = (index_t)GROUP * THREADS + THREAD;
    index_t pixel = item / CHUNKS * PIXELS, first = item % CHUNKS * CHUNK;
    index_t line = FOLDED_WIDTH_div(pixel), image = FOLDED_HEIGHT_div(line);
    if (image >= IMAGES)
        return;

    index_t left = FOLDED_WIDTH_mod(pixel) - LEFT, top = FOLDED_HEIGHT_mod(line) * FOLD - TOP;
    __align__(16) FROM_type chunk[CHUNK];
    UNROLL for (int i = 0; i < CHUNK; i++) {
        index_t element = (first + i) % PIXEL, x = left + (first + i) / PIXEL;
        index_t row = element / CHANNELS, channel = element % CHANNELS, y = top + row;
        bool present = row < FOLD && y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH;
        chunk[i] = present ? FROM[image * IMAGE_STRIDE + y * Y_STRIDE + x * X_STRIDE + channel * CHANNEL_STRIDE] : 0;
    }
    ((u32x4 *)TO)[item] = *(const u32x4 *)chunk;
}
