/* Registering operators, and what one may ask of the node that it composes. */
#include "api/builder.h"
#include "tensor/boxed.h"

#include <string.h>

typedef struct Registered {
    CustomOperator base;
    fr_composer compose;
    void *context;
    char name[];
} Registered;

static void lower_registered(const CustomOperator *op, const CustomCall *call) {
    const Registered *registered = (const Registered *)op;
    fr_builder builder = {.core = call->b, .call = call};
    registered->compose(registered->context, &builder, call->input_count, (fr_value *const *)call->inputs);
    BUILDER_CHECK(call->b, builder.output_count, "the registered operator gave no output");
}

fr_status fr_operator_register(const char *name, fr_composer compose, void *context, fr_error *error) {
    ENTER();
    REQUIRE(name && *name && compose);
    Registered *made = memory_zeroed(1, sizeof *made + strlen(name) + 1);
    if (!made)
        return fail_memory(error);
    *made = (Registered){{.name = made->name, .lower = lower_registered}, compose, context};
    memcpy(made->name, name, strlen(name) + 1);
    custom_register(&made->base);
    return FR_OK;
}

const char *fr_builder_attribute_name(const fr_builder *builder, int index) {
    const CustomCall *call = builder ? builder->call : NULL;
    return call && index >= 0 && index < call->attribute_count ? call->attributes[index].name : NULL;
}

fr_tensor *fr_builder_attribute(fr_builder *builder, const char *name) {
    fr_tensor *value = NULL;
    for (int i = 0; !value && fr_builder_attribute_name(builder, i) && BUILDER_REQUIRE(builder, name); i++) {
        Tensor copy;
        fr_error *error = builder->core->error;
        if (strcmp(fr_builder_attribute_name(builder, i), name) == 0 &&
            tensor_clone(&builder->call->attributes[i].value, &copy, error) == FR_OK)
            (void)api_tensor_adopt(&copy, NULL, &value, error);
    }
    return value;
}

void fr_builder_fail(fr_builder *builder, const char *message) {
    if (BUILDER_REQUIRE(builder, message))
        builder_fail(builder->core, FR_UNSUPPORTED, "%s", message);
}

fr_type fr_value_type(const fr_value *value) {
    return value ? value_type((const Value *)value) : FR_NO_TYPE;
}

int fr_value_rank(const fr_value *value) {
    return value ? value_rank((const Value *)value) : -1;
}

const char *fr_builder_extent(fr_builder *builder, const fr_value *value, int axis) {
    if (!BUILDER_REQUIRE(builder, axis >= 0 && axis < fr_value_rank(value)))
        return "0";
    Text text = {0};
    dim_print(value_extent((const Value *)value, axis), &text);
    char *copy = text_status(&text, builder->core->error) ? NULL : builder_allocate(builder->core, text.length + 1, 1);
    if (copy)
        memcpy(copy, text.chars, text.length);
    text_free(&text);
    return copy ? copy : "0";
}
