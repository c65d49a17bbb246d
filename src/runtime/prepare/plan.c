/* Prepare: lowers a model, runs the passes, schedules and compiles it, and keeps the variants that runs call for. */
#include "runtime/prepare/plan.h"

#include "base/arithmetic.h"
#include "base/os/system.h"
#include "ragged/ragged.h"
#include "runtime/prepare/arena.h"
#include "runtime/shapes.h"
#include "tensor/boxed.h"

#include <string.h>

/* Guesses for a symbol that no hint gives: a batch, and anything else. */
enum { LIKELY_LEADING_EXTENT = 1, LIKELY_EXTENT = 64 };

static bool device_supports(const void *context, const Node *node) {
    const Device *device = context;
    return device->backend->supports(device, node);
}

static void hint_from_input(const Plan *plan, const Value *input, const Tensor *given, int64_t *hints) {
    int axis;
    if (given && given->rank == value_rank(input))
        shape_solve(input, given, hints, &axis);
    for (int i = 0; i < plan->options.hint_count; i++) {
        const ShapeHint *hint = &plan->options.hints[i];
        if (hint->rank != value_rank(input) || strcmp(hint->input, plan->source->inputs[input->index].name) != 0)
            continue;
        for (axis = 0; axis < hint->rank; axis++)
            dim_solve(value_extent(input, axis), hint->shape[axis], hints);
    }
}

/* What the inputs and the hints say of `count` symbols. The others are unbound. */
static int64_t *hinted_symbols(const Plan *plan, const Graph *graph, int count, const Tensor *const *inputs) {
    int64_t *hints = NEW_ARRAY(int64_t, count);
    for (int symbol = 0; hints && symbol < count; symbol++)
        hints[symbol] = SYMBOL_UNBOUND;
    for (int i = 0; hints && i < graph->inputs.count; i++)
        hint_from_input(plan, graph->inputs.at[i], inputs ? inputs[graph->inputs.at[i]->index] : NULL, hints);
    return hints;
}

#ifdef FERRULE_HAS_RAGGED
static fr_status pack_tokens(const Plan *plan, const Tensor *const *inputs, const Capabilities *capabilities,
                             Graph **graph, fr_error *error) {
    int64_t *hints = hinted_symbols(plan, *graph, symbols_count((*graph)->symbols), inputs);
    fr_status status =
        hints ? graph_pack_tokens(graph, plan->options.padding, capabilities, hints, error) : fail_memory(error);
    memory_free(hints);
    return status;
}
#endif

static fr_status optimize(const Plan *plan, const Tensor *const *inputs, Ties *ties, Graph **graph, fr_error *error) {
    const Device *device = plan->devices.at[BY_DEVICE];
    const PortableOptions *portable = &plan->options.portable;
    if (device->backend != &reference_backend) {
        Capabilities capabilities = {.supports = device_supports,
                                     .device = device,
                                     .traits = device->traits,
                                     .room = plan->room,
                                     .host_room = system_memory(),
                                     .fp8_caches = plan->options.fp8_caches,
                                     .keep_constants = portable->keep_constants};
#ifdef FERRULE_HAS_RAGGED
        TRY(graph_tie_extents(graph, inputs, portable->keep_constants, ties, error));
        TRY(passes_portable(graph, portable, error));
        TRY(pack_tokens(plan, inputs, &capabilities, graph, error));
#else
        (void)inputs, (void)ties;
        if (plan->options.padding == PADDING_SKIP)
            return fail(error, FR_UNSUPPORTED, "this build cannot skip padding");
        TRY(passes_portable(graph, portable, error));
#endif
        TRY(passes_device(graph, &capabilities, error));
    }
    return legalize(graph, &plan->devices, portable->keep_constants, error);
}

/* Leaves the variant without a program if the model waits for its inputs. */
static fr_status schedule_variant(const Plan *plan, const Tensor *const *inputs, Variant *variant, fr_error *error) {
    Lowering lowering = {.source = plan->source,
                         .inputs = inputs,
                         .pins = variant->pins,
                         .guesses = &variant->guesses,
                         .fixed = plan->options.fixed,
                         .fixed_count = plan->options.fixed_count,
                         .keep_constants = plan->options.portable.keep_constants};
    Graph *graph = NULL;
    TRY(source_lower(&lowering, &graph, error));
    if (!graph)
        return FR_OK;
    fr_status status = optimize(plan, inputs, &variant->ties, &graph, error);
    if (status == FR_OK)
        status = program_schedule(graph, &plan->devices, plan->options.strict_device, &variant->program, error);
    graph_release(graph);
    return status;
}

