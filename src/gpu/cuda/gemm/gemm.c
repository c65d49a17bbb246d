#include "gpu/cuda/gemm/gemm.h"

#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"
#include "ops/linear.h"

enum {
    FEW_CHANNEL_BYTES = 32,   /* below which an image is folded */
    MOST_FOLDED_PIXEL = 1024, /* elements */
    MOST_TWIN_COLUMNS = 64,
    MOST_DENSE_GROUPS = 256,  /* channels, when groups that fit no tile are all merged */
    THINNEST_BATCHED = 8,     /* a batch of smaller matrices would be mostly padding */
    LARGEST_SETTING = 1 << 14 /* of a window, so that positions stay within 32 bits */
};

static const Axis unit_axis = {.in.value = 1, .out.value = 1, .taps = 1, .step = 1, .dilation = 1};

static Dim round_dim_up(Dim dim, int64_t step) {
    return dim_mul(dim_max(dim_ceil_div(dim, DIM(step)), DIM(1)), DIM(step));
}

static bool is_whole_chunks(const CudaGemm *gemm, Dim elements) {
    return dim_lowest(elements) >= 0 && dim_known_factor(elements) % gemm_chunk(gemm) == 0;
}

/* Whether the kernel can read a view, whose last axis is the depth, where it is. */
static bool is_readable(const CudaGemm *gemm, const Operand *view) {
    Dim depth = operand_extent(view, -1);
    if (!dim_is(operand_stride(view, -1), 1) || dim_lowest(depth) < 1 || !is_whole_chunks(gemm, depth) ||
        dim_known_factor(view->misalignment) % 16 != 0)
        return false;
    for (int axis = 0; axis < view->shape.rank - 1; axis++)
        if (!dim_is(view->shape.at[axis], 1) &&
            (dim_is(view->strides[axis], 0) || !is_whole_chunks(gemm, view->strides[axis])))
            return false;
    return true;
}

/* Gives the view that the kernel reads: `view`, if it is there and will do, or else a padded copy in `shape`. */
static Operand choose_feed(CudaGemm *gemm, const Operand *view, const Shape *shape) {
    if (view && is_readable(gemm, view))
        return *view;
    gemm->feed = FEED_PADDED;
    gemm->staged = *shape;
    gemm->staged.at[shape->rank - 1] = round_dim_up(shape->at[shape->rank - 1], gemm_chunk(gemm));
    return operand_dense(gemm->arithmetic.a, &gemm->staged, HOME_SCRATCH);
}

/* The one stride that walks the axes [first, end), if there is one. */
static bool single_stride(const Operand *operand, int first, int end, Dim *stride) {
    Operand axes = operand_axes(operand, first, end), merged = operand_merged(&axes);
    *stride = merged.shape.rank ? merged.strides[0] : DIM(0);
    return merged.shape.rank <= 1;
}

/* The first `batch_axes` axes of `a` count the products, and the others but the last their rows. */
static void describe_rows(CudaGemm *gemm) {
    const Operand *a = &gemm->a;
    int depth_axis = a->shape.rank - 1;
    gemm->batches = shape_product(&a->shape, 0, gemm->batch_axes);
    gemm->rows = shape_product(&a->shape, gemm->batch_axes, depth_axis);
    Shape shape = {3, {gemm->batches, gemm->rows, a->shape.at[depth_axis]}};
    Operand view = *a;
    view.shape = shape;
    view.strides[2] = a->strides[depth_axis];
    bool is_regular = single_stride(a, 0, gemm->batch_axes, &view.strides[0]) &&
                      single_stride(a, gemm->batch_axes, depth_axis, &view.strides[1]);
    if (dim_is(view.strides[0], 0))
        view.shape.at[0] = DIM(1);
    view = choose_feed(gemm, is_regular ? &view : NULL, &shape);
    gemm->images = view.shape.at[0];
    gemm->image_stride = dim_is(gemm->images, 1) ? DIM(0) : view.strides[0];
    gemm->axes[AXIS_X].in = gemm->axes[AXIS_X].out = gemm->rows;
    gemm->axes[AXIS_X].stride = view.strides[1];
    gemm->channels = view.shape.at[2];
}

