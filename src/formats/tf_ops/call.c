#include "formats/tf_ops/call.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "formats/custom.h"
#include "formats/tf_ops/complex.h"

#include <string.h>

enum { USUAL_OUTPUTS = 8, MOST_OUTPUTS = 1 << 16, NAMED_NODES = 8 };

const TfOperator *tf_find_operator(const char *name) {
    static const TfOperator *const tables[] = {
        tf_elementwise_ops, tf_shape_ops,     tf_layer_ops,     tf_convolution_ops, tf_slicing_ops, tf_reduction_ops,
        tf_indexing_ops,    tf_variable_ops,  tf_list_ops,      tf_block_ops,       tf_image_ops,   tf_matrix_ops,
        tf_segment_ops,     tf_detection_ops, tf_recurrent_ops, tf_signal_ops,      tf_random_ops,  tf_colour_ops,
        tf_complex_ops,     tf_filter_ops,    tf_ragged_ops};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const TfOperator *op = tables[i]; op->name; op++)
            if (strcmp(op->name, name) == 0)
                return op;
    return tf_registered_operator(name);
}

void tf_session_end(TfSession *session) {
    map_free(&session->variables);
    pool_free(&session->pool);
}

bool tf_session_enter(TfSession *session, Builder *b) {
    if (++session->depth > LIMIT_NESTING)
        builder_fail(b, FR_LIMIT_EXCEEDED, "subgraphs and functions are nested more than %d deep", LIMIT_NESTING);
    return tf_session_count(session, b, 1);
}

void tf_session_leave(TfSession *session) {
    session->depth--;
}

bool tf_session_count(TfSession *session, Builder *b, int64_t work) {
    expansion_count(&session->expansion, b, work);
    return !builder_failed(b);
}

void *tf_allocate(TfSession *session, int64_t count, size_t size) {
    return tf_pool_array(&session->pool, count, size, session->root->error);
}

bool tf_reserve_outputs(TfCall *c, int64_t count) {
    if (!BUILDER_CHECK(c->b, count >= 0 && count <= MOST_OUTPUTS, "it cannot have %lld outputs", (long long)count))
        return false;
    c->out = TF_ARRAY(c->session, Value *, count);
    c->results = TF_ARRAY(c->session, TfValue, count);
    c->output_count = c->results ? (int)count : 0;
    return c->results != NULL;
}

static bool has_complex_operand(const TfCall *c) {
    for (int i = 0; i < c->input_count; i++)
        if (c->args[i].kind == TF_COMPLEX)
            return true;
    return false;
}

static bool check_operands(const TfCall *c, const TfOperator *op) {
    for (int i = 0; i < op->required; i++)
        if (!BUILDER_CHECK(c->b, i < c->input_count && (c->args[i].tensor || c->args[i].variable),
                           "input %d is missing", i))
            return false;
    for (int i = 0; i < c->input_count && !(op->flags & TF_ANY_VALUES); i++) {
        TfKind kind = c->args[i].kind;
        if (kind != TF_TENSOR && !(kind == TF_COMPLEX && op->flags & TF_LINEAR))
            builder_fail(c->b, FR_UNSUPPORTED, "input %d is %s, which it does not take", i,
                         kind == TF_COMPLEX ? "complex" : "a list or a variable");
    }
    return !builder_failed(c->b);
}

static void lower_part(TfCall *c, const TfOperator *op, bool imaginary) {
    for (int i = 0; i < c->input_count; i++) {
        const TfValue *arg = &c->args[i];
        c->in[i] = builder_capture(c->b, imaginary && arg->kind == TF_COMPLEX ? arg->second : arg->tensor);
    }
    if (!tf_reserve_outputs(c, USUAL_OUTPUTS))
        return;
    op->lower(c);
    for (int i = 0; i < c->output_count && !builder_failed(c->b); i++)
        c->results[i].tensor = c->out[i] ? c->out[i] : c->results[i].tensor;
}

void tf_invoke(TfCall *c, const TfOperator *op) {
    for (const TfOperator *form = tf_complex_forms; form->name && has_complex_operand(c); form++)
        op = strcmp(form->name, op->name) == 0 ? form : op;
    c->mode = op->mode;
    c->output_count = 0;
    c->in = TF_ARRAY(c->session, Value *, max_i64(c->input_count, TF_CALL_PADDING));
    if (!c->in || !check_operands(c, op))
        return;
    lower_part(c, op, false);
    if (!(op->flags & TF_LINEAR) || !has_complex_operand(c))
        return;
    const TfValue *real = c->results;
    lower_part(c, op, true);
    for (int i = 0; i < c->output_count && !builder_failed(c->b); i++)
        c->results[i] = (TfValue){.kind = TF_COMPLEX, real[i].tensor, .second = c->results[i].tensor};
}

