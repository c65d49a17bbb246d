/* Turning the entries of INDICES into offsets in the data.
 *
 * Follows: status.h
 * Parameters:
 *   INDICES           tuples of i32 or i64
 *   AXES(each)        lists the data's indexed axes
 *   EXTENT*, STRIDE*  of each such axis
 *   STEP*             from a tuple's first entry to that axis's */
#define ADD_INDEX(axis)                                                                                                \
    {                                                                                                                  \
        const index_t at = checked_index(env, INDICES[entry + STEP##axis], EXTENT##axis);                              \
        found = found && at >= 0;                                                                                      \
        *offset += found ? at * STRIDE##axis : 0;                                                                      \
    }

/* Adds what the tuple at `entry` selects to the offset. False if it is out of range. */
FUNCTION bool follow_indices(Env env, index_t entry, PRIVATE index_t *offset) {
    bool found = true;
    AXES(ADD_INDEX)
    return found;
}
