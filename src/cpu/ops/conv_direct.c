/* Convolution of few channels, whose patches would cost more to gather than to multiply. The image is padded once, and
 * each line of the result is then a product that reads it where it lies, one row of the kernel after another. */
#include "cpu/copy.h"
#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "ops/linear.h"
#include "ops/loops.h"

#include <string.h>

enum {
    MOST_CHANNELS = 64,
    MOST_WEIGHTS = 48 << 10, /* which each line reads again */
    FEW_CHANNELS = 8         /* too few for any other way, so that the padding copy may take any layout */
};

typedef struct DirectKernel {
    CpuKernel base;
    const Multiplier *multiplier;
    int64_t kernel_rows, row_depth; /* the second counts the steps of one */
} DirectKernel;

typedef struct DirectParams {
    CpuGemm gemm;
    Tensor padded; /* dense, at the start of the scratch memory; without an address */
    int64_t before[2], lines;
    bool in_place;
    size_t words_at;                            /* of the image as the multiplier takes it */
    ptrdiff_t item_step, line_step, place_step; /* in bytes */
} DirectParams;

static bool supports(const CpuDevice *device, const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    const Tensor *w = node->inputs[1]->constant;
    if (w && w->type == FR_F32 && last_extent(w) >= FEW_CHANNELS && has_unit(multiplier_for(device, node)))
        return false; /* it takes floats only as they are gathered and rounded */
    return gemm_types_supported(node) && w && w->rank <= 4 && attrs->groups == 1 &&
           attrs->window.dilations.at[w->rank - 3] == 1 && w->shape[w->rank - 2] > 1 && tensor_count(w) > 0 &&
           last_extent(w) <= MOST_CHANNELS && tensor_count(w) <= MOST_WEIGHTS;
}

static bool takes_layout(const Node *node, int input) {
    const Value *x = node->inputs[0];
    return input != 0 || value_is_unit_stride(x, -1) || last_extent(node->inputs[1]->constant) < FEW_CHANNELS;
}

/* Each row of the kernel begins a word. */
static int64_t depth_of(const DirectKernel *kernel) {
    return kernel->kernel_rows * padded_words(kernel->multiplier, kernel->row_depth) *
           steps_per_word(kernel->multiplier);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    DirectKernel *kernel = (DirectKernel *)base;
    const Tensor *w = base->node->inputs[1]->constant;
    kernel->multiplier = w->type == FR_F32 ? &base->simd->floats : multiplier_for(device, base->node);
    kernel->kernel_rows = w->rank == 4 ? w->shape[1] : 1;
    kernel->row_depth = w->shape[w->rank - 2] * last_extent(w);
    absorb_weights(base, packed_words(kernel->multiplier, depth_of(kernel), w->shape[0]));
    return epilogue_compile(base);
}

static void pack(const CpuKernel *base) {
    const DirectKernel *kernel = (const DirectKernel *)base;
    pack_in_segments(base->simd, kernel->multiplier, base->weights, base->node->inputs[1]->constant,
                     weight_zeros(base->node), 0, kernel->kernel_rows);
}

static Plane line_rows(const Call *call, const Slab *slab, const Plane *room) {
    (void)room;
    const DirectParams *p = call->params;
    char *image = p->in_place ? call->in[0].data : (char *)call->scratch.data + p->words_at;
    int64_t item = slab->batch < p->lines ? 0 : slab->batch / p->lines, line = slab->batch - item * p->lines;
    return (Plane){image + item * p->item_step + line * p->line_step + slab->row * p->place_step, p->place_step, 4};
}

/* One that is longer than the line leaves a single place, and then any will do. */
static int64_t stride_along_line(const Call *call, const DirectParams *p) {
    const int axis = p->padded.rank - 2;
    return min_i64(ATTRS(call->node, ConvAttrs)->window.strides.at[axis - 1], p->padded.shape[axis]);
}

