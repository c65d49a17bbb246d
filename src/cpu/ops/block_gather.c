/* Rows of a packed matrix. A table of tokens that is also the last product's matrix is then in memory once. */
#include "cpu/codes.h"
#include "cpu/ops/ops.h"
#include "ops/loops.h"

enum { CYCLES_PER_VALUE = 12 };

typedef struct GatherParams {
    int64_t tasks;
} GatherParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && ATTRS(node, BlockAttrs)->type == FR_F32 && block_matrix_can_pack(node);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    codes_compile((CodesKernel *)base);
    return true;
}

static void bind(Call *call) {
    ((GatherParams *)call->params)->tasks =
        task_count(call, CYCLES_PER_VALUE * (double)tensor_count(&call->out[0]), tensor_count(&call->in[0]));
}

static void gather_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const CodesKernel *kernel = KERNEL_OF(call, CodesKernel);
    const PackedCodes *packed = &kernel->matrix.packed;
    int64_t i, end, depth = last_extent(&call->out[0]);
    task_range(task, ((const GatherParams *)call->params)->tasks, tensor_count(&call->in[0]), &i, &end);
    for (; i < end; i++) {
        int64_t row = tensor_integer(&call->in[0], i);
        row += row < 0 ? call->in[1].shape[0] : 0;
        for (int64_t first = 0; first < depth; first += BLOCK_CHUNK) {
            BlockChunk chunk;
            packed_codes_read(packed, codes_band(kernel, row / packed->band), row % packed->band, first, &chunk);
            chunk_decode(&packed->layout, &chunk, (int)min_i64(BLOCK_CHUNK, depth - first),
                         (float *)call->out[0].data + i * depth + first);
        }
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    for (int64_t i = 0, row; i < tensor_count(&call->in[0]); i++)
        TRY(read_index(&call->in[0], i, call->in[1].shape[0], &row, error));
    return run_tasks(stream, ((const GatherParams *)call->params)->tasks, gather_rows, call);
}

const CpuOp cpu_block_gather = {
    .name = "block_gather",
    .op = &op_block_gather,
    .kernel_size = sizeof(CodesKernel),
    .params_size = sizeof(GatherParams),
    .supports = supports,
    .takes_layout = takes_any_weights,
    .compile = compile,
    .pack = codes_pack,
    .bind = bind,
    .launch = launch,
};
