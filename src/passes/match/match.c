#include "passes/match/match.h"

#include "ops/decoding.h"

#include <math.h>

/* A longer row is better shared between threads, which op_reduce does and a region does not. */
enum { MAX_REGION_ROW = 1 << 16 };

Node *match_map(const Value *value, MapFunction function) {
    Node *node = value_made_by(value, &op_map);
    return node && ATTRS(node, MapAttrs)->function == function ? node : NULL;
}

Value *match_unary(const Value *value, MapFunction function) {
    const Node *node = match_map(value, function);
    return node ? node->inputs[0] : NULL;
}

Value *match_with_any(const Value *value, MapFunction function, double *number) {
    const Node *node = match_map(value, function);
    int sides = map_info(function)->commutes ? 2 : 1;
    for (int side = 0; node && side < sides; side++)
        if (same_shape(node->inputs[side], value) && value_uniform(node->inputs[1 - side], number))
            return node->inputs[side];
    return NULL;
}

Value *match_with(const Value *value, MapFunction function, double number) {
    double found = 0;
    Value *x = match_with_any(value, function, &found);
    return x && is_close(found, number, value_type(x)) ? x : NULL;
}

Value *match_scaled(const Value *value, double *factor) {
    if (!value || !type_is_float(value_type(value)))
        return NULL;
    Value *x = match_with_any(value, MAP_MUL, factor);
    if (!x && (x = match_with_any(value, MAP_DIV, factor)))
        *factor = 1 / *factor;
    return x && isnormal((float)*factor) ? x : NULL;
}

Value *match_transposed_matrices(const Value *value) {
    const Node *node = value_made_by(value, &op_transpose);
    for (int axis = 0; node && axis < value_rank(value) - 2; axis++)
        if (ATTRS(node, TransposeAttrs)->order.at[axis] != axis)
            return NULL;
    return node && ATTRS(node, TransposeAttrs)->order.at[value_rank(value) - 1] == value_rank(value) - 2
               ? node->inputs[0]
               : NULL;
}

bool is_close(double found, double expected, fr_type type) {
    double tolerance = type == FR_BF16 ? 8e-3 : type == FR_F16 ? 1e-3 : type == FR_F32 ? 1e-6 : 1e-14;
    return found == expected || (isfinite(expected) && fabs(found - expected) <= tolerance * fabs(expected));
}

bool is_number(const Value *value, double number) {
    double found = 0;
    return value && value_uniform(value, &found) && is_close(found, number, value_type(value));
}

static bool is_common_float(const Value *value) {
    return type_is_float(value_type(value)) && type_is_common(value_type(value));
}

Value *skip_casts(Value *value) {
    const Node *cast = NULL;
    while ((cast = value_made_by(value, &op_cast)) && is_common_float(value) && is_common_float(cast->inputs[0]))
        value = cast->inputs[0];
    return value;
}

Value *skip_copy(Value *value) {
    const Node *copy = value_made_by(value, &op_copy);
    return copy ? copy->inputs[0] : value;
}

Value *skip_broadcast(Value *value) {
    const Node *broadcast = value_made_by(value, &op_broadcast);
    return broadcast ? broadcast->inputs[0] : value;
}

bool node_is_elementwise(const Node *node) {
    return node && node->op->flags & OP_ELEMENTWISE;
}

bool node_is_product(const Node *node) {
    return node && node->op->flags & OP_PRODUCT;
}

bool node_slides_window(const Node *node) {
    return node && node->op->flags & OP_SLIDES_WINDOW;
}

bool node_is_row_reduction(const Node *node) {
    if (!node || node->op != &op_reduce)
        return false;
    const ReduceAttrs *attrs = node->attrs;
    int rank = value_rank(node->inputs[0]);
    return rank > 0 && attrs->axes == INT64_C(1) << (rank - 1) && attrs->function < REDUCE_ARGMIN;
}

bool node_fits_region(const Node *node) {
    if (node_is_row_reduction(node)) {
        Dim row = value_extent(node->inputs[0], -1);
        if (dim_is(row, 0) || dim_lowest(row) > MAX_REGION_ROW)
            return false;
    } else if (!node_is_elementwise(node) && node->op != &op_iota && node->op != &op_dims) {
        return false;
    }
    for (int i = 0; i < node->input_count; i++)
        if (!type_is_common(value_type(node->inputs[i])))
            return false;
    return type_is_common(value_type(node->outputs[0]));
}

