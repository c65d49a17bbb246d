/* The back-end table. What no CpuOp supports is expanded into ops that one does, or left to the reference loops. */
#include "base/os/processor.h"
#include "cpu/bands.h"
#include "cpu/cpu.h"
#include "cpu/ops/ops.h"

#include <stdio.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

/* More come from main memory in every run, which takes as long as transforming them anew. */
enum { MOST_TRANSFORMED_WEIGHTS = 8 << 20 };

/* Of an image, for each thread. A smaller one stays in the second-level cache. */
enum { FEWEST_BANDED_BYTES = 768 << 10 };

/* In order of preference. */
static const CpuOp *const ops[] = {
    &cpu_region,
    &cpu_matmul,
    &cpu_winograd,
    &cpu_conv_slide,
    &cpu_depthwise,
    &cpu_conv_dots,
#ifndef FEW_LOOPS
    &cpu_byte_winograd,
    &cpu_deconv_blocks,
#endif
    &cpu_conv_direct,
    &cpu_conv,
    &cpu_depthwise_deconv,
    &cpu_deconv,
    &cpu_pool,
    &cpu_copy,
    &cpu_assign,
    &cpu_concat,
    &cpu_attention,
    &cpu_block_matmul,
    &cpu_routed_matmul,
    &cpu_reduce,
    &cpu_arg_reduce,
    &cpu_recurrent,
    &cpu_resize,
    &cpu_gather,
    &cpu_gather_elements,
    &cpu_diag_gather,
    &cpu_pad,
    &cpu_block_gather,
    &cpu_paged_attention,
    &cpu_gated_delta,
    &cpu_scatter_elements,
#ifndef FEW_LOOPS /* a build that is made small does without these */
    &cpu_ragged_attention,
    &cpu_top_k,
    &cpu_gather_nd,
    &cpu_scatter_nd,
    &cpu_matmul_f64,
    &cpu_trees,
    &cpu_lookup,
    &cpu_cumulate,
    &cpu_match_strings,
#endif
};

const CpuOp *cpu_op_for(const CpuDevice *device, const Node *node, const int64_t *hints) {
    for (int i = 0; i < COUNT_OF(ops); i++) {
        const CpuOp *op = ops[i];
        if (op->op == node->op && op->supports(device, node) && (!op->pays || (hints && op->pays(device, node, hints))))
            return op;
    }
    return NULL;
}

static fr_status find_kernel_set(const char *name, const KernelSet **set, fr_error *error) {
    char known[128] = "";
    for (int i = 0; (*set = kernel_set_at(i)); i++) {
        if (!name || strcmp(name, (*set)->name) == 0)
            return FR_OK;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", (*set)->name);
    }
    return fail(error, FR_DEVICE_UNAVAILABLE, "this processor has no kernel set '%s': it runs %s", name, known);
}

static fr_status open_device(Device *device, const DeviceOptions *options, fr_error *error) {
    if (options->index != 0)
        return fail(error, FR_DEVICE_UNAVAILABLE, "there is only one cpu device");
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return fail(error, FR_INVALID_ARGUMENT, "threads must be from 0 to %d, not %d", MAX_THREADS, options->threads);
    const KernelSet *set;
    TRY(find_kernel_set(options->kernels, &set, error));
    CpuDevice *cpu = (CpuDevice *)device;
    cpu->set = set;
    cpu->most_transformed_weights = MOST_TRANSFORMED_WEIGHTS;
    cpu->fewest_banded_bytes = FEWEST_BANDED_BYTES;
    cpu->threads = options->threads ? options->threads : (int)min_i64(threads_available(), MAX_THREADS);
    cpu->device.traits = (DeviceTraits){.widens_halves = true,
                                        .computes_on_bytes = true,
                                        .has_ragged_attention = true,
                                        .shares_host_memory = true,
                                        .rebinds_cheaply = true};
    snprintf(cpu->device.description, sizeof cpu->device.description, "%s, %d thread%s", set->name, cpu->threads,
             cpu->threads == 1 ? "" : "s");
    return FR_OK;
}

static bool supports(const Device *device, const Node *node) {
    return cpu_op_for((const CpuDevice *)device, node, NULL) != NULL;
}

static bool takes_layout(const Device *device, const Node *node, int input) {
    const CpuOp *op = cpu_op_for((const CpuDevice *)device, node, NULL);
    return op && (!op->takes_layout || input >= node_own_input_count(node) || op->takes_layout(node, input));
}

static fr_status open_stream(Device *device, void *native, Stream **stream, fr_error *error) {
    (void)native;
    CpuStream *opened = NEW(CpuStream);
    if (!opened || !(opened->threads = threads_new(((CpuDevice *)device)->threads))) {
        memory_free(opened);
        return fail_memory(error);
    }
    opened->stream.device = device;
    *stream = &opened->stream;
    return FR_OK;
}

static void close_stream(Stream *stream) {
    threads_free(((CpuStream *)stream)->threads);
    memory_free(stream);
}

static fr_status begin_run(Stream *stream, fr_error *error) {
    (void)error;
    ((CpuStream *)stream)->callers_float_mode = float_mode_enter(stream->device->options.flush_denormals);
    return FR_OK;
}

static void end_run(Stream *stream) {
    threads_rest(((CpuStream *)stream)->threads);
    float_mode_restore(((CpuStream *)stream)->callers_float_mode);
}

const Backend cpu_backend = {
    .name = "cpu",
    .on_host = true,
    .device_size = sizeof(CpuDevice),
    .open = open_device,
    .supports = supports,
    .takes_layout = takes_layout,
    .compile = cpu_compile,
    .join = HAS_ROOM ? bands_join : NULL,
    .launch_joined = HAS_ROOM ? bands_launch : NULL,
    .open_stream = open_stream,
    .close_stream = close_stream,
    .begin_run = begin_run,
    .end_run = end_run,
};
