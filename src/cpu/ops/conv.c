/* Convolution as a product with one row for each place of the result. The patches of a block of rows are gathered into
 * the cache just before they are used; a pointwise convolution reads the image as it is. */
#include "cpu/gemm.h"
#include "cpu/image.h"
#include "cpu/ops/ops.h"
#include "cpu/planes.h"
#include "ops/loops.h"

#include <string.h>

typedef struct ConvKernel {
    CpuKernel base;
    const Multiplier *multiplier;
} ConvKernel;

typedef struct ConvParams {
    CpuGemm gemm;
    Image image;
    int64_t channels;     /* of one group's input */
    ptrdiff_t pixel_step; /* of a pointwise convolution */
    bool joins_taps;      /* those of a kernel row are next to each other in the image */
} ConvParams;

/* The patches of one stretch, as they are gathered. */
typedef struct Patches {
    const Kernels *simd;
    const ConvParams *p;
    const Slab *slab;
    Plane rows;
    int64_t first_place; /* along the line */
    int padding;         /* as a byte */
} Patches;

/* Fills `count` steps of depth from `step` on, in the rows of places [first, end), as far as the slab has those steps.
 * `from` is the first place's source, or NULL for padding. */
static void fill_patches(const Patches *g, int64_t first, int64_t end, int64_t step, int64_t count, const char *from) {
    int64_t begin = max_i64(step, g->slab->first_step), size = g->rows.step;
    count = min_i64(step + count, g->slab->first_step + g->slab->depth) - begin;
    if (count <= 0 || first >= end)
        return;
    Plane to = g->rows;
    to.data = (char *)to.data + (first - g->first_place) * to.row_step + (begin - g->slab->first_step) * size;
    if (!from) {
        for (int64_t r = 0; r < end - first; r++)
            memset((char *)to.data + r * to.row_step, g->padding, (size_t)(count * size));
        return;
    }
    const Image *image = &g->p->image;
    Plane source = {(char *)from + (begin - step) * size,
                    (ptrdiff_t)(image->sweep.axes[AXIS_X].stride * image->steps[AXIS_X] * size), (ptrdiff_t)size};
    plane_copy(g->simd, &to, &source, end - first, count * size);
}

/* The first place from which tap `k` reads at or after `coordinate`. */
static int64_t first_place_reaching(const WindowAxis *axis, int64_t k, int64_t coordinate) {
    int64_t distance = max_i64(0, coordinate + axis->before - k * axis->dilation);
    return axis->stride == 1 ? distance : ceil_div(distance, axis->stride);
}

static const char *pixel_under(const Patches *g, const char *line, int64_t place, int64_t k) {
    const WindowAxis *x = &g->p->image.sweep.axes[AXIS_X];
    return line + (place * x->stride + k * x->dilation - x->before) * g->p->image.steps[AXIS_X] * g->rows.step;
}

static void gather_taps(const Patches *g, int64_t first, int64_t end, int64_t step, const char *line) {
    const WindowAxis *x = &g->p->image.sweep.axes[AXIS_X];
    const int64_t channels = g->p->channels;
    for (int64_t k = 0; k < x->kernel && first < end; k++, step += channels) {
        int64_t inside = clamp_i64(first_place_reaching(x, k, 0), first, end);
        int64_t outside = clamp_i64(first_place_reaching(x, k, x->input), inside, end);
        fill_patches(g, first, inside, step, channels, NULL);
        if (inside < outside)
            fill_patches(g, inside, outside, step, channels, pixel_under(g, line, inside, k));
        fill_patches(g, outside, end, step, channels, NULL);
    }
}

static void gather_kernel_row(const Patches *g, int64_t first, int64_t end, int64_t step, const char *line) {
    const WindowAxis *x = &g->p->image.sweep.axes[AXIS_X];
    int64_t inside = g->p->joins_taps ? clamp_i64(first_place_reaching(x, 0, 0), first, end) : end;
    int64_t outside = clamp_i64(first_place_reaching(x, x->kernel - 1, x->input), inside, end);
    gather_taps(g, first, inside, step, line);
    if (inside < outside)
        fill_patches(g, inside, outside, step, x->kernel * g->p->channels, pixel_under(g, line, inside, 0));
    gather_taps(g, outside, end, step, line);
}

static void gather_stretch(const Patches *g, const Stretch *stretch, const char *group) {
    const Image *image = &g->p->image;
    const WindowAxis *z = &image->sweep.axes[AXIS_Z], *y = z + 1, *x = y + 1;
    int64_t first = stretch->at[AXIS_X], end = first + stretch->length, each = x->kernel * g->p->channels;
    for (int64_t row = g->slab->first_step / each; row * each < g->slab->first_step + g->slab->depth; row++) {
        int64_t at_z = stretch->at[AXIS_Z] * z->stride + row / y->kernel * z->dilation - z->before;
        int64_t at_y = stretch->at[AXIS_Y] * y->stride + row % y->kernel * y->dilation - y->before;
        int64_t offset = stretch->item * image->batch_step + at_z * image->steps[AXIS_Z] + at_y * image->steps[AXIS_Y];
        if (at_z < 0 || at_z >= z->input || at_y < 0 || at_y >= y->input || x->input == 0)
            fill_patches(g, first, end, row * each, each, NULL);
        else
            gather_kernel_row(g, first, end, row * each, group + offset * g->rows.step);
    }
}

