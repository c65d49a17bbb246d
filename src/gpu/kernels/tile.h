/* Tiles of factors in shared memory. A tile is stored [depth, lines], so that a thread reads four lines at a time. */
#define PITCH(lines) ((lines) + 4) /* spreads a transposing store over the banks */

DEFINE_PACK_OF(Quad, sum_t, 4, u32x4);

FUNCTION Quad quad_at(LOCAL const sum_t *from) {
    Quad quad;
    EACH_ACCESS(quad)
        quad.bits[i_] = ((LOCAL const u32x4 *)from)[i_];
    return quad;
}

FUNCTION void put_quad(LOCAL sum_t *to, PRIVATE const sum_t *values) {
    Quad quad;
    EACH(i, 4)
        quad.at[i] = values[i];
    EACH_ACCESS(quad)
        ((LOCAL u32x4 *)to)[i_] = quad.bits[i_];
}

/* Neighbouring threads make the reads that are neighbours in memory. */
#define READS(F, lines, depth) ((lines) * (depth) / F##_WIDTH)
#define READ_NUMBER(item) ((u32)THREAD + (item)*THREADS)
#define READ_LINE(F, lines, depth, item)                                                                               \
    (int)(F##_ALONG_DEPTH ? READ_NUMBER(item) / CEIL_DIV(depth, F##_WIDTH)                                             \
                          : READ_NUMBER(item) % ((lines) / F##_WIDTH) * F##_WIDTH)
#define READ_DEPTH(F, lines, depth, item)                                                                              \
    (int)(F##_ALONG_DEPTH ? READ_NUMBER(item) % CEIL_DIV(depth, F##_WIDTH) * F##_WIDTH                                 \
                          : READ_NUMBER(item) / ((lines) / F##_WIDTH))
#define READ_EXISTS(F, lines, depth, item)                                                                             \
    (((item) + 1) * THREADS <= READS(F, lines, depth) || READ_NUMBER(item) < READS(F, lines, depth))
#define EACH_READ(F, lines, depth) EACH(item, CEIL_DIV(READS(F, lines, depth), THREADS))

/* An F_Loader carries one thread's share of a tile through its registers, so that the loads can overlap arithmetic:
 * F_aim picks the lines, F_start begins to load from depth k (zeros from `end` on), and F_land fills the tile. */
#define DEFINE_LOADER(F, lines, depth)                                                                                 \
    typedef struct {                                                                                                   \
        F##_Line line[CEIL_DIV(READS(F, lines, depth), THREADS)];                                                      \
        F##_Raw raw[CEIL_DIV(READS(F, lines, depth), THREADS)];                                                        \
    } F##_Loader;                                                                                                      \
    FUNCTION void F##_aim(Env env, PRIVATE F##_Loader *loader, index_t batch, index_t first) {                         \
        EACH_READ(F, lines, depth)                                                                                     \
            loader->line[item] = F##_line(env, batch, first + READ_LINE(F, lines, depth, item));                       \
    }                                                                                                                  \
    FUNCTION void F##_start(Env env, PRIVATE F##_Loader *loader, index_t k, index_t end) {                             \
        EACH_READ(F, lines, depth) {                                                                                   \
            const index_t at = k + READ_DEPTH(F, lines, depth, item);                                                  \
            loader->raw[item] =                                                                                        \
                F##_fetch(env, loader->line[item], at, READ_EXISTS(F, lines, depth, item) & (at < end));               \
        }                                                                                                              \
    }                                                                                                                  \
    FUNCTION void F##_land(Env env, PRIVATE const F##_Loader *loader, LOCAL sum_t *tile) {                             \
        EACH_READ(F, lines, depth) {                                                                                   \
            sum_t values[MAX(F##_WIDTH, 4)];                                                                           \
            F##_decode(loader->line[item], loader->raw[item], values);                                                 \
            LOCAL sum_t *to =                                                                                          \
                tile + READ_DEPTH(F, lines, depth, item) * PITCH(lines) + READ_LINE(F, lines, depth, item);            \
            if (!READ_EXISTS(F, lines, depth, item))                                                                   \
                continue;                                                                                              \
            if (F##_ALONG_DEPTH || F##_WIDTH < 4) {                                                                    \
                EACH(i, F##_WIDTH)                                                                                     \
                    to[F##_ALONG_DEPTH ? i * PITCH(lines) : i] = values[i];                                            \
            } else {                                                                                                   \
                EACH(i, F##_WIDTH / 4)                                                                                 \
                    put_quad(to + 4 * i, values + 4 * i);                                                              \
            }                                                                                                          \
        }                                                                                                              \
    }

/* A thread owns `own` of a tile's `lines`, in quads that lie evenly apart. This is the nth, counted from its first. */
#define OWN_LINE(n, own, lines) ((n) / 4 * ((lines) / ((own) / 4)) + (n) % 4)

/* Defines name(a, b, sums), which adds the product of two tiles to a thread's [own_rows, own_columns] sums. The
 * pointers are to the thread's first line of each. */
#define DEFINE_MULTIPLY(name, depth, own_rows, rows, own_columns, columns)                                             \
    FUNCTION void name(LOCAL const sum_t *a, LOCAL const sum_t *b, PRIVATE sum_t *sums) {                              \
        EACH(k, depth) {                                                                                               \
            Quad left[(own_rows) / 4], right[(own_columns) / 4];                                                       \
            EACH(i, (own_rows) / 4)                                                                                    \
                left[i] = quad_at(a + k * PITCH(rows) + OWN_LINE(4 * i, own_rows, rows));                              \
            EACH(j, (own_columns) / 4)                                                                                 \
                right[j] = quad_at(b + k * PITCH(columns) + OWN_LINE(4 * j, own_columns, columns));                    \
            EACH(i, own_rows) {                                                                                        \
                EACH(j, own_columns)                                                                                   \
                    sums[i * (own_columns) + j] += left[i / 4].at[i % 4] * right[j / 4].at[j % 4];                     \
            }                                                                                                          \
        }                                                                                                              \
    }
