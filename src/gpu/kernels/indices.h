/* Turning the entries of INDICES into offsets in the data. Its indexed axes are listed by AXES, each with its EXTENT,
 * its STRIDE, and the STEP from a tuple's first entry to its own. */
#define ADD_INDEX(axis)                                                                                                \
    {                                                                                                                  \
        const i64 given = INDICES[entry + STEP##axis], at = given < 0 ? given + EXTENT##axis : given;                  \
        found = found && at >= 0 && at < EXTENT##axis;                                                                 \
        *offset += found ? (index_t)at * STRIDE##axis : 0;                                                             \
    }

/* Adds what the tuple at `entry` selects to the offset. False if it is out of range. */
FUNCTION bool follow_indices(Env env, index_t entry, PRIVATE index_t *offset) {
    bool found = true;
    AXES(ADD_INDEX)
    return found;
}
