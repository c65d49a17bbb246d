#include "gpu/cuda/product.h"

#include "base/arithmetic.h"
#include "gpu/cuda/projection.h"
#include "ops/decoding.h"
#include "ops/linear.h"

enum {
    FEW_CHANNEL_BYTES = 32,   /* below which an image is folded */
    MOST_FOLDED_PIXEL = 1024, /* elements */
    MOST_DENSE_GROUPS = 256,  /* channels, when groups that fit no tile are all merged */
    THINNEST_BATCHED = 8,     /* a batch of smaller matrices would be mostly padding */
    LARGEST_SETTING = 1 << 14 /* of a window, so that positions stay within 32 bits */
};

static const Axis unit_axis = {.in.value = 1, .out.value = 1, .taps = 1, .step = 1, .dilation = 1};

static Dim round_dim_up(Dim dim, int64_t step) {
    return dim_mul(dim_max(dim_ceil_div(dim, DIM(step)), DIM(1)), DIM(step));
}

static bool is_whole_chunks(const Product *product, Dim elements) {
    return dim_lowest(elements) >= 0 && dim_known_factor(elements) % product_chunk(product) == 0;
}

/* Whether the kernel can read a view, whose last axis is the depth, where it is. */
static bool is_readable(const Product *product, const Operand *view) {
    Dim depth = operand_extent(view, -1);
    if (!dim_is(operand_stride(view, -1), 1) || dim_lowest(depth) < 1 || !is_whole_chunks(product, depth) ||
        dim_known_factor(view->misalignment) % 16 != 0)
        return false;
    for (int axis = 0; axis < view->shape.rank - 1; axis++)
        if (!dim_is(view->shape.at[axis], 1) &&
            (dim_is(view->strides[axis], 0) || !is_whole_chunks(product, view->strides[axis])))
            return false;
    return true;
}

/* Gives the view that the kernel reads: `view`, if it is there and will do, or else a padded copy in `shape`. */
static Operand choose_feed(Product *product, const Operand *view, const Shape *shape) {
    if (view && is_readable(product, view))
        return *view;
    product->feed = FEED_PADDED;
    product->staged = *shape;
    product->staged.at[shape->rank - 1] = round_dim_up(shape->at[shape->rank - 1], product_chunk(product));
    return operand_dense(product->type, &product->staged, HOME_SCRATCH);
}

/* The one stride that walks the axes [first, end), if there is one. */
static bool single_stride(const Operand *operand, int first, int end, Dim *stride) {
    Operand axes = operand_axes(operand, first, end), merged = operand_merged(&axes);
    *stride = merged.shape.rank ? merged.strides[0] : DIM(0);
    return merged.shape.rank <= 1;
}

/* The first `batch_axes` axes of `a` count the products, and the others but the last their rows. */
static void describe_rows(Product *product) {
    const Operand *a = &product->a;
    int depth_axis = a->shape.rank - 1;
    product->batches = shape_product(&a->shape, 0, product->batch_axes);
    product->rows = shape_product(&a->shape, product->batch_axes, depth_axis);
    Shape shape = {3, {product->batches, product->rows, a->shape.at[depth_axis]}};
    Operand view = *a;
    view.shape = shape;
    view.strides[2] = a->strides[depth_axis];
    bool is_regular = single_stride(a, 0, product->batch_axes, &view.strides[0]) &&
                      single_stride(a, product->batch_axes, depth_axis, &view.strides[1]);
    if (dim_is(view.strides[0], 0))
        view.shape.at[0] = DIM(1);
    view = choose_feed(product, is_regular ? &view : NULL, &shape);
    product->images = view.shape.at[0];
    product->image_stride = dim_is(product->images, 1) ? DIM(0) : view.strides[0];
    product->axes[AXIS_X].in = product->axes[AXIS_X].out = product->rows;
    product->axes[AXIS_X].stride = view.strides[1];
    product->channels = view.shape.at[2];
}

