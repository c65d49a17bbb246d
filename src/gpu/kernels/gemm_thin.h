/* A product with few rows, which is bound by reading the second factor once. SLICES threads share the depth of
 * OWN_COLUMNS columns, and neighbours read what is adjacent in memory.
 *
 * Follows: gemm.h
 * Parameters:
 *   SLICES  as above */
#define ACROSS (THREADS / SLICES)
#define STEP DEPTH_PER_READ(B)
#define B_READS (OWN_COLUMNS / LINES_PER_READ(B))
#define SUMS (TILE_ROWS * TILE_COLUMNS)
#define ITEMS (STEP > 8 ? 1 : 4)

FUNCTION void add_step(Env env, PRIVATE const A_Line *rows, PRIVATE const B_Line *columns, PRIVATE const B_Raw *raw,
                       index_t k, index_t end, PRIVATE sum_t *sums) {
    sum_t left[TILE_ROWS][STEP];
    EACH(i, TILE_ROWS) {
        EACH(d, STEP / A_WIDTH) {
            const index_t at = k + d * A_WIDTH;
            A_decode(rows[i], A_fetch(env, rows[i], at, at < end), left[i] + d * A_WIDTH);
        }
    }
    EACH(j, B_READS) {
        sum_t right[B_WIDTH];
        B_decode(columns[j], raw[j], right);
        EACH(i, TILE_ROWS) {
            EACH(n, B_WIDTH)
                sums[i * OWN_COLUMNS + j + n / STEP] += left[i][n % STEP] * right[n];
        }
    }
}

KERNEL {
    BEGIN;
    SHARED sum_t partial[SUMS * (SLICES + 1)];
    const Share share = share_of(env);
    const int slice = B_ALONG_DEPTH ? THREAD % SLICES : THREAD / ACROSS;
    const int column = (B_ALONG_DEPTH ? THREAD / SLICES : THREAD % ACROSS) * OWN_COLUMNS;
    sum_t sums[TILE_ROWS * OWN_COLUMNS];
    EACH(i, TILE_ROWS * OWN_COLUMNS)
        sums[i] = 0;
    WAIT_FOR_INPUTS();

    A_Line rows[TILE_ROWS];
    B_Line columns[B_READS];
    EACH(i, TILE_ROWS)
        rows[i] = A_line(env, share.batch, share.row + i);
    EACH(j, B_READS)
        columns[j] = B_line(env, share.batch, share.column + column + j);
    for (index_t next = share.start + slice * STEP; next < share.end; next += ITEMS * SLICES * STEP) {
        B_Raw raw[ITEMS][B_READS];
        EACH(item, ITEMS) {
            const index_t k = next + item * (SLICES * STEP);
            EACH(j, B_READS)
                raw[item][j] = B_fetch(env, columns[j], k, k < share.end);
        }
        EACH(item, ITEMS)
            add_step(env, rows, columns, raw[item], next + item * (SLICES * STEP), share.end, sums);
    }

    EACH(i, TILE_ROWS) {
        EACH(j, OWN_COLUMNS)
            partial[(i * TILE_COLUMNS + column + j) * (SLICES + 1) + slice] = sums[i * OWN_COLUMNS + j];
    }
    BARRIER();
    for (int at = THREAD; at < SUMS; at += THREADS) {
        sum_t total = 0;
        EACH(i, SLICES)
            total += partial[at * (SLICES + 1) + i];
        deliver(env, share, target_of(env, share, at / TILE_COLUMNS, at % TILE_COLUMNS), &total);
    }
    REJOIN();
}