static bool describe_matmul(CudaGemm *gemm, const Node *node) {
    Operand a = operand_input(node, 0), b = operand_input(node, 1);
    Shape a_shape = node->outputs[0]->fact.shape, b_shape = a_shape;
    int rank = a_shape.rank;
    a_shape.at[rank - 1] = b_shape.at[rank - 2] = operand_extent(&a, -1);
    a.shape.at[a.shape.rank - 2] = a_shape.at[rank - 2];
    b.shape.at[b.shape.rank - 2] = b_shape.at[rank - 2];
    gemm->a = operand_broadcast(&a, &a_shape);
    b = operand_broadcast(&b, &b_shape);
    b = operand_move_axis(&b, rank - 1, rank - 2);

    Dim batch_stride;
    bool is_batched = !single_stride(&b, 0, rank - 2, &batch_stride) || !dim_is(batch_stride, 0);
    gemm->batch_axes = is_batched ? rank - 2 : 0;
    gemm->b = is_batched ? b : operand_axes(&b, rank - 2, rank);
    describe_rows(gemm);
    Dim depth = operand_extent(&b, -1);
    gemm->blocks = gemm->blocks_per_tap = dim_max(dim_ceil_div(depth, DIM(8 * gemm_chunk(gemm))), DIM(1));
    return !is_batched || (dim_highest(depth) >= THINNEST_BATCHED && dim_highest(gemm->columns) >= THINNEST_BATCHED);
}

static bool describe_projection(CudaGemm *gemm, const Node *node) {
    projection_describe(node, gemm);
    describe_rows(gemm);
    gemm->blocks = gemm->blocks_per_tap = dim_ceil_div(gemm->b.shape.at[1], DIM(8 * gemm_chunk(gemm)));
    return true;
}

/* Neighbouring groups are merged until they fill whole tiles and, where they can, a block. */
static bool merge_groups(CudaGemm *gemm) {
    int64_t channels = operand_extent(&gemm->b, -1).value, columns = gemm->columns.value / gemm->groups;
    int64_t chunk = gemm_chunk(gemm);
    if (gemm->groups == 1)
        return true;
    gemm->merged_groups = 0;
    for (int64_t merged = 1; merged <= min_i64(gemm->groups, MOST_DENSE_GROUPS); merged++) {
        if (gemm->groups % merged || merged * columns % BAND_COLUMNS || merged * channels % chunk)
            continue;
        if (!gemm->merged_groups || merged * channels <= 8 * chunk)
            gemm->merged_groups = merged;
    }
    if (!gemm->merged_groups && gemm->groups * channels <= MOST_DENSE_GROUPS)
        gemm->merged_groups = gemm->groups;
    return channels > 1 && gemm->merged_groups > 0;
}

static bool is_pointwise(const CudaGemm *gemm) {
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &gemm->axes[i];
        if (axis->taps > 1 || axis->step > 1 || !dim_is(axis->before, 0) || !dim_is(axis->after, 0))
            return false;
    }
    return true;
}

static bool may_have_twins(const CudaGemm *gemm) {
    const Axis *x = &gemm->axes[AXIS_X];
    return gemm->groups == 1 && x->dilation == 1 && x->taps > 1 && gemm->columns.value <= MOST_TWIN_COLUMNS &&
           gemm->columns.value % 8 == 0 && dim_known_factor(x->out) % 2 == 0;
}

static void make_twins(CudaGemm *gemm, int64_t shift) {
    gemm->has_twins = true;
    gemm->twin_shift = shift;
    gemm->rows = dim_div(gemm->rows, DIM(2));
    gemm->columns = dim_mul(gemm->columns, DIM(2));
    gemm->axes[AXIS_X].out = dim_div(gemm->axes[AXIS_X].out, DIM(2));
}

/* Only a window must begin a chunk, so a pixel may be less than whole chunks. */
static int64_t folded_pixel(const CudaGemm *gemm, int64_t elements, int64_t step) {
    return round_up(elements, gemm_chunk(gemm) / min_i64(step & -step, 4));
}

static bool try_folding(CudaGemm *gemm) {
    Axis *y = &gemm->axes[AXIS_Y], *x = &gemm->axes[AXIS_X];
    int64_t channels = operand_extent(&gemm->b, -1).value, chunk = gemm_chunk(gemm), elements = y->step * channels;
    if (gemm->groups > 1 || gemm->spatial > 2 || x->dilation > 1 || y->dilation > 1 || x->taps == 1 ||
        channels * (int64_t)type_size(gemm->arithmetic.a) >= FEW_CHANNEL_BYTES || elements > MOST_FOLDED_PIXEL)
        return false;
    int64_t step = x->step, window = x->taps, pixel = folded_pixel(gemm, elements, step);
    int64_t twin_pixel = folded_pixel(gemm, elements, 2 * step);
    if (may_have_twins(gemm) &&
        ceil_div((window + step) * twin_pixel, 8 * chunk) <= ceil_div(window * pixel, 8 * chunk)) {
        make_twins(gemm, step);
        window += step;
        step *= 2;
        pixel = twin_pixel;
    }
    gemm->feed = FEED_FOLDED;
    gemm->fold = y->step;
    gemm->pixel = pixel;
    int64_t taps = ceil_div(y->taps, y->step);
    Dim height = dim_add(y->out, DIM(taps - 1));
    Dim width = dim_add(dim_mul(dim_sub(x->out, DIM(1)), DIM(step)), DIM(round_up(window, gemm_whole_pixels(gemm))));
    Dim line = dim_mul(width, DIM(pixel));
    gemm->staged = (Shape){4, {gemm->images, height, width, DIM(pixel)}};
    gemm->spatial = 2;
    gemm->channels = DIM(round_up(window * pixel, chunk));
    gemm->image_stride = dim_mul(height, line);
    gemm->padding[0] = y->before;
    gemm->padding[1] = x->before;
    *y = (Axis){.in = height, .out = y->out, .stride = line, .taps = taps, .step = 1, .dilation = 1};
    *x = (Axis){.in = x->out, .out = x->out, .stride = DIM(step * pixel), .taps = 1, .step = 1, .dilation = 1};
    return true;
}