static bool describe_matmul(Product *product, const Node *node) {
    Operand a = operand_input(node, 0), b = operand_input(node, 1);
    Shape a_shape = node->outputs[0]->fact.shape, b_shape = a_shape;
    int rank = a_shape.rank;
    a_shape.at[rank - 1] = b_shape.at[rank - 2] = operand_extent(&a, -1);
    a.shape.at[a.shape.rank - 2] = a_shape.at[rank - 2];
    b.shape.at[b.shape.rank - 2] = b_shape.at[rank - 2];
    product->a = operand_broadcast(&a, &a_shape);
    b = operand_broadcast(&b, &b_shape);
    b = operand_move_axis(&b, rank - 1, rank - 2);

    Dim batch_stride;
    bool is_batched = !single_stride(&b, 0, rank - 2, &batch_stride) || !dim_is(batch_stride, 0);
    product->batch_axes = is_batched ? rank - 2 : 0;
    product->b = is_batched ? b : operand_axes(&b, rank - 2, rank);
    describe_rows(product);
    Dim depth = operand_extent(&b, -1);
    product->blocks = product->blocks_per_tap = dim_max(dim_ceil_div(depth, DIM(8 * product_chunk(product))), DIM(1));
    return !is_batched || (dim_highest(depth) >= THINNEST_BATCHED && dim_highest(product->columns) >= THINNEST_BATCHED);
}

static bool describe_projection(Product *product, const Node *node) {
    projection_describe(node, product);
    describe_rows(product);
    product->blocks = product->blocks_per_tap = dim_ceil_div(product->b.shape.at[1], DIM(8 * product_chunk(product)));
    return true;
}

/* Neighbouring groups are merged until they fill whole tiles and, where they can, a block. */
static bool merge_groups(Product *product) {
    int64_t channels = operand_extent(&product->b, -1).value, columns = product->columns.value / product->groups;
    int64_t chunk = product_chunk(product);
    if (product->groups == 1)
        return true;
    product->merged_groups = 0;
    for (int64_t merged = 1; merged <= min_i64(product->groups, MOST_DENSE_GROUPS); merged++) {
        if (product->groups % merged || merged * columns % BAND_COLUMNS || merged * channels % chunk)
            continue;
        if (!product->merged_groups || merged * channels <= 8 * chunk)
            product->merged_groups = merged;
    }
    if (!product->merged_groups && product->groups * channels <= MOST_DENSE_GROUPS)
        product->merged_groups = product->groups;
    return channels > 1 && product->merged_groups > 0;
}

static bool is_pointwise(const Product *product) {
    for (int i = 0; i < AXES; i++) {
        const Axis *axis = &product->axes[i];
        if (axis->taps > 1 || axis->step > 1 || !dim_is(axis->before, 0) || !dim_is(axis->after, 0))
            return false;
    }
    return true;
}

static bool try_folding(Product *product) {
    Axis *y = &product->axes[AXIS_Y], *x = &product->axes[AXIS_X];
    int64_t channels = operand_extent(&product->b, -1).value;
    int64_t pixel = round_up(y->step * channels, product_chunk(product));
    if (product->groups > 1 || product->spatial > 2 || x->dilation > 1 || y->dilation > 1 || x->taps == 1 ||
        channels * (int64_t)type_size(product->type) >= FEW_CHANNEL_BYTES || pixel > MOST_FOLDED_PIXEL)
        return false;
    product->feed = FEED_FOLDED;
    product->fold = y->step;
    product->pixel = pixel;
    int64_t taps = ceil_div(y->taps, y->step);
    Dim height = dim_add(y->out, DIM(taps - 1));
    Dim width = dim_add(dim_mul(dim_sub(x->out, DIM(1)), DIM(x->step)), DIM(x->taps)),
        line = dim_mul(width, DIM(pixel));
    product->staged = (Shape){4, {product->images, height, width, DIM(pixel)}};
    product->spatial = 2;
    product->channels = DIM(x->taps * pixel);
    product->image_stride = dim_mul(height, line);
    product->padding[0] = y->before;
    product->padding[1] = x->before;
    *y = (Axis){.in = height, .out = y->out, .stride = line, .taps = taps, .step = 1, .dilation = 1};
    *x = (Axis){.in = x->out, .out = x->out, .stride = DIM(x->step * pixel), .taps = 1, .step = 1, .dilation = 1};
    return true;
}

static void describe_image(Product *product) {
    Operand view = choose_feed(product, &product->a, &product->a.shape);
    product->image_stride = view.strides[0];
    product->channels = operand_extent(&view, -1);
    for (int i = 0; i < product->spatial; i++)
        product->axes[AXES - product->spatial + i].stride = view.strides[1 + i];
}

