/* Puts each product of a quantised model in the form that the device runs fastest. Where it computes on bytes, a
 * product of dequantised operands becomes an integer product and a scale, and what lies between products stays in
 * bytes. Elsewhere an integer product becomes a float one, whose weights constant folding converts once. */
#include "passes/match/match.h"
#include "passes/stages.h"

enum { MAX_VIEWS = 8, EXACT_DEPTH = (1 << 24) / (255 * 255), DEEPEST_IN_I32 = INT32_MAX / (255 * 255) };

/* (codes - zero) * scale. The last two have the codes' rank, and `zero` may be NULL. */
typedef struct Quantized {
    Value *codes, *scale, *zero;
} Quantized;

static bool is_single(const Value *value) {
    return !value || dim_is(shape_count(&value->fact.shape), 1);
}

static Value *build_scalar(Builder *b, Value *single) {
    return single ? build_reshape(b, single, &(Shape){0}) : NULL;
}

static Value *view_parameter(Builder *b, const Node *view, Value *parameter) {
    if (is_single(parameter))
        return build_scalar(b, parameter);
    return build_narrowed(b,
                          BUILD(b, view->op, view->attrs, build_broadcast(b, parameter, &view->inputs[0]->fact.shape)));
}

static bool match_quantized(Builder *b, Value *value, Quantized *q, int depth) {
    const Node *node = skip_copy(value)->producer;
    if (node && node->op == &op_dequantize) {
        *q = (Quantized){node->inputs[0], node->inputs[1], node_input(node, 2)};
        return true;
    }
    if (depth == MAX_VIEWS || !node_is_view(node) || !match_quantized(b, node->inputs[0], q, depth + 1))
        return false;
    *q = (Quantized){BUILD(b, node->op, node->attrs, q->codes), view_parameter(b, node, q->scale),
                     view_parameter(b, node, q->zero)};
    return !builder_failed(b);
}

static bool match_bytes(Builder *b, Value *value, Quantized *q) {
    return match_quantized(b, value, q, 0) && (value_type(q->codes) == FR_I8 || value_type(q->codes) == FR_U8);
}

static bool match_per_tensor(Builder *b, Value *value, Quantized *q) {
    if (!match_bytes(b, value, q) || !is_single(q->scale) || !is_single(q->zero))
        return false;
    *q = (Quantized){q->codes, build_scalar(b, q->scale), build_scalar(b, q->zero)};
    return !builder_failed(b);
}

/* Makes it a scalar, or a vector along the weights' output axis. */
static bool to_per_channel(Builder *b, Value **parameter, int rank, int axis) {
    if (is_single(*parameter)) {
        *parameter = build_scalar(b, *parameter);
        return true;
    }
    Value *full = build_to_rank(b, *parameter, rank);
    if (!full || !dim_same(shape_count(&full->fact.shape), value_extent(full, axis)))
        return false;
    *parameter = build_reshape(b, full, &(Shape){1, {value_extent(full, axis)}});
    return true;
}

static Value *unless_zero(Value *zero) {
    return is_number(zero, 0) ? NULL : zero;
}

static Dim depth_of(const Node *node, Value *const *inputs) {
    const Shape *shape = &inputs[1]->fact.shape;
    return node->op == &op_matmul ? value_extent(inputs[0], -1) : shape_product(shape, 1, shape->rank);
}

static Value *integer_product(Builder *b, const Node *node, Value *const *inputs, const Capabilities *capabilities) {
    Quantized x, w;
    int rank = value_rank(inputs[1]), axis = node->op == &op_matmul ? rank - 1 : 0;
    if (!capabilities->traits.computes_on_bytes || dim_lowest(depth_of(node, inputs)) > DEEPEST_IN_I32 ||
        !match_per_tensor(b, inputs[0], &x) || !match_bytes(b, inputs[1], &w) ||
        !to_per_channel(b, &w.scale, rank, axis) || !to_per_channel(b, &w.zero, rank, axis))
        return NULL;
    Value *sums = BUILD(b, node->op, node->attrs, x.codes, w.codes, unless_zero(x.zero), unless_zero(w.zero));
    if (!sums || !sums->producer || !device_supports(capabilities, sums->producer))
        return NULL;
    Value *scale = build_mul(b, build_cast(b, x.scale, FR_F32), build_cast(b, w.scale, FR_F32));
    return build_cast(b, build_mul(b, build_cast(b, sums, FR_F32), scale), value_type(node->outputs[0]));
}