static void lay_out_image(const Call *call, DirectParams *p) {
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const Tensor *x = &call->in[0];
    Tensor shape = *x;
    for (int axis = 0; axis < x->rank - 2; axis++) {
        p->before[axis] = dim_evaluate(window->before.at[axis], call->symbols);
        shape.shape[1 + axis] += p->before[axis] + dim_evaluate(window->after.at[axis], call->symbols);
    }
    p->in_place = x->type == FR_F32 && tensor_same_shape(x, &shape) && tensor_is_dense(x);
    p->padded = tensor_over(x->type, x->rank, shape.shape, NULL);
    if (p->in_place)
        return;
    int64_t count = tensor_count(&p->padded) + 2 * (int64_t)MAX_LANES; /* a row's last word may reach past it */
    if (has_unit(p->gemm.multiplier))                                  /* and a tile by all its rows */
        count += UNIT_SIDE * (4 + last_extent(x) * stride_along_line(call, p));
    room_take(&p->gemm.rooms.shared, count, type_size(x->type));
    if (p->gemm.multiplier->packing == PACK_I16_PAIRS)
        p->words_at = room_take(&p->gemm.rooms.shared, count, sizeof(int16_t));
}

static void bind(Call *call) {
    const DirectKernel *kernel = KERNEL_OF(call, DirectKernel);
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const Tensor *y = &call->out[0];
    const int64_t size = 4 / steps_per_word(kernel->multiplier);
    DirectParams *p = call->params;
    p->lines = y->rank == 4 ? y->shape[1] : 1;
    p->gemm = (CpuGemm){.multiplier = kernel->multiplier,
                        .batches = y->shape[0] * p->lines,
                        .rows = y->shape[y->rank - 2],
                        .columns = last_extent(y),
                        .depth = depth_of(kernel),
                        .segments = kernel->kernel_rows,
                        .left = line_rows};
    lay_out_image(call, p);
    p->item_step = (ptrdiff_t)(p->padded.strides[0] * size);
    p->line_step = (ptrdiff_t)(p->padded.strides[1] * window->strides.at[0] * size);
    p->place_step = (ptrdiff_t)(last_extent(&p->padded) * stride_along_line(call, p) * size);
    p->gemm.segment_step = (ptrdiff_t)(p->padded.strides[1] * window->dilations.at[0] * size);
    gemm_bind(call, &p->gemm);
}

/* Everything from the end of one line of the input to the start of the next is padding. */
static void fill_margins(const Tensor *padded, const Tensor *inside, int byte) {
    const int64_t size = (int64_t)type_size(padded->type), lines = inside->rank == 4 ? inside->shape[1] : 1;
    char *from = padded->data;
    for (int64_t item = 0; item < inside->shape[0] && tensor_count(inside) > 0; item++)
        for (int64_t line = 0; line < lines; line++) {
            char *start = (char *)inside->data + (item * inside->strides[0] + line * inside->strides[1]) * size;
            memset(from, byte, (size_t)(start - from));
            from = start + inside->shape[inside->rank - 2] * last_extent(inside) * size;
        }
    memset(from, byte, (size_t)((char *)padded->data + tensor_bytes(padded) - from));
}

static void pad_image(Stream *stream, const Call *call) {
    const DirectParams *p = call->params;
    const Multiplier *m = p->gemm.multiplier;
    const Tensor *x = &call->in[0];
    Tensor padded = p->padded;
    padded.data = call->scratch.data;
    Tensor inside = padded;
    for (int axis = 1; axis < x->rank - 1; axis++)
        inside = slice_view(&inside, axis, p->before[axis - 1], x->shape[axis]);
    fill_margins(&padded, &inside, input_zero(call));
    copy_in_parallel(stream, call, &inside, x);
    if (m->convert && x->type != m->byte_type)
        m->convert((char *)padded.data + p->words_at, padded.data, x->type, input_zero(call), tensor_count(&padded));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    if (!((const DirectParams *)call->params)->in_place)
        pad_image(stream, call);
    return gemm_launch(stream, call, error);
}

const CpuOp cpu_conv_direct = {
    .name = "conv_direct",
    .op = &op_conv,
    .kernel_size = sizeof(DirectKernel),
    .params_size = sizeof(DirectParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
