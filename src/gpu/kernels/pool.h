/* A thread pools X_WIDTH channels at one place of the window.
 *
 * Follows: map.h, window.h
 * Parameters:
 *   X, Y, COUNT, [FOUND]                      the image, the result, its elements, and the places of the maxima
 *   CHANNELS, CHANNEL_PITCH, ALL_TAPS         a divisor; the step between channels; the window's size
 *   FOLD*, AVERAGES, COUNTS_PADDING, INTEGERS  how two elements combine, and what follows
 *   BLANK                                     what stands for a tap that falls on no pixel
 *   UNROLLED                                  whether the window is small enough to unroll */

#define COUNT_PADDED(axis)                                                                                             \
    count *= MIN(TAPS##axis, CEIL_DIV(MAX(INPUT##axis + AFTER##axis - place.origins[axis], 0), DILATION##axis));

/* The taps that fall on the image or its padding, but not on the overhang. */
FUNCTION index_t padded_taps(Env env, Place place) {
    index_t count = 1;
    SPATIAL(COUNT_PADDED)
    return count;
}

#define ADD_COORDINATE(axis)                                                                                           \
    pixel += (place.origins[axis] + TAPS##axis##_mod(tap) * DILATION##axis) * step;                                    \
    step *= INPUT##axis;                                                                                               \
    tap = TAPS##axis##_div(tap);

FUNCTION index_t pixel_under(Env env, Place place, index_t tap) {
    index_t pixel = 0, step = 1;
    SPATIAL(ADD_COORDINATE)
    return pixel;
}

FUNCTION FOLD_type average(FOLD_type sum, index_t count) {
    const FOLD_type divisor = (FOLD_type)MAX(count, 1);
#if INTEGERS
    const FOLD_type rest = sum % divisor;
    return sum / divisor + (2 * rest >= divisor ? 1 : 0) - (rest < 0 && -2 * rest >= divisor ? 1 : 0);
#else
    return sum / divisor;
#endif
}

KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * X_WIDTH;
    Place place = place_of(env, CHANNELS_div(position));
    place.offset += CHANNELS_mod(position) * CHANNEL_PITCH;
    FOLD_type totals[X_WIDTH];
    index_t best[X_WIDTH], count = 0;
    X_vector blank;
    EACH(i, X_WIDTH) {
        blank.at[i] = X_narrow(BLANK);
        totals[i] = FOLD_identity;
        best[i] = -1;
    }
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;

#if UNROLLED
    UNROLL
#endif
    for (index_t tap = 0; tap < ALL_TAPS; tap++) {
        index_t offset;
        const bool inside = follow_tap(env, place, tap, &offset);
        /* No branch, or each tap's load would wait for the one before. */
        X_vector pack = blank;
        if (inside)
            pack = X_read(true, X + offset);
        count += inside ? 1 : 0;
        EACH(i, X_WIDTH) {
            const FOLD_type total = totals[i], value = X_widen(pack.at[i]);
            const bool is_best = best[i] < 0 || value > total || (value != value && total == total);
            best[i] = inside && is_best ? tap : best[i];
            totals[i] = FOLD_combine(total, value);
        }
    }

    Y_value results[X_WIDTH];
    if (COUNTS_PADDING)
        count = padded_taps(env, place);
    EACH(i, X_WIDTH)
        results[i] = (Y_value)(AVERAGES ? average(totals[i], count) : totals[i]);
    Y_store(position, results);
#ifdef FOUND
    EACH(i, X_WIDTH)
        FOUND[position + i] = best[i] < 0 ? 0 : pixel_under(env, place, best[i]);
#endif
}
