/* Changes the float type that a graph computes in. Its inputs, outputs and slots keep theirs, but for caches.
 *
 * Going to f32 converts all arithmetic. Going to a half converts the products, and whatever reads their results
 * follows. So positions, angles and masks, which no product feeds, stay in f32 until they are used. */
#include "ops/decoding.h"
#include "passes/match/match.h"
#include "passes/match/weights.h"
#include "passes/stages.h"

#include <math.h>
#include <string.h>

enum { LARGE_TABLE = 1 << 16 };

typedef struct Converted {
    Value *value; /* in the target type, once that was asked for */
    bool is_huge; /* it may be beyond the target's range, as a mask's lowest value is */
    bool is_read; /* a constant whose `is_huge` is known */
} Converted;

typedef struct Conversion {
    const PortableOptions *options;
    fr_type target;
    Converted *values; /* by old id */
} Conversion;

static bool is_convertible(const Conversion *c, const Value *value) {
    fr_type type = value ? value_type(value) : FR_NO_TYPE;
    return type != c->target && (type == FR_F32 || type == FR_F16 || type == FR_BF16);
}

static bool was_converted(Rewrite *r, const Value *old) {
    const Value *now = old && old->producer ? rewrite_get(r, old) : NULL;
    return now && value_type(now) != value_type(old);
}

static bool is_huge(Rewrite *r, const Value *value) {
    const Conversion *c = r->context;
    Converted *known = &c->values[value->id];
    if (value->kind == VALUE_CONSTANT && !known->is_read && is_convertible(c, value))
        known->is_huge = weights_exceed(r->b, rewrite_get(r, value), c->target);
    known->is_read = true;
    return known->is_huge;
}

/* A half would change such weights beyond recognition, so what reads them stays as it was saved. */
static bool has_huge_weights(Rewrite *r, const Node *node) {
    for (int i = 0; (node_is_product(node) || node->op == &op_gather) && i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->kind == VALUE_CONSTANT && is_huge(r, node->inputs[i]))
            return true;
    return false;
}

static Value *in_target(Rewrite *r, const Value *old) {
    Conversion *c = r->context;
    Value *now = rewrite_get(r, old);
    if (!is_convertible(c, now))
        return now;
    Converted *converted = &c->values[old->id];
    Value *narrow = converted->value ? NULL : build_narrowed(r->b, now);
    if (!narrow)
        return converted->value;
    if (narrow->kind == VALUE_CONSTANT)
        narrow = weights_cast(r->b, narrow, c->target);
    else
        narrow =
            converted->is_huge ? build_saturating_cast(r->b, narrow, c->target) : build_cast(r->b, narrow, c->target);
    return converted->value = build_broadcast(r->b, narrow, &now->fact.shape);
}

static Value *as_saved(Rewrite *r, const Value *old) {
    return was_converted(r, old) ? build_cast(r->b, rewrite_get(r, old), value_type(old)) : rewrite_get(r, old);
}

bool options_keep_f32(const PortableOptions *options, const Node *node) {
    for (int i = 0; i < options->keep_f32_count; i++)
        if (strcmp(options->keep_f32[i], node->name) == 0)
            return true;
    return false;
}

static bool is_kept(const Conversion *c, const Node *node) {
    return c->target != FR_F32 && options_keep_f32(c->options, node);
}

/* Whether its result may well leave a half's range, or a scalar of it would be lost in one. */
static bool needs_range(const Conversion *c, const Node *node) {
    if (node->op == &op_reduce) {
        ReduceFunction function = ATTRS(node, ReduceAttrs)->function;
        return function == REDUCE_SUM || function == REDUCE_PRODUCT || function == REDUCE_MEAN_SQUARE;
    }
    if (node->op != &op_map)
        return node->op->flags & OP_ACCUMULATES;
    double number = 0;
    for (int i = 0; i < node->input_count; i++)
        if (c->target == FR_F16 && value_uniform(node->inputs[i], &number) && number != 0 && fabs(number) < 0x1p-14)
            return true;
    MapFunction function = ATTRS(node, MapAttrs)->function;
    return function == MAP_SQUARE || function == MAP_POW || function == MAP_EXP || function == MAP_EXPM1;
}

typedef enum Choice { AS_SAVED, IN_TARGET, ROUND_RESULT } Choice;