static Value *build_centred(Builder *b, Value *codes, Value *zero) {
    return builder_op(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, 3,
                      (Value *[]){codes, build_real(b, FR_F32, 1), zero});
}

static bool is_rescaled(const Value *sums) {
    const Node *user = sole_user(sums);
    while (user && (node_is_view(user) || match_map(user->outputs[0], MAP_ADD)))
        user = sole_user(user->outputs[0]);
    return user != NULL;
}

/* f32 holds the sums exactly up to 2^24. Beyond that only a result that goes on to be rescaled can bear the rounding.
 */
static Value *float_product(Builder *b, const Node *node, Value *const *inputs, const Capabilities *capabilities) {
    const Shape *shape = &inputs[1]->fact.shape;
    if ((capabilities->traits.computes_on_bytes && device_supports(capabilities, node)) ||
        type_size(value_type(inputs[0])) > 1 || type_size(value_type(inputs[1])) > 1 ||
        (dim_highest(depth_of(node, inputs)) > EXACT_DEPTH && !is_rescaled(node->outputs[0])))
        return NULL;
    Value *x_zero = node_input(node, 2) ? inputs[2] : NULL, *w_zero = node_input(node, 3) ? inputs[3] : NULL;
    if (w_zero && node->op != &op_matmul)
        w_zero = build_along(b, w_zero, 0, shape->rank);
    /* The difference of two bytes has nine bits, so tensor cores multiply them exactly. */
    const void *attrs = node->op == &op_matmul ? &(MatmulAttrs){.tf32 = true} : node->attrs;
    Value *sums = BUILD(b, node->op, attrs, build_centred(b, inputs[0], x_zero), build_centred(b, inputs[1], w_zero));
    /* A Winograd or FFT convolution may land just short of a whole number. */
    return build_cast(b, node->op == &op_matmul ? sums : build_unary(b, MAP_ROUND_EVEN, sums), FR_I32);
}

static Value *build_dequantized(Builder *b, Value *codes, const Quantized *q, const Value *like) {
    return BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = value_type(like)}, codes, q->scale, q->zero);
}

static bool is_positive(const Value *scale) {
    double number = 0;
    return value_uniform(scale, &number) && number > 0;
}

/* Picking elements commutes with dequantising them, and the codes are a quarter of the size. */
static Value *selection_of_codes(Builder *b, const Node *node, Value *const *inputs, const Capabilities *capabilities) {
    Quantized q;
    if (!match_per_tensor(b, inputs[0], &q) || !is_positive(q.scale))
        return NULL;
    Value *codes = builder_op(b, node->op, node->attrs, node->input_count,
                              (Value *[]){q.codes, node->input_count > 1 ? inputs[1] : NULL});
    if (!codes ||
        (codes->producer && !node_is_view(codes->producer) && !device_supports(capabilities, codes->producer)))
        return NULL;
    return build_dequantized(b, codes, &q, node->outputs[0]);
}

static bool same_number(const Value *a, const Value *b) {
    double x = 0, y = 0;
    return (!a || value_uniform(a, &x)) && (!b || value_uniform(b, &y)) && x == y;
}

static Value *same_codes_again(Builder *b, const Node *node, Value *const *inputs) {
    Quantized q;
    bool is_same = value_type(inputs[0]) == FR_F32 && match_per_tensor(b, inputs[0], &q) && is_positive(q.scale) &&
                   value_type(q.codes) == value_type(node->outputs[0]) && same_number(q.scale, node->inputs[1]) &&
                   same_number(q.zero, node_input(node, 2));
    return is_same ? q.codes : NULL;
}

/* A view of dequantised codes becomes a view of the codes, so that its reader's region can dequantise them. */
static Value *own_floats(Builder *b, Value *value) {
    Quantized q;
    bool is_computed = value && !value->is_static && value_type(value) == FR_F32;
    if (!is_computed || !match_per_tensor(b, value, &q) || !q.scale->constant || (q.zero && !q.zero->constant))
        return value;
    return build_dequantized(b, q.codes, &q, value);
}

static Value *map_of_codes(Builder *b, const Node *node, Value *const *inputs) {
    Value *own[3];
    bool changed = false;
    for (int i = 0; i < node->input_count; i++)
        changed |= (own[i] = own_floats(b, inputs[i])) != inputs[i];
    return changed ? builder_op(b, node->op, node->attrs, node->input_count, own) : NULL;
}

