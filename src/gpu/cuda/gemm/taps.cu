/* Which of a second operand's elements lies at each depth of a tap, once it is packed.
 *
 * Parameters:
 *   TAP_CHANNELS                                of the operand itself
 *   FOLD, [PIXEL, KERNEL_HEIGHT, KERNEL_WIDTH]  for an image that fold_image.cu has folded
 *   [COLUMNS_PER_GROUP, MERGED_GROUPS]          of a grouped convolution, whose small groups share a tile */

struct Weight {
    index_t tap, channel;
    bool exists; /* or else it is padding */
};

FUNCTION Weight weight_at(Env env, index_t column, index_t tap, index_t depth) {
#if FOLD
    /* A tap is FOLD rows of the kernel, whole, pixel by pixel. */
    index_t x = depth / PIXEL, row_in_tap = depth % PIXEL / TAP_CHANNELS, y = tap * FOLD + row_in_tap;
    return {y * KERNEL_WIDTH + x, depth % PIXEL % TAP_CHANNELS,
            x < KERNEL_WIDTH && row_in_tap < FOLD && y < KERNEL_HEIGHT};
#else
    /* Small groups are merged into one with a block-diagonal matrix. */
    index_t channel = depth - column / COLUMNS_PER_GROUP % MERGED_GROUPS * TAP_CHANNELS;
    return {tap, channel, channel >= 0 && channel < TAP_CHANNELS};
#endif
}
