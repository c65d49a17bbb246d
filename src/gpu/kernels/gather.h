/* Every gather. A position of the result has a tuple of indices, and a place in the data that the tuple displaces.
 *
 * Follows: indices.h
 * Parameters:
 *   X, Y, COUNT                      the data, the result and its elements
 *   DATA_OFFSET(i), ENTRY_OFFSET(i)  for a position of the result: its place in the data, and its tuple's in the
 *                                    indices */
KERNEL {
    BEGIN;
    const index_t position = (GROUP * THREADS + THREAD) * X_WIDTH;
    index_t offset = DATA_OFFSET(position);
    WAIT_FOR_INPUTS();
    if (position >= COUNT)
        return;
    const bool found = follow_indices(env, ENTRY_OFFSET(position), &offset);
    X_value values[X_WIDTH];
    X_load_if(found, offset, values);
    Y_store(position, values);
}
