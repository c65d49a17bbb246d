/* Builds a model without a file, and runs it on tensors that stay on the device: y = sum(relu(x - 1)) along each row.
 *
 *     build_model [device=NAME] */
#include <ferrule.h>

#include <stdio.h>
#include <stdlib.h>

static fr_status build(fr_model **model, fr_error *error) {
    float one = 1;
    fr_tensor *constant;
    if (fr_tensor_wrap(NULL, &one, FR_F32, 0, NULL, NULL, NULL, NULL, &constant, error))
        return error->status;

    /* A failure sticks, and fr_builder_finish reports it. */
    fr_builder *b = fr_builder_new();
    fr_value *operands[] = {fr_builder_input(b, "x", FR_F32, "[rows,columns]"), fr_builder_constant(b, constant)};
    fr_value *shifted = fr_builder_op(b, "sub", NULL, 2, operands);
    fr_value *positive = fr_builder_op(b, "relu", NULL, 1, &shifted);
    const char *attributes[] = {"function=sum", "axes=[1]", NULL};
    fr_builder_output(b, "y", fr_builder_op(b, "reduce", attributes, 1, &positive));
    fr_tensor_free(constant);
    return fr_builder_finish(b, model, error);
}

static fr_status run(const fr_plan *plan, fr_state *state, fr_error *error) {
    float values[3][2] = {{1, 4}, {2, 5}, {3, 6}};
    fr_tensor *host = NULL, *uploaded = NULL, *x = NULL, *y = NULL;
    char *text = NULL;
    int failed = fr_tensor_wrap(NULL, values, FR_F32, 2, (int64_t[]){3, 2}, NULL, NULL, NULL, &host, error) ||
                 fr_tensor_clone(host, fr_plan_device(plan), &uploaded, error) ||
                 fr_tensor_permute(uploaded, (int[]){1, 0}, &x, error) || /* a view: nothing moves */
                 fr_state_run(state, 1, (const fr_tensor *[]){x}, 1, &y, FR_RUN_ON_DEVICE, error) ||
                 fr_tensor_print(y, &text, error);
    if (!failed)
        puts(text);
    fr_text_free(text);
    fr_tensor_free(y);
    fr_tensor_free(x);
    fr_tensor_free(uploaded);
    fr_tensor_free(host);
    return failed ? error->status : FR_OK;
}

int main(int count, char **words) {
    const char *options[] = {count > 1 ? words[1] : NULL, NULL};
    fr_error error;
    fr_model *model = NULL;
    fr_plan *plan = NULL;
    fr_state *state = NULL;
    int failed = build(&model, &error) || fr_plan_new(model, options, &plan, &error) ||
                 fr_state_new(plan, NULL, &state, &error) || run(plan, state, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    fr_state_free(state);
    fr_plan_free(plan);
    fr_model_free(model);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
