/* A thread writes one vector of the last axis, which is either not padded or taken an element at a time.
 *
 * Parameters:
 *   X, Y, COUNT, [FILL]                             the operand, the result, its elements, and the scalar to fill
 *                                                   with
 *   AXES(each), EXTENT*, SOURCE*, BEFORE*, STRIDE*  lists the axes; the result's and the operand's extents, padding,
 *                                                   strides
 *   MODE, PAD_*                                     a PadMode, and that type's values */

/* Where a position that may lie outside [0, extent) reads from. */
FUNCTION index_t source_of(index_t at, index_t extent) {
#if MODE == PAD_EDGE
    return MIN(MAX(at, 0), extent - 1);
#elif MODE == PAD_CONSTANT
    return at;
#else
    const index_t period = MAX(MODE == PAD_WRAP ? extent : MODE == PAD_SYMMETRIC ? 2 * extent : 2 * extent - 2, 1);
    const index_t phase = (at % period + period) % period;
    return phase < extent ? phase : period - phase - (MODE == PAD_SYMMETRIC ? 1 : 0);
#endif
}

#define WALK_AXIS(axis)                                                                                                \
    {                                                                                                                  \
        const index_t at = source_of(EXTENT##axis##_mod(rest) - BEFORE##axis, SOURCE##axis);                           \
        inside = inside && at >= 0 && at < SOURCE##axis;                                                               \
        offset += at * STRIDE##axis;                                                                                   \
        rest = EXTENT##axis##_div(rest);                                                                               \
    }

KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * X_WIDTH;
    index_t rest = position, offset = 0;
    bool inside = true;
    AXES(WALK_AXIS)
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    X_value values[X_WIDTH];
    X_load_if(inside, offset, values);
#ifdef FILL
    EACH(i, X_WIDTH)
        values[i] = inside ? values[i] : FILL[0];
#endif
    Y_store(position, values);
}