/* Symmetric files round before a ReLU, and after it to the same codes. The second rounding then serves for both. */
static Value *without_first_rounding(Builder *b, const Node *node, Value *x) {
    const Node *widening = value_made_by(match_unary(x, MAP_RELU), &op_dequantize);
    const Node *first = widening ? value_made_by(widening->inputs[0], &op_quantize) : NULL;
    if (!first || value_type(x) != FR_F32 || !attrs_equal(node->op, first->attrs, node->attrs) ||
        value_type(first->inputs[0]) != FR_F32 || !is_positive(node->inputs[1]))
        return x;
    for (const Node *const *other = (const Node *const[]){widening, first, node, NULL}; *other; other++)
        if (!same_number((*other)->inputs[1], node->inputs[1]) || !same_number(node_input(*other, 2), NULL))
            return x;
    return build_unary(b, MAP_RELU, first->inputs[0]);
}

static Value *quantized_like(Builder *b, const Node *node, Value *const *inputs, Value *x) {
    x = without_first_rounding(b, node, x);
    Value *own[3] = {own_floats(b, x), inputs[1], node_input(node, 2) ? inputs[2] : NULL};
    Value *same = own[0] ? same_codes_again(b, node, own) : NULL;
    return same ? same : builder_op(b, node->op, node->attrs, node->input_count, own);
}

/* The parts of a concatenation are quantised before they are joined. */
static Value *quantized_parts(Builder *b, const Node *node, Value *const *inputs) {
    const Node *concat = sole_user(node->inputs[0]) ? value_made_by(inputs[0], &op_concat) : NULL;
    if (!concat || !is_single(inputs[1]) || !is_single(node_input(node, 2)))
        return quantized_like(b, node, inputs, inputs[0]);
    Value **parts = builder_allocate(b, (size_t)concat->input_count, sizeof(Value *));
    for (int i = 0; parts && i < concat->input_count; i++)
        parts[i] = quantized_like(b, node, inputs, concat->inputs[i]);
    return parts ? builder_op(b, &op_concat, concat->attrs, concat->input_count, parts) : NULL;
}

static bool is_nearest_resize(const Node *node) {
    const ResizeAttrs *attrs = node->attrs;
    return node->op == &op_resize && attrs->filter == RESIZE_NEAREST && attrs->grid != GRID_CROP &&
           node->input_count == 1;
}

static Value *kept_in_bytes(Rewrite *r, const Node *node, Value *const *inputs) {
    if (node->op == &op_deconv && !type_is_float(value_type(inputs[0])))
        return float_product(r->b, node, inputs, r->context);
    if (node->op == &op_deconv && !((const Capabilities *)r->context)->traits.runs_deconv_as_conv)
        return integer_product(r->b, node, inputs, r->context);
    if (is_nearest_resize(node))
        return selection_of_codes(r->b, node, inputs, r->context);
    if (node->op == &op_quantize)
        return quantized_parts(r->b, node, inputs);
    return node->op == &op_map ? map_of_codes(r->b, node, inputs) : NULL;
}

static Value *better(Rewrite *r, const Node *node, Value *const *inputs) {
    if (node->op == &op_matmul || node->op == &op_conv)
        return (type_is_float(value_type(inputs[0])) ? integer_product : float_product)(r->b, node, inputs, r->context);
    if (node->op == &op_gather ||
        (node->op == &op_pool && ATTRS(node, PoolAttrs)->function == POOL_MAX && node->output_count == 1))
        return selection_of_codes(r->b, node, inputs, r->context);
    if (node->op == &op_quantize)
        return same_codes_again(r->b, node, inputs);
    /* The round trip through i32 that float_product leaves before a rescale. */
    const Node *sums = node->op == &op_cast ? node->inputs[0]->producer : NULL,
               *cast = sums ? value_made_by(inputs[0], &op_cast) : NULL;
    return node_is_product(sums) && value_type(sums->outputs[0]) == FR_I32 && cast &&
                   value_type(node->outputs[0]) == FR_F32
               ? cast->inputs[0]
               : NULL;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Value *value = better(r, node, inputs);
    if (!value && ((const Capabilities *)r->context)->traits.computes_on_bytes)
        value = kept_in_bytes(r, node, inputs);
    if (value)
        rewrite_set(r, node->outputs[0], value);
    return value != NULL;
}

static bool may_be_quantized(const Graph *graph) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (node_is_product(graph->nodes.at[i]) && type_is_integer(value_type(graph->nodes.at[i]->inputs[0])))
            return true;
    return graph_may_have(graph, &op_dequantize);
}

fr_status pass_integer_products(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.visit = visit, .keep_constants = capabilities->keep_constants};
    return may_be_quantized(*graph) ? graph_rewrite(graph, &pass, (void *)capabilities, error) : FR_OK;
}
