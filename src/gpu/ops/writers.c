/* Which ops have a portable kernel, and compiling a graph's nodes. */
#include "gpu/ops/writers.h"

#include "ops/decoding.h"
#include "ops/sampling.h"

typedef struct WriterEntry {
    const Op *op;
    void (*write)(Codegen *gen, const Node *node);
    bool (*has_kernel)(const Node *node); /* NULL if the types are the only condition */
    bool moves_bits;                      /* it never looks at an element, so its type does not matter */
    bool takes_epilogue;
    bool (*takes_layout)(int input); /* NULL takes every one */
} WriterEntry;

static bool takes_only_dense(int input) {
    (void)input;
    return false;
}

/* The passes turn the other ops into these. */
static const WriterEntry writers[] = {
    {&op_region, write_region, .has_kernel = region_has_kernel},
    {&op_reduce, .write = write_reduce},
    {&op_cumulate, .write = write_cumulate},
    {&op_top_k, .write = write_top_k},
    {&op_fft, .write = write_fft},
    {&op_matmul, write_matmul, .takes_epilogue = true},
    {&op_block_matmul, write_block_matmul, block_op_has_kernel, .takes_epilogue = true},
    {&op_routed_matmul, write_block_matmul, block_op_has_kernel, .takes_epilogue = true},
    {&op_block_gather, write_block_gather, .has_kernel = block_op_has_kernel},
    {&op_conv, write_conv, .takes_epilogue = true},
    {&op_deconv, write_conv, .takes_epilogue = true},
    {&op_pool, .write = write_pool},
    {&op_resize, .write = write_resize},
    {&op_attention, write_fused_attention, .has_kernel = attention_has_kernel},
    {&op_paged_attention, write_paged_attention, paged_attention_has_kernel,
     .takes_layout = paged_attention_takes_layout},
    {&op_gated_delta, write_gated_delta, gated_delta_has_kernel, .takes_layout = takes_only_dense},
    {&op_route, write_route, .has_kernel = route_has_kernel},
    {&op_sample, .write = write_sample},
    {&op_recurrent, .write = write_recurrent},
    {&op_copy, write_copy_node, .moves_bits = true},
    {&op_assign, write_copy_node, .moves_bits = true},
    {&op_bit_cast, write_copy_node, .moves_bits = true},
    {&op_concat, write_concat, .moves_bits = true},
    {&op_pad, write_pad, .moves_bits = true},
    {&op_diag_gather, write_diag_gather, .moves_bits = true},
    {&op_gather, write_gather, .moves_bits = true},
    {&op_gather_elements, write_gather, .moves_bits = true},
    {&op_gather_nd, write_gather, .moves_bits = true},
    {&op_scatter_elements, .write = write_scatter},
    {&op_scatter_nd, .write = write_scatter},
};

static const WriterEntry *entry_of(const Node *node) {
    for (int i = 0; i < COUNT_OF(writers); i++)
        if (writers[i].op == node->op)
            return &writers[i];
    return NULL;
}

static bool computes_on(const GpuDevice *device, fr_type type) {
    return type_is_common(type) && (type != FR_F64 || device->limits.has_f64);
}

static bool takes_value(const GpuDevice *device, const WriterEntry *entry, const Value *value) {
    if (!value)
        return true;
    fr_type type = value_type(value);
    if (entry->op == &op_paged_attention && type == FR_F8E4M3FN)
        return true;
    return entry->moves_bits ? !type_is_boxed(type) && type_size(type) <= sizeof(uint64_t) : computes_on(device, type);
}

static bool takes_steps(const GpuDevice *device, const Region *region) {
    for (int i = 0; region && i < region->step_count; i++)
        if (!computes_on(device, region->steps[i].type))
            return false;
    return true;
}

bool gpu_supports(const Device *device, const Node *node) {
    const GpuDevice *gpu = (const GpuDevice *)device;
    static const WriterEntry of_driver = {.takes_epilogue = true};
    bool is_drivers = gpu->driver->runs && !gpu->portable_only && gpu->driver->runs(gpu, node);
    const WriterEntry *entry = is_drivers ? &of_driver : entry_of(node);
    if (!entry || (node->epilogue && !entry->takes_epilogue))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!takes_value(gpu, entry, node->inputs[i]))
            return false;
    for (int i = 0; i < node->output_count; i++)
        if (!takes_value(gpu, entry, node->outputs[i]))
            return false;
    return takes_steps(gpu, node->op == &op_region ? ATTRS(node, RegionAttrs)->region : node->epilogue) &&
           (!entry->has_kernel || entry->has_kernel(node));
}

bool gpu_takes_layout(const Device *device, const Node *node, int input) {
    const GpuDevice *gpu = (const GpuDevice *)device;
    const WriterEntry *entry = entry_of(node);
    if (entry && entry->takes_layout)
        return entry->takes_layout(input);
    return gpu->portable_only || !gpu->driver->wants_dense || !gpu->driver->wants_dense(gpu, node, input);
}

void write_portable(Codegen *gen, const Node *node, const void *choice) {
    (void)choice;
    const WriterEntry *entry = entry_of(node);
    if (entry)
        entry->write(gen, node);
    else
        codegen_fail(gen, "it has no portable kernel");
}

/* Every module is built here, so that a failure to compile is one of prepare and not of a later run. */
fr_status gpu_compile(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                      fr_error *error) {
    GpuDevice *gpu = (GpuDevice *)device;
    TRY(gpu_check_process(device, error));
    if (gpu->driver->offer && !gpu->portable_only)
        TRY(gpu->driver->offer(gpu, count, nodes, hints, kernels, error));
    for (int i = 0; i < count; i++) {
        KernelOrder order = {.name = nodes[i]->op->name, .writer = write_portable, .other_sizes = true};
        if (!kernels[i] && gpu_kernel_new(gpu, nodes[i], &order, hints, &kernels[i], error) != FR_OK)
            return error_context(error, "%s", node_label(nodes[i]).chars);
    }
    gpu_build_queued(gpu);
    for (int i = 0; i < count; i++)
        if (gpu_kernel_build(kernels[i], error) != FR_OK)
            return error_context(error, "%s", node_label(nodes[i]).chars);
    return FR_OK;
}
