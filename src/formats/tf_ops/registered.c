/* Lowering a node through an operator that the program has registered. */
#include "formats/custom.h"
#include "formats/tf_ops/call.h"
#include "tensor/boxed.h"

#include <string.h>

/* An attribute does not record its kind, so a whole number counts as an integer. */
static Tensor value_of(TfCall *c, const TfAttr *attr) {
    if (attr->integers.count > 0)
        return tensor_over(FR_I64, 1, (int64_t[]){attr->integers.count}, (void *)attr->integers.at);
    if (attr->reals.count)
        return tensor_over(FR_F32, 1, &attr->reals.count, (void *)attr->reals.at);
    if (attr->real != 0 && attr->real != (double)attr->integer)
        return tensor_over(FR_F64, 0, NULL, (void *)&attr->real);
    if (!attr->text)
        return tensor_over(FR_I64, 0, NULL, (void *)&attr->integer);
    const String **text = TF_ARRAY(c->session, const String *, 1);
    if (text && !(*text = string_new(&c->session->pool, attr->text, strlen(attr->text))))
        builder_fail(c->b, FR_OUT_OF_MEMORY, "out of host memory");
    return tensor_over(FR_STRING, 0, NULL, (void *)text);
}

static void lower_registered(TfCall *c) {
    const CustomOperator *op = custom_find(c->op_name);
    CustomAttribute *attributes = TF_ARRAY(c->session, CustomAttribute, c->attrs.count + 1);
    CustomCall call = {c->b, c->input_count, 0, c->output_count, c->in, attributes, c->out};
    for (const TfAttr *attr = c->attrs.at; attributes && attr < c->attrs.at + c->attrs.count; attr++)
        if (attr->name && *attr->name != '_')
            attributes[call.attribute_count++] = (CustomAttribute){attr->name, value_of(c, attr)};
    if (!builder_failed(c->b))
        op->lower(op, &call);
}

const TfOperator *tf_registered_operator(const char *name) {
    static const TfOperator any = {.name = "", .lower = lower_registered};
    return custom_find(name) ? &any : NULL;
}
