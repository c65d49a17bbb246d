/* A product by tiles. While a group multiplies one pair of tiles, the next is on its way into the other of two buffers,
 * so that a step needs one barrier.
 *
 * Follows: gemm.h, tile.h
 * Parameters:
 *   TILE_DEPTH, BUFFERS  of a step; 2, or 1 where shared memory holds no more */
#define ACROSS (TILE_COLUMNS / OWN_COLUMNS)
#define A_SIZE (TILE_DEPTH * PITCH(TILE_ROWS))
#define B_SIZE (TILE_DEPTH * PITCH(TILE_COLUMNS))

DEFINE_LOADER(A, TILE_ROWS, TILE_DEPTH)
DEFINE_LOADER(B, TILE_COLUMNS, TILE_DEPTH)
DEFINE_MULTIPLY(multiply, TILE_DEPTH, OWN_ROWS, TILE_ROWS, OWN_COLUMNS, TILE_COLUMNS)

KERNEL {
    BEGIN;
    SHARED sum_t a_tiles[BUFFERS * A_SIZE];
    SHARED sum_t b_tiles[BUFFERS * B_SIZE];
    const Share share = share_of(env);
    /* 32 neighbours own 4 x 8 quads, which is the least that they can read between them. */
    const int row = ((u32)THREAD / (4 * ACROSS) * 4 + (u32)THREAD % 32 / 8) * 4;
    const int column = ((u32)THREAD / 32 % (ACROSS / 8) * 8 + (u32)THREAD % 8) * 4;
    sum_t sums[OWN_ROWS * OWN_COLUMNS];
    EACH(i, OWN_ROWS * OWN_COLUMNS)
        sums[i] = 0;
    WAIT_FOR_INPUTS();

    A_Loader a;
    B_Loader b;
    A_aim(env, &a, share.batch, share.row);
    B_aim(env, &b, share.batch, share.column);
    A_start(env, &a, share.start, share.end);
    B_start(env, &b, share.start, share.end);
    int buffer = 0;
    for (index_t k = share.start; k < share.end; k += TILE_DEPTH) {
        A_land(env, &a, a_tiles + buffer * A_SIZE);
        B_land(env, &b, b_tiles + buffer * B_SIZE);
        BARRIER();
        A_start(env, &a, k + TILE_DEPTH, share.end);
        B_start(env, &b, k + TILE_DEPTH, share.end);
        multiply(a_tiles + buffer * A_SIZE + row, b_tiles + buffer * B_SIZE + column, sums);
#if BUFFERS == 1
        BARRIER();
#else
        buffer ^= 1;
#endif
    }

    EACH(j, OWN_COLUMNS / WIDTH) {
        EACH(quad, OWN_ROWS / 4) {
            Target targets[4];
            EACH(i, 4)
                targets[i] = target_of(env, share, row + OWN_LINE(4 * quad + i, OWN_ROWS, TILE_ROWS),
                                       column + OWN_LINE(j * WIDTH, OWN_COLUMNS, TILE_COLUMNS));
            EACH(i, 4)
                deliver(env, share, targets[i], sums + (4 * quad + i) * OWN_COLUMNS + j * WIDTH);
        }
    }
    REJOIN();
}
