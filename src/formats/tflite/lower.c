/* Walks a subgraph's nodes, and hands each to its lowering as codes or as real values. */
#include "formats/tf_ops/complex.h"
#include "formats/tf_ops/variables.h"
#include "formats/tflite/operators.h"

#include <string.h>

typedef struct Context {
    TfSession session; /* first, so that a call's session leads here */
    const LiteModel *model;
} Context;

static const LiteTensor *tensor_at(const LiteGraph *graph, LiteIndices indices, int index) {
    static const LiteTensor blank = {0};
    return index < indices.count && indices.at[index] >= 0 ? &graph->tensors[indices.at[index]] : &blank;
}

const LiteTensor *lite_input(const TfCall *c, int index) {
    return tensor_at(lite_call(c)->graph, lite_call(c)->node->inputs, index);
}

const LiteTensor *lite_output(const TfCall *c, int index) {
    return tensor_at(lite_call(c)->graph, lite_call(c)->node->outputs, index);
}

/* A tensor that is marked as a variable starts at zero. Its name need not be unique, so its place is added. */
static TfVariable *state_of(TfSession *session, const LiteGraph *graph, const LiteTensor *tensor) {
    Label label = label_printf("%d.%d %s", (int)(graph - ((Context *)session)->model->graphs),
                               (int)(tensor - graph->tensors), tensor->port.name);
    const Label *name = pool_copy(&session->pool, &label, sizeof label);
    TfVariable *variable = name ? tf_variable_named(session, name->chars).variable : NULL;
    if (!variable)
        return builder_fail(session->root, FR_OUT_OF_MEMORY, "out of host memory");
    Shape shape = shape_of_extents(tensor->shape.count, tensor->shape.at);
    double zero = lite_is_quantized(tensor) ? (double)tensor->quantization.zeros[0] : 0;
    if (!variable->initial)
        variable->initial = build_full(session->root, tensor->port.type, &shape, zero);
    return variable;
}

void lite_update_state(const TfCall *c, int input, Value *value) {
    const LiteTensor *tensor = lite_input(c, input);
    if (!tensor->is_variable)
        return;
    Shape shape = shape_of_extents(tensor->shape.count, tensor->shape.at);
    tf_variable_assign(c->session, c->b, state_of(c->session, lite_call(c)->graph, tensor),
                       build_reshape(c->b, lite_stored_as(c, tensor, value), &shape));
}

static Value *from_blocks(Builder *b, const LiteTensor *tensor) {
    const int64_t *shape = tensor->constant.shape;
    BlockAttrs attrs = {.bits = 4, .block_size = 2 * shape[2], .columns = tensor->shape.at[1], .type = FR_F32};
    Value *scales = build_reshape(b, builder_tensor(b, &tensor->block_scales), SHAPE(DIM(shape[0]), DIM(shape[1])));
    return BUILD(b, &op_block_dequantize, &attrs, builder_tensor(b, &tensor->constant), scales);
}

static TfValue value_of(TfSession *session, Builder *b, const LiteGraph *graph, TfValue *values, int index) {
    if (index < 0)
        return (TfValue){0};
    const LiteTensor *tensor = &graph->tensors[index];
    if (values[index].tensor || values[index].variable)
        return values[index];
    if (tensor->is_variable)
        return (TfValue){.tensor = tf_variable_read(b, state_of(session, graph, tensor))};
    if (tensor->block_scales.type)
        values[index].tensor = from_blocks(b, tensor);
    else if (tensor->constant.type && tensor->is_complex)
        values[index] = complex_of_pairs(b, builder_tensor(b, &tensor->constant));
    else if (tensor->constant.type)
        values[index].tensor = builder_tensor(b, &tensor->constant);
    else if (tensor->port.type)
        builder_fail(b, FR_INVALID_MODEL, "the tensor '%s' is used, but nothing defines it", tensor->port.name);
    else
        builder_fail(b, FR_UNSUPPORTED, "the tensor '%s' has an element type that is not supported", tensor->port.name);
    return values[index];
}

