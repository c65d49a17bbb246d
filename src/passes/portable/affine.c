/* Turns the scales and shifts that follow a product, a batch norm among them, into scaled weights and one bias. */
#include "base/limits.h"
#include "passes/match/index_form.h"
#include "passes/match/match.h"
#include "passes/match/weights.h"
#include "passes/stages.h"

#include <math.h>

typedef struct Folding {
    Users users;
    const Value **stands_for; /* by node id: the operand that a folded map now passes on */
    const Value **excess;     /* by node id: a constant that a map's operand now has added to it; see share_shift */
} Folding;

/* A walk from a product through views and maps. The value so far is product * scale + shift, for each channel. */
typedef struct Walk {
    Rewrite *r;
    Folding *folding;
    const Value *at;
    IndexForm channel; /* of each element of `at` */
    Dim channels;
    Value *scale, *shift; /* f64 constants that broadcast to [channels], or NULL */
} Walk;

/* A constant operand as a scalar or a vector over the channels, or NULL if it varies in another way. */
static Value *per_channel(const Walk *w, const Value *constant) {
    Builder *b = w->r->b;
    int rank = w->channel.shape.rank, order[FR_MAX_RANK];
    Value *x = constant->kind == VALUE_CONSTANT ? build_to_rank(b, build_narrowed(b, rewrite_get(w->r, constant)), rank)
                                                : NULL;
    if (!x)
        return NULL;
    Shape shape = w->channel.shape;
    for (int axis = 0; axis < rank; axis++) {
        if (w->channel.steps[axis] == 0 && !dim_is(value_extent(x, axis), 1))
            return NULL;
        if (w->channel.steps[axis] == 0)
            shape.at[axis] = DIM(1);
        int place = axis;
        for (; place > 0 && w->channel.steps[order[place - 1]] < w->channel.steps[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    if (dim_is(shape_count(&x->fact.shape), 1))
        return build_cast(b, build_reshape(b, x, &(Shape){0}), FR_F64);
    return build_cast(
        b, build_reshape(b, build_transpose(b, build_broadcast(b, x, &shape), order), &(Shape){1, {w->channels}}),
        FR_F64);
}

static bool is_in_range(Builder *b, Value *vector, fr_type type) {
    const Tensor *numbers = vector ? builder_constant(b, vector) : NULL;
    for (int64_t i = 0; numbers && i < tensor_count(numbers); i++)
        if (!(fabs(tensor_real(numbers, i)) <= type_highest(type)))
            return false;
    return true;
}

static const Value *other_operand(const Node *node, const Value *operand) {
    return node->inputs[node->inputs[0] == operand];
}

static bool absorb(Walk *w, const Node *node) {
    Builder *b = w->r->b;
    MapFunction function = node->op == &op_map ? ATTRS(node, MapAttrs)->function : MAP_FUNCTION_COUNT;
    bool scales = function == MAP_MUL || function == MAP_DIV, shifts = function == MAP_ADD || function == MAP_SUB;
    if (!(scales || shifts) || !same_shape(node->outputs[0], w->at) ||
        (node->inputs[0] != w->at && !map_info(function)->commutes))
        return false;
    Value *term = per_channel(w, other_operand(node, w->at)), *scale = w->scale, *shift = w->shift;
    if (!term)
        return false;
    if (scales)
        scale = build_binary(b, function, scale ? scale : build_like(b, term, 1), term);
    if (shift || shifts)
        shift = build_binary(b, function, shift ? shift : build_like(b, term, 0), term);
    if (!is_in_range(b, scale, value_type(w->at)) || !is_in_range(b, shift, value_type(w->at)))
        return false;
    w->scale = scale;
    w->shift = shift;
    w->folding->stands_for[node->id] = w->at;
    for (const Value *early = w->at; early; early = node_is_view(early->producer) ? early->producer->inputs[0] : NULL)
        rewrite_forget_name(w->r, early);
    w->at = node->outputs[0];
    return true;
}

/* matmul(x + constant, constant), where every row has the same added to it. */
static bool is_shift_into_matmul(const Node *node, const Value *x) {
    const Node *matmul = sole_user(node->outputs[0]);
    if (!match_map(node->outputs[0], MAP_ADD) || !same_shape(node->outputs[0], x) || !matmul ||
        matmul->op != &op_matmul)
        return false;
    const Value *shift = other_operand(node, x);
    return matmul->inputs[1]->kind == VALUE_CONSTANT && shift->kind == VALUE_CONSTANT &&
           (value_rank(shift) < 2 || dim_is(value_extent(shift, -2), 1));
}

/* Relative attention reads its queries twice, as q + u and as (q + v) P. The second is (q + u) P + (v - u) P, so u can
 * join the bias, and neither sum is left to compute. */
static void share_shift(Walk *w) {
    const Value *x = w->at;
    if (x->uses != 2 || users_count(&w->folding->users, x) != 2)
        return;
    for (int i = 0; i < 2; i++) {
        const Node *kept = users_at(&w->folding->users, x, i), *other = users_at(&w->folding->users, x, 1 - i);
        if (match_map(kept->outputs[0], MAP_ADD) && is_shift_into_matmul(other, x) && absorb(w, kept)) {
            w->folding->excess[other->id] = other_operand(kept, x);
            return;
        }
    }
}

static bool advance(Walk *w) {
    const Node *node = sole_user(w->at);
    if (!node) {
        share_shift(w); /* nothing after it may be absorbed, since the other reader takes this value too */
        return false;
    }
    if (node->op != &op_reshape && node->op != &op_transpose)
        return absorb(w, node);
    w->at = node->outputs[0];
    return index_form_through_view(node, &w->channel);
}

/* One number for all channels costs nothing in an epilogue, and saves a copy of the weights. */
static Value *scaled_weights(const Walk *w, const Node *product, Value *weights) {
    double number = 0;
    if (!w->scale || node_multiplies_blocks(product) || weights->kind != VALUE_CONSTANT ||
        product->inputs[1]->uses > 1 || (int64_t)tensor_bytes(weights->constant) > LIMIT_FOLDED_BYTES ||
        value_uniform(w->scale, &number) || value_rank(w->scale) == 0)
        return NULL;
    return weights_scale(w->r->b, weights, product->op == &op_matmul ? value_rank(weights) - 1 : 0, w->scale);
}

static Value *build_product(Rewrite *r, const Node *node, Value *const *inputs) {
    Builder *b = r->b;
    const Value *result = node->outputs[0];
    Walk w = {r, r->context, result, {.shape = result->fact.shape}, value_extent(result, -1), NULL, NULL};
    w.channel.steps[value_rank(result) - 1] = !dim_is(w.channels, 1);
    while (dim_is_constant(w.channels) && advance(&w)) {
    }
    Value *weights = scaled_weights(&w, node, inputs[1]);
    Value *y = weights ? BUILD(b, node->op, node->attrs, inputs[0], weights)
                       : builder_op(b, node->op, node->attrs, node->input_count, inputs);
    if (w.scale && !weights)
        y = build_mul(b, y, build_cast(b, w.scale, value_type(result)));
    return w.shift && !is_number(w.shift, 0) ? build_add(b, y, build_cast(b, w.shift, value_type(result))) : y;
}

static Value *build_with_shared_shift(Rewrite *r, const Node *sum, Value *matrices) {
    Builder *b = r->b;
    const Folding *f = r->context;
    const Value *x = sum->inputs[sum->inputs[0]->kind == VALUE_CONSTANT];
    Value *rest = build_sub(b, rewrite_get(r, other_operand(sum, x)), rewrite_get(r, f->excess[sum->id]));
    rest = rest ? build_to_rank(b, rest, value_rank(x)) : NULL;
    if (!rest)
        return NULL;
    Shape rows = rest->fact.shape;
    rows.at[rows.rank - 1] = value_extent(x, -1);
    return build_add(b, build_matmul(b, rewrite_get(r, x), matrices),
                     build_matmul(b, build_broadcast(b, rest, &rows), matrices));
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Folding *f = r->context;
    const Node *sum = node->op == &op_matmul ? node->inputs[0]->producer : NULL;
    if (f->stands_for[node->id])
        rewrite_set(r, node->outputs[0], rewrite_get(r, f->stands_for[node->id]));
    else if (sum && f->excess[sum->id])
        rewrite_set(r, node->outputs[0], build_with_shared_shift(r, sum, inputs[1]));
    else if (node_is_product(node) && type_is_float(value_type(node->outputs[0])))
        rewrite_set(r, node->outputs[0], build_product(r, node, inputs));
    else
        return false;
    return true;
}

static void begin(Rewrite *r) {
    Folding *f = r->context = builder_allocate(r->b, 1, sizeof *f);
    if (!f || !users_find(r->b, r->old, &f->users))
        return;
    f->stands_for = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(Value *));
    f->excess = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(Value *));
}

fr_status pass_affine(Graph **graph, const PortableOptions *options, fr_error *error) {
    return options->keep_constants ? FR_OK : graph_rewrite(graph, &(Pass){.begin = begin, .visit = visit}, NULL, error);
}
