/* Walks back from the product with the values, through the softmax, to the product of queries and keys. */
#include "passes/match/attention.h"

#include <math.h>

enum { MAX_VISITS = 48 };

bool hides_key(double bias) {
    return bias <= HIGHEST_MASK;
}

Value *match_same_matrices(const Value *value) {
    const Node *node = value->producer;
    if (value_made_by(value, &op_copy))
        return node->inputs[0];
    if (value_made_by(value, &op_cast))
        return type_is_float(value_type(node->inputs[0])) && type_is_common(value_type(node->inputs[0]))
                   ? node->inputs[0]
                   : NULL;
    if (!value_made_by(value, &op_reshape) || value_rank(value) < 2 || value_rank(node->inputs[0]) < 2)
        return NULL;
    Value *x = node->inputs[0];
    return dim_same(value_extent(x, -1), value_extent(value, -1)) &&
                   dim_same(value_extent(x, -2), value_extent(value, -2))
               ? x
               : NULL;
}

/* select(condition, scores, number) in either order. Returns the scores. */
static Value *match_masked(const Value *value, ScoreTerm *term) {
    const Node *select = match_map(value, MAP_SELECT);
    for (int side = 1; select && side < 3; side++) {
        *term = (ScoreTerm){.kind = TERM_SELECT, .value = select->inputs[0], .shown = side == 1, .scores = value};
        if (value_uniform(select->inputs[3 - side], &term->number) && same_shape(select->inputs[side], value))
            return select->inputs[side];
    }
    return NULL;
}

static bool push_term(AttentionMatch *m, ScoreTerm term) {
    if (m->term_count == MAX_SCORE_TERMS || m->attrs.softcap != 0)
        return false;
    m->terms[m->term_count++] = term;
    return true;
}

static bool push_addend(AttentionMatch *m, Value *addend, double scale, const Value *scores) {
    ScoreTerm term = {.kind = TERM_ADD, .value = addend, .number = scale, .scores = scores};
    double factor = 1;
    for (Value *x = NULL; (x = match_scaled(addend, &factor)); addend = x)
        scale *= factor;
    const Node *skew = value_made_by(addend, &op_diag_gather);
    if (!skew || m->relative.value || m->attrs.softcap != 0 || !same_shape(addend, scores))
        return push_term(m, term);
    m->relative = term;
    m->relative.value = skew->inputs[0];
    m->attrs.relative_scale = scale;
    m->attrs.relative_offset = ATTRS(skew, DiagGatherAttrs)->offset;
    return true;
}

static bool push_select(AttentionMatch *m, ScoreTerm term) {
    fr_type type = value_type(term.scores);
    term.number *= m->attrs.scale;
    if (absorbs_scores(term.number, type))
        return push_term(m, term);
    if (!hides_key(term.number) || m->term_count > 0 || m->relative.value)
        return false;
    m->attrs.hidden_score = term.number;
    term.number = -INFINITY;
    return push_term(m, term);
}

/* Takes one step that has a single way on. */
static Value *step_back(const Value *scores, AttentionMatch *m) {
    ScoreTerm term;
    double number = 0;
    Value *x = match_same_matrices(scores);
    if (x)
        return x;
    if ((x = match_scaled(scores, &number))) {
        m->attrs.scale *= number;
        return x;
    }
    if (m->attrs.scale <= 0)
        return NULL;
    if ((x = match_masked(scores, &term)))
        return push_select(m, term) ? x : NULL;
    if ((x = match_with_any(scores, MAP_MAX, &number))) {
        term = (ScoreTerm){.kind = TERM_FLOOR, .number = number * m->attrs.scale, .scores = scores};
        return absorbs_scores(term.number, value_type(x)) && push_term(m, term) ? x : NULL;
    }
    x = m->attrs.softcap == 0 ? match_unary(scores, MAP_TANH) : NULL;
    m->attrs.softcap = m->attrs.scale;
    return x;
}

static bool find_product(const Value *scores, AttentionMatch *m, int *visits) {
    for (; scores && scores->uses == 1 && ++*visits <= MAX_VISITS; scores = step_back(scores, m)) {
        if (value_rank(scores) == 4)
            m->by_heads = scores;
        if ((m->product = value_made_by(scores, &op_matmul)))
            return true;
        const Node *sum = match_map(scores, MAP_ADD);
        for (int side = 0; sum && side < 2; side++) {
            AttentionMatch attempt = *m;
            if (same_shape(sum->inputs[side], scores) &&
                push_addend(&attempt, sum->inputs[1 - side], m->attrs.scale, scores) &&
                find_product(sum->inputs[side], &attempt, visits)) {
                *m = attempt;
                return true;
            }
        }
    }
    return false;
}

/* Finds the softmax under guards that zero its hidden rows: select(is_nan(p), 0, p), or the mask applied again. */
static const Node *find_softmax(const Value *weights, AttentionMatch *m, ScoreTerm *mask_again) {
    int uses = 1;
    for (int visits = 0; weights->uses == uses && visits < MAX_VISITS; visits++) {
        ScoreTerm guard = {0};
        const Value *x = match_same_matrices(weights);
        uses = 1;
        if (!x && !(x = match_masked(weights, &guard)))
            return value_made_by(weights, &op_softmax);
        weights = x;
        if (!guard.value)
            continue;
        if (guard.number != 0 || mask_again->value)
            return NULL;
        m->attrs.zero_hidden_rows = true;
        if (!guard.shown && match_unary(guard.value, MAP_IS_NAN) == x)
            uses = 2;
        else
            *mask_again = guard;
    }
    return NULL;
}

bool attention_match(const Node *weighted_sum, AttentionMatch *match) {
    ScoreTerm again = {0};
    int visits = 0;
    *match = (AttentionMatch){.attrs.scale = 1};
    const Node *softmax = find_softmax(weighted_sum->inputs[0], match, &again);
    if (!softmax || ATTRS(softmax, SoftmaxAttrs)->log ||
        ATTRS(softmax, SoftmaxAttrs)->axis != value_rank(softmax->inputs[0]) - 1 ||
        !find_product(softmax->inputs[0], match, &visits))
        return false;
    if (!again.value) { /* a guard against NaN has nothing to do where no score is infinite */
        match->attrs.zero_hidden_rows &= match->attrs.hidden_score == 0;
        return true;
    }
    ScoreTerm *last = &match->terms[0];
    last->number = -INFINITY;
    return match->term_count > 0 && last->kind == TERM_SELECT && last->value == again.value &&
           last->shown == again.shown && same_shape(last->scores, again.scores);
}