/* 32-bit tensors with a scale are biases, which their operators handle. */
static bool holds_codes(const LiteTensor *tensor) {
    return tensor->quantization.count && type_size(tensor->port.type) <= 2;
}

static bool takes_codes(const TfCall *c) {
    LiteOperands operands = lite_call(c)->node->builtin->operands;
    bool shared = operands == LITE_SHARED_CODES && lite_is_quantized(lite_output(c, 0));
    for (int i = 0; shared && i < c->input_count; i++)
        shared = !holds_codes(lite_input(c, i)) || lite_same_quantization(lite_input(c, i), lite_output(c, 0));
    return shared || operands == LITE_CODES;
}

static bool is_requantised(const TfCall *c) {
    return c->input_count == 1 && lite_input(c, 0)->quantization.count && lite_output(c, 0)->quantization.count;
}

static void lower_on_reals(TfCall *c) {
    TfValue *reals = TF_ARRAY(c->session, TfValue, c->input_count);
    for (int i = 0; reals && i < c->input_count; i++)
        reals[i] = holds_codes(lite_input(c, i)) || is_requantised(c)
                       ? (TfValue){.tensor = lite_dequantized(c, lite_input(c, i), c->args[i].tensor)}
                       : c->args[i];
    c->args = reals;
    if (reals)
        tf_invoke(c, lite_call(c)->node->op);
    if (c->output_count && tf_int(c, "activation", 0))
        c->results[0] = (TfValue){.tensor = lite_activated(c->b, c->results[0].tensor, tf_int(c, "activation", 0))};
    for (int i = 0; i < c->output_count; i++)
        if (c->results[i].tensor && (holds_codes(lite_output(c, i)) || (lite_output(c, i)->quantization.count &&
                                                                        type_is_float(type_of(c->results[i].tensor)) &&
                                                                        !type_is_float(lite_output(c, i)->port.type))))
            c->results[i] = (TfValue){.tensor = lite_stored_as(c, lite_output(c, i), c->results[i].tensor)};
}

static void lower_on_codes(TfCall *c) {
    const LiteTensor *result = lite_output(c, 0);
    tf_invoke(c, lite_call(c)->node->op);
    if (c->output_count && tf_int(c, "activation", 0) && lite_is_quantized(result))
        c->results[0] = (TfValue){.tensor = lite_codes(c->b, result, lite_centred(c->b, result, c->results[0].tensor),
                                                       tf_int(c, "activation", 0))};
}

static void try_exactly(TfCall *c) {
    if (!lite_call(c)->node->builtin->on_codes(c))
        c->output_count = 0;
}

static void lower_call(TfCall *c) {
    const LiteNode *node = lite_call(c)->node;
    if (node->builtin->on_codes && lite_is_quantized(lite_output(c, 0))) {
        TfOperator exact = *node->op;
        exact.lower = try_exactly;
        tf_invoke(c, &exact);
    }
    if (!c->output_count && !builder_failed(c->b))
        (takes_codes(c) ? lower_on_codes : lower_on_reals)(c);
}

static Value *saturated(Builder *b, const LiteTensor *tensor, Value *codes) {
    const int count = 1 << tensor->packed_bits, low = tensor->port.type == FR_I8 ? -count / 2 : 0;
    return build_clamp(b, codes, build_like(b, codes, low), build_like(b, codes, low + count - 1));
}

