#include "cpu/kernel.h"

#include "cpu/interpreter/script.h"

/* Handing a job to other threads, and its data to their caches, costs a few thousand cycles. */
enum { CYCLES_PER_TASK = 4000, TASKS_PER_THREAD = 4 };

#define HUGE_ROOM ((size_t)PTRDIFF_MAX / 2 + 1)

bool value_is_unit_stride(const Value *value, int axis) {
    axis += axis < 0 ? value_rank(value) : 0;
    return dim_is(value->layout.strides[axis], 1) || dim_is(value_extent(value, axis), 1);
}

bool takes_only_dense(const Node *node, int input) {
    (void)node, (void)input;
    return false;
}

bool takes_any_weights(const Node *node, int input) {
    (void)node;
    return input != 0;
}

int64_t task_count(const Call *call, double cycles, int64_t most) {
    int64_t threads = cpu_kernel(call)->threads, count = threads * TASKS_PER_THREAD;
    if (threads == 1)
        return 1;
    if (cycles < (double)(count * CYCLES_PER_TASK))
        count = (int64_t)cycles / CYCLES_PER_TASK;
    return max_i64(1, min_i64(count > threads ? count / threads * threads : count, most));
}

void task_range(int64_t task, int64_t tasks, int64_t count, int64_t *first, int64_t *end) {
    int64_t each = count / tasks, longer = count % tasks;
    *first = task * each + task * longer / tasks;
    *end = (task + 1) * each + (task + 1) * longer / tasks;
}

size_t room_take(size_t *size, int64_t count, size_t element_size) {
    size_t offset = *size, bytes;
    bool fits = !__builtin_mul_overflow(count, element_size, &bytes) && bytes < HUGE_ROOM - offset;
    *size = fits ? (offset + bytes + MEMORY_ALIGNMENT - 1) / MEMORY_ALIGNMENT * MEMORY_ALIGNMENT : HUGE_ROOM;
    return offset;
}

void rooms_reserve(Call *call, const Rooms *rooms, int64_t tasks) {
    call->scratch_bytes = rooms->shared ? rooms->shared : MEMORY_ALIGNMENT; /* never none, so that it has an address */
    room_take(&call->scratch_bytes, tasks > 1 ? cpu_kernel(call)->threads : 1, rooms->each);
}

fr_status launch_plainly(Stream *stream, const Call *call, fr_error *error) {
    (void)stream;
    Evaluation evaluation = {
        .node = call->node, .in = call->in, .out = call->out, .symbols = call->symbols, .error = error};
    return call->node->op->evaluate(&evaluation);
}

static fr_status bind(const Kernel *kernel, Call *call, fr_error *error) {
    (void)error;
    ((const CpuKernel *)kernel)->op->bind(call);
    return FR_OK;
}

static void destroy(Kernel *base) {
    CpuKernel *kernel = (CpuKernel *)base;
    buffer_release(kernel->weight_buffer);
    pool_free(&kernel->constants);
    memory_free(kernel->script);
    memory_free(kernel);
}

static bool compile_node(const CpuDevice *device, const Node *node, const int64_t *hints, Kernel **result) {
    const CpuOp *op = cpu_op_for(device, node, hints);
    CpuKernel *kernel = memory_zeroed(1, op->kernel_size ? op->kernel_size : sizeof(CpuKernel));
    if (!kernel)
        return false;
    *result = &kernel->kernel;
    *kernel = (CpuKernel){.kernel = {op->name, op->params_size, 0, 0, op->bind ? bind : NULL, op->launch, destroy},
                          .op = op,
                          .node = node,
                          .simd = device->set->kernels,
                          .set = device->set,
                          .threads = device->threads,
                          .head = {.bias = -1, .addend = -1}};
    if (op->compile && !op->compile(kernel, device, hints))
        return false;
    if (kernel->script)
        kernel->kernel.params_size = walk_offset(op) + walk_size(kernel->script);
    return true;
}

fr_status cpu_compile(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                      fr_error *error) {
    for (int i = 0; i < count; i++)
        if (!compile_node((CpuDevice *)device, nodes[i], hints, &kernels[i]))
            return fail_memory(error);
    return cpu_pack_weights((CpuDevice *)device, count, (CpuKernel **)kernels, error);
}
