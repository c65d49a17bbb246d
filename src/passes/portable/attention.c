/* Builds op_attention from what attention_match.c finds. */
#include "passes/match/attention.h"

#include "passes/match/causal.h"
#include "passes/match/memory_order.h"
#include "passes/stages.h"

#include <math.h>

enum { MAX_PEELED = 12 };

typedef struct Recognition {
    const int64_t *typical;
    CausalMemo memo;
} Recognition;

typedef struct Site {
    Rewrite *r;
    AttentionMatch match;
    Shape scores; /* [B, H, S, T] */
    fr_type type;
} Site;

/* A stack of matrices from before it was scaled, regrouped and transposed for a product. */
typedef struct MatrixStack {
    Value *value;
    bool transposed;
    double scale;
} MatrixStack;

static MatrixStack peel(Value *value, bool transposed, bool take_scale, fr_type type) {
    MatrixStack operand = {value, transposed, 1};
    for (int step = 0; step < MAX_PEELED; step++) {
        double factor = 1;
        Value *x = match_same_matrices(operand.value);
        if (x && value_type(x) != type && value_type(operand.value) == type)
            break;
        if (!x && (x = match_transposed_matrices(operand.value)))
            operand.transposed = !operand.transposed;
        if (!x && take_scale && (x = match_scaled(operand.value, &factor)))
            operand.scale *= factor;
        if (!x)
            break;
        operand.value = x;
    }
    return operand;
}

static Shape with_matrix_of(const Shape *batch, const Value *matrices) {
    Shape shape = *batch;
    shape.at[shape.rank - 2] = value_extent(matrices, -2);
    shape.at[shape.rank - 1] = value_extent(matrices, -1);
    return shape;
}

/* The operand with every matrix that the product reads, which may have broadcast it. */
static Value *build_all_matrices(Site *s, const MatrixStack *operand, const Node *product, int side) {
    Builder *b = s->r->b;
    Value *x = rewrite_get(s->r, operand->value);
    if (!(x = operand->transposed ? build_swap_axes(b, x, -1, -2) : x))
        return NULL;
    Shape own = with_matrix_of(&product->inputs[side]->fact.shape, x);
    Shape all = with_matrix_of(&product->outputs[0]->fact.shape, x);
    return dim_same(shape_count(&own), shape_count(&all)) ? x : build_broadcast(b, build_reshape(b, x, &own), &all);
}

/* How many heads in a row read the same matrix. */
static int64_t repeats_of(const Site *s, Value *matrices) {
    const Value *narrow = build_narrowed(s->r->b, matrices);
    if (!narrow || value_rank(narrow) < 3 || !dim_is(value_extent(narrow, -3), 1) || !dim_is_constant(s->scores.at[1]))
        return 1;
    Dim repeats = value_extent(matrices, -3);
    return dim_is_constant(repeats) && repeats.value > 0 && s->scores.at[1].value % repeats.value == 0 ? repeats.value
                                                                                                       : 1;
}

/* Gives [B, rows, H / repeats, columns]. */
static Value *build_heads(const Site *s, Value *matrices, int64_t repeats) {
    Builder *b = s->r->b;
    if (!matrices)
        return NULL;
    Shape shape = with_matrix_of(&s->scores, matrices), once = matrices->fact.shape;
    if (repeats > 1) {
        once.at[once.rank - 3] = DIM(1);
        shape.at[1] = dim_div(shape.at[1], DIM(repeats));
        matrices = build_broadcast(b, build_narrowed(b, matrices), &once);
    }
    return build_swap_axes(b, build_reshape(b, matrices, &shape), 1, 2);
}

/* Where a copy folded the heads of wider rows into the batch, their number; else 0. */
static int64_t folded_heads(const Value *q, Dim count) {
    const Value *copy = q->layout.base;
    if (!is_copying_reshape(copy) || value_rank(copy->producer->inputs[0]) == 0)
        return 0;
    Dim row = value_extent(copy->producer->inputs[0], -1), features = value_extent(q, -1);
    if (!dim_is_constant(row) || !dim_is_constant(features) || features.value == 0 || row.value <= features.value)
        return 0;
    int64_t heads = row.value / features.value;
    return dim_known_factor(count) % heads == 0 ? heads : 0;
}

