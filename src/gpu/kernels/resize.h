/* Resamples the middle axis of [OUTER, FROM, INNER] to TO, as resize_taps in ops/resize.c does. Positions are computed
 * in position_t, the widest float that the device has, since nearest sampling turns on their exact halves.
 *
 * Follows: map.h
 * Parameters:
 *   X, Y, COUNT                                           the operand, the result and its elements
 *   FROM, TO, INNER                                       as above; the last two are divisors
 *   OUTER_OFFSET(i), AXIS_PITCH, INNER_OFFSET(i)          where the operand's elements lie
 *   FILTER, GRID, ROUNDING, RESIZE_*, GRID_*, NEAREST_*   as in ResizeAttrs, and those types' values
 *   HAS_SCALE, SCALE, CROP_START, CROP_END, OUTSIDE_VALUE  likewise
 *   CUBIC_COEFFICIENT, ANTIALIAS, EXCLUDE_OUTSIDE         likewise
 *   INTEGERS, ROUNDED, BLENDED_VALUE                      whether the elements are integers; whether a blend is
 *                                                         rounded; it as an element */

FUNCTION position_t unscaled(Env env, position_t place) {
    const position_t from = (position_t)FROM, to = (position_t)TO;
    if (ROUNDED)
        return (float)(place / (position_t)(float)(HAS_SCALE ? SCALE : to / from));
    return HAS_SCALE ? place / SCALE : place * from / to;
}

FUNCTION position_t source_position(Env env, position_t index) {
    const position_t from = (position_t)FROM, to = (position_t)TO, one = 1;
    const position_t width = HAS_SCALE ? SCALE * from : to, last = (ROUNDED ? to : width) - 1;
    const position_t centre = unscaled(env, index + one / 2), crop = (CROP_END - CROP_START) * (from - 1);
    switch (GRID) {
    case GRID_HALF_PIXEL_SYMMETRIC:
        return from / 2 * (1 - to / width) + centre - one / 2;
    case GRID_PYTORCH_HALF_PIXEL:
        return to > 1 ? centre - one / 2 : 0;
    case GRID_ALIGN_CORNERS:
        return last > 0 ? index * (from - 1) / last : 0;
    case GRID_ASYMMETRIC:
        return unscaled(env, index);
    case GRID_TF_HALF_PIXEL:
        return centre;
    case GRID_CROP:
        return CROP_START * (from - 1) + (last > 0 ? index * crop / last : crop / 2);
    default:
        return centre - one / 2;
    }
}

FUNCTION index_t clamped(Env env, position_t position) {
    return MIN((index_t)fmin(fmax(position, (position_t)0), (position_t)FROM), FROM - 1);
}

#if FILTER == RESIZE_NEAREST
FUNCTION void sample(Env env, index_t base, position_t position, PRIVATE X_value *results) {
    const position_t bias = (position_t)(ROUNDING == NEAREST_HALF_DOWN ? -1 : ROUNDING == NEAREST_HALF_UP ? 1 : 0) / 2;
    const bool upwards = ROUNDING == NEAREST_HALF_DOWN || ROUNDING == NEAREST_CEIL;
    X_load(base + clamped(env, upwards ? ceil(position + bias) : floor(position + bias)) * AXIS_PITCH, results);
}
#else
FUNCTION blend_t filter_weight(blend_t x) {
    const blend_t a = (blend_t)CUBIC_COEFFICIENT;
    if (FILTER == RESIZE_LINEAR)
        return fmax(1 - x, (blend_t)0);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

FUNCTION void sample(Env env, index_t base, position_t position, PRIVATE X_value *results) {
    const position_t scale = ANTIALIAS ? fmin(HAS_SCALE ? SCALE : (position_t)TO / (position_t)FROM, (position_t)1) : 1;
    const index_t reach = (index_t)ceil((FILTER == RESIZE_LINEAR ? 1 : 2) / scale);
    const index_t below = (index_t)fmin(fmax(floor(position), (position_t)(-reach - 1)), (position_t)(FROM + reach));
    const blend_t fraction = (blend_t)(position - floor(position));
    blend_t sums[X_WIDTH], total = 0;
    EACH(i, X_WIDTH)
        sums[i] = 0;
    for (index_t tap = 1 - reach; tap <= reach; tap++) {
        const index_t at = MIN(MAX(below + tap, 0), FROM - 1);
        const bool excluded = EXCLUDE_OUTSIDE && at != below + tap;
        const blend_t weight = excluded ? 0 : filter_weight(fabs((blend_t)tap - fraction) * (blend_t)scale);
        X_value values[X_WIDTH];
        X_load_if(weight != 0, base + at * AXIS_PITCH, values);
        EACH(i, X_WIDTH)
            sums[i] += weight * (blend_t)values[i];
        total += weight;
    }
    EACH(i, X_WIDTH) {
        const blend_t mean = total != 0 ? sums[i] / total : sums[i], blended = INTEGERS ? round(mean) : mean;
        results[i] = BLENDED_VALUE;
    }
}
#endif

KERNEL {
    BEGIN;
    const index_t element = (GROUP * THREADS + THREAD) * X_WIDTH, row = INNER_div(element);
    const position_t position = source_position(env, (position_t)TO_mod(row));
    WAIT_FOR_INPUTS();
    if (element >= COUNT)
        return;
    X_value results[X_WIDTH];
    if (GRID == GRID_CROP && !(position >= 0 && position <= (position_t)(FROM - 1))) {
        EACH(i, X_WIDTH)
            results[i] = OUTSIDE_VALUE;
    } else {
        sample(env, OUTER_OFFSET(TO_div(row)) + INNER_OFFSET(INNER_mod(element)), position, results);
    }
    Y_store(element, results);
}
