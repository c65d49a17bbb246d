/* What stands behind an fr_builder: a model of its own, or a node that a registered operator is composing. */
#pragma once

#include "api/handles.h"
#include "formats/custom.h"

struct fr_builder {
    Builder *core, own;
    fr_error error;         /* of `own` */
    const CustomCall *call; /* NULL if it builds a model */
    Map names;              /* of the inputs and outputs, each behind a letter for its role */
    Value *const *results;  /* of the node added last */
    int result_count, node_count, output_count;
};

#define BUILDER_REQUIRE(builder, condition)                                                                            \
    ((builder) && !builder_failed((builder)->core) &&                                                                  \
     ((condition) || builder_fail((builder)->core, FR_INVALID_ARGUMENT, "%s: invalid argument: expected `%s`",         \
                                  __func__, #condition)))

/* Returns its first result. */
fr_value *api_builder_add(fr_builder *builder, const Op *op, const void *attrs, int input_count,
                          fr_value *const *inputs);

Shape api_builder_shape(fr_builder *builder, const char *text); /* from "[batch,3,2*S]" */
