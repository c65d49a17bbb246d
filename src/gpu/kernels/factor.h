/* A factor F of a product is a batch of matrices, each of F_LINES lines (the rows of the first factor, the columns of
 * the second) of F_DEPTH elements. However it is stored, kernels read it through:
 *
 *     F_Line F_line(env, batch, line)         what does not change along a line; one past the last stands for the last
 *     F_Raw F_fetch(env, line, k, wanted)     starts to load F_WIDTH elements: along the depth if F_ALONG_DEPTH, and
 *                                             otherwise across lines
 *     void F_decode(line, raw, sum_t *values) gives them, or zeros if they were not wanted */
#define LINES_PER_READ(F) (F##_ALONG_DEPTH ? 1 : F##_WIDTH)
#define DEPTH_PER_READ(F) (F##_ALONG_DEPTH ? F##_WIDTH : 1)

/* A factor whose elements lie in memory at F_address, where F_place and F_locate say, and are counted from F_zero. */
#define DEFINE_FACTOR(F)                                                                                               \
    typedef struct {                                                                                                   \
        F##_Place place;                                                                                               \
        sum_t zeros[LINES_PER_READ(F)];                                                                                \
    } F##_Line;                                                                                                        \
    typedef struct {                                                                                                   \
        F##_vector pack;                                                                                               \
        bool present;                                                                                                  \
    } F##_Raw;                                                                                                         \
    FUNCTION F##_Line F##_line(Env env, index_t batch, index_t wanted) {                                               \
        const index_t at = MAX(MIN(wanted, F##_LINES - LINES_PER_READ(F)), 0);                                         \
        F##_Line line;                                                                                                 \
        line.place = F##_place(env, batch, at);                                                                        \
        EACH(i, LINES_PER_READ(F))                                                                                     \
            line.zeros[i] = (sum_t)F##_zero(batch * F##_LINES + at + i);                                               \
        return line;                                                                                                   \
    }                                                                                                                  \
    FUNCTION F##_Raw F##_fetch(Env env, F##_Line line, index_t k, bool wanted) {                                       \
        index_t offset;                                                                                                \
        F##_Raw raw;                                                                                                   \
        raw.present = F##_locate(env, line.place, k, &offset) & wanted;                                                \
        raw.pack = F##_read(raw.present, F##_address + offset);                                                        \
        return raw;                                                                                                    \
    }                                                                                                                  \
    FUNCTION void F##_decode(F##_Line line, F##_Raw raw, PRIVATE sum_t *values) {                                      \
        EACH(i, F##_WIDTH)                                                                                             \
            values[i] = (sum_t)F##_widen(raw.pack.at[i]) - (raw.present ? line.zeros[i % LINES_PER_READ(F)] : 0);      \
    }

#define DEFINE_STRIDED_FACTOR(F)                                                                                       \
    typedef index_t F##_Place;                                                                                         \
    FUNCTION index_t F##_place(Env env, index_t batch, index_t line) {                                                 \
        return F##_LINE_OFFSET(batch * F##_LINES + line);                                                              \
    }                                                                                                                  \
    FUNCTION bool F##_locate(Env env, index_t place, index_t k, PRIVATE index_t *offset) {                             \
        *offset = place + F##_DEPTH_OFFSET(k);                                                                         \
        return true;                                                                                                   \
    }                                                                                                                  \
    DEFINE_FACTOR(F)
