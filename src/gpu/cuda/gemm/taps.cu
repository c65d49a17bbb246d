/* Which of a second operand's elements lies at each depth of a tap, once it is packed.
 *
 * Parameters:
 *   TAP_CHANNELS, KERNEL_WIDTH           of the operand itself
 *   FOLD, [PIXEL, KERNEL_HEIGHT]         for an image that fold_image.cu has folded
 *   [COLUMNS_PER_GROUP, MERGED_GROUPS]   of a grouped convolution, whose small groups share a tile
 *   TWIN_COLUMNS, TWIN_SHIFT, TWIN_TAPS  of each twin, or 0; as in gemm.h; and across the window of a pair */

struct Weight {
    index_t column, tap, channel;
    bool exists; /* or else it is padding */
};

FUNCTION Weight weight_at(Env env, index_t column, index_t tap, index_t depth) {
    index_t twin = TWIN_COLUMNS && column >= TWIN_COLUMNS;
    column -= twin * TWIN_COLUMNS;
#if FOLD
    /* A tap is FOLD rows of the kernel, whole, pixel by pixel. */
    index_t x = depth / PIXEL - twin * TWIN_SHIFT, row_in_tap = depth % PIXEL / TAP_CHANNELS;
    index_t y = tap * FOLD + row_in_tap;
    bool exists = x >= 0 && x < KERNEL_WIDTH && row_in_tap < FOLD && y < KERNEL_HEIGHT;
    return {column, y * KERNEL_WIDTH + x, depth % PIXEL % TAP_CHANNELS, exists};
#elif TWIN_COLUMNS
    index_t x = tap % TWIN_TAPS * 2 + depth / TAP_CHANNELS - twin - TWIN_SHIFT;
    bool exists = x >= 0 && x < KERNEL_WIDTH && depth < 2 * TAP_CHANNELS;
    return {column, tap / TWIN_TAPS * KERNEL_WIDTH + x, depth % TAP_CHANNELS, exists};
#else
    /* Small groups are merged into one with a block-diagonal matrix. */
    index_t channel = depth - column / COLUMNS_PER_GROUP % MERGED_GROUPS * TAP_CHANNELS;
    return {column, tap, channel, channel >= 0 && channel < TAP_CHANNELS};
#endif
}