static void guess(const Graph *graph, int symbol, int64_t likely, int64_t *hints) {
    if (symbol < 0 || hints[symbol] != SYMBOL_UNBOUND)
        return;
    Dim dim = symbols_dim(graph->symbols, symbol);
    hints[symbol] = clamp_i64(likely, dim_lowest(dim), dim_highest(dim));
}

static int64_t *likely_symbols(const Plan *plan, const Program *program, const Tensor *const *inputs) {
    const Graph *graph = program->graph;
    int64_t *hints = hinted_symbols(plan, graph, program->symbol_count, inputs);
    if (!hints)
        return NULL;
    for (int i = 0; i < graph->inputs.count; i++)
        if (value_rank(graph->inputs.at[i]) > 1)
            guess(graph, dim_symbol(value_extent(graph->inputs.at[i], 0)), LIKELY_LEADING_EXTENT, hints);
    for (int symbol = 0; symbol < program->symbol_count; symbol++)
        guess(graph, symbol, LIKELY_EXTENT, hints);
    return hints;
}

/* Charges the budget for the weights of the plan's variants, and of `added` unless that is NULL. */
static fr_status charge_weights(Plan *plan, const Variant *added, fr_error *error) {
    Map seen = {0};
    size_t bytes = 0;
    bool room = !added || charges_count(&added->charges, &seen, &bytes);
    for (int i = 0; room && i < MAX_VARIANTS && plan->variants[i]; i++)
        room = charges_count(&plan->variants[i]->charges, &seen, &bytes);
    map_free(&seen);
    if (!room)
        return fail_memory(error);
    if (bytes > plan->weight_bytes)
        TRY(budget_take(&plan->budget, bytes - plan->weight_bytes, error));
    else
        budget_give_back(&plan->budget, plan->weight_bytes - bytes);
    plan->weight_bytes = bytes;
    return FR_OK;
}

static fr_status compile_variant(Plan *plan, const Tensor *const *inputs, Variant *variant, fr_error *error) {
    Program *program = variant->program;
    int64_t *hints = likely_symbols(plan, program, inputs);
    bool room = hints && weights_begin(&plan->weights, program->graph) &&
                charges_list(program, &plan->weights, &variant->charges);
    fr_status status = room ? charge_weights(plan, variant, error) : fail_memory(error);
    plan->weights.progress = plan->options.portable.progress;
    if (status == FR_OK)
        status = program_compile(program, &plan->devices, hints, &plan->weights, error);
    weights_end(&plan->weights);
    memory_free(hints);
    return status;
}

static Fact item_of(const Tensor *input) {
    Fact item = {0};
    fact_of_tensor(input, &item);
    return item;
}

static fr_status remember_key(const Plan *plan, const Tensor *const *inputs, Variant *variant, fr_error *error) {
    for (int port = 0; inputs && port < plan->source->input_count; port++) {
        if (!inputs[port])
            continue;
        variant->key[port] = tensor_over(inputs[port]->type, inputs[port]->rank, inputs[port]->shape, NULL);
        variant->items[port] = item_of(inputs[port]);
        if (variant->pins[port] == PIN_VALUE)
            TRY(tensor_copy_to_pool(inputs[port], &variant->pool, true, &variant->key[port], error));
    }
    return FR_OK;
}

static fr_status new_variant(const Plan *plan, Needs needs, Variant **variant, fr_error *error) {
    int ports = plan->source->input_count;
    Variant *made = *variant = NEW(Variant);
    if (!made)
        return fail_memory(error);
    atomic_init(&made->references, 1);
    made->guesses = needs.guesses;
    made->pins = POOL_ARRAY(&made->pool, unsigned char, ports);
    made->key = POOL_ARRAY(&made->pool, Tensor, ports);
    made->items = POOL_ARRAY(&made->pool, Fact, ports);
    if (!made->pins || !made->key || !made->items)
        return fail_memory(error);
    memset(made->pins, (int)needs.least_pin, (size_t)ports);
    return FR_OK;
}

static fr_status fill_variant(Plan *plan, const Tensor *const *inputs, Variant *variant, fr_error *error) {
    TRY(schedule_variant(plan, inputs, variant, error));
    if (!variant->program)
        return FR_OK;
    TRY(remember_key(plan, inputs, variant, error));
    return compile_variant(plan, inputs, variant, error);
}

/* Sets `*variant` for the caller to release, after a failure too. */
static fr_status make_variant(Plan *plan, const Tensor *const *inputs, Needs needs, Variant **variant,
                              fr_error *error) {
    TRY(new_variant(plan, needs, variant, error));
    return mapped_files_check(&plan->source->files, fill_variant(plan, inputs, *variant, error), error);
}

