/* Runs one node on host tensors while a graph is being built. */
#include "base/limits.h"
#include "graph/builder_state.h"
#include "tensor/boxed.h"

#include <inttypes.h>

/* What is asked for by name may grow more than what a pass folds by choice. */
#define MAX_GROWTH (16 * LIMIT_FOLDED_BYTES)

static int64_t stored_bytes(const Tensor *tensor) {
    int64_t first, end;
    return tensor->type && tensor_span(tensor, &first, &end) ? end - first : 0;
}

static fr_status check_growth(const Tensor *result, int64_t operand_bytes, fr_error *error) {
    size_t bytes;
    TRY(tensor_measure(result->type, result->rank, result->shape, &bytes, error));
    if ((int64_t)bytes - operand_bytes > MAX_GROWTH)
        return fail(error, FR_LIMIT_EXCEEDED,
                    "the constant %s is needed at load, but takes over %" PRId64 " bytes more than its operands",
                    tensor_label(result).chars, MAX_GROWTH);
    return FR_OK;
}

fr_status densify_within_limit(const Tensor *from, Tensor *dense, fr_error *error) {
    TRY(check_growth(from, stored_bytes(from), error));
    return tensor_densify(from, dense, error);
}

bool node_view_of(const Node *node, const Tensor *in, Tensor *view) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    Layout layout = {.base = node->inputs[0]};
    for (int axis = 0; axis < in->rank; axis++)
        layout.strides[axis] = DIM(in->strides[axis]);
    if (!node->op->view(node, &layout) || !dim_is_constant(layout.offset))
        return false;
    *view = (Tensor){.type = in->type, .rank = shape->rank, .buffer = in->buffer};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (!dim_is_constant(layout.strides[axis]))
            return false;
        view->shape[axis] = shape->at[axis].value;
        view->strides[axis] = layout.strides[axis].value;
    }
    int64_t shift = tensor_count(view) ? layout.offset.value * (int64_t)type_size(in->type) : 0;
    view->offset = in->offset + shift;
    view->data = (char *)in->data + shift;
    return true;
}

static fr_status evaluate_view(const Node *node, const Tensor *in, Tensor *out, fr_error *error) {
    Tensor dense = {0}, view;
    if (!node_view_of(node, in, &view)) {
        TRY(densify_within_limit(in, &dense, error));
        if (!node_view_of(node, &dense, &view)) {
            tensor_release(&dense);
            return fail(error, FR_UNSUPPORTED, "strides cannot express this view");
        }
    }
    *out = tensor_retain(&view);
    tensor_release(&dense);
    return FR_OK;
}

typedef struct Run {
    fr_type type;
    int64_t operand_bytes;
} Run;

static fr_status allocate_result(Evaluation *evaluation, int index, const int64_t *shape) {
    const Run *run = evaluation->context;
    const Value *value = evaluation->node->outputs[index];
    Tensor result = tensor_over(run->type ? run->type : value_type(value), value_rank(value), shape, NULL);
    TRY(check_growth(&result, run->operand_bytes, evaluation->error));
    tensor_release(&evaluation->out[index]);
    return tensor_allocate(result.type, result.rank, shape, &evaluation->out[index], evaluation->error);
}

/* Objects that a result points to belong to its operands or to the evaluation. */
static fr_status make_independent(Tensor *tensor, fr_error *error) {
    Tensor copy;
    TRY(tensor_clone(tensor, &copy, error));
    tensor_release(tensor);
    *tensor = copy;
    return FR_OK;
}

static fr_status run_loops(Evaluation *evaluation) {
    const Node *node = evaluation->node;
    bool dynamic = node->op->flags & OP_DYNAMIC, has_work = dynamic;
    for (int i = 0; !dynamic && i < node->output_count; i++) {
        int64_t shape[FR_MAX_RANK];
        shape_extents(&node->outputs[i]->fact.shape, shape);
        TRY(allocate_result(evaluation, i, shape));
        has_work |= tensor_count(&evaluation->out[i]) > 0;
    }
    if (has_work)
        TRY(node->op->evaluate(evaluation));
    for (int i = 0; i < node->output_count; i++)
        if (type_is_boxed(evaluation->out[i].type))
            TRY(make_independent(&evaluation->out[i], evaluation->error));
    return FR_OK;
}

static fr_status evaluate_loops(const Node *node, const Tensor *in, fr_type type, Tensor *out, fr_error *error) {
    Tensor *operands = NEW_ARRAY(Tensor, node->input_count);
    if (!operands)
        return fail_memory(error);
    Run run = {.type = type};
    Pool objects = {0};
    fr_status status = FR_OK;
    for (int i = 0; status == FR_OK && i < node->input_count; i++) {
        run.operand_bytes += stored_bytes(&in[i]);
        if (!in[i].type || (node->op->flags & OP_ANY_STRIDES))
            operands[i] = tensor_retain(&in[i]);
        else
            status = densify_within_limit(&in[i], &operands[i], error);
    }
    if (status == FR_OK)
        status = run_loops(&(Evaluation){node, operands, out, NULL, &objects, error, allocate_result, &run});
    for (int i = 0; i < node->input_count; i++)
        tensor_release(&operands[i]);
    memory_free(operands);
    pool_free(&objects);
    return status;
}

/* In a graph of its own, which is then thrown away. */
static fr_status evaluate_expansion(const Node *node, const Tensor *in, Tensor *out, fr_error *error) {
    Builder b;
    builder_begin(&b, NULL, error);
    b.name = node->name;
    Value **inputs = builder_allocate(&b, (size_t)node->input_count, sizeof(Value *));
    Value **results = builder_allocate(&b, (size_t)node->output_count, sizeof(Value *));
    for (int i = 0; results && i < node->input_count; i++)
        inputs[i] = in[i].type ? builder_tensor_like(&b, &in[i], node->inputs[i]->fact.item) : NULL;
    if (!builder_failed(&b))
        node->op->expand(&b, node, inputs, results);
    for (int i = 0; !builder_failed(&b) && i < node->output_count; i++) {
        const Tensor *contents = builder_contents(&b, results[i]);
        if (contents)
            out[i] = tensor_retain(contents);
        else
            builder_fail(&b, FR_UNSUPPORTED, "it cannot be computed at load");
    }
    graph_release(builder_finish(&b));
    return error->status;
}

fr_status node_evaluate(const Node *node, const Tensor *in, fr_type type, Tensor *out, fr_error *error) {
    if (node->op->view)
        return evaluate_view(node, in, out, error);
    return node->op->evaluate ? evaluate_loops(node, in, type, out, error) : evaluate_expansion(node, in, out, error);
}
