/* Operators that the program has registered. A loader turns to them for a name that it lacks. */
#pragma once

#include "graph/builder.h"

#include <stdatomic.h>

typedef struct CustomAttribute {
    const char *name;
    Tensor value; /* on the host */
} CustomAttribute;

typedef struct CustomCall {
    Builder *b;
    int input_count, attribute_count, output_room;
    Value *const *inputs; /* NULL where absent */
    const CustomAttribute *attributes;
    Value **outputs;
} CustomCall;

/* Whoever registers one may extend this struct. It lasts as long as the process. */
typedef struct CustomOperator {
    const char *name;
    void (*lower)(const struct CustomOperator *op, const CustomCall *call);
    struct CustomOperator *earlier;
} CustomOperator;

/* Ends the message that lists a model's unknown operators. */
#define CUSTOM_ADVICE "register your own with ferrule.register_operator or fr_operator_register"

void custom_register(CustomOperator *op);
const CustomOperator *custom_find(const char *name); /* the latest of that name, or NULL */