static bool describe_axes(Product *product, const Node *node) {
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    for (int i = 0; i < product->spatial; i++) {
        Axis axis = {.in = product->a.shape.at[1 + i],
                     .out = value_extent(node->outputs[0], 1 + i),
                     .before = window->before.at[i],
                     .after = window->after.at[i],
                     .taps = product->b.shape.at[1 + i].value,
                     .step = window->strides.at[i],
                     .dilation = window->dilations.at[i]};
        if (max_i64(axis.taps, max_i64(axis.step, axis.dilation)) > LARGEST_SETTING)
            return false;
        product->axes[AXES - product->spatial + i] = axis;
    }
    return true;
}

static bool describe_conv(Product *product, const Node *node) {
    product->a = operand_input(node, 0);
    product->b = operand_input(node, 1);
    product->groups = ATTRS(node, ConvAttrs)->groups;
    product->spatial = product->a.shape.rank - 2;
    if (!shape_is_constant(&product->b.shape) || dim_is(shape_count(&product->b.shape), 0) || !merge_groups(product) ||
        !describe_axes(product, node))
        return false;
    product->batches = DIM(1);
    product->rows = shape_product(&node->outputs[0]->fact.shape, 0, product->spatial + 1);
    product->images = product->a.shape.at[0];
    if (is_pointwise(product)) {
        product->spatial = 0;
        product->axes[AXIS_Z] = product->axes[AXIS_Y] = unit_axis;
        describe_rows(product);
    } else if (!try_folding(product)) {
        describe_image(product);
    }
    int64_t depth =
        product->fold ? product->channels.value : operand_extent(&product->b, -1).value * product->merged_groups;
    product->blocks = product->blocks_per_tap = DIM(ceil_div(depth, 8 * product_chunk(product)));
    for (int i = 0; i < AXES; i++)
        product->blocks = dim_mul(product->blocks, DIM(product->axes[i].taps));
    return true;
}

bool product_describe(const CudaDevice *device, const Node *node, Product *product) {
    if (node->op != &op_matmul && node->op != &op_conv && node->op != &op_projection)
        return false;
    fr_type type = value_type(node->inputs[0]);
    int architecture = device->chip.architecture;
    if (type != FR_F32 && !chip_multiplies(&device->chip, type))
        return false;
    bool tf32 = device->gpu.base.options.tf32 || (node->op == &op_matmul && ATTRS(node, MatmulAttrs)->tf32);
    *product = (Product){.type = type,
                         .exact = type == FR_F32 && !(tf32 && architecture >= 80),
                         .columns = value_extent(node->outputs[0], -1),
                         .axes = {unit_axis, unit_axis, unit_axis},
                         .groups = 1,
                         .merged_groups = 1};
    if (node->op == &op_projection)
        return describe_projection(product, node);
    return !dim_is(product->columns, 0) &&
           (node->op == &op_matmul ? describe_matmul(product, node) : describe_conv(product, node));
}

int64_t product_group_columns(const Product *product) {
    return product->merged_groups < product->groups ? product->columns.value / product->groups * product->merged_groups
                                                    : 0;
}

Dim product_padded_columns(const Product *product) {
    return round_dim_up(product->columns, BAND_COLUMNS);
}

Dim product_packed_lines(const Product *product) {
    Dim batches = product->batch_axes ? product->batches : DIM(1);
    return dim_mul(dim_mul(batches, product->blocks), product_padded_columns(product));
}

/* The last tile reads past the last column. */
Shape product_packed_shape(const Product *product) {
    return (Shape){2, {dim_add(product_packed_lines(product), DIM(WIDEST_TILE)), DIM(BLOCK_BYTES)}};
}

bool product_has_weights(const Product *product, const Node *node) {
    const Value *value = node->inputs[1];
    Shape packed = product_packed_shape(product);
    if (node->op == &op_projection)
        return true;
    return value->kind == VALUE_CONSTANT && tensor_count(value->constant) > 0 && shape_is_constant(&packed) &&
           dim_same(shape_count(&product->b.shape), shape_count(&value->fact.shape));
}