void variant_release(Variant *variant) {
    if (!variant || atomic_fetch_sub(&variant->references, 1) != 1)
        return;
    VECTOR_FREE(&variant->charges);
    program_free(variant->program);
    pool_free(&variant->pool);
    memory_free(variant);
}

bool variant_matches(const Plan *plan, const Variant *variant, const Tensor *const *inputs, Needs needs) {
    if ((variant->guesses.answers ^ needs.guesses.answers) & ((UINT64_C(1) << needs.guesses.settled) - 1))
        return false;
    if (variant->ties.count && ties_hold(&variant->ties, inputs) != variant->ties.are_assumed)
        return false;
    for (int port = 0; port < plan->source->input_count; port++) {
        const Tensor *key = &variant->key[port], *input = inputs[port];
        Pin pin = variant->pins[port];
        if (plan->source->inputs[port].optional && !input != (key->type == FR_NO_TYPE))
            return false;
        if (!input || (pin == PIN_NONE && needs.least_pin == PIN_NONE))
            continue;
        if (pin < needs.least_pin || input->type != key->type || !tensor_same_shape(input, key))
            return false;
        Fact item = item_of(input);
        if (item.type != variant->items[port].type || item.shape.rank != variant->items[port].shape.rank)
            return false;
        if (pin == PIN_VALUE && !(device_holds(NULL, input) && tensor_equal(input, key)))
            return false;
    }
    return true;
}

/* Gives back what only the variants that are gone had needed. */
static void forget_weights(Plan *plan) {
    fr_error ignored; /* the charge stays as it is */
    (void)charge_weights(plan, NULL, &ignored);
    weights_sweep(&plan->weights);
}

static fr_status find_variant(Plan *plan, const Tensor *const *inputs, Needs needs, fr_error *error) {
    Variant **variants = plan->variants, *found = NULL;
    int at = 0;
    while (at < MAX_VARIANTS && variants[at] && !variant_matches(plan, variants[at], inputs, needs))
        at++;
    if (at < MAX_VARIANTS && variants[at]) {
        found = variants[at];
    } else if (make_variant(plan, inputs, needs, &found, error)) {
        variant_release(found);
        forget_weights(plan);
        return error->status;
    } else if (at == MAX_VARIANTS) {
        variant_release(variants[--at]);
        variants[at] = found;
        forget_weights(plan);
    }
    memmove((void *)(variants + 1), (void *)variants, (size_t)at * sizeof(Variant *));
    variants[0] = found;
    return FR_OK;
}

fr_status plan_variant(Plan *plan, const Tensor *const *inputs, Needs needs, Variant **variant, fr_error *error) {
    mutex_lock(&plan->lock);
    fr_status status = find_variant(plan, inputs, needs, error);
    *variant = status == FR_OK ? plan->variants[0] : NULL;
    if (*variant)
        atomic_fetch_add(&(*variant)->references, 1);
    mutex_unlock(&plan->lock);
    return status;
}

static bool own_text(Pool *pool, const char **text) {
    return (*text = pool_text(pool, *text, strlen(*text)));
}

static bool own_options(Pool *pool, PlanOptions *options) {
    PortableOptions *portable = &options->portable;
    SymbolValue *fixed = pool_copy(pool, options->fixed, (size_t)options->fixed_count * sizeof *fixed);
    ShapeHint *hints = pool_copy(pool, options->hints, (size_t)options->hint_count * sizeof *hints);
    const char **kept = pool_copy(pool, portable->keep_f32, (size_t)portable->keep_f32_count * sizeof(char *));
    bool sound = fixed && hints && kept;
    for (int i = 0; sound && i < options->fixed_count; i++)
        sound = own_text(pool, &fixed[i].name);
    for (int i = 0; sound && i < options->hint_count; i++)
        sound = own_text(pool, &hints[i].input);
    for (int i = 0; sound && i < portable->keep_f32_count; i++)
        sound = own_text(pool, &kept[i]);
    options->fixed = fixed;
    options->hints = hints;
    portable->keep_f32 = kept;
    return sound;
}

/* Asked once, so that later variants, which share the weights, put them in the same places. */
static int64_t room_on(const Device *device, const PlanOptions *options) {
    int64_t unused = device->backend->free_bytes ? device->backend->free_bytes(device) : -1,
            limit = options->device_memory;
    if (device->backend->on_host || options->strict_device)
        return 0;
    return unused < 0 ? limit : limit ? min_i64(limit, max_i64(unused, 1)) : max_i64(unused, 1);
}

