/* The prologue as a stage of its own. A group takes one row.
 *
 * Follows: prologue.cu, steps.cu
 * Parameters:
 *   TO, ROW_FACTORS  the dense rows, and what each was divided by
 *   [GAIN]           by which expand_codes.cu multiplies the weights that these rows meet */
KERNEL {
    BEGIN;
    SHARED f32 slots[PROLOGUE_SLOTS];
    Gains gains = fetch_gains(env, 0);
    WAIT_FOR_INPUTS();
    f32 factor = stage_row(env, GROUP, gains, slots, (u8 *)(TO + GROUP * PADDED_DEPTH));
#ifdef GAIN
    factor *= largest_factor(env) / GAIN;
#endif
    if (THREAD == 0)
        ROW_FACTORS[GROUP] = factor;
}