static Plane patch_rows(const Call *call, const Slab *slab, const Plane *room) {
    const ConvParams *p = call->params;
    char *group = (char *)call->in[0].data + slab->batch * p->channels * room->step;
    if (!p->gemm.gathers)
        return (Plane){group + (slab->row * p->pixel_step + slab->first_step) * room->step, p->pixel_step * room->step,
                       room->step};
    Patches patches = {cpu_kernel(call)->simd, p, slab, *room, 0, input_zero(call)};
    for (int64_t done = 0; done < slab->rows;) {
        Stretch stretch = stretch_at(&p->image, slab->row + done, slab->rows - done);
        patches.first_place = stretch.at[AXIS_X];
        patches.rows.data = (char *)room->data + done * room->row_step;
        gather_stretch(&patches, &stretch, group);
        done += stretch.length;
    }
    return *room;
}

static bool tap_reaches(const WindowAxis *axis, int64_t k, int64_t first_place, int64_t places) {
    return max_i64(first_place_reaching(axis, k, 0), first_place) <
           min_i64(first_place_reaching(axis, k, axis->input), first_place + places);
}

static bool is_all_padding(const Call *call, const Slab *slab) {
    const ConvParams *p = call->params;
    const WindowAxis *z = &p->image.sweep.axes[AXIS_Z], *y = z + 1, *x = y + 1;
    for (int64_t done = 0; done < slab->rows;) {
        Stretch line = stretch_at(&p->image, slab->row + done, slab->rows - done);
        for (int64_t tap = slab->first_step / p->channels; tap * p->channels < slab->first_step + slab->depth; tap++)
            if (tap_reaches(x, tap % x->kernel, line.at[AXIS_X], line.length) &&
                tap_reaches(y, tap / x->kernel % y->kernel, line.at[AXIS_Y], 1) &&
                tap_reaches(z, tap / x->kernel / y->kernel, line.at[AXIS_Z], 1))
                return false;
        done += line.length;
    }
    return true;
}

static void weight_panel(const Call *call, const Slab *slab, const Plane *room) {
    const CpuGemm *p = call->params;
    if (slab->depth == 0)
        return;
    const float *from = (const float *)call->in[1].data + (slab->batch * p->columns + slab->column) * p->depth;
    cpu_kernel(call)->simd->rows->transpose(room->data, room->row_step / 4, from + slab->first_step,
                                            (ptrdiff_t)p->depth, slab->depth, slab->columns);
}

/* Whether the patches are rows of the image, a fixed step apart. */
static bool find_pixel_step(const Call *call, ConvParams *p) {
    const Image *image = &p->image;
    int64_t places = 1;
    for (int axis = AXIS_X; axis >= -1; axis--) {
        const WindowAxis *a = axis < 0 ? NULL : &image->sweep.axes[axis];
        if (a && (a->before || a->after || (a->kernel > 1 && (axis != AXIS_X || !p->joins_taps))))
            return false;
        int64_t extent = a ? a->output : call->in[0].shape[0];
        int64_t step = a ? a->stride * image->steps[axis] : image->batch_step;
        if (places == 1)
            p->pixel_step = (ptrdiff_t)step;
        else if (extent > 1 && step != places * p->pixel_step)
            return false;
        places *= extent;
    }
    return true;
}

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return gemm_types_supported(node);
}

static int64_t group_words(const ConvKernel *kernel) {
    const Tensor *weights = kernel->base.node->inputs[1]->constant;
    return packed_words(kernel->multiplier, weights->shape[0] ? tensor_count(weights) / weights->shape[0] : 0,
                        weights->shape[0] / ATTRS(kernel->base.node, ConvAttrs)->groups);
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    ConvKernel *kernel = (ConvKernel *)base;
    const Node *node = base->node;
    kernel->multiplier = node->inputs[1]->constant ? multiplier_for(device, node) : &base->simd->floats;
    if (node->inputs[1]->constant)
        absorb_weights(base, ATTRS(node, ConvAttrs)->groups * group_words(kernel));
    return epilogue_compile(base);
}

static void pack(const CpuKernel *base) {
    const ConvKernel *kernel = (const ConvKernel *)base;
    const Tensor *weights = base->node->inputs[1]->constant;
    int64_t columns = weights->shape[0] / ATTRS(base->node, ConvAttrs)->groups;
    for (int64_t group = 0; group * columns < weights->shape[0]; group++) {
        Tensor part = slice_view(weights, 0, group * columns, columns);
        pack_matrix(base->simd, kernel->multiplier, (float *)base->weights + group * group_words(kernel), &part,
                    weight_zeros(base->node), group * columns);
    }
}

static void bind(Call *call) {
    const ConvAttrs *attrs = call->node->attrs;
    const Tensor *weights = &call->in[1];
    ConvParams *p = call->params;
    p->image = image_of(call, &attrs->window, weights->shape + 1);
    p->channels = last_extent(weights);
    p->joins_taps = p->image.sweep.axes[AXIS_X].dilation * p->image.steps[AXIS_X] == p->channels;
    p->gemm = (CpuGemm){.multiplier = KERNEL_OF(call, ConvKernel)->multiplier,
                        .batches = attrs->groups,
                        .rows = p->image.places,
                        .columns = weights->shape[0] / attrs->groups,
                        .depth = p->image.sweep.taps * p->channels,
                        .side_by_side = true,
                        .left = patch_rows,
                        .right = cpu_kernel(call)->weights ? NULL : weight_panel};
    p->gemm.gathers = !find_pixel_step(call, p);
    if (HAS_ROOM && p->gemm.gathers &&
        call->in[0].type == FR_F32) /* a wide dilation can put most taps outside the image */
        p->gemm.is_zero = is_all_padding;
    call->algorithm = p->gemm.gathers ? "conv" : "pointwise";
    gemm_bind(call, &p->gemm);
}

const CpuOp cpu_conv = {
    .name = "conv",
    .op = &op_conv,
    .kernel_size = sizeof(ConvKernel),
    .params_size = sizeof(ConvParams),
    .supports = supports,
    .takes_layout = image_takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = gemm_launch,
};
