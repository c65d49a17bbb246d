/* For a device that has op_biased_attention. A bias for each head, plus a mask for each sequence or window, is as large
 * as all the scores. The two are far smaller, and attention reads them where they lie. */
#include "ops/decoding.h"
#include "passes/match/match.h"
#include "passes/stages.h"

typedef struct Splitting {
    const Capabilities *capabilities;
    Value *table, *copy; /* the last that was put in order, since layers share one */
} Splitting;

typedef struct Term {
    Value *value;     /* [batch items, heads, queries, keys] */
    Dim stored_count; /* of its elements, without repetition */
} Term;

static Dim stored_count(Builder *b, Value *value) {
    value = build_narrowed(b, value);
    return value ? shape_count(&value->fact.shape) : DIM(0);
}

/* Of a copy that repeats the same windows for each image, those windows; or else NULL. */
static Value *build_windows(Builder *b, Value *term) {
    Value *source = is_copying_reshape(term) ? term->producer->inputs[0] : NULL;
    if (!source || value_rank(term) != 4 || value_rank(source) != 5 || !dim_is(source->layout.strides[0], 0) ||
        !dim_is_constant(value_extent(source, 1)) || value_extent(source, 1).value < 1)
        return NULL;
    for (int axis = 1; axis < 4; axis++)
        if (!dim_same(value_extent(term, axis), value_extent(source, 1 + axis)))
            return NULL;
    Shape shape = term->fact.shape;
    shape.at[0] = value_extent(source, 1);
    return build_broadcast(b, build_squeeze(b, build_narrowed(b, source), 0), &shape);
}

/* A table that was gathered by distance has its heads adjacent, where the kernels want the keys so. */
static Value *build_keys_adjacent(Rewrite *r, Value *term) {
    Splitting *s = r->context;
    if (!term || dim_is(term->layout.strides[3], 0) || dim_is(term->layout.strides[3], 1))
        return term;
    Value *table = build_narrowed(r->b, term);
    if (table != s->table)
        s->copy = BUILD(r->b, &op_copy, NULL, s->table = table);
    return build_broadcast(r->b, s->copy, &term->fact.shape);
}

static Term build_term(Builder *b, Value *addend, const Shape *scores) {
    Value *windows = build_windows(b, skip_broadcast(addend));
    Shape shape = *scores;
    shape.at[0] = windows ? value_extent(windows, 0) : shape.at[0];
    Value *value = build_broadcast(b, windows ? windows : addend, &shape);
    return (Term){value, stored_count(b, value)};
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Value *bias = node->op == &op_attention && node_input(node, ATTENTION_BIAS) ? inputs[ATTENTION_BIAS] : NULL;
    if (!bias || !type_is_float(value_type(bias)) || node_input(node, ATTENTION_RELATIVE) ||
        node_input(node, ATTENTION_LENGTHS))
        return false;
    Value *operands[BIASED_ATTENTION_INPUTS] = {inputs[ATTENTION_Q], inputs[ATTENTION_K], inputs[ATTENTION_V]};
    const Node *sum = match_map(skip_broadcast(bias), MAP_ADD);
    Dim whole = stored_count(r->b, bias);
    for (int i = 0; i < (sum ? 2 : 1); i++) {
        Term term = build_term(r->b, sum ? sum->inputs[i] : bias, &bias->fact.shape);
        if (dim_same(term.stored_count, whole))
            return false;
        operands[i ? ATTENTION_SECOND_BIAS : ATTENTION_BIAS] = term.value;
    }
    const Node *probe = builder_probe(r->b, &op_biased_attention, node->attrs, COUNT_OF(operands), operands);
    if (!probe || !device_supports(((const Splitting *)r->context)->capabilities, probe))
        return false;
    operands[ATTENTION_BIAS] = build_keys_adjacent(r, operands[ATTENTION_BIAS]);
    operands[ATTENTION_SECOND_BIAS] = build_keys_adjacent(r, operands[ATTENTION_SECOND_BIAS]);
    rewrite_set(r, node->outputs[0], builder_op(r->b, &op_biased_attention, node->attrs, COUNT_OF(operands), operands));
    return true;
}

fr_status pass_attention_biases(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    if (!capabilities->traits.adds_biases || !graph_may_have(*graph, &op_attention))
        return FR_OK;
    Pass pass = {.visit = visit, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, &(Splitting){.capabilities = capabilities}, error);
}
