/* Finds the part that each input and output of a language model plays. Exporters agree on these words alone. */
#include "generate/recognize/parts.h"

#include <string.h>

typedef enum Role { ROLE_UNKNOWN, ROLE_TOKENS, ROLE_MASK, ROLE_POSITIONS, ROLE_ZEROS, ROLE_TRUE, ROLE_PAST } Role;

static Role role_of(const Value *input) {
    static const struct {
        const char *word;
        Role role;
    } words[] = {{"mask", ROLE_MASK}, {"position", ROLE_POSITIONS}, {"type", ROLE_ZEROS}, {"use_cache", ROLE_TRUE}};
    if (value_rank(input) == 4 && type_is_float(value_type(input)))
        return input->name && strstr(input->name, "mask") ? ROLE_UNKNOWN : ROLE_PAST;
    for (int i = 0; input->name && value_rank(input) <= 2 && i < COUNT_OF(words); i++)
        if (strstr(input->name, words[i].word))
            return words[i].role;
    return value_rank(input) == 2 && type_is_integer(value_type(input)) ? ROLE_TOKENS : ROLE_UNKNOWN;
}

static const Value *input_with_role(const Graph *graph, Role role) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (role_of(graph->inputs.at[i]) == role)
            return graph->inputs.at[i];
    return NULL;
}

static void rename_extent(Rewrite *r, Dim extent, Dim name) {
    if (dim_symbol(extent) >= 0 && dim_same(rewrite_dim(r, extent), extent))
        rewrite_substitute(r, dim_symbol(extent), name);
}

/* A batch that the model fixes stays fixed. */
static void rename_extents(Rewrite *r, const Value *value, Dim length) {
    const Decoding *d = r->context;
    for (int axis = 0; axis < value_rank(value); axis++)
        rename_extent(r, value_extent(value, axis), axis == 0 && value_rank(value) > 1 ? d->step.batch : length);
}

static void rename_symbols(Rewrite *r, const Value *tokens) {
    const Decoding *d = r->context;
    const Graph *old = r->old;
    rename_extents(r, tokens, d->step.count);
    for (int i = 0; i < old->slots.count; i++)
        rename_extents(r, old->slots.at[i].current, d->past);
    for (int i = 0; i < old->inputs.count; i++) {
        Role role = role_of(old->inputs.at[i]);
        Dim length = role == ROLE_PAST ? d->past : role == ROLE_MASK ? dim_add(d->past, d->step.count) : d->step.count;
        if (role != ROLE_TRUE)
            rename_extents(r, old->inputs.at[i], length);
    }
}

static Value *stand_in(Rewrite *r, const Value *old, Role role, Value *const *given) {
    Builder *b = r->b;
    Fact fact = rewrite_fact(r, &old->fact);
    switch (role) {
    case ROLE_TOKENS:
    case ROLE_MASK:
        return build_cast(b, given[role == ROLE_MASK ? GIVEN_MASK : GIVEN_TOKENS], fact.type);
    case ROLE_POSITIONS:
        return build_cast(b, build_reshape(b, given[GIVEN_POSITIONS], &fact.shape), fact.type);
    case ROLE_PAST:
        return builder_input(b, old->name, &fact);
    case ROLE_TRUE:
        return build_full(b, fact.type, &(Shape){fact.shape.rank, {DIM(1), DIM(1)}}, 1);
    case ROLE_ZEROS:
        return build_full(b, fact.type, &fact.shape, 0);
    default:
        return builder_fail(b, FR_UNSUPPORTED, NO_DECODER "its input '%s', %s, is no token, mask, position or past",
                            old->name ? old->name : "", fact_label(&old->fact).chars);
    }
}

static void begin(Rewrite *r) {
    const Decoding *d = r->context;
    Builder *b = r->b;
    if (b->parent)
        return;
    const Value *tokens = input_with_role(r->old, ROLE_TOKENS);
    rename_symbols(r, tokens);
    Fact fresh = {FR_I32, {2, {d->step.batch, d->step.count}}, NULL}, whole = fresh;
    whole.shape.at[1] = dim_add(d->past, d->step.count);
    Value *given[GIVEN_PASTS];
    given[GIVEN_TOKENS] = builder_input(b, "tokens", &fresh);
    given[GIVEN_MASK] = builder_input(b, "mask", &whole);
    given[GIVEN_POSITIONS] = builder_input(b, "positions", &fresh);
    for (int i = 0; i < r->old->inputs.count; i++) {
        const Value *old = r->old->inputs.at[i];
        Role role = role_of(old);
        rewrite_set(r, old, stand_in(r, old, role == ROLE_TOKENS && old != tokens ? ROLE_UNKNOWN : role, given));
    }
    for (int i = 0; i < r->old->slots.count; i++) {
        const Value *old = r->old->slots.at[i].current;
        rewrite_set(r, old, stand_in(r, old, role_of(old) == ROLE_PAST ? ROLE_PAST : ROLE_UNKNOWN, given));
    }
}

static bool is_cropped_present(const Value *output) {
    const Node *slice = value_rank(output) == 4 ? value_made_by(output, &op_slice) : NULL;
    return slice && value_made_by(slice->inputs[0], &op_concat);
}

static void end(Rewrite *r) {
    if (r->b->parent)
        return;
    for (int i = 0; i < r->old->outputs.count; i++)
        if (is_cropped_present(r->old->outputs.at[i].value))
            builder_fail(r->b, FR_UNSUPPORTED, NO_DECODER "it keeps only a part of its past");
    for (int i = 0; i < r->old->outputs.count; i++) {
        const Value *output = r->old->outputs.at[i].value;
        if (type_is_float(value_type(output)) && (value_rank(output) == 2 || value_rank(output) == 3)) {
            builder_output(r->b, "logits", rewrite_get(r, output));
            return;
        }
    }
    builder_fail(r->b, FR_UNSUPPORTED, NO_DECODER "it has no output of logits");
}

fr_status settle_ports(Graph **graph, Decoding *d, fr_error *error) {
    const Value *tokens = input_with_role(*graph, ROLE_TOKENS);
    if (!tokens || dim_symbol(value_extent(tokens, 1)) < 0)
        return fail(error, FR_UNSUPPORTED, NO_DECODER "it has no input of tokens [batch, length] with a free length");
    if (!input_with_role(*graph, ROLE_PAST) && !(*graph)->slots.count)
        return fail(error, FR_UNSUPPORTED, NO_DECODER "it takes no past keys and values; export it with its cache");
    Symbols *symbols = (*graph)->symbols;
    d->step.batch =
        dim_is_constant(value_extent(tokens, 0)) ? value_extent(tokens, 0) : symbols_named(symbols, "sequences");
    d->step.count = symbols_named(symbols, "new_tokens");
    d->past = symbols_fresh(symbols, 0, INT64_MAX);
    TRY(dim_status(dim_add(d->step.batch, dim_add(d->step.count, d->past)), error));
    symbols_narrow(symbols, dim_symbol(d->step.count), 1, INT64_MAX);
    return graph_rewrite(graph, &(Pass){.begin = begin, .end = end}, d, error);
}