/* The file's type for a result decides it, as it does for CAST and ARG_MAX. */
static void define_results(const TfCall *c, TfValue *values) {
    const LiteNode *node = lite_call(c)->node;
    for (int i = 0; i < node->outputs.count; i++) {
        const LiteTensor *tensor = lite_output(c, i);
        TfValue result = i < c->output_count ? c->results[i] : (TfValue){0};
        if (tensor->is_fed || !tensor->is_needed ||
            !BUILDER_CHECK(c->b, result.tensor || result.variable, "it has no output %d", i))
            continue;
        bool is_plain = result.kind == TF_TENSOR || result.kind == TF_COMPLEX;
        if (is_plain && tensor->port.type && (result.kind == TF_COMPLEX || type_of(result.tensor) != tensor->port.type))
            result = (TfValue){.tensor = build_cast(c->b, result.tensor, tensor->port.type)};
        if (is_plain && tensor->packed_bits && holds_codes(tensor))
            result.tensor = saturated(c->b, tensor, result.tensor);
        if (tensor->is_complex && result.kind == TF_TENSOR)
            result = (TfValue){.kind = TF_COMPLEX,
                               result.tensor,
                               build_broadcast_like(c->b, build_like(c->b, result.tensor, 0), result.tensor)};
        builder_name(c->b, result.tensor, tensor->port.name);
        values[node->outputs.at[i]] = result;
    }
}

static void lower_node(Context *context, Builder *b, const LiteGraph *graph, const LiteNode *node, TfValue *values) {
    TfSession *session = &context->session;
    const char *outer_name = b->name, *name = tensor_at(graph, node->outputs, 0)->port.name;
    b->name = name && *name ? name : node->op_name;
    TfValue *args = TF_ARRAY(session, TfValue, node->inputs.count);
    for (int i = 0; args && i < node->inputs.count; i++)
        args[i] = value_of(session, b, graph, values, node->inputs.at[i]);
    LiteCall call = {{.b = b,
                      .session = session,
                      .op_name = node->op_name,
                      .attrs = node->attrs,
                      .input_count = node->inputs.count,
                      .args = args},
                     context->model,
                     graph,
                     node,
                     args};
    if (args && !builder_failed(b)) {
        lower_call(&call.call);
        define_results(&call.call, values);
    }
    if (builder_failed(b))
        error_context(b->error, "%s '%s'", node->op_name, b->name);
    b->name = outer_name;
}

static void lower_graph(const TfBody *body, Builder *b, const TfValue *args, TfValue *results) {
    Context *context = body->context;
    const LiteGraph *graph = body->code;
    tf_session_count(&context->session, b, (int64_t)graph->node_count + graph->tensor_count / 4);
    TfValue *values = TF_ARRAY(&context->session, TfValue, graph->tensor_count);
    if (!values)
        return;
    for (int i = 0; i < graph->inputs.count; i++)
        values[graph->inputs.at[i]] = args[i];
    for (int i = 0; i < graph->node_count && !builder_failed(b); i++)
        if (graph->nodes[i].op_name)
            lower_node(context, b, graph, &graph->nodes[i], values);
    for (int i = 0; i < graph->outputs.count; i++)
        results[i] = value_of(&context->session, b, graph, values, graph->outputs.at[i]);
}

static TfBody body_of(Context *context, const LiteGraph *graph) {
    return (TfBody){lower_graph, context, graph, graph->inputs.count, graph->outputs.count};
}

TfBody lite_body(const TfCall *c, const char *attribute) {
    static const LiteGraph empty = {0};
    const TfAttr *index = tf_attr(c->attrs, attribute);
    bool named = BUILDER_CHECK(c->b, index->name, "it names no subgraph");
    return body_of((Context *)c->session, named ? &lite_call(c)->model->graphs[index->integer] : &empty);
}

void lite_lower(const Source *source, Builder *b) {
    Context context = {.session.root = b, .model = (const LiteModel *)source};
    context.session.expansion.file_bytes = context.model->buffers.at[0]->size;
    TfBody body = body_of(&context, context.model->entry);
    TfValue *inputs = TF_ARRAY(&context.session, TfValue, source->input_count);
    for (int i = 0; inputs && i < source->input_count; i++)
        inputs[i].tensor = lowering_input(b, i, NULL);
    const TfValue *results = NULL;
    for (bool again = inputs != NULL; again; again = tf_variables_settle(&context.session))
        results = tf_build_call(&context.session, b, &body, source->input_count, inputs);
    for (int i = 0; results && i < source->output_count; i++)
        tf_output(b, source->outputs[i].name, &results[i]);
    tf_session_end(&context.session);
}
