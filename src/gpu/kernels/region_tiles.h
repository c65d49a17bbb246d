/* A region without reductions, some of whose inputs are transposed. The elements are seen as [_, ACROSS, BETWEEN,
 * ALONG]: results are adjacent along the last of these axes, and the TURNED inputs along the second. Those are read
 * in their own order into shared memory, a tile at a time.
 *
 * Parameters:
 *   ACROSS, BETWEEN, ALONG                              as above; BETWEEN is a divisor
 *   TILE_ACROSS, TILE_ALONG, TILES_ACROSS, TILES_ALONG  a tile, and as divisors how many there are
 *   TURNED(each), TURNED_WIDTH, WIDTH                   lists the turned inputs; the elements of their vectors, and
 *                                                       of the others' */
#define PITCH(Stored) (TILE_ACROSS + CEIL_DIV(4, (int)sizeof(Stored)))
#define POSITION(across, along) (base + (across) * (BETWEEN * ALONG) + (along))
#define READS (TILE_ACROSS * TILE_ALONG / (TURNED_WIDTH * THREADS))
#define WRITES (TILE_ACROSS * TILE_ALONG / (WIDTH * THREADS))

#define DECLARE_TILE(name, field) SHARED name##_type name##_tile[TILE_ALONG * PITCH(name##_type)];
#define FILL_TILE(name, field)                                                                                         \
    {                                                                                                                  \
        name##_value values[READS][TURNED_WIDTH];                                                                      \
        const int across = THREAD % (TILE_ACROSS / TURNED_WIDTH) * TURNED_WIDTH;                                       \
        const int step = THREADS / (TILE_ACROSS / TURNED_WIDTH), along = THREAD / (TILE_ACROSS / TURNED_WIDTH);        \
        EACH(item, READS) {                                                                                            \
            index_t a = first_across + across, b = first_along + along + item * step;                                  \
            name##_load_if(a < ACROSS && b < ALONG, name##_offset(POSITION(a, b)), values[item]);                      \
        }                                                                                                              \
        EACH(item, READS) {                                                                                            \
            EACH(i, TURNED_WIDTH)                                                                                      \
                name##_tile[(along + item * step) * PITCH(name##_type) + across + i] = values[item][i];                \
        }                                                                                                              \
    }
#define TAKE_FROM_TILE(name, field)                                                                                    \
    EACH(i, WIDTH) {                                                                                                   \
        union {                                                                                                        \
            name##_type bits;                                                                                          \
            field##_type element;                                                                                      \
        } same;                                                                                                        \
        same.bits = name##_tile[(along + i) * PITCH(name##_type) + across];                                            \
        fetched.field##_part.at[i] = same.element;                                                                     \
    }

KERNEL {
    BEGIN;
    TURNED(DECLARE_TILE)
    const index_t strip = TILES_ALONG_div(GROUP), matrix = TILES_ACROSS_div(strip);
    const index_t first_along = TILES_ALONG_mod(GROUP) * TILE_ALONG;
    const index_t first_across = TILES_ACROSS_mod(strip) * TILE_ACROSS;
    const index_t base = (BETWEEN_div(matrix) * ACROSS * BETWEEN + BETWEEN_mod(matrix)) * ALONG;
    WAIT_FOR_INPUTS();
    TURNED(FILL_TILE)
    BARRIER();

    const Totals none = {0};
    EACH(item, WRITES) {
        const int along = THREAD % (TILE_ALONG / WIDTH) * WIDTH;
        const int across = (THREAD + item * THREADS) / (TILE_ALONG / WIDTH);
        if (first_across + across < ACROSS && first_along + along < ALONG) {
            const index_t position = POSITION(first_across + across, first_along + along);
            Fetched fetched;
            fetch_constants(env, 0, position, true, &fetched);
            fetch_variables(env, 0, position, true, &fetched);
            TURNED(TAKE_FROM_TILE)
            emit(env, fetched, none, 0, position);
        }
    }
    REJOIN();
}