/* Two pixels of a dense image are then one of twice the channels. */
static void try_twins(CudaGemm *gemm) {
    Axis *x = &gemm->axes[AXIS_X];
    int64_t before = x->before.value, channels = operand_extent(&gemm->b, -1).value;
    if (!may_have_twins(gemm) || gemm->arithmetic.exact || x->step > 1 || !dim_is(x->stride, channels) ||
        channels > 4 * gemm_chunk(gemm) || dim_known_factor(x->in) % 2 || !dim_is_constant(x->before) || before < 0 ||
        before >= x->taps)
        return;
    make_twins(gemm, before % 2);
    gemm->channels = x->stride = DIM(2 * channels);
    x->in = dim_div(x->in, DIM(2));
    x->before = DIM(ceil_div(before, 2));
    x->taps = x->before.value + (x->taps - before) / 2 + 1;
    x->after = dim_sub(dim_add(x->out, DIM(x->taps - 1)), dim_add(x->before, x->in));
}

static void describe_image(CudaGemm *gemm) {
    Operand view = choose_feed(gemm, &gemm->a, &gemm->a.shape);
    gemm->image_stride = view.strides[0];
    gemm->channels = operand_extent(&view, -1);
    for (int i = 0; i < gemm->spatial; i++)
        gemm->axes[AXES - gemm->spatial + i].stride = view.strides[1 + i];
}

static bool describe_axes(CudaGemm *gemm, const Node *node) {
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    for (int i = 0; i < gemm->spatial; i++) {
        Axis axis = {.in = gemm->a.shape.at[1 + i],
                     .out = value_extent(node->outputs[0], 1 + i),
                     .before = window->before.at[i],
                     .after = window->after.at[i],
                     .taps = gemm->b.shape.at[1 + i].value,
                     .step = window->strides.at[i],
                     .dilation = window->dilations.at[i]};
        if (max_i64(axis.taps, max_i64(axis.step, axis.dilation)) > LARGEST_SETTING)
            return false;
        gemm->axes[AXES - gemm->spatial + i] = axis;
    }
    return true;
}

CudaGemm gemm_of_part(const CudaGemm *whole, int part) {
    CudaGemm gemm = *whole;
    if (whole->part_count) {
        gemm.a = whole->parts[part];
        gemm.feed = FEED_DIRECT;
        describe_image(&gemm);
    }
    return gemm;
}

/* No block of the depth may straddle two parts. */
static bool describe_parts(CudaGemm *gemm, const Node *node) {
    gemm->part_count = node_own_input_count(node) - 1;
    for (int i = 0; i < gemm->part_count; i++) {
        gemm->parts[i] = operand_input(node, image_part_input(i));
        Dim channels = operand_extent(&gemm->parts[i], -1);
        if (!dim_is_constant(channels) || channels.value < 1 ||
            (i + 1 < gemm->part_count && channels.value % (8 * gemm_chunk(gemm))))
            return false;
    }
    describe_image(gemm);
    gemm->channels = operand_extent(&gemm->b, -1);
    return gemm_suits_tma(gemm) && (!gemm->arithmetic.exact || gemm_is_deep(gemm));
}

static bool describe_conv(CudaGemm *gemm, const Node *node) {
    gemm->a = operand_input(node, 0);
    gemm->b = operand_input(node, 1);
    gemm->groups = ATTRS(node, ConvAttrs)->groups;
    gemm->spatial = gemm->a.shape.rank - 2;
    if (!shape_is_constant(&gemm->b.shape) || dim_is(shape_count(&gemm->b.shape), 0) || !merge_groups(gemm) ||
        !describe_axes(gemm, node))
        return false;
    gemm->batches = DIM(1);
    gemm->rows = shape_product(&node->outputs[0]->fact.shape, 0, gemm->spatial + 1);
    gemm->images = gemm->a.shape.at[0];
    if (node->op == &op_joined_conv) {
        if (!describe_parts(gemm, node))
            return false;
    } else if (is_pointwise(gemm)) {
        gemm->spatial = 0;
        gemm->axes[AXIS_Z] = gemm->axes[AXIS_Y] = unit_axis;
        describe_rows(gemm);
    } else if (!try_folding(gemm)) {
        describe_image(gemm);
        try_twins(gemm);
    }
    int64_t depth =
        gemm->fold || gemm->has_twins ? gemm->channels.value : operand_extent(&gemm->b, -1).value * gemm->merged_groups;
    gemm->blocks = gemm->blocks_per_tap = DIM(ceil_div(depth, 8 * gemm_chunk(gemm)));
    for (int i = 0; i < AXES; i++)
        gemm->blocks = dim_mul(gemm->blocks, DIM(gemm->axes[i].taps));
    return true;
}

