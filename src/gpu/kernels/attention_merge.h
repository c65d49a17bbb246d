/* Joins the PARTS that attention_rows.h left for each query. A thread gives one element of the result.
 *
 * Parameters:
 *   PARTIAL, Y              what the parts left, and the result
 *   COUNT, FEATURES, PARTS  the elements that it gives, those of one query (a divisor), and as above
 *   Y_PITCH, FIRST_FEATURE  where those lie in the result */
KERNEL {
    BEGIN;
    const index_t position = GROUP * THREADS + THREAD;
    GLOBAL const f32 *partial = PARTIAL + FEATURES_div(position) * PARTS * (FEATURES + 2);
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    f32 peak = -F32_INFINITY, total = 0, sum = 0;
    EACH(part, PARTS)
        peak = fmax(peak, partial[part * (FEATURES + 2) + FEATURES]);
    EACH(part, PARTS) {
        GLOBAL const f32 *own = partial + part * (FEATURES + 2);
        const f32 weight = own[FEATURES] == peak ? 1 : quick_exp(own[FEATURES] - peak);
        total += weight * own[FEATURES + 1];
        sum += weight * own[FEATURES_mod(position)];
    }
    Y_set(FEATURES_div(position) * Y_PITCH + FIRST_FEATURE + FEATURES_mod(position), total == 0 ? 0 : sum / total);
}