static Choice choose(Rewrite *r, const Node *node) {
    const Conversion *c = r->context;
    bool widening = c->target == FR_F32, computes = node->op->flags & OP_ARITHMETIC;
    if (node->op == &op_paged_attention)
        return is_kept(c, node) ? AS_SAVED : IN_TARGET;
    if (is_kept(c, node) || (!widening && (needs_range(c, node) || has_huge_weights(r, node))))
        return AS_SAVED;
    if (node->op->flags & (OP_PRODUCT | OP_SETS_PRECISION) || (widening && computes))
        return IN_TARGET;
    if (!computes && !(node->op->flags & OP_MOVES_DATA))
        return AS_SAVED;
    const Tensor *table = node->op == &op_gather ? node->inputs[0]->constant : NULL;
    bool any_converted = !widening && table && tensor_count(table) > LARGE_TABLE, any_wide = false;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (input && !computes && input->layout.base->kind == VALUE_SLOT)
            return AS_SAVED;
        any_converted |= was_converted(r, input);
        any_wide |= is_convertible(c, input) && !was_converted(r, input) &&
                    (input->kind != VALUE_CONSTANT || is_huge(r, input));
    }
    return !any_converted ? AS_SAVED : any_wide && node->op == &op_map ? ROUND_RESULT : IN_TARGET;
}

/* A caller's mask may hold the lowest float. */
static bool may_be_mask(const Value *value) {
    return value->layout.base->kind == VALUE_INPUT;
}

static bool mark_huge(Rewrite *r, const Node *node, Choice choice) {
    Conversion *c = r->context;
    bool huge = false;
    for (int i = 0; c->target != FR_F32 && choice != IN_TARGET && !node_is_product(node) && i < node->input_count; i++)
        huge |= node->inputs[i] &&
                (is_huge(r, node->inputs[i]) || (choice == ROUND_RESULT && may_be_mask(node->inputs[i])));
    for (int i = 0; i < node->output_count; i++)
        c->values[node->outputs[i]->id].is_huge = huge;
    return huge;
}

/* That overrides what a language model's file allows. */
static bool asks_for_f32(const Conversion *c) {
    return c->options->precision == PRECISION_F32 || c->options->precision == PRECISION_TF32;
}

/* The scales of quantised blocks are part of the stored weights, and stay as they are. */
static void convert_block_op(Rewrite *r, const Node *node, Value **inputs) {
    const Conversion *c = r->context;
    BlockAttrs attrs = *ATTRS(node, BlockAttrs);
    for (int i = 1; i < node->input_count; i++)
        inputs[i] = as_saved(r, node->inputs[i]);
    inputs[0] = in_target(r, node->inputs[0]);
    if (asks_for_f32(c) && attrs.half_activations)
        attrs.half_activations = attrs.int8_activations = attrs.fp8_activations = false;
    attrs.type = is_convertible(c, node->outputs[0]) ? c->target : attrs.type;
    rewrite_set(r, node->outputs[0], builder_op(r->b, node->op, &attrs, node->input_count, inputs));
}

static bool visit(Rewrite *r, const Node *node, Value *const *given) {
    (void)given;
    if (node->op == &op_cast && type_is_common(value_type(node->outputs[0]))) {
        mark_huge(r, node, AS_SAVED);
        return false;
    }
    const Value *bias = node->op == &op_attention ? node_input(node, ATTENTION_BIAS) : NULL;
    if (bias && may_be_mask(bias))
        ((Conversion *)r->context)->values[bias->id].is_huge = true;
    Choice choice = choose(r, node);
    bool huge = mark_huge(r, node, choice);
    Value **inputs = builder_allocate(r->b, (size_t)node->input_count, sizeof(Value *));
    if (inputs && choice == IN_TARGET && node_reads_blocks(node)) {
        convert_block_op(r, node, inputs);
        return true;
    }
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = choice == IN_TARGET ? in_target(r, node->inputs[i]) : as_saved(r, node->inputs[i]);
    Node copy = *node;
    PagedAttrs paged;
    if (node->op == &op_paged_attention && asks_for_f32(r->context)) {
        paged = *ATTRS(node, PagedAttrs);
        paged.storage = FR_NO_TYPE;
        copy.attrs = &paged;
    }
    if (inputs && rewrite_copy(r, &copy, inputs) && choice == ROUND_RESULT && !huge)
        rewrite_set(r, node->outputs[0], in_target(r, node->outputs[0]));
    return true;
}

static bool is_cache(const Conversion *c, const Slot *slot) {
    const Node *writer = value_made_by(slot->next, &op_paged_attention);
    return writer && !is_kept(c, writer) && slot->current->uses == 1 && !slot->initial;
}