int64_t tf_int(const TfCall *c, const char *name, int64_t fallback) {
    const TfAttr *attr = tf_attr(c->attrs, name);
    return attr->name ? attr->integer : fallback;
}

double tf_real(const TfCall *c, const char *name, double fallback) {
    const TfAttr *attr = tf_attr(c->attrs, name);
    return attr->name ? attr->real : fallback;
}

bool tf_text_is(const TfCall *c, const char *name, const char *text) {
    const TfAttr *attr = tf_attr(c->attrs, name);
    return attr->text && strcmp(attr->text, text) == 0;
}

fr_type tf_type(const TfCall *c, const char *name, fr_type fallback) {
    const TfAttr *attr = tf_attr(c->attrs, name);
    fr_type type = attr->name ? tf_data_type(attr->integer) : fallback;
    if (!type)
        builder_fail(c->b, FR_UNSUPPORTED, "its %s, element type %lld, is not supported", name,
                     (long long)attr->integer);
    return type ? type : FR_F32;
}

int tf_axis(const TfCall *c, const char *name, int64_t fallback, int rank) {
    return build_axis(c->b, tf_int(c, name, fallback), rank);
}

TfIntegers tf_demand_ints(const TfCall *c, Value *value, const char *what) {
    if (value && dim_is(count_of(value), 0))
        return (TfIntegers){0};
    const Tensor *contents = lowering_demand(c->b, value, what);
    if (!contents || !BUILDER_CHECK(c->b, type_is_integer(contents->type) && tensor_count(contents) <= MOST_OUTPUTS,
                                    "%s must be a short list of integers, not %s", what, tensor_label(contents).chars))
        return (TfIntegers){0};
    int64_t *numbers = TF_ARRAY(c->session, int64_t, tensor_count(contents));
    int count = 0;
    for (; numbers && count < tensor_count(contents); count++)
        numbers[count] = tensor_integer(contents, count);
    return (TfIntegers){count, numbers};
}

int64_t tf_demand_int(const TfCall *c, Value *value, const char *what) {
    TfIntegers numbers = tf_demand_ints(c, value, what);
    return BUILDER_CHECK(c->b, numbers.count == 1, "%s must be one number", what) ? numbers.at[0] : 0;
}

double tf_demand_real(const TfCall *c, Value *value, const char *what) {
    const Tensor *contents = lowering_demand(c->b, value, what);
    bool sound = contents && BUILDER_CHECK(c->b, tensor_count(contents) == 1 && type_is_common(contents->type),
                                           "%s must be one number", what);
    return sound ? tensor_real(contents, 0) : 0;
}

int tf_demand_axis(const TfCall *c, Value *value, int rank) {
    return build_axis(c->b, tf_demand_int(c, value, "the axis"), rank);
}

int64_t tf_demand_axis_bits(const TfCall *c, Value *value, int rank) {
    TfIntegers axes = tf_demand_ints(c, value, "the axes");
    int64_t bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= INT64_C(1) << build_axis(c->b, axes.at[i], rank);
    return bits;
}

void tf_read_pairs(const TfCall *c, Value *pairs, Shape *before, Shape *after) {
    int count = 0;
    const Dim *amounts = build_read_dims(c->b, pairs, &count);
    *before = *after = (Shape){0};
    for (int i = 0; i + 1 < count; i += 2) {
        shape_push(c->b, before, amounts[i]);
        shape_push(c->b, after, amounts[i + 1]);
    }
}

void tf_missing_add(TfMissing *missing, const char *op, const char *node) {
    if (map_get_text(&missing->seen, op))
        return;
    text_printf(&missing->list, "%s%.80s", missing->count ? ", " : "", op);
    if (missing->count++ < NAMED_NODES)
        text_printf(&missing->list, " (node '%.60s')", node);
    missing->list.failed |= !map_put_text(&missing->seen, op, missing);
}

fr_status tf_missing_end(TfMissing *missing, const char *advice, fr_error *error) {
    if (error->status == FR_OK && text_status(&missing->list, error) == FR_OK && missing->count)
        error_format(error, FR_UNSUPPORTED, "%d unsupported operator%s: %.600s. %s, or " CUSTOM_ADVICE, missing->count,
                     missing->count > 1 ? "s" : "", text_view(&missing->list), advice);
    map_free(&missing->seen);
    text_free(&missing->list);
    return error->status;
}

void tf_output(Builder *b, const char *name, const TfValue *value) {
    if (value->kind != TF_TENSOR)
        builder_fail(b, FR_UNSUPPORTED, "output '%s' is %s, which cannot be returned", name,
                     value->kind == TF_COMPLEX ? "complex" : "a list or a variable");
    builder_output(b, name, value->tensor);
}
