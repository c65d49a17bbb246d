/* Loops along an axis, whose carried values may last from run to run. */
#include "formats/layers/control.h"
#include "formats/layers/indexing.h"
#include "formats/nnef/operations/operations.h"

#include <stdlib.h>
#include <string.h>

/* Up to this many trips are written out, so that a pulse of a stream needs no loop on the host. */
enum { UNROLLED_TRIPS = 8 };

/* With `skip`, the last input says whether the trip counts. */
static void run_step(Builder *b, const Scan *scan, Value *const *inputs, Value **results) {
    scan->step(b, scan->context, inputs, results);
    for (int i = 0; i < scan->carried; i++) {
        const Value *computed = results[i];
        results[i] = build_broadcast_like(b, build_cast(b, results[i], type_of(inputs[i])), inputs[i]);
        if (scan->skip > 0)
            results[i] = build_select(b, inputs[scan->carried + scan->scanned], results[i], inputs[i]);
        for (int k = scan->carried; k < scan->carried + scan->stacked; k++)
            results[k] = results[k] == computed ? results[i] : results[k];
    }
}

static Value *const *unroll(Builder *b, const Scan *scan, int count, Value *const *inputs, int trips) {
    Value **taken = new_values(b, count), **results = new_values(b, scan->carried + scan->stacked);
    Value **rows = new_values(b, scan->stacked * trips);
    for (int trip = 0; trip < trips && !builder_failed(b); trip++) {
        for (int i = 0; i < count; i++)
            taken[i] = i >= scan->carried ? build_index(b, inputs[i], 0, DIM(trip)) : trip ? results[i] : inputs[i];
        run_step(b, scan, taken, results);
        for (int i = 0; i < scan->stacked; i++)
            rows[i * trips + trip] = results[scan->carried + i];
    }
    for (int i = 0; i < scan->stacked && !builder_failed(b); i++)
        results[scan->carried + i] = build_stack(b, 0, trips, rows + (ptrdiff_t)i * trips);
    return results;
}

typedef struct Looping {
    Reader *reader;
    const Scan *scan;
} Looping;

static Value **lower_body(const void *context, Builder *body, Value *const *inputs) {
    const Looping *looping = context;
    Builder *outer = looping->reader->b;
    Value **results = new_values(body, looping->scan->carried + looping->scan->stacked);
    looping->reader->b = body;
    if (results)
        run_step(body, looping->scan, inputs, results);
    looping->reader->b = outer;
    return results;
}

/* The value to start from: the state, which takes the initial value on the first run. */
static Value *resume(const Call *call, Value *initial, Value **state) {
    Builder *b = call->b;
    Shape shape = shape_of(initial);
    const Value *unspread = initial;
    while (value_made_by(unspread, &op_broadcast))
        unspread = unspread->producer->inputs[0];
    bool is_constant = unspread && unspread->is_static;
    *state = nnef_state(call, "", type_of(initial), &shape, is_constant ? (Value *)unspread : NULL);
    if (is_constant)
        return *state;
    Value *started = nnef_state(call, ".started", FR_BOOL, &(Shape){0}, NULL);
    builder_set_slot(b, started, build_integer(b, FR_BOOL, true));
    return build_select(b, started, *state, initial);
}

Value *const *nnef_scan(const Call *call, const Scan *scan) {
    Builder *b = call->b;
    int count = scan->carried + scan->scanned;
    Value **inputs = new_values(b, count), **states = new_values(b, scan->carried);
    if (!BUILDER_CHECK(b, scan->scanned > 0, "nothing is scanned"))
        return NULL;
    bool persistent = scan->persistent && !b->parent; /* a subgraph cannot keep state */
    for (int i = 0; i < count; i++)
        inputs[i] = i < scan->carried && persistent ? resume(call, scan->inputs[i], &states[i]) : scan->inputs[i];
    Dim trips = extent_of(inputs[scan->carried], 0);
    for (int i = scan->carried; i < count; i++)
        builder_require_equal(b, extent_of(inputs[i], 0), trips, "scanned inputs must have one length");
    if (scan->skip > 0)
        inputs[count++] =
            build_with(b, MAP_GREATER_EQUAL,
                       persistent ? nnef_stream_positions(call, trips, trips) : build_positions(b, FR_I64, trips),
                       (double)scan->skip);
    if (builder_failed(b))
        return NULL;
    bool is_short = dim_is_constant(trips) && trips.value > 0 && trips.value <= UNROLLED_TRIPS && !b->parent;
    Body body = {lower_body, &(Looping){call->model->reader, scan}, scan->carried + scan->stacked};
    Value *const *results = is_short ? unroll(b, scan, count, inputs, (int)trips.value)
                                     : build_scan(b, scan->carried, count - scan->carried, inputs, &body);
    for (int i = 0; persistent && !builder_failed(b) && i < scan->carried; i++)
        builder_set_slot(b, states[i], results[i]);
    return builder_failed(b) ? NULL : results;
}

/* tract_core_scan, whose lists hold tuples that start with a parameter or a result of the body. */
typedef struct TractScan {
    Model *model;
    const Fragment *body;
    Item scanned, whole, states, outputs;
} TractScan;

static const char *text_at(Builder *b, Item tuple, int at) {
    return item_text(b, item_part(b, tuple, at));
}

