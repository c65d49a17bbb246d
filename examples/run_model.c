/* Loads a model, runs it on inputs of ones, and prints its outputs.
 *
 *     run_model MODEL [OPTION...]        run_model model.onnx device=cpu threads=2 */
#include <ferrule.h>

#include <stdio.h>
#include <stdlib.h>

/* Every extent that varies is 1 here. */
static fr_status make_ones(const fr_port *port, fr_tensor **input, fr_error *error) {
    int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK] = {0};
    for (int axis = 0; axis < port->rank; axis++)
        shape[axis] = port->shape[axis] < 0 ? 1 : port->shape[axis];
    float one = 1;
    fr_tensor *ones;
    fr_status status = fr_tensor_wrap(NULL, &one, FR_F32, port->rank, shape, strides, NULL, NULL, &ones, error);
    if (status == FR_OK)
        status = fr_tensor_convert(ones, port->type, input, error);
    fr_tensor_free(ones);
    return status;
}

static fr_status print_output(const fr_port *port, const fr_tensor *output, fr_error *error) {
    char *text;
    fr_status status = fr_tensor_print(output, &text, error);
    if (status == FR_OK)
        printf("%s: %s\n", port->name, text);
    fr_text_free(text);
    return status;
}

static fr_status run(const fr_model *model, fr_state *state, fr_error *error) {
    int input_count = fr_model_input_count(model), output_count = fr_model_output_count(model);
    fr_tensor **inputs = calloc((size_t)input_count + output_count, sizeof(fr_tensor *));
    if (!inputs)
        return (*error = (fr_error){FR_OUT_OF_MEMORY, "out of memory"}).status;
    fr_tensor **outputs = inputs + input_count; /* all NULL, so the run allocates them */

    fr_status status = FR_OK;
    for (int i = 0; i < input_count && status == FR_OK; i++)
        if (!fr_model_input(model, i)->optional)
            status = make_ones(fr_model_input(model, i), &inputs[i], error);
    if (status == FR_OK)
        status = fr_state_run(state, input_count, (const fr_tensor *const *)inputs, output_count, outputs, 0, error);
    for (int i = 0; i < output_count && status == FR_OK; i++)
        status = print_output(fr_model_output(model, i), outputs[i], error);

    for (int i = 0; i < input_count + output_count; i++)
        fr_tensor_free(inputs[i]);
    free(inputs);
    return status;
}

int main(int count, char **words) {
    if (count < 2) {
        fputs("usage: run_model MODEL [OPTION...]\n", stderr);
        return EXIT_FAILURE;
    }
    fr_error error;
    fr_model *model = NULL;
    fr_plan *plan = NULL;
    fr_state *state = NULL;
    int failed = fr_model_load(words[1], NULL, &model, &error) ||
                 fr_plan_new(model, (const char *const *)words + 2, &plan, &error) ||
                 fr_state_new(plan, NULL, &state, &error) || run(model, state, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    fr_state_free(state);
    fr_plan_free(plan);
    fr_model_free(model);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
