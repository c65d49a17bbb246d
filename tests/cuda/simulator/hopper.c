/* Hopper's PTX instructions: barriers in memory, clusters, bulk copies and warp-group products. */
#include "machine.h"

#include <stdlib.h>
#include <string.h>

enum { RANK_SHIFT = 24, ROW_BYTES = 128 };

/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
#define POINTER(operand) ((const void *)(operand)->bits)

typedef struct Barrier {
    unsigned phase : 1, arrivals : 15, pending : 15;
    int bytes;
} Barrier;

static Barrier *barrier_at(uint64_t address) {
    return shared_at(address, sizeof(Barrier), sizeof(Barrier));
}

static void barrier_count(uint64_t address, int arrivals, int bytes) {
    Barrier *barrier = barrier_at(address);
    if (barrier->pending < arrivals)
        fault("a barrier gets more arrivals than it expects");
    barrier->pending -= arrivals;
    barrier->bytes += bytes;
    if (barrier->pending == 0 && barrier->bytes == 0)
        *barrier = (Barrier){!barrier->phase, barrier->arrivals, barrier->arrivals, 0};
}

static void barrier_init(const Instruction *i) {
    *barrier_at(i->at[0]->bits) = (Barrier){0, i->at[1]->bits, i->at[1]->bits, 0};
}

static void barrier_arrive(const Instruction *i) {
    barrier_count(i->at[0]->bits, 1, i->count > 1 ? (int)i->at[1]->bits : 0);
}

static void arrive_after_copies(const Instruction *i) {
    this_thread()->copies.batches++;
    queue_await(&this_thread()->copies, 0);
    barrier_arrive(i);
}

static void barrier_wait(const Instruction *i) {
    const unsigned *word = (const unsigned *)barrier_at(i->at[0]->bits);
    while (barrier_at(i->at[0]->bits)->phase == i->at[1]->bits)
        sleep_while(word, *word);
}

static uint64_t at_rank(uint64_t address, uint64_t rank) {
    return rank << RANK_SHIFT | (address & ((1U << RANK_SHIFT) - 1));
}

static void map_address(const Instruction *i) {
    *(uint32_t *)i->at[0]->at = (uint32_t)at_rank(word_of(i->at[1]), i->at[2]->bits);
}

static void cluster_wait(const Instruction *i) {
    (void)i;
    gate_pass(cluster_gate());
}

static void elect(const Instruction *i) {
    *(uint32_t *)i->all[0].at = this_thread()->context.thread.x % LANES == 0;
}

static void store_to_peer(const Instruction *i) {
    int words = i->count - 2;
    uint32_t *to = shared_at(i->at[0]->bits, (size_t)words * 4, (size_t)words * 4);
    for (int k = 0; k < words; k++)
        to[k] = word_of(i->at[1 + k]);
    barrier_count(i->at[1 + words]->bits, 0, -4 * words);
}

static void copy_bytes(const Instruction *i) {
    uint64_t size = i->at[2]->bits, ranks = i->count > 4 ? i->at[4]->bits : 1U << (i->at[0]->bits >> RANK_SHIFT);
    if ((i->at[1]->bits | size) % 16 != 0)
        fault("a bulk copy is misaligned");
    for (uint64_t rank = 0; rank < LARGEST_CLUSTER; rank++)
        if (ranks >> rank & 1) {
            memcpy(shared_at(at_rank(i->at[0]->bits, rank), size, 16), POINTER(i->at[1]), size);
            barrier_count(at_rank(i->at[3]->bits, rank), 0, -(int)size);
        }
}

static uint64_t swizzled(uint64_t address) {
    return address ^ (address >> 3 & 0x70);
}