/* tract turns names into identifiers in the fragment, but leaves them as they were in the lists. */
static bool stands_for(const char *identifier, const char *name) {
    identifier += *identifier == '_' && *name != '_' && strlen(identifier) > strlen(name);
    while (*name && (*identifier == *name || *identifier == '_')) {
        bool replaced = *identifier++ != *name++;
        while (replaced && (*name & 0xC0) == 0x80) /* one underscore for a whole character */
            name++;
    }
    return !*name && !*identifier;
}

static const char *identifier_in(Builder *b, const Expr *declared, const char *name) {
    if (expr_member(declared, name))
        return name;
    for (int i = 0; i < declared->count; i++)
        if (stands_for(declared->parts[i]->label, name))
            return declared->parts[i]->label;
    builder_fail(b, FR_INVALID_MODEL, "the body has no parameter or result '%s'", name);
    return "";
}

static void step_fragment(Builder *b, void *context, Value *const *inputs, Value **results) {
    const TractScan *scan = context;
    Scope scope = {.model = scan->model};
    const Item lists[] = {scan->states, scan->scanned, scan->whole};
    for (int k = 0; k < COUNT_OF(lists); k++)
        for (int i = 0; i < lists[k].count; i++)
            scope_set(&scope, identifier_in(b, scan->body->parameters, text_at(b, lists[k].at[i], 0)),
                      k < 2 ? item_of_tensor(*inputs++) : item_part(b, lists[k].at[i], 1));
    fragment_execute(&scope, scan->body);
    for (int i = 0; i < scan->states.count + scan->outputs.count; i++) {
        const char *name = i < scan->states.count ? text_at(b, scan->states.at[i], 2)
                                                  : text_at(b, scan->outputs.at[i - scan->states.count], 0);
        results[i] = item_tensor(b, scope_get(&scope, identifier_in(b, scan->body->results, name)));
    }
    map_free(&scope.names);
}

/* [trips, ...], where each trip has |step| slices of the axis. */
static Value *chunks_of(Builder *b, Item entry) {
    Value *x = item_tensor(b, item_part(b, entry, 1));
    int axis = build_axis(b, item_integer(b, item_part(b, entry, 2)), rank_of(x));
    int64_t step = item_integer(b, item_part(b, entry, 3));
    if (!BUILDER_CHECK(b, step != 0 && step != INT64_MIN, "a scan's step must not be zero"))
        return NULL;
    Dim chunk = DIM(llabs(step));
    x = build_move_axis(b, build_split_axis(b, x, axis, dim_div(extent_of(x, axis), chunk), chunk), axis, 0);
    return step < 0 ? build_reverse(b, x, 0) : x;
}

static Value *output_of(Builder *b, const TractScan *scan, int index, Value *const *results) {
    Item entry = scan->outputs.at[index];
    Value *stack = results[scan->states.count + index];
    const char *kind = text_at(b, entry, 1);
    if (strcmp(kind, "last") == 0) {
        for (int i = 0; i < scan->states.count; i++)
            if (strcmp(text_at(b, scan->states.at[i], 2), text_at(b, entry, 0)) == 0)
                return results[i];
        return build_index(b, stack, 0, dim_sub(extent_of(stack, 0), DIM(1)));
    }
    BUILDER_CHECK(b, strcmp(kind, "full") == 0, "an output is 'full' or 'last', not '%s'", kind);
    int axis = build_axis(b, item_integer(b, item_part(b, entry, 2)), rank_of(stack) - 1);
    if (entry.count > 3 && item_integer(b, item_part(b, entry, 3)) < 0)
        stack = build_reverse(b, stack, 0);
    return build_merge_axes(b, build_move_axis(b, stack, 0, axis), axis, 2);
}

static Item lower_scan(const Call *call) {
    Builder *b = call->b;
    TractScan tract = {call->model,
                       model_fragment(call->model, arg_text(call, "body")),
                       item_list(b, argument(call, "scan")),
                       item_list(b, argument(call, "full")),
                       item_list(b, argument(call, "state")),
                       item_list(b, argument(call, "output"))};
    Scan scan = {tract.states.count, tract.scanned.count, tract.outputs.count, .step = step_fragment,
                 .context = &tract};
    Value **inputs = new_values(b, scan.carried + scan.scanned);
    for (int i = 0; inputs && i < scan.carried + scan.scanned; i++)
        inputs[i] = i < scan.carried ? item_tensor(b, item_part(b, tract.states.at[i], 1))
                                     : chunks_of(b, tract.scanned.at[i - scan.carried]);
    scan.inputs = inputs;
    scan.skip = arg_integer(call, "skip");
    scan.persistent = !arg_integer(call, "reset_every_turn") && !arg_integer(call, "external_state");
    Value *const *results = nnef_scan(call, &scan);
    Value **outputs = new_values(b, scan.stacked);
    if (!results || !outputs)
        return (Item){0};
    for (int i = 0; i < scan.stacked; i++)
        outputs[i] = output_of(b, &tract, i, results);
    return scan.stacked == 1 ? item_of_tensor(outputs[0]) : item_of_tensors(call, ITEM_TUPLE, scan.stacked, outputs);
}

const Primitive nnef_scans[] = {
    OPERATION("tract_core_scan(body, scan, full = [], state = [], output, skip = 0, reset_every_turn = false, "
              "external_state = false)",
              lower_scan),
    {0},
};
