#include "fuzz/exercise.h"

#include "base/error.h"

#include <signal.h>
#include <string.h>
#include <sys/time.h>

enum { MOST_ELEMENTS = 1 << 13, MOST_RUN_MICROSECONDS = 200000 };

fr_status exercise_tensor(const fr_tensor *tensor, fr_error *error) {
    char *text;
    TRY(fr_tensor_print(tensor, &text, error));
    fr_text_free(text);
    return FR_OK;
}

static fr_status make_up_numbers(fr_type type, int rank, const int64_t *shape, fr_tensor **input, fr_error *error) {
    static uint8_t numbers[MOST_ELEMENTS];
    fr_tensor *bytes;
    TRY(fr_tensor_wrap(NULL, numbers, FR_U8, rank, shape, NULL, NULL, NULL, &bytes, error));
    for (int64_t i = 0; i < fr_tensor_count(bytes); i++)
        numbers[i] = (uint8_t)((i + 1) % (type == FR_BOOL ? 2 : 3));
    fr_status status = fr_tensor_convert(bytes, type, input, error);
    fr_tensor_free(bytes);
    return status;
}

static fr_status make_up(const fr_port *port, int64_t extent, fr_tensor **input, fr_error *error) {
    static const char *strings[MOST_ELEMENTS];
    int rank = port->rank < 0 ? 2 : port->rank;
    int64_t shape[FR_MAX_RANK], count = 1;
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = port->rank < 0 || port->shape[axis] < 0 ? extent : port->shape[axis];
        if (__builtin_mul_overflow(count, shape[axis], &count) || count > MOST_ELEMENTS)
            return fail(error, FR_INVALID_INPUT, "input '%s' is too large to make up", port->name);
    }
    if (port->type > FR_STRING)
        return fr_tensor_new_container(port->type, 0, NULL, input, error);
    if (port->type != FR_STRING)
        return make_up_numbers(port->type ? port->type : FR_F32, rank, shape, input, error);
    for (int64_t i = 0; i < count; i++)
        strings[i] = &"a b,12"[i % 7];
    return fr_tensor_new_strings(rank, shape, strings, NULL, input, error);
}

fr_status inputs_make_up(const fr_model *model, int64_t extent, fr_tensor **inputs, fr_error *error) {
    if (fr_model_input_count(model) > MOST_PORTS || fr_model_output_count(model) > MOST_PORTS)
        return fail(error, FR_INVALID_INPUT, "there are too many ports to make up");
    for (int i = 0; i < fr_model_input_count(model); i++)
        TRY(make_up(fr_model_input(model, i), extent, &inputs[i], error));
    return FR_OK;
}

void ports_free(fr_tensor **tensors) {
    for (int i = 0; i < MOST_PORTS; i++) {
        fr_tensor_free(tensors[i]);
        tensors[i] = NULL;
    }
}

static fr_state *volatile running;

static void cancel(int signal_number) {
    (void)signal_number;
    fr_state_cancel(running);
}

/* A valid model may loop for hours, so a run is cancelled as a server would cancel it. */
static void watch(fr_state *state) {
    running = state;
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = state ? MOST_RUN_MICROSECONDS : 0}, NULL);
}

static fr_status run(const fr_model *model, fr_state *state, int64_t extent, fr_error *error) {
    fr_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    fr_status status = inputs_make_up(model, extent, inputs, error);
    watch(state);
    if (status == FR_OK)
        status = fr_state_run(state, fr_model_input_count(model), (const fr_tensor *const *)inputs,
                              fr_model_output_count(model), outputs, 0, error);
    watch(NULL);
    for (int i = 0; status == FR_OK && i < fr_model_output_count(model); i++)
        status = exercise_tensor(outputs[i], error);
    ports_free(inputs);
    ports_free(outputs);
    return status;
}

static fr_status prepare(const fr_model *model, const char *device, fr_plan **plan, fr_error *error) {
    return fr_plan_new(model, (const char *[]){device, "threads=1", "memory_limit=4000000", NULL}, plan, error);
}

bool is_decoder(const fr_model *model) {
    const fr_port *last = fr_model_input(model, fr_model_input_count(model) - 1);
    return last && last->name && strcmp(last->name, "picks") == 0;
}

fr_status exercise_generator(const fr_plan *plan, int32_t *token, fr_error *error) {
    fr_generator *generator;
    TRY(fr_generator_new(plan, NULL, &generator, error));
    fr_status status = fr_generator_append(generator, 0, 3, (int32_t[]){1, 0, 1}, error);
    if (status == FR_OK &&
        !(status = fr_generator_generate(generator, (const char *[]){"max_tokens=2", NULL}, NULL, NULL, error)))
        *token = fr_generator_tokens(generator, 0, NULL)[4];
    fr_generator_free(generator);
    return status;
}

static fr_status prepare_and_run(const fr_model *model, const char *device, fr_error *error) {
    fr_plan *plan;
    fr_state *state = NULL;
    TRY(prepare(model, device, &plan, error));
    fr_status status =
        is_decoder(model) ? exercise_generator(plan, &(int32_t){0}, error) : fr_state_new(plan, NULL, &state, error);
    for (int64_t extent = 2; state && status == FR_OK && extent <= 3; extent++)
        status = run(fr_plan_model(plan), state, extent, error);
    fr_state_free(state);
    fr_plan_free(plan);
    return status;
}

fr_status exercise_model(const fr_model *model, fr_error *error) {
    TRY(prepare_and_run(model, "device=cpu", error));
    return prepare_and_run(model, "device=reference", error);
}

fr_status exercise_saved_state(const fr_model *model, const char *path, fr_error *error) {
    fr_model *decoder;
    fr_plan *plan;
    fr_generator *generator = NULL;
    TRY(fr_model_decoder(model, (const char *[]){"context=16", NULL}, &decoder, error));
    bool generated = !prepare(decoder, "device=cpu", &plan, error) &&
                     !fr_generator_new(plan, NULL, &generator, error) &&
                     !fr_generator_restore(generator, path, error) &&
                     !fr_generator_generate(generator, (const char *[]){"max_tokens=2", NULL}, NULL, NULL, error);
    fr_generator_free(generator);
    fr_plan_free(plan);
    fr_model_free(decoder);
    return generated ? FR_OK : error->status;
}