/* One row of 128 bytes, with zeros for what lies outside the tensor. */
static void copy_row(const TensorMap *map, const int *position, uint64_t to) {
    const unsigned char *from = map->address;
    bool inside = true;
    for (int axis = 1; axis < map->rank; axis++) {
        inside = inside && position[axis] >= 0 && position[axis] < map->extents[axis];
        from += position[axis] * map->strides[axis];
    }
    unsigned char row[ROW_BYTES] = {0};
    int count = map->extents[0] - position[0] < map->box[0] ? map->extents[0] - position[0] : map->box[0];
    if (inside && count > 0)
        memcpy(row, from + (ptrdiff_t)position[0] * map->element_bytes, (size_t)count * map->element_bytes);
    for (int at = 0; map->rounds && at < ROW_BYTES; at += 4) {
        uint32_t word;
        memcpy(&word, row + at, 4);
        memcpy(row + at, &(uint32_t){rounded_to_tf32(word)}, 4);
    }
    for (int at = 0; at < ROW_BYTES; at += 16)
        memcpy(shared_at(swizzled(to + (uint64_t)at), 16, 16), row + at, 16);
}

/* To the next window's origin, within the box that the map's corners make. */
static void advance_window(const TensorMap *map, int *origin) {
    int axis = 1;
    for (; axis < map->rank - 1 && (origin[axis] += map->steps[axis]) >= map->extents[axis] + map->upper[axis - 1];
         axis++)
        origin[axis] = map->lower[axis - 1];
    origin[axis] += axis == map->rank - 1;
}

/* The operands are the target, the map, a position, the barrier and, for im2col, the offsets of a tap. */
static void copy_tensor(const Instruction *i) {
    const TensorMap *map = POINTER(i->at[1]);
    bool is_im2col = strstr(i->text, "im2col");
    int origin[5] = {0}, position[5] = {0};
    for (int axis = 0; axis < map->rank; axis++)
        origin[axis] = (int)i->at[2 + axis]->bits;
    (void)shared_at(i->at[0]->bits, 0, 1024);
    for (int row = 0; row < map->box[1]; row++) {
        memcpy(position, origin, sizeof position);
        for (int axis = 1; is_im2col && axis < map->rank - 1; axis++)
            position[axis] += (int)i->at[2 + map->rank + axis]->bits;
        copy_row(map, position, i->at[0]->bits + (uint64_t)row * ROW_BYTES);
        if (is_im2col)
            advance_window(map, origin);
        else
            origin[1]++;
    }
    barrier_count(i->at[2 + map->rank]->bits, 0, -map->box[1] * ROW_BYTES);
}

/* A warp's quarter of a warp-group product. */
typedef struct Wgmma {
    Element element, second; /* of each operand */
    int columns, first_row;
    bool accumulates, b_is_transposed;
    uint64_t a, b;        /* descriptors; `a` is 0 if that operand came in registers */
    uint32_t rows[16][8]; /* and then lies here */
    float *sums[LANES];   /* each lane's are adjacent */
} Wgmma;

