/* ferrule bench */
#include "arrays.h"
#include "commands.h"
#include "generation.h"
#include "json.h"
#include "system.h"

#include <stdlib.h>

enum { WARM_RUNS = 3, FEWEST_RUNS = 3, MOST_RUNS = 100000 };

typedef struct Trial {
    Session *session;
    fr_tensor **inputs, **outputs;
    unsigned flags;
} Trial;

static fr_status run_once(const Trial *trial, double *milliseconds, fr_error *error) {
    const Session *session = trial->session;
    for (int i = 0; i < session->output_count; i++)
        if (fr_tensor_type(trial->outputs[i]) >= FR_STRING) /* only a run can make these */
            tensors_clear(&trial->outputs[i], 1);
    double start = now_ms();
    TRY(fr_state_run(session->state, session->input_count, (const fr_tensor *const *)trial->inputs,
                     session->output_count, trial->outputs, trial->flags, error));
    *milliseconds = trial->flags & FR_RUN_TIMED ? fr_state_figure(session->state, "run_ms") : now_ms() - start;
    return FR_OK;
}

/* A tenth of the time goes to warming up: clocks rise, and a shape that returns is recorded for replay. */
static fr_status median_of_runs(const Trial *trial, double budget_ms, double *median, fr_error *error) {
    double start = now_ms();
    for (int run = 0; run < WARM_RUNS || now_ms() < start + budget_ms / 10; run++)
        TRY(run_once(trial, median, error));
    double *times = allocate(MOST_RUNS, sizeof *times);
    int count = 0;
    fr_status status = FR_OK;
    for (start = now_ms();
         status == FR_OK && (count < FEWEST_RUNS || (count < MOST_RUNS && now_ms() < start + budget_ms));)
        status = run_once(trial, &times[count++], error);
    *median = median_of(times, count);
    free(times);
    return status;
}

static fr_status time_resident(Session *session, double budget_ms, double *median, fr_error *error) {
    Trial trial = {session, tensors_new(session->input_count), tensors_new(session->output_count),
                   FR_RUN_ON_DEVICE | FR_RUN_TIMED};
    fr_status status = FR_OK;
    for (int i = 0; i < session->input_count && status == FR_OK; i++) {
        const fr_tensor *input = session->inputs[i];
        fr_device *device = fr_tensor_data(input) ? fr_plan_device(session->plan) : NULL;
        status = input ? fr_tensor_clone(input, device, &trial.inputs[i], error) : FR_OK;
    }
    if (status == FR_OK)
        status = median_of_runs(&trial, budget_ms, median, error);
    tensors_free(trial.inputs, session->input_count);
    tensors_free(trial.outputs, session->output_count);
    return status;
}

static void print_costs(const json_t *figures) {
    printf("prepare     %.1f ms\n", json_figure(figures, "prepare_ms"));
    printf("kernels     %.0f, and %.0f nodes left to the host\n", json_figure(figures, "kernels"),
           json_figure(figures, "host_nodes"));
    printf("arena       %sB\n", scaled(json_figure(figures, "arena_bytes")).chars);
}

static void print_figures(const Session *session, const json_t *figures) {
    printf("device      %s\n", json_text(figures, "device"));
    for (int i = 0; i < session->input_count; i++) {
        if (!session->inputs[i])
            continue;
        char *shape = shape_text(session->inputs[i], ",");
        fputs("input       ", stdout);
        print_plain(stdout, fr_model_input(session->model, i)->name);
        printf(" [%s]\n", shape);
        free(shape);
    }
    printf("run         %.4f ms, with inputs and outputs on the device\n", json_figure(figures, "median_ms"));
    printf("round trip  %.4f ms, from host arrays to host arrays\n", json_figure(figures, "host_ms"));
    print_costs(figures);
}

static json_int_t state_count(const Session *session, const char *name) {
    return (json_int_t)fr_state_figure(session->state, name);
}

/* A run is then one generated token. */
static fr_status bench_generation(Session *session, double budget_ms, fr_error *error) {
    TRY(session_prepare(session, error));
    json_t *figures = json_pack("{ss sf}", "device", fr_device_name(fr_plan_device(session->plan)), "prepare_ms",
                                session->prepare_ms);
    fr_status status = time_generation(session, budget_ms, figures, error);
    if (status == FR_OK && session->arguments.json) {
        json_print(figures);
    } else if (status == FR_OK && session->arguments.requests > 0) {
        printf("device      %s\n", json_text(figures, "device"));
        printf("output      %.1f tokens/s, with the prompts' time, %.0f requests at a time\n",
               json_figure(figures, "output_tokens_per_s"), json_figure(figures, "batch"));
    } else if (status == FR_OK) {
        printf("device      %s\n", json_text(figures, "device"));
        printf("prompt      %.1f tokens/s\n", json_figure(figures, "prompt_tokens_per_s"));
        printf("generate    %.1f tokens/s\n", json_figure(figures, "generate_tokens_per_s"));
        print_costs(figures);
    }
    json_decref(figures);
    return status;
}

fr_status command_bench(Session *session, fr_error *error) {
    double budget_ms = 1e3 * (session->arguments.seconds > 0 ? session->arguments.seconds : 1), median_ms, host_ms;
    TRY(session_load(session, error));
    if (times_generation(&session->arguments))
        return bench_generation(session, budget_ms, error);
    TRY(session_invent_inputs(session, error));
    TRY(session_prepare(session, error));
    TRY(median_of_runs(&(Trial){session, session->inputs, session->outputs, 0}, budget_ms / 3, &host_ms, error));
    TRY(time_resident(session, budget_ms * 2 / 3, &median_ms, error));
    json_t *figures = json_pack("{ss sf sf sf sI sI sI}", "device", fr_device_name(fr_plan_device(session->plan)),
                                "median_ms", median_ms, "host_ms", host_ms, "prepare_ms", session->prepare_ms,
                                "kernels", state_count(session, "kernels"), "host_nodes",
                                state_count(session, "host_nodes"), "arena_bytes", state_count(session, "arena_bytes"));
    if (session->arguments.json)
        json_print(figures);
    else
        print_figures(session, figures);
    json_decref(figures);
    return FR_OK;
}