/* False if the kernels lack it. They know no zero points: the passes take those out of a product. */
static bool find_arithmetic(const CudaDevice *device, const Node *node, Arithmetic *arithmetic) {
    if (node->op == &op_projection) {
        *arithmetic = arithmetic_in(projection_operand_type(node));
        return chip_multiplies(&device->chip, arithmetic->a);
    }
    fr_type a = value_type(node->inputs[0]), b = value_type(node->inputs[1]);
    bool multiplies = chip_multiplies(&device->chip, a) && chip_multiplies(&device->chip, b);
    bool tf32 = device->gpu.base.options.tf32 || (node->op == &op_matmul && ATTRS(node, MatmulAttrs)->tf32);
    *arithmetic = (Arithmetic){a, b, a == FR_F32 && !(tf32 && multiplies)};
    if (node->op == &op_joined_conv)
        return device->chip.has_wgmma && multiplies;
    return a == FR_F32 || (multiplies && type_is_common(a) && !node_input(node, 2) && !node_input(node, 3));
}

bool gemm_describe(const CudaDevice *device, const Node *node, CudaGemm *gemm) {
    Arithmetic arithmetic;
    if ((node->op != &op_matmul && node->op != &op_conv && node->op != &op_joined_conv && node->op != &op_projection) ||
        !find_arithmetic(device, node, &arithmetic))
        return false;
    *gemm = (CudaGemm){.arithmetic = arithmetic,
                       .columns = value_extent(node->outputs[0], -1),
                       .axes = {unit_axis, unit_axis, unit_axis},
                       .groups = 1,
                       .merged_groups = 1};
    if (node->op == &op_projection)
        return describe_projection(gemm, node);
    return !dim_is(gemm->columns, 0) &&
           (node->op == &op_matmul ? describe_matmul(gemm, node) : describe_conv(gemm, node));
}

int64_t gemm_group_columns(const CudaGemm *gemm) {
    return gemm->merged_groups < gemm->groups ? gemm->columns.value / gemm->groups * gemm->merged_groups : 0;
}

bool gemm_meets_strangers(const CudaGemm *gemm) {
    if (type_is_integer(gemm->arithmetic.a))
        return false;
    if (gemm->has_twins)
        return true;
    if (gemm->fold)
        return operand_extent(&gemm->b, -2).value * gemm->pixel < gemm->channels.value ||
               (gemm->b.shape.rank == 4 && gemm->b.shape.at[1].value % gemm->fold != 0);
    return gemm->groups > 1 && (gemm->merged_groups > 1 || operand_extent(&gemm->b, -1).value % (8 * gemm_chunk(gemm)));
}

int gemm_block_steps(const CudaGemm *gemm) {
    return (int)ceil_div(clamp_i64(dim_highest(gemm->channels), 1, 8 * gemm_chunk(gemm)), 2 * gemm_chunk(gemm));
}

Dim gemm_padded_columns(const CudaGemm *gemm) {
    return round_dim_up(gemm->columns, BAND_COLUMNS);
}

Dim gemm_packed_lines(const CudaGemm *gemm) {
    Dim batches = gemm->batch_axes ? gemm->batches : DIM(1);
    return dim_mul(dim_mul(batches, gemm->blocks), gemm_padded_columns(gemm));
}

/* The last tile reads past the last column. */
Shape gemm_packed_shape(const CudaGemm *gemm) {
    return (Shape){2, {dim_add(gemm_packed_lines(gemm), DIM(WIDEST_TILE)), DIM(BLOCK_BYTES)}};
}

bool gemm_has_weights(const CudaGemm *gemm, const Node *node) {
    const Value *value = node->inputs[1];
    Shape packed = gemm_packed_shape(gemm);
    if (node->op == &op_projection)
        return true;
    return value->kind == VALUE_CONSTANT && tensor_count(value->constant) > 0 && shape_is_constant(&packed) &&
           dim_same(shape_count(&gemm->b.shape), shape_count(&value->fact.shape));
}
