/* How queries, keys and values reach shared memory: by all threads, or by FEEDERS others that do nothing else.
 *
 * Follows: softmax.cu, fp8.cu, attention_mma.cu, attention_wgmma.cu
 * Parameters:
 *   Q, [K, V], Q_*, K_*, V_*  the operands, their strides, and whether each is aligned to 16 bytes
 *   HEAD_SIZE                 of a query or key */

#define FEEDER_REGISTERS 56
#define COPIERS (FEEDERS ? FEEDERS : THREADS)

constexpr int power_of_two_within(int count) {
    return count < 2 ? 1 : 2 * power_of_two_within(count / 2);
}

struct Rows {
    const Q_type *first;
    index_t stride, element_stride;
    int count; /* the rest are zeros */

    __device__ const Q_type *at(int own, int row) const { return first + own * stride + row * stride; }
};

#if IS_PAGED
/* From a key that begins a page. */
struct PagedRows {
    Env env;
    const KEY_CACHE_type *cache;
    int sequence, head, first, count;
    static constexpr int element_stride = 1;

    __device__ const KEY_CACHE_type *at(int own, int row) const {
        return cache + (i64)cache_row(env, sequence, head, first + own + row) * KEY_SIZE;
    }
};
#endif

/* A thread copies the same chunk of one row in PASS_ROWS. With a power of two as the step, the rows of a pass lie a
 * constant apart even when interleaved, so that one address serves all passes. */
template <int COUNT, int SIZE, bool ALIGNED, bool ARE_KEYS, typename From> FUNCTION void copy_rows(int to, From rows) {
    constexpr bool INTERLEAVES = ARE_KEYS && KEYS_INTERLEAVE;
    constexpr int CHUNKS = CEIL_DIV(SIZE, 16) * ELEMENT_BYTES;
    constexpr int PASS_ROWS = MIN(power_of_two_within(COPIERS / CHUNKS), COUNT & -COUNT);
    int thread = threadIdx.x % COPIERS, own = thread / CHUNKS, chunk = thread % CHUNKS,
        own_row = INTERLEAVES ? interleaved(own) : own;
    if (PASS_ROWS * CHUNKS < COPIERS && own >= PASS_ROWS)
        return;
#pragma unroll(ALIGNED ? 32 : 1)
    for (int pass = 0; pass < COUNT; pass += PASS_ROWS) {
        int row = INTERLEAVES ? interleaved(pass) : pass, place = pass + own % PASS_ROWS;
        u8 *target = shared_memory + to + (ARE_KEYS ? key_offset(place, chunk, CHUNKS) : place * PITCH + chunk * 16);
        auto from = rows.at(own_row, row) + chunk * CHUNK * (ALIGNED ? 1 : rows.element_stride);
        bool exists = row < rows.count - own_row;
        bool is_present = exists && (SIZE % 16 == 0 || chunk * CHUNK < SIZE);
        if (sizeof(*from) == 1) {
            *(u32x4 *)target = widened(is_present ? *(const u32x2 *)from : u32x2{});
        } else if (ALIGNED) {
            copy_chunk(shared_address(target), from, is_present);
        } else {
            EACH(i, CHUNK)
            ((Q_type *)target)[i] = exists && chunk * CHUNK + i < SIZE ? from[i * rows.element_stride] : 0;
        }
    }
}

#define ROWS_OF(X, number, first, end)                                                                                 \
    Rows {                                                                                                             \
        X + (IS_RAGGED ? head.first_row * X##_ROW : head.batch * X##_BATCH) + (number)*X##_HEAD + (first)*X##_ROW,     \
            X##_ROW, X##_COLUMN, (int)(end) - (first)                                                                  \
    }
#if IS_PAGED
#define K_ROWS(number, first) (PagedRows{env, KEY_CACHE, head.batch, number, first, head.keys - (first)})
#define V_ROWS(number, first) (PagedRows{env, VALUE_CACHE, head.batch, number, first, head.keys - (first)})
#define QUERY_ROWS                                                                                                     \
    Rows {                                                                                                             \
        Q + (head.first_row * HEADS + head.head) * HEAD_SIZE, HEADS *HEAD_SIZE, 1, head.queries                        \
    }
#else
#define K_ROWS(number, first) ROWS_OF(K, number, first, head.keys)
#define V_ROWS(number, first) ROWS_OF(V, number, first, head.keys)
#define QUERY_ROWS ROWS_OF(Q, head.head, head.tile_start, head.queries)
#endif
