#include "cpu/codes.h"

#include <string.h>

enum { SPARE_ROWS = 3 };

/* Levels become unsigned bytes. Those of a wide range are counted from 128, so that flipping a bit makes them signed.
 */
static int describe_levels(CodeMatrix *matrix, const int8_t *levels) {
    int64_t lowest = 0, highest = 0;
    for (int i = 0; i < BLOCK_LEVELS; i++) {
        lowest = min_i64(lowest, levels[i]);
        highest = max_i64(highest, levels[i]);
    }
    bool is_narrow = highest - lowest < 32;
    matrix->zero = is_narrow ? (int32_t)-lowest : 128;
    for (int i = 0; i < COUNT_OF(matrix->levels); i++)
        matrix->levels[i] = (uint8_t)(levels[i % BLOCK_LEVELS] + matrix->zero);
    return is_narrow ? 5 : 8;
}

void codes_compile(CodesKernel *kernel) {
    const Node *node = kernel->base.node;
    BlockMatrix given = block_matrix_of(node, NULL);
    const BlockLayout *layout = &given.layout;
    CodeMatrix *matrix = &kernel->matrix;
    matrix->packed = packed_codes_describe(&given, (int64_t)CODE_VECTORS * kernel->base.simd->lanes);
    matrix->zero = layout->zero;
    int bits = layout->kind == CODE_LEVEL ? describe_levels(matrix, layout->levels) : layout->bits;
    matrix->run = bits <= 4 ? 8 : bits == 5 ? 4 : bits == 6 ? 2 : 1;
    matrix->group_size = (int)min_i64(layout->group, UNIT_VALUES);
    matrix->groups = matrix->packed.units * (UNIT_VALUES / matrix->group_size);
    /* A wide code's sign is its top bit only where its zero is 128. */
    kernel->takes_bytes = given.attrs->int8_activations && layout->kind <= CODE_LEVEL && (bits < 8 || matrix->zero);
    kernel->base.weight_bytes = matrix->packed.bytes;
    kernel->base.kernel.absorbed = block_matrix_inputs(node);
}

void codes_pack(const CpuKernel *kernel) {
    const PackedCodes *packed = &((const CodesKernel *)kernel)->matrix.packed;
    BlockMatrix matrix = block_matrix_of(kernel->node, NULL);
    for (int64_t band = 0; band < matrix.experts * packed->expert_bands; band++)
        packed_codes_write(packed, &matrix, band, (char *)kernel->weights + band * packed->band_bytes);
}

GroupedRows grouped_rows_reserve(const Call *call, Rooms *rooms, int64_t rows) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const CodeMatrix *matrix = &kernel->matrix;
    int64_t depth = matrix->packed.units * UNIT_VALUES;
    /* An odd number of lines, so that the rows of a tile fall into different sets of the cache. */
    GroupedRows grouped = {
        (ptrdiff_t)round_up(kernel->takes_bytes ? depth : 4 * depth, MEMORY_ALIGNMENT) | MEMORY_ALIGNMENT, 0, 0, 0};
    grouped.rows_at = room_take(&rooms->shared, rows + SPARE_ROWS, (size_t)grouped.row_bytes);
    grouped.groups_at = room_take(&rooms->shared, (rows + SPARE_ROWS) * matrix->groups, sizeof(Group));
    grouped.panel_at =
        room_take(&rooms->each, kernel->takes_bytes ? depth + 8 * matrix->groups : 0, (size_t)matrix->packed.band);
    return grouped;
}

static char *row_at(const Call *call, const GroupedRows *grouped, int64_t row) {
    return (char *)call->scratch.data + grouped->rows_at + row * grouped->row_bytes;
}

static Group *groups_at(const Call *call, const GroupedRows *grouped, int64_t row) {
    return (Group *)((char *)call->scratch.data + grouped->groups_at) +
           row * KERNEL_OF(call, CodesKernel)->matrix.groups;
}

void grouped_rows_store(const Call *call, const GroupedRows *grouped, int64_t row, const float *from) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const CodeKernels *codes = kernel->base.simd->codes;
    (kernel->takes_bytes ? codes->group_bytes : codes->group_floats)(
        row_at(call, grouped, row), groups_at(call, grouped, row), from, last_extent(&call->in[0]), &kernel->matrix);
}

/* Their sums are never stored, but denormal scales would slow them. */
void grouped_rows_pad(const Call *call, const GroupedRows *grouped, int64_t rows) {
    size_t groups = (size_t)KERNEL_OF(call, CodesKernel)->matrix.groups;
    memset(groups_at(call, grouped, rows), 0, SPARE_ROWS * groups * sizeof(Group));
}

void codes_multiply(const Call *call, const GroupedRows *grouped, int64_t row, int64_t band, char *room,
                    CodeStrip *strip) {
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const KernelSet *set = kernel->base.set;
    strip->b = &kernel->matrix;
    strip->bands = codes_band(kernel, band);
    strip->a = row_at(call, grouped, row);
    strip->groups = groups_at(call, grouped, row);
    strip->a_step = grouped->row_bytes;
    strip->group_step = (ptrdiff_t)kernel->matrix.groups;
    strip->panel = room + grouped->panel_at;
    if (!kernel->takes_bytes)
        set->kernels->codes->by_floats(strip);
    else
        (set->quads ? set->quads->multiply_codes : set->kernels->codes->by_bytes)(strip);
}