static const void *matrix_at(uint64_t descriptor, int row, int byte) {
    if (descriptor >> 62 != 1)
        fault("only the 128-byte swizzle is simulated");
    uint64_t start = (descriptor & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
    uint64_t address = swizzled(start + (uint64_t)(row / 8) * stride + (uint64_t)(row % 8 * ROW_BYTES + byte));
    return shared_at(at_rank(address, this_thread()->context.shared_address >> RANK_SHIFT), 2, 2);
}

static void read_column(const Wgmma *product, int column, float *values) {
    int chunk = 16 / element_bytes(product->element);
    /* Transposed, each 64 columns are rows of their own, as far apart as the descriptor's leading offset says. */
    uint64_t panel = product->b + (uint64_t)(column / 64) * (product->b >> 16 & 0x3fff);
    const void *halves[] = {matrix_at(product->b, product->b_is_transposed ? 0 : column, 0),
                            matrix_at(product->b, product->b_is_transposed ? 0 : column, 16)};
    for (int k = 0; k < 2 * chunk; k++)
        values[k] = product->b_is_transposed ? element_at(product->element, matrix_at(panel, k, column % 64 * 2), 0)
                                             : element_at(product->second, halves[k / chunk], k % chunk);
}

static void finish_product(const void *work) {
    const Wgmma *product = work;
    int chunk = 16 / element_bytes(product->element);
    float a[32][16] = {0}, b[32] = {0};
    for (int row = 0; row < 16; row++)
        for (int half = 0; half < 2; half++) {
            const void *from =
                product->a ? matrix_at(product->a, product->first_row + row, half * 16) : product->rows[row] + half * 4;
            for (int k = 0; k < chunk; k++)
                a[half * chunk + k][row] = element_at(product->element, from, k);
        }
    for (int column = 0; column < product->columns; column++) {
        double totals[16] = {0};
        read_column(product, column, b);
        for (int k = 0; k < 2 * chunk; k++)
            for (int row = 0; row < 16; row++)
                totals[row] += (double)a[k][row] * b[k];
        for (int row = 0; row < 16; row++) {
            float *sum = &product->sums[row % 8 * 4 + column % 8 / 2][column / 8 * 4 + row / 8 * 2 + column % 2];
            if (!product->accumulates)
                *sum = 0;
            accumulate(product->element, sum, totals[row]);
        }
    }
}

/* The first thread of each warp keeps its queue. */
static Queue *warp_products(void) {
    return &(this_thread() - this_thread()->context.thread.x % LANES)->products;
}

/* The asm statement's last operand says whether to accumulate. */
static void begin_lanes(const Instruction *const *lanes) {
    const Instruction *i = lanes[0];
    Wgmma product = {.element = element_named(i->text, 0),
                     .second = element_named(i->text, 1),
                     .columns = (int)strtol(strstr(i->text, "m64n") + 4, NULL, 10),
                     .first_row = (int)this_thread()->context.thread.x / LANES % 4 * 16,
                     .accumulates = i->all[i->all_count - 1].bits != 0,
                     .b = i->at[i->count - 1]->bits};
    int sums = product.columns / 2;
    product.a = i->count == sums + 2 ? i->at[sums]->bits : 0;
    product.b_is_transposed = element_bytes(product.element) == 2 && i->text[strlen(i->text) - 1] == '1';
    for (int lane = 0; lane < LANES; lane++) {
        product.sums[lane] = lanes[lane]->at[0]->at;
        for (int k = 0; !product.a && k < 4; k++)
            product.rows[lane / 4 + k % 2 * 8][k / 2 * 4 + lane % 4] = word_of(lanes[lane]->at[sums + k]);
    }
    queue_add(warp_products(), finish_product, &product, sizeof product);
}

static void begin_product(const Instruction *i) {
    as_warp(i, begin_lanes);
}

static void commit_lanes(const Instruction *const *lanes) {
    (void)lanes;
    warp_products()->batches++;
}

static void commit_products(const Instruction *i) {
    as_warp(i, commit_lanes);
}

static void await_lanes(const Instruction *const *lanes) {
    queue_await(warp_products(), (int)lanes[0]->at[0]->bits);
}

static void await_products(const Instruction *i) {
    as_warp(i, await_lanes);
}

const Opcode hopper_opcodes[] = {{"mbarrier.init", barrier_init},
                                 {"mbarrier.arrive", barrier_arrive},
                                 {"mbarrier.try_wait.parity", barrier_wait},
                                 {"cp.async.mbarrier.arrive.noinc", arrive_after_copies},
                                 {"mapa.", map_address},
                                 {"barrier.cluster.wait", cluster_wait},
                                 {"elect.sync", elect},
                                 {"st.async", store_to_peer},
                                 {"cp.async.bulk.shared", copy_bytes},
                                 {"cp.async.bulk.tensor", copy_tensor},
                                 {"wgmma.mma_async", begin_product},
                                 {"wgmma.commit_group", commit_products},
                                 {"wgmma.wait_group", await_products},
                                 {"wgmma.fence", NULL},
                                 {"barrier.cluster.arrive", NULL},
                                 {"cp.async.bulk.prefetch", NULL},
                                 {"fence.", NULL},
                                 {"griddepcontrol.", NULL},
                                 {"setmaxnreg.", NULL},
                                 {NULL, NULL}};
