/* Exporters spell the causal mask in too many ways to match. So each attention's mask, with no padding, is proved to be
 * the causal one with a single window: for every past, count of new tokens, query and key within the context. */
#include "base/arithmetic.h"
#include "generate/recognize/parts.h"
#include "passes/match/attention.h"
#include "passes/proof/proof.h"

typedef enum Sight {
    PAST_IS_SHOWN,
    PAST_IS_HIDDEN,
    FUTURE_IS_HIDDEN,
    ALL_KEYS_EXIST /* by the attention's `lengths` */
} Sight;

/* The distance between the query and the key, the query's place among the new tokens, the tokens after both, and the
 * position of the earlier one. */
enum { DISTANCE, QUERY, LATER, EARLIER, VARIABLES };

typedef struct MaskClaim {
    const Graph *graph;
    const Decoding *d;
    const Node *attention;
    Sight sight;
} MaskClaim;

static bool given_element(Case *c, const Value *input, const Dim *index, Dim *element, void *context) {
    const MaskClaim *m = context;
    bool is_positions = input == m->graph->inputs.at[GIVEN_POSITIONS];
    *element = is_positions ? dim_add(case_dim(c, m->d->past), index[1]) : DIM(1);
    return is_positions || input == m->graph->inputs.at[GIVEN_MASK];
}

/* Each variable is capped by those before it, so that any values of them make a step that can happen. */
static Element test_sight(Case *c, const Dim *variables, void *context) {
    const MaskClaim *m = context;
    Dim last = DIM(m->d->step.context - 1);
    Dim earlier = dim_min(variables[EARLIER], dim_sub(last, variables[DISTANCE]));
    Dim later = dim_add(earlier, variables[DISTANCE]);
    Dim position = m->sight == FUTURE_IS_HIDDEN ? earlier : later, query = dim_min(variables[QUERY], position);
    Dim past = dim_sub(position, query), total = dim_add(dim_min(dim_add(later, variables[LATER]), last), DIM(1));
    case_bind(c, dim_symbol(m->d->past), past);
    case_bind(c, dim_symbol(m->d->step.count), dim_sub(total, past));

    const Value *value = m->attention->inputs[m->sight == ALL_KEYS_EXIST ? ATTENTION_LENGTHS : ATTENTION_BIAS];
    Dim index[FR_MAX_RANK];
    case_any_index(c, value, index);
    index[2] = query;
    index[3] = m->sight == FUTURE_IS_HIDDEN ? later : earlier;
    Element element = element_at(c, value, index);
    if (m->sight == ALL_KEYS_EXIST)
        return element_of_dim(c, dim_equal(element.dim, total));
    if (value_type(value) == FR_BOOL)
        return m->sight == PAST_IS_SHOWN ? element : element_is_zero(c, element);
    return m->sight == PAST_IS_SHOWN ? element_is_zero(c, element) : element_at_most(c, element, HIGHEST_MASK);
}

/* Clears `*holds` unless it is so at each distance from `first` up to `end`. */
static fr_status require(MaskClaim m, Sight sight, int64_t first, int64_t end, bool *holds, fr_error *error) {
    Range any = {0, m.d->step.context - 1};
    m.sight = sight;
    if (!*holds || !node_input(m.attention, sight == ALL_KEYS_EXIST ? ATTENTION_LENGTHS : ATTENTION_BIAS)) {
        *holds &= sight == PAST_IS_SHOWN || sight == ALL_KEYS_EXIST || first >= end;
        return FR_OK;
    }
    return prove(&(Claim){test_sight, given_element, &m, VARIABLES, {{first, end - 1}, any, any, any}}, holds, error);
}

/* How many keys a query sees, up to its own; 0 if the mask is no causal window. */
static fr_status count_shown_keys(MaskClaim m, int64_t *count, fr_error *error) {
    const AttentionAttrs *attrs = m.attention->attrs;
    int64_t context = m.d->step.context, most = attrs->window ? min_i64(attrs->window, context) : context, shown = 0;
    for (int64_t tried = most, highest = most; shown < highest; tried = highest - (highest - shown) / 2) {
        bool holds = true;
        TRY(require(m, PAST_IS_SHOWN, shown, tried, &holds, error));
        shown = holds ? tried : shown;
        highest = holds ? highest : tried - 1;
    }
    bool holds = !node_input(m.attention, ATTENTION_RELATIVE);
    TRY(require(m, PAST_IS_HIDDEN, shown, most, &holds, error));
    TRY(require(m, FUTURE_IS_HIDDEN, 1, attrs->causal || attrs->window ? 1 : context, &holds, error));
    TRY(require(m, ALL_KEYS_EXIST, 0, 1, &holds, error));
    *count = holds ? shown : 0;
    return FR_OK;
}

static bool have_same_mask(const Node *a, const Node *b) {
    const AttentionAttrs *x = a->attrs, *y = b->attrs;
    for (int input = ATTENTION_BIAS; input < ATTENTION_INPUTS; input++)
        if (node_input(a, input) != node_input(b, input))
            return false;
    return x->causal == y->causal && x->window == y->window;
}

static fr_status find_window(const Graph *graph, Decoding *d, const Node *attention, fr_error *error) {
    for (int i = 0; i < attention->id; i++) {
        if (graph->nodes.at[i]->op == &op_attention && have_same_mask(graph->nodes.at[i], attention)) {
            d->windows[attention->id] = d->windows[i];
            return FR_OK;
        }
    }
    int64_t shown;
    TRY(count_shown_keys((MaskClaim){.graph = graph, .d = d, .attention = attention}, &shown, error));
    if (!shown)
        return fail(error, FR_UNSUPPORTED,
                    NO_DECODER "%s has a bias, or a mask that cannot be proved to be causal or a sliding window",
                    node_label(attention).chars);
    d->windows[attention->id] = shown < d->step.context ? shown : 0;
    return FR_OK;
}

fr_status find_windows(const Graph *graph, Decoding *d, fr_error *error) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.at[i]->op == &op_attention)
            TRY(find_window(graph, d, graph->nodes.at[i], error));
    return FR_OK;
}
