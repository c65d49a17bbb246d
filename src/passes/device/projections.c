/* For a device that has op_projection: a product with block-quantised weights becomes one, and so does one whose
 * halves gate each other. In a decoder any with constant weights does, and takes in the norm or the gate before it,
 * since at one token a run a launch costs more than the work. */
#include "ops/decoding.h"
#include "passes/match/epilogue.h"
#include "passes/match/match.h"
#include "passes/match/prologue.h"
#include "passes/stages.h"

typedef struct Projecting {
    const Capabilities *capabilities;
    bool is_decoder;
    Users users; /* of the outermost graph */
} Projecting;

/* Each of them can then do the work itself, and the value is never stored. */
static bool feeds_only_products(const Projecting *p, const Value *x) {
    for (int i = 0; i < users_count(&p->users, x); i++) {
        const Node *user = users_at(&p->users, x, i);
        user = user->op == &op_reshape ? sole_user(user->outputs[0]) : user;
        if (!user || !node_multiplies_blocks(user))
            return false;
    }
    return users_count(&p->users, x) == x->uses;
}

static bool rounds_to_fp8(const Projecting *p, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    return p->capabilities->traits.multiplies_fp8 && node->op == &op_block_matmul && attrs->fp8_activations &&
           attrs->float_codes == FLOAT_CODES_E4M3 && attrs->block_size >= attrs->columns;
}

/* Rounding to FP8 is a stage of its own, which may as well do that work. */
static bool takes_prologue(const Projecting *p, const Node *node) {
    return p->is_decoder || rounds_to_fp8(p, node);
}

static PrologueMatch match_prologue(Rewrite *r, const Node *node) {
    const Projecting *p = r->context;
    const Value *x = node->inputs[0];
    PrologueMatch norm = {0}, gate = {0};
    if (!takes_prologue(p, node) || r->b->parent || value_made_by(rewrite_get(r, x), &op_projection))
        return (PrologueMatch){.x = x};
    const Node *reshape = x->uses == 1 ? value_made_by(x, &op_reshape) : NULL; /* as before a routed product */
    const Value *rows =
        reshape && value_rank(reshape->inputs[0]) && dim_same(value_extent(reshape->inputs[0], -1), value_extent(x, -1))
            ? reshape->inputs[0]
            : x;
    return (rows->uses == 1 || feeds_only_products(p, rows)) && match_norm(rows, &norm) ? norm
           : x->uses == 1 && match_gate(x, &gate)                                       ? gate
                                                                                        : (PrologueMatch){.x = x};
}

static Value *build_operand(Rewrite *r, const PrologueMatch *match, const Value *old) {
    return match->attrs.prologue == PROLOGUE_GATE ? rewrite_get(r, old)
                                                  : build_vector(r, old, value_extent(match->x, -1));
}

/* A projection's result, which it may as well store in 16 bits if it is only to be rounded to 8. */
static bool is_wide_and_private(const Value *old, const Value *now) {
    return old->uses == 1 && value_type(old) == FR_F32 && value_made_by(now, &op_projection);
}