/* Sets `*plan` for the caller to release, after a failure too. */
static fr_status new_plan(Source *source, const PlanOptions *options, Plan **plan, fr_error *error) {
    Plan *made = *plan = NEW(Plan);
    if (!made)
        return fail_memory(error);
    atomic_init(&made->references, 1);
    mutex_init(&made->lock);
    made->source = source_retain(source);
    made->options = *options;
    made->room = room_on(options->device, options);
    made->budget.limit = options->plan_memory_limit;
    made->devices.at[BY_DEVICE] = device_retain(options->device);
    made->devices.at[BY_HOST] = options->device->backend->on_host ? NULL : device_retain(options->host);
    if (!own_options(&made->pool, &made->options))
        return fail_memory(error);
    return device_open(&reference_backend, &(DeviceOptions){0}, &made->devices.at[BY_REFERENCE], error);
}

fr_status plan_prepare(Source *source, const PlanOptions *options, Plan **plan, fr_error *error) {
    Variant *variant = NULL;
    fr_status status = new_plan(source, options, plan, error);
    if (status == FR_OK)
        status = make_variant(*plan, NULL, (Needs){0}, &variant, error);
    if (status == FR_OK)
        (*plan)->options.portable.progress = NULL;
    if (status == FR_OK && variant->program)
        (*plan)->variants[0] = variant;
    else
        variant_release(variant);
    if (status != FR_OK) {
        plan_release(*plan);
        *plan = NULL;
    }
    return status;
}

Plan *plan_retain(Plan *plan) {
    atomic_fetch_add(&plan->references, 1);
    return plan;
}

void plan_release(Plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->references, 1) != 1)
        return;
    for (int i = 0; i < MAX_VARIANTS; i++)
        variant_release(plan->variants[i]);
    weights_free(&plan->weights);
    for (int i = 0; i < EXECUTOR_COUNT; i++)
        device_release(plan->devices.at[i]);
    source_release(plan->source);
    mutex_destroy(&plan->lock);
    pool_free(&plan->pool);
    memory_free(plan);
}

const Source *plan_source(const Plan *plan) {
    return plan->source;
}

Device *plan_device(const Plan *plan) {
    return plan->devices.at[BY_DEVICE];
}

Graph *plan_graph(Plan *plan) {
    mutex_lock(&plan->lock);
    Graph *graph = plan->variants[0] ? graph_retain(plan->variants[0]->program->graph) : NULL;
    mutex_unlock(&plan->lock);
    return graph;
}

/* Shapes that the guessed symbols do not suit are left out of the figures. */
static void measure_arenas(const Plan *plan, const Program *program, Outline *outline) {
    Pool pool = {0};
    fr_error ignored;
    for (int i = 0; i < program->phases.count; i++) {
        ArenaLayout layout;
        if (!arena_lay_out(program, &program->phases.at[i], &plan->devices, outline->symbols, NULL, &pool, &layout,
                           &ignored))
            outline->arena_bytes += (size_t)(layout.bytes[ON_HOST] + layout.bytes[ON_GPU]);
    }
    pool_free(&pool);
}

static bool measure_weights(const Program *program, size_t *bytes) {
    WeightStore weights = {0};
    Charges charges = {0};
    Map seen = {0};
    bool room = charges_list(program, &weights, &charges) && charges_count(&charges, &seen, bytes);
    map_free(&seen);
    VECTOR_FREE(&charges);
    weights_end(&weights);
    return room;
}

static fr_status describe(const Plan *plan, const Program *program, Outline *outline, fr_error *error) {
    outline->graph = graph_retain(program->graph);
    outline->on_host = NEW_ARRAY(bool, program->graph->nodes.count);
    outline->symbols = likely_symbols(plan, program, NULL);
    if (!outline->on_host || !outline->symbols || !measure_weights(program, &outline->weight_bytes))
        return fail_memory(error);
    for (int i = 0; i < program->graph->nodes.count; i++)
        outline->on_host[i] = program->assignments[i].falls_back;
    measure_arenas(plan, program, outline);
    return FR_OK;
}

fr_status plan_outline(Source *source, const PlanOptions *options, Outline *outline, fr_error *error) {
    *outline = (Outline){0};
    Plan *plan = NULL;
    Variant *variant = NULL;
    fr_status status = new_plan(source, options, &plan, error);
    if (status == FR_OK)
        status = new_variant(plan, (Needs){0}, &variant, error);
    if (status == FR_OK)
        status = schedule_variant(plan, NULL, variant, error);
    if (status == FR_OK && variant->program)
        status = describe(plan, variant->program, outline, error);
    if (status != FR_OK)
        outline_free(outline);
    variant_release(variant);
    plan_release(plan);
    return status;
}

void outline_free(Outline *outline) {
    graph_release(outline->graph);
    memory_free(outline->on_host);
    memory_free(outline->symbols);
    *outline = (Outline){0};
}