/* Any split of the stack into batch and heads is right. The one that the queries lie in needs no copies. */
static Shape choose_scores_shape(const Site *s, const MatrixStack *q, const int64_t *typical) {
    const Value *scores = s->match.product->outputs[0];
    const Shape *like = &(s->match.by_heads ? s->match.by_heads : scores)->fact.shape;
    Dim count = shape_product(like, 0, like->rank - 2);
    int64_t heads = like->rank == 3 ? folded_heads(q->value, count) : 0;
    if (heads)
        return (Shape){4, {dim_div(count, DIM(heads)), DIM(heads), value_extent(scores, -2), value_extent(scores, -1)}};
    if (like->rank == 3 && value_rank(q->value) == 4 && dim_same(shape_product(&q->value->fact.shape, 0, 2), count))
        like = &q->value->fact.shape;
    int batch_axes = like->rank - 3;
    if (like->rank == 3 && (value_rank(q->value) != 3 || order_in_memory(q->value, typical).at[0] == 0))
        batch_axes = 1;
    const Value *keys = s->match.product->inputs[1];
    if (like->rank == 5 && value_rank(keys) == 5 && dim_is(value_extent(keys, 2), 1))
        batch_axes = 1;
    batch_axes = batch_axes < 0 ? 0 : batch_axes;
    return (Shape){4,
                   {shape_product(like, 0, batch_axes), shape_product(like, batch_axes, like->rank - 2),
                    value_extent(scores, -2), value_extent(scores, -1)}};
}

/* A term's value in a shape that broadcasts to [B, H, S, T], and is no larger than it must be. */
static Value *build_term_value(const Site *s, const ScoreTerm *term) {
    Builder *b = s->r->b;
    const Shape *level = &term->scores->fact.shape;
    Value *x = build_to_rank(b, build_narrowed(b, rewrite_get(s->r, term->value)), level->rank);
    if (!x || (level->rank == 4 && dim_same(level->at[0], s->scores.at[0]) && dim_same(level->at[1], s->scores.at[1])))
        return x;
    Shape stack = with_matrix_of(level, x), shape = with_matrix_of(&s->scores, x);
    if (!dim_is(shape_product(&x->fact.shape, 0, level->rank - 2), 1))
        return build_reshape(b, build_broadcast(b, x, &stack), &shape);
    shape.at[0] = shape.at[1] = DIM(1);
    return build_reshape(b, x, &shape);
}

/* The terms applied to scores of zero, in the scores' own type. */
static Value *build_bias(const Site *s) {
    Builder *b = s->r->b;
    const AttentionMatch *m = &s->match;
    if (m->term_count == 1 && m->terms[0].kind == TERM_SELECT && m->terms[0].number == -INFINITY) {
        Value *condition = build_term_value(s, &m->terms[0]);
        return m->terms[0].shown ? condition : build_unary(b, MAP_NOT, condition);
    }
    Value *bias = NULL;
    for (int i = m->term_count - 1; i >= 0; i--) {
        const ScoreTerm *term = &m->terms[i];
        fr_type type = value_type(term->scores);
        Value *so_far = bias ? build_cast(b, bias, type) : build_real(b, type, 0),
              *number = build_real(b, type, term->number);
        if (term->kind == TERM_FLOOR) {
            bias = build_binary(b, MAP_MAX, so_far, number);
        } else if (term->kind == TERM_SELECT) {
            if (i == 0 && m->attrs.hidden_score != 0) /* minus infinity must mark that term's keys alone */
                so_far = build_with(b, MAP_MAX, so_far, type_lowest(type));
            bias = build_select(b, build_term_value(s, term), term->shown ? so_far : number,
                                term->shown ? number : so_far);
        } else {
            Value *addend =
                term->number == 1 ? build_term_value(s, term) : build_mul(b, build_term_value(s, term), number);
            bias = bias ? build_add(b, so_far, addend) : addend;
        }
    }
    return bias ? build_saturating_cast(b, bias, s->type) : NULL;
}

/* A finite mask leaves a hidden row attending to later keys too, so it counts as causal only if no row can be hidden.
 */
static bool can_be_causal(const Site *s, double hidden, bool is_only_term) {
    if (hidden == -INFINITY)
        return true;
    return absorbs_scores(hidden, s->type) && is_only_term &&
           dim_lowest(dim_sub(s->scores.at[3], s->scores.at[2])) >= 0;
}

static bool is_causal(const Site *s, const ScoreTerm *term, const Value *mask, bool is_only_term, CausalMemo *memo) {
    double hidden = 1;
    return term->kind != TERM_FLOOR &&
           mask_is_causal(mask, term->shown, s->scores.at[2], s->scores.at[3], &hidden, memo) &&
           can_be_causal(s, hidden * term->number, is_only_term);
}