/* NULL if the device lacks it. `gate` may be NULL, and its shift is the bias that comes before it. */
static Value *build_projection(Rewrite *r, const Node *node, const PrologueMatch *gate) {
    const Projecting *p = r->context;
    PrologueMatch match = match_prologue(r, node);
    int first = node->op == &op_matmul ? 1 : first_part_input(node),
        count = PROJECTION_WEIGHTS + node->input_count - first;
    Value **operands = builder_allocate(r->b, (size_t)count, sizeof(Value *));
    if (!operands || (gate && match.attrs.prologue == PROLOGUE_GATE))
        return NULL;
    if (node->op != &op_matmul)
        match.attrs.blocks = *ATTRS(node, BlockAttrs);
    match.attrs.blocks.fp8_activations = rounds_to_fp8(p, node);
    match.attrs.gates = gate;
    match.attrs.activation = gate ? gate->attrs.activation : match.attrs.activation;
    Value *x = rewrite_get(r, match.x);
    if (match.attrs.blocks.fp8_activations && match.attrs.prologue == PROLOGUE_NONE && is_wide_and_private(match.x, x))
        x = build_cast(r->b, x, FR_BF16);
    operands[PROJECTION_X] = build_reshape(r->b, x, &node->inputs[0]->fact.shape);
    operands[PROJECTION_FACTOR] = build_operand(r, &match, match.factor);
    if (match.attrs.prologue != PROLOGUE_NONE && !match.factor)
        operands[PROJECTION_FACTOR] =
            build_full(r->b, value_type(match.x), &(Shape){1, {value_extent(match.x, -1)}}, 1);
    operands[PROJECTION_SHIFT] = build_operand(r, &match, match.shift);
    operands[PROJECTION_BIAS] = build_vector(r, gate ? gate->shift : NULL, value_extent(node->outputs[0], -1));
    for (int i = 1; i < node->input_count; i++)
        operands[PROJECTION_WEIGHTS + i - first] = rewrite_get(r, node->inputs[i]);
    const Node *probe = builder_probe(r->b, &op_projection, &match.attrs, count, operands);
    return probe && device_supports(p->capabilities, probe)
               ? builder_op(r->b, &op_projection, &match.attrs, count, operands)
               : NULL;
}

static bool is_half_of(const Value *half, const Value *whole, int which) {
    const Node *slice = value_made_by(half, &op_slice);
    Dim columns = value_extent(half, -1);
    return slice && slice->inputs[0] == whole && half->uses == 1 && half->layout.base == whole &&
           dim_same(dim_mul(columns, DIM(2)), value_extent(whole, -1)) &&
           dim_is(half->layout.strides[value_rank(half) - 1], 1) &&
           dim_same(shape_count(&whole->fact.shape), dim_mul(shape_count(&half->fact.shape), DIM(2))) &&
           dim_same(half->layout.offset, dim_mul(columns, DIM(which)));
}

/* The product whose two halves this value gates, or NULL. A decoder's kernels for a few rows take no bias. */
static const Node *match_gated_product(const Projecting *p, const Value *value, PrologueMatch *gate) {
    const Node *slice = match_gate(value, gate) ? value_made_by(gate->x, &op_slice) : NULL;
    const Value *whole = slice ? slice->inputs[0] : NULL;
    if (!whole || whole->uses != 2 || !is_half_of(gate->x, whole, 0) || !is_half_of(gate->factor, whole, 1))
        return NULL;
    const Value *unbiased = p->is_decoder ? NULL : match_with_vector(whole, MAP_ADD, &gate->shift);
    const Node *product = unbiased ? unbiased->producer : whole->producer;
    if (!product || product->epilogue || (unbiased && unbiased->uses != 1))
        return NULL;
    return has_constant_matrix(product) || (!unbiased && node_multiplies_blocks(product)) ? product : NULL;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    const Projecting *p = r->context;
    PrologueMatch gate = {0};
    const Node *gated = node->op == &op_map ? match_gated_product(p, node->outputs[0], &gate) : NULL;
    Value *y = NULL;
    if (gated)
        y = build_projection(r, gated, &gate);
    else if (((p->is_decoder && has_constant_matrix(node)) || node_multiplies_blocks(node)) && !node->epilogue)
        y = build_projection(r, node, NULL);
    if (y)
        rewrite_set(r, node->outputs[0], y);
    return y;
}

static void begin(Rewrite *r) {
    Projecting *p = r->context;
    if (!r->b->parent && (p->is_decoder || p->capabilities->traits.multiplies_fp8))
        (void)users_find(r->b, r->old, &p->users);
}

fr_status pass_projections(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Projecting p = {capabilities, .is_decoder = (*graph)->slots.count && graph_may_have(*graph, &op_paged_attention)};
    bool has_blocks = graph_may_have(*graph, &op_block_matmul) || graph_may_have(*graph, &op_routed_matmul);
    if (!capabilities->traits.fuses_projections || !(p.is_decoder || has_blocks || graph_may_have(*graph, &op_slice)))
        return FR_OK;
    return graph_rewrite(graph, &(Pass){.begin = begin, .visit = visit, .keep_constants = capabilities->keep_constants},
                         &p, error);
}
