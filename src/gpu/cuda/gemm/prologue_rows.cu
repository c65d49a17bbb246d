/* The prologue as a stage of its own. A group takes one row.
 *
 * Follows: prologue.cu
 * Parameters:
 *   TO  the dense result */
KERNEL {
    BEGIN;
    SHARED f32 slots[64];
    Gains gains = fetch_gains(env, 0);
    WAIT_FOR_INPUTS();
    run_prologue(env, GROUP, gains, slots, [&](int column, u32x4 chunk) {
        if (column < DEPTH)
            *(u32x4 *)(TO + GROUP * DEPTH + column) = chunk;
    });
}