const Shape *node_domain(const Node *node) {
    return &(node->op == &op_reduce ? node->inputs[0] : node->outputs[0])->fact.shape;
}

bool same_shape(const Value *a, const Value *b) {
    return shape_same(&a->fact.shape, &b->fact.shape);
}

Shape shape_with_rank(const Shape *shape, int rank) {
    Shape result = {.rank = rank};
    int added = rank - shape->rank;
    for (int axis = 0; axis < rank; axis++)
        result.at[axis] = axis < added ? DIM(1) : shape->at[axis - added];
    return result;
}

Layout layout_broadcast(const Value *value, const Shape *shape) {
    Layout layout = {.base = value->layout.base, .offset = value->layout.offset};
    int added = shape->rank - value_rank(value);
    for (int axis = added; axis < shape->rank; axis++) {
        Dim extent = value_extent(value, axis - added), stride = value->layout.strides[axis - added];
        layout.strides[axis] =
            dim_same(extent, shape->at[axis]) ? stride : dim_select(dim_equal(extent, DIM(1)), DIM(0), stride);
    }
    return layout;
}

bool layout_reshape(Layout *layout, const Shape *from, const Shape *to) {
    Value input = {.fact.shape = *from, .layout = *layout}, output = {.fact.shape = *to};
    Value *inputs[] = {&input}, *outputs[] = {&output};
    Node probe = {.op = &op_reshape,
                  .name = "",
                  .attrs = &(ShapeAttrs){*to},
                  .input_count = 1,
                  .output_count = 1,
                  .inputs = inputs,
                  .outputs = outputs};
    return op_reshape.view(&probe, layout);
}

bool is_whole_storage(const Value *value) {
    const Value *base = value->layout.base;
    return (base->kind == VALUE_COMPUTED || base->kind == VALUE_INPUT) && value_is_dense(value) &&
           dim_is(value->layout.offset, 0) && dim_same(shape_count(&value->fact.shape), shape_count(&base->fact.shape));
}

bool is_copying_reshape(const Value *value) {
    return value_made_by(value, &op_reshape) && value->layout.base == value;
}

bool graph_may_have(const Graph *graph, const Op *op) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.at[i]->op == op)
            return true;
    return graph->depth > 0;
}

static Value *narrow_constant(Builder *b, Value *value) {
    Tensor tensor = *value->constant;
    bool repeats = false;
    for (int axis = 0; axis < tensor.rank; axis++) {
        if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) {
            tensor.shape[axis] = 1;
            repeats = true;
        }
    }
    return repeats ? builder_tensor(b, &tensor) : value;
}

Value *build_narrowed(Builder *b, Value *value) {
    const Node *broadcast = NULL;
    int rank = value ? value_rank(value) : 0;
    while ((broadcast = value_made_by(value, &op_broadcast)))
        value = broadcast->inputs[0];
    if (value && value->kind == VALUE_CONSTANT)
        value = narrow_constant(b, value);
    return build_to_rank(b, value, rank);
}

Value *build_saturating_cast(Builder *b, Value *x, fr_type type) {
    if (!x || type_highest(value_type(x)) <= type_highest(type))
        return build_cast(b, x, type);
    Value *clamped = build_clamp(b, x, build_like(b, x, type_lowest(type)), build_like(b, x, type_highest(type)));
    return build_cast(b, build_select(b, build_unary(b, MAP_IS_INF, x), x, clamped), type);
}

bool users_find(Builder *b, const Graph *graph, Users *users) {
    int *ends = users->first = builder_allocate(b, (size_t)graph->values.count + 1, sizeof(int));
    if (!ends)
        return false;
    for (int n = 0; n < graph->nodes.count; n++)
        for (int i = 0; i < graph->nodes.at[n]->input_count; i++)
            if (graph->nodes.at[n]->inputs[i])
                ends[graph->nodes.at[n]->inputs[i]->id]++;
    for (int id = 1; id <= graph->values.count; id++)
        ends[id] += ends[id - 1];

    /* Filling each list from its end leaves `first` at its start. */
    users->nodes = builder_allocate(b, (size_t)ends[graph->values.count] + 1, sizeof(Node *));
    for (int n = graph->nodes.count - 1; users->nodes && n >= 0; n--)
        for (int i = 0; i < graph->nodes.at[n]->input_count; i++)
            if (graph->nodes.at[n]->inputs[i])
                users->nodes[--ends[graph->nodes.at[n]->inputs[i]->id]] = graph->nodes.at[n];
    return users->nodes != NULL;
}