/* All slots are declared here, to keep their order. */
static void declare_slots(Rewrite *r, const Conversion *c) {
    for (const Slot *slot = r->old->slots.at; slot && slot < r->old->slots.at + r->old->slots.count; slot++) {
        Fact fact = slot->current->fact;
        fact.type = is_cache(c, slot) && is_convertible(c, slot->current) ? c->target : fact.type;
        rewrite_set(r, slot->current, builder_slot(r->b, slot->name, &fact, rewrite_get(r, slot->initial)));
    }
}

static void begin(Rewrite *r) {
    Conversion *c = builder_allocate(r->b, 1, sizeof *c);
    if (!c)
        return;
    *c = *(const Conversion *)r->context;
    c->values = builder_allocate(r->b, (size_t)r->old->values.count, sizeof *c->values);
    r->context = c;
    declare_slots(r, c);
}

static void end(Rewrite *r) {
    for (int i = 0; i < r->old->outputs.count; i++)
        rewrite_set(r, r->old->outputs.at[i].value, as_saved(r, r->old->outputs.at[i].value));
    for (int i = 0; i < r->old->slots.count; i++)
        if (!is_cache(r->context, &r->old->slots.at[i]))
            rewrite_set(r, r->old->slots.at[i].next, as_saved(r, r->old->slots.at[i].next));
}

static fr_status convert(Graph **graph, const PortableOptions *options, fr_type target, fr_error *error) {
    Conversion c = {options, target, NULL};
    Pass pass = {.begin = begin, .visit = visit, .end = end, .keep_constants = options->keep_constants};
    bool has_work = (*graph)->depth > 0;
    for (int i = 0; asks_for_f32(&c) && i < (*graph)->nodes.count; i++)
        has_work |= (*graph)->nodes.at[i]->op == &op_paged_attention || node_reads_blocks((*graph)->nodes.at[i]);
    for (int i = 0; i < (*graph)->values.count; i++)
        has_work |= is_convertible(&c, (*graph)->values.at[i]);
    return has_work ? graph_rewrite(graph, &pass, &c, error) : FR_OK;
}

static bool has_node(const Graph *graph, const char *name) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        if (strcmp(node->name, name) == 0)
            return true;
        for (int k = 0; node_subgraph(node, k); k++)
            if (has_node(node_subgraph(node, k), name))
                return true;
    }
    return false;
}

fr_status pass_precision(Graph **graph, const PortableOptions *options, fr_error *error) {
    static const fr_type targets[] = {
        [PRECISION_F32] = FR_F32, [PRECISION_TF32] = FR_F32, [PRECISION_F16] = FR_F16, [PRECISION_BF16] = FR_BF16};
    for (int i = 0; i < options->keep_f32_count; i++)
        if (!has_node(*graph, options->keep_f32[i]))
            return fail(error, FR_INVALID_ARGUMENT,
                        "cannot keep '%s' in f32: no node has that name, or it was merged into another (see the dump)",
                        options->keep_f32[i]);
    return options->precision == PRECISION_AS_SAVED ? FR_OK
                                                    : convert(graph, options, targets[options->precision], error);
}

fr_status pass_widen(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    PortableOptions options = {.keep_constants = capabilities->keep_constants};
    return capabilities->traits.widens_halves ? convert(graph, &options, FR_F32, error) : FR_OK;
}

static void declare_narrow_caches(Rewrite *r) {
    for (const Slot *slot = r->old->slots.at; slot && slot < r->old->slots.at + r->old->slots.count; slot++) {
        const Node *writer = value_made_by(slot->next, &op_paged_attention);
        Fact fact = slot->current->fact;
        bool is_private = writer && slot->current->uses == 1 && !slot->initial;
        if (is_private && ((const Capabilities *)r->context)->fp8_caches)
            fact.type = FR_F8E4M3FN;
        else if (is_private && ATTRS(writer, PagedAttrs)->storage && fact.type == FR_F32)
            fact.type = ATTRS(writer, PagedAttrs)->storage;
        rewrite_set(r, slot->current, builder_slot(r->b, slot->name, &fact, rewrite_get(r, slot->initial)));
    }
}

fr_status pass_narrow_caches(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {
        .begin = declare_narrow_caches, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    bool has_work =
        capabilities->traits.narrows_caches && (*graph)->slots.count && graph_may_have(*graph, &op_paged_attention);
    if (capabilities->fp8_caches && !has_work)
        return fail(error, FR_UNSUPPORTED, "kv_cache=fp8 needs a decoder on a GPU");
    return has_work ? graph_rewrite(graph, &pass, (void *)capabilities, error) : FR_OK;
}
