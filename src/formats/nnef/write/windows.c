/* Standard and tract spellings of the ops on images, which NNEF has channels-first. */
#include "formats/nnef/write/writer.h"

#include <inttypes.h>

static const char *image_operand(Sheet *sheet, const Value *x) {
    int rank = value_rank(x), order[FR_MAX_RANK] = {0, rank - 1};
    for (int axis = 2; axis < rank; axis++)
        order[axis] = axis - 1;
    return operand_as(sheet, x, rank, order);
}

static void spell_image(Sheet *sheet, const Value *y, const char *name) {
    int rank = value_rank(y), order[FR_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = axis == rank - 1 ? 1 : axis + 1;
    spell_transposed(sheet, y, name, order);
    sheet->values[y->id].is_image = true;
}

static bool is_plain_padding(const Shape *amounts) {
    bool plain = shape_is_constant(amounts);
    for (int axis = 0; axis < amounts->rank; axis++)
        plain &= amounts->at[axis].value >= 0;
    return plain;
}

/* With `unmoved` entries of 1 in front, for the batch and the channels. */
static const char *text_of_steps(Sheet *sheet, int unmoved, const Ints *steps) {
    Ints all = {.count = unmoved + steps->count};
    for (int i = 0; i < all.count; i++)
        all.at[i] = i < unmoved ? 1 : steps->at[i - unmoved];
    return text_of_ints(sheet, &all);
}

static const char *window_arguments(Sheet *sheet, int unmoved, const Window *window, const char *border) {
    return writer_printf(sheet->writer, "border = \"%s\", padding = %s, stride = %s, dilation = %s", border,
                         text_of_padding(sheet, unmoved, &window->before, &window->after),
                         text_of_steps(sheet, unmoved, &window->strides),
                         text_of_steps(sheet, unmoved, &window->dilations));
}

static bool write_conv(Sheet *sheet, const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    const Value *y = node->outputs[0];
    bool is_transposed = node->op == &op_deconv;
    Window window = attrs->window;
    Shape extents = {0};
    for (; extents.rank < value_rank(y) - 2; extents.rank++)
        extents.at[extents.rank] = value_extent(y, extents.rank + 1);
    bool extends = is_transposed && !is_plain_padding(&window.after) && shape_is_constant(&extents);
    for (int axis = 0; extends && axis < extents.rank; axis++)
        window.after.at[axis] = dim_max(window.after.at[axis], DIM(0));
    if (!type_is_float(value_type(y)) || !shape_is_constant(&node->inputs[1]->fact.shape) ||
        !is_plain_padding(&window.before) || !is_plain_padding(&window.after))
        return false;
    sheet->writer->needs[NEEDS_CORE] |= is_transposed; /* which chooses tract's layout of the filter */
    const char *x = image_operand(sheet, node->inputs[0]), *filter = image_operand(sheet, node->inputs[1]);
    const char *shape =
        extends ? writer_printf(sheet->writer, ", output_shape = %s", text_of_shape(sheet, &extents)) : "";
    spell_image(sheet, y,
                emit(sheet, "%s(%s, %s, %s%s, groups = %" PRId64 ")", is_transposed ? "deconv" : "conv", x, filter,
                     window_arguments(sheet, 0, &window, "constant"), shape, attrs->groups));
    return true;
}

/* An overhang is more padding, where padding is not counted. */
static bool write_pool(Sheet *sheet, const Node *node) {
    static const char *const names[] = {[POOL_MAX] = "max_pool", [POOL_AVERAGE] = "avg_pool", [POOL_SUM] = "box"};
    const PoolAttrs *attrs = node->attrs;
    bool counts_padding = attrs->function == POOL_AVERAGE && attrs->count_padding;
    Window window = attrs->window;
    for (int axis = 0; axis < attrs->overhang.rank; axis++) {
        if (counts_padding && !dim_is(attrs->overhang.at[axis], 0))
            return false;
        window.after.at[axis] = dim_add(window.after.at[axis], attrs->overhang.at[axis]);
    }
    if (attrs->indices || !is_plain_padding(&window.before) || !is_plain_padding(&window.after))
        return false;
    const char *x = image_operand(sheet, node->inputs[0]);
    spell_image(sheet, node->outputs[0],
                emit(sheet, "%s(%s, size = %s, %s)", names[attrs->function], x, text_of_steps(sheet, 2, &attrs->kernel),
                     window_arguments(sheet, 2, &window, counts_padding ? "constant" : "ignore")));
    return true;
}

static bool write_resize(Sheet *sheet, const Node *node) {
    static const char *const grids[GRID_CROP + 1] = {[GRID_HALF_PIXEL] = "half_pixel",
                                                     [GRID_PYTORCH_HALF_PIXEL] = "pytorch_half_pixel",
                                                     [GRID_ALIGN_CORNERS] = "align_corners",
                                                     [GRID_ASYMMETRIC] = "asymmetric"};
    static const char *const roundings[NEAREST_CEIL + 1] = {
        [NEAREST_HALF_UP] = "round_prefer_ceil", [NEAREST_FLOOR] = "floor"};
    const ResizeAttrs *attrs = node->attrs;
    const char *rounding = roundings[attrs->filter == RESIZE_LINEAR ? NEAREST_FLOOR : attrs->rounding];
    Dim from = value_extent(node->inputs[0], (int)attrs->axis);
    bool is_by_size = attrs->scale == 0 ||
                      (dim_is_constant(from) && (double)from.value * attrs->scale == (double)attrs->extent.value);
    if (!is_by_size || !grids[attrs->grid] || !rounding || attrs->filter == RESIZE_CUBIC || attrs->antialias ||
        attrs->exclude_outside || attrs->rounded)
        return false;
    return emit_result(
        sheet, node,
        "tract_core_resize(%s, sizes = %s, coord_transformer = \"%s\", interpolator = \"%s\", nearest_mode = \"%s\")",
        operand(sheet, node->inputs[0]), text_of_shape(sheet, &node->outputs[0]->fact.shape), grids[attrs->grid],
        attrs->filter == RESIZE_LINEAR ? "linear" : "nearest", rounding);
}

const Spelling window_spellings[] = {
    {&op_conv, write_conv}, {&op_deconv, write_conv}, {&op_pool, write_pool}, {&op_resize, write_resize}, {0},
};
