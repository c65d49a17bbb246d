/* A node that calls one of the program's functions. Its op is not among the named ones, so no file can ask for it. */
#include "api/builder.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

enum { MAX_RESULTS = 8, MAX_OPERANDS = 64 };

typedef struct HostAttrs {
    int64_t function, context; /* addresses */
    Ints types;
    Shape shapes[MAX_RESULTS]; /* -1 for an extent that only the function knows */
} HostAttrs;

static void infer_host(Builder *b, const Node *node) {
    const HostAttrs *attrs = node->attrs;
    for (int i = 0; i < attrs->types.count; i++) {
        Shape shape = attrs->shapes[i];
        for (int axis = 0; axis < shape.rank; axis++)
            shape.at[axis] = dim_is(shape.at[axis], -1) ? builder_fresh(b) : shape.at[axis];
        builder_result(b, (fr_type)attrs->types.at[i], &shape);
    }
}

static fr_status take_result(Evaluation *e, int index, const fr_tensor *given) {
    const HostAttrs *attrs = e->node->attrs;
    const Shape *shape = &attrs->shapes[index];
    if (!given || !device_holds(NULL, &given->core))
        return fail(e->error, FR_INVALID_ARGUMENT, "the function gave no result %d on the host", index);
    const Tensor *result = &given->core;
    bool fits = result->type == attrs->types.at[index] && result->rank == shape->rank;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
        int64_t extent;
        fits = dim_is(shape->at[axis], -1) ||
               (dim_try_evaluate(shape->at[axis], e->symbols, &extent) && extent == result->shape[axis]);
    }
    if (!fits)
        return fail(e->error, FR_INVALID_ARGUMENT, "the function gave %s as result %d, which was declared as %s",
                    tensor_label(result).chars, index, fact_label(&e->node->outputs[index]->fact).chars);
    TRY(e->allocate(e, index, result->shape));
    Tensor kept = *result;
    TRY(type_is_boxed(result->type) ? tensor_copy_to_pool(result, e->objects, true, &kept, e->error) : FR_OK);
    tensor_copy(&e->out[index], &kept);
    return FR_OK;
}

/* The function gets copies, which it may keep or change. */
static fr_status call_function(Evaluation *e, fr_tensor **inputs, fr_tensor **results) {
    const HostAttrs *attrs = e->node->attrs;
    for (int i = 0; i < e->node->input_count; i++) {
        Tensor copy;
        if (!e->in[i].type)
            continue;
        TRY(tensor_clone(&e->in[i], &copy, e->error));
        TRY(api_tensor_adopt(&copy, NULL, &inputs[i], e->error));
    }
    fr_host_function function = (fr_host_function)(uintptr_t)attrs->function;
    fr_error said = {0};
    fr_status status = function((void *)(uintptr_t)attrs->context, e->node->input_count,
                                (const fr_tensor *const *)inputs, attrs->types.count, results, &said);
    if (status != FR_OK)
        return fail(e->error, status, "%.*s", (int)sizeof said.message - 1,
                    *said.message ? said.message : "the function failed");
    for (int i = 0; i < attrs->types.count; i++)
        TRY(take_result(e, i, results[i]));
    return FR_OK;
}

static fr_status evaluate_host(Evaluation *e) {
    fr_tensor *tensors[MAX_OPERANDS + MAX_RESULTS] = {0};
    fr_status status = call_function(e, tensors, tensors + MAX_OPERANDS);
    for (int i = 0; i < COUNT_OF(tensors); i++)
        fr_tensor_free(tensors[i]);
    return status;
}

#define SHAPE_FIELD(index) FIELD(HostAttrs, shapes[index], FIELD_SHAPE)

static const Op op_host = {
    .name = "host_function",
    .flags = OP_DYNAMIC | OP_IMPURE | OP_ANY_STRIDES,
    .max_inputs = MAX_OPERANDS,
    OP_ATTRS(HostAttrs, FIELD(HostAttrs, function, FIELD_INT), FIELD(HostAttrs, context, FIELD_INT),
             FIELD(HostAttrs, types, FIELD_INTS), SHAPE_FIELD(0), SHAPE_FIELD(1), SHAPE_FIELD(2), SHAPE_FIELD(3),
             SHAPE_FIELD(4), SHAPE_FIELD(5), SHAPE_FIELD(6), SHAPE_FIELD(7)),
    .infer = infer_host,
    .evaluate = evaluate_host,
};

fr_value *fr_builder_host(fr_builder *builder, fr_host_function function, void *context, int input_count,
                          fr_value *const *inputs, int result_count, const fr_type *types, const char *const *shapes) {
    if (!BUILDER_REQUIRE(builder, function && types && shapes && result_count > 0 && result_count <= MAX_RESULTS) ||
        !BUILDER_REQUIRE(builder, input_count == 0 || (input_count > 0 && inputs)))
        return NULL;
    HostAttrs attrs = {.function = (int64_t)(uintptr_t)function, .context = (int64_t)(uintptr_t)context};
    for (int i = 0; i < result_count; i++) {
        if (!BUILDER_REQUIRE(builder, shapes[i] && types[i] > FR_NO_TYPE && types[i] <= FR_STRING))
            return NULL;
        attrs.types.at[attrs.types.count++] = types[i];
        attrs.shapes[i] = api_builder_shape(builder, shapes[i]);
    }
    return api_builder_add(builder, &op_host, &attrs, input_count, inputs);
}