/* Adding select(condition, 0, -infinity) is the same as selecting. Any other term comes back as it is. */
static ScoreTerm as_selection(ScoreTerm term) {
    const Node *select = term.kind == TERM_ADD && term.number > 0 ? match_map(term.value, MAP_SELECT) : NULL;
    for (int side = 1; select && side < 3; side++)
        if (is_number(select->inputs[side], 0) && is_number(select->inputs[3 - side], -INFINITY))
            return (ScoreTerm){TERM_SELECT, select->inputs[0], -INFINITY, side == 1, term.scores};
    return term;
}

/* Leaves the other half of `causal AND padding`. */
static bool split_off_causal(const Site *s, ScoreTerm *term, CausalMemo *memo) {
    ScoreTerm rest = as_selection(*term);
    const Node *both = rest.kind == TERM_SELECT ? match_map(rest.value, rest.shown ? MAP_AND : MAP_OR) : NULL;
    for (int side = 0; both && side < 2; side++) {
        if (is_causal(s, &rest, both->inputs[side], false, memo)) {
            rest.value = both->inputs[1 - side];
            *term = rest;
            return true;
        }
    }
    return false;
}

static void extract_causal(Site *s, CausalMemo *memo) {
    AttentionMatch *m = &s->match;
    if (m->attrs.hidden_score != 0)
        return;
    /* Only additions may follow it: a floor or a select would bring its keys back. */
    for (int i = 0; i < m->term_count && (i == 0 || m->terms[i - 1].kind == TERM_ADD) && !m->attrs.causal; i++) {
        ScoreTerm *term = &m->terms[i];
        m->attrs.causal = split_off_causal(s, term, memo);
        if (m->attrs.causal || !is_causal(s, term, term->value, m->term_count == 1, memo))
            continue;
        m->attrs.causal = true;
        for (m->term_count--; i < m->term_count; i++)
            m->terms[i] = m->terms[i + 1];
    }
}

static Value *build_attention(Site *s, const Node *weighted_sum, Recognition *recognition) {
    Builder *b = s->r->b;
    AttentionMatch *m = &s->match;
    MatrixStack q = peel(m->product->inputs[0], false, true, s->type),
                k = peel(m->product->inputs[1], true, true, s->type);
    MatrixStack v = peel(weighted_sum->inputs[1], false, false, s->type);
    Shape stack = with_matrix_of(&weighted_sum->outputs[0]->fact.shape, weighted_sum->inputs[0]);
    m->attrs.scale *= q.scale * k.scale;
    if (value_type(q.value) != s->type || value_type(k.value) != s->type || !(m->attrs.scale > 0) ||
        !dim_same(shape_count(&stack), shape_count(&m->product->outputs[0]->fact.shape)))
        return NULL;
    s->scores = choose_scores_shape(s, &q, recognition->typical);
    extract_causal(s, &recognition->memo);

    Value *keys = build_all_matrices(s, &k, m->product, 1), *values = build_all_matrices(s, &v, weighted_sum, 1);
    int64_t repeats = repeats_of(s, keys) == repeats_of(s, values) ? repeats_of(s, keys) : 1;
    Value *inputs[ATTENTION_INPUTS] = {build_heads(s, build_all_matrices(s, &q, m->product, 0), 1),
                                       build_heads(s, keys, repeats), build_heads(s, values, repeats), build_bias(s)};
    if (inputs[ATTENTION_BIAS])
        inputs[ATTENTION_BIAS] = build_broadcast(b, inputs[ATTENTION_BIAS], &s->scores);
    if (m->relative.value) {
        Shape shape = with_matrix_of(&s->scores, m->relative.value);
        inputs[ATTENTION_RELATIVE] =
            build_reshape(b, build_cast(b, rewrite_get(s->r, m->relative.value), s->type), &shape);
    }
    Value *y = builder_op(b, &op_attention, &m->attrs, ATTENTION_INPUTS, inputs);
    return build_reshape(b, build_swap_axes(b, y, 1, 2), &weighted_sum->outputs[0]->fact.shape);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    if (node->op != &op_matmul)
        return false;
    Site site = {.r = r, .type = value_type(node->outputs[0])};
    Value *y = type_is_float(site.type) && attention_match(node, &site.match) ? build_attention(&site, node, r->context)
                                                                              : NULL;
    if (y)
        rewrite_set(r, node->outputs[0], y);
    return y != NULL;
}

static void begin(Rewrite *r) {
    Recognition *recognition = r->context = builder_allocate(r->b, 1, sizeof *recognition);
    if (recognition)
        recognition->typical = typical_symbols(r->b);
}

fr_status pass_attention(Graph **graph, const PortableOptions *options, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = options->keep_constants};
    return graph_may_have(*graph, &op_softmax) ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}
