#include "calibrate/samples.h"

enum { SLICE = 0, WHOLE = -1 };

static int64_t share_of(const Value *input, const Tensor *all) {
    if (all->rank == value_rank(input) + 1)
        return SLICE;
    if (all->rank != value_rank(input) || all->rank < 2) /* a lone axis is no batch */
        return WHOLE;
    Dim first = value_extent(input, 0);
    return !dim_is_constant(first) ? 1 : first.value > 0 && all->shape[0] % first.value == 0 ? first.value : WHOLE;
}

static int64_t runs_of(const Tensor *all, int64_t each) {
    return each == WHOLE ? 1 : all->shape[0] / (each == SLICE ? 1 : each);
}

/* A vector, such as of lengths, is cut like a batch that has the same extent. */
static void follow_batch(const Samples *samples, const Graph *graph, int input) {
    const Value *own = graph->inputs.at[input];
    for (int i = 0; value_rank(own) == 1 && samples->all[input]->rank == 1 && i < samples->count; i++)
        if (samples->each[i] > 0 && samples->all[i]->shape[0] == samples->all[input]->shape[0] &&
            dim_same(value_extent(graph->inputs.at[i], 0), value_extent(own, 0)))
            samples->each[input] = samples->each[i];
}

fr_status samples_cut(const Source *source, const Graph *graph, const Tensor *const *given, Pool *pool,
                      Samples *samples, fr_error *error) {
    const int count = graph->inputs.count;
    *samples = (Samples){count, 1, POOL_ARRAY(pool, const Tensor *, count), POOL_ARRAY(pool, int64_t, count)};
    if (!samples->all || !samples->each)
        return fail_memory(error);
    for (int i = 0; i < count; i++) {
        const Value *input = graph->inputs.at[i];
        if (!(samples->all[i] = given[input->index]))
            return fail(error, FR_INVALID_INPUT, "there are no samples of input '%s'",
                        source->inputs[input->index].name);
        samples->each[i] = share_of(input, samples->all[i]);
    }
    for (int i = 0; i < count; i++) {
        follow_batch(samples, graph, i);
        const char *name = source->inputs[graph->inputs.at[i]->index].name;
        int64_t runs = runs_of(samples->all[i], samples->each[i]);
        if (runs == 0)
            return fail(error, FR_INVALID_INPUT, "there are no samples of input '%s'", name);
        if (runs > 1 && samples->runs > 1 && runs != samples->runs)
            return fail(error, FR_INVALID_INPUT, "input '%s' has %lld samples, but an earlier one has %lld", name,
                        (long long)runs, (long long)samples->runs);
        samples->runs = runs > 1 ? runs : samples->runs;
    }
    return FR_OK;
}

/* An input with one sample serves every run. */
static fr_status view_of_run(const Tensor *all, int64_t each, int64_t run, Tensor *view, fr_error *error) {
    *view = *all;
    if (each == WHOLE)
        return FR_OK;
    const int64_t length = each == SLICE ? 1 : each;
    TRY(tensor_slice(view, 0, run % runs_of(all, each) * length, length, 1, error));
    return each == SLICE ? tensor_reshape(view, all->rank - 1, all->shape + 1, error) : FR_OK;
}

static fr_status run_each(const Samples *samples, State *state, int output_count, int64_t runs, TakeOutputs *take,
                          void *context, Pool *pool, fr_error *error) {
    Tensor *views = POOL_ARRAY(pool, Tensor, samples->count), *outputs = POOL_ARRAY(pool, Tensor, output_count);
    const Tensor **inputs = POOL_ARRAY(pool, const Tensor *, samples->count);
    if (!views || !outputs || !inputs)
        return fail_memory(error);
    for (int64_t done = 0; done < runs; done++) {
        const int64_t run = done * samples->runs / runs;
        for (int i = 0; i < samples->count; i++) {
            TRY(view_of_run(samples->all[i], samples->each[i], run, &views[i], error));
            inputs[i] = &views[i];
        }
        if (state_run(state, inputs, outputs, 0, error) != FR_OK)
            return error_context(error, "sample %lld", (long long)run);
        take(context, run, outputs);
        for (int i = 0; i < output_count; i++)
            tensor_release(&outputs[i]);
    }
    return FR_OK;
}

fr_status samples_run(const Samples *samples, Graph *graph, const PlanOptions *options, int64_t runs, TakeOutputs *take,
                      void *context, fr_error *error) {
    Source *source = NULL;
    Plan *plan = NULL;
    State *state = NULL;
    Pool pool = {0};
    fr_status status = source_of_graph(graph, &source, error);
    status = status == FR_OK ? plan_prepare(source, options, &plan, error) : status;
    status = status == FR_OK ? state_open(plan, NULL, &state, error) : status;
    if (status == FR_OK)
        status = run_each(samples, state, graph->outputs.count, runs, take, context, &pool, error);
    pool_free(&pool);
    state_close(state);
    plan_release(plan);
    source_release(source);
    return status;
}
