/* Lets the first FP8 product of an encoder's MLP round its result for the second, which then needs no stage to do that.
 *
 * It cannot wait for a row's largest element. But a normed row has a known length, which bounds each sum, and FP8's
 * exponent has room for a bound that is a thousand times too large. */
#include "ops/block_matrix.h"
#include "ops/decoding.h"
#include "passes/match/epilogue.h"
#include "passes/match/match.h"
#include "passes/stages.h"

#include <math.h>

#define LARGEST_CODE 448
#define ROUNDING_MARGIN 1.07 /* the rows are in FP8 too */

static const ProjectionAttrs *fp8_attrs(const Node *node) {
    const ProjectionAttrs *attrs = node && node->op == &op_projection ? node->attrs : NULL;
    return attrs && attrs->blocks.fp8_activations && !node->inputs[PROJECTION_EXPERTS] ? attrs : NULL;
}

static bool never_grows(const Step *step) {
    static const MapFunction activations[] = {MAP_RELU, MAP_GELU, MAP_GELU_TANH, MAP_SILU, MAP_TANH, MAP_HARD_SWISH};
    for (int i = 0; step->kind == STEP_MAP && i < COUNT_OF(activations); i++)
        if (step->index == (int)activations[i])
            return true;
    return step->kind == STEP_CAST && type_is_float(step->type);
}

/* Whether the epilogue does no more than add a constant `*bias`, which may be NULL, and apply such steps. */
static bool match_epilogue(const Node *node, const Value **bias) {
    const Region *region = node->epilogue;
    const Step *step = region ? &region->steps[region->outputs[0]] : NULL;
    while (step && never_grows(step))
        step = &region->steps[step->args[0]];
    *bias = step ? epilogue_step_bias(node, step) : NULL;
    return !step || step->kind == STEP_ANCHOR || *bias;
}

/* Of a constant that may repeat along any axis but the last; NULL stands for zeros. */
static float vector_element(const Value *vector, int64_t index) {
    const Tensor *tensor = vector ? vector->constant : NULL;
    int64_t offset =
        tensor && tensor->rank && tensor->shape[tensor->rank - 1] > 1 ? index * tensor->strides[tensor->rank - 1] : 0;
    return tensor ? (float)element_real(tensor->type,
                                        (const char *)tensor->data + offset * (int64_t)type_size(tensor->type))
                  : 0;
}

typedef struct Bounding {
    BlockMatrix matrix;
    float numbers[UINT8_MAX + 1]; /* by code */
    float *gains, *shifts;
} Bounding;

/* The normed row's squares sum to its depth at most. */
static double column_bound(const Bounding *b, int64_t column, double bias) {
    BlockRow row = block_matrix_row(&b->matrix, 0, column);
    double squares = 0, shift = 0, scale = 0;
    for (int64_t first = 0; first < b->matrix.depth; first += BLOCK_CHUNK) {
        BlockChunk chunk;
        block_row_read(&row, first, &chunk);
        scale = chunk_scale(&b->matrix.layout, &chunk, 0);
        for (int64_t i = 0; i < BLOCK_CHUNK && first + i < b->matrix.depth; i++) {
            double weight = b->numbers[chunk.codes[i]], gained = weight * b->gains[first + i];
            squares += gained * gained;
            shift += weight * b->shifts[first + i];
        }
    }
    return fabs(scale) * sqrt(squares * (double)b->matrix.depth) + fabs(scale * shift + bias);
}

/* 0 if the projection's result has no such bound. */
static double result_bound(Builder *builder, const Node *node) {
    const ProjectionAttrs *attrs = fp8_attrs(node);
    const Value *bias = NULL;
    if (!attrs || attrs->gates || (attrs->prologue != PROLOGUE_LAYER_NORM && attrs->prologue != PROLOGUE_RMS_NORM) ||
        !(attrs->epsilon >= 0) || !match_epilogue(node, &bias))
        return 0;
    Bounding b = {.matrix = block_matrix_of(node, NULL)};
    b.gains = builder_allocate(builder, 2 * (size_t)b.matrix.depth, sizeof(float));
    if (!b.gains)
        return 0;
    b.shifts = b.gains + b.matrix.depth;
    for (int code = 0; code <= UINT8_MAX; code++)
        b.numbers[code] = code_number(&b.matrix.layout, &(uint8_t){(uint8_t)code}, 0);
    for (int64_t i = 0; i < b.matrix.depth; i++) {
        b.gains[i] = vector_element(node->inputs[PROJECTION_FACTOR], i);
        b.shifts[i] = vector_element(node->inputs[PROJECTION_SHIFT], i);
    }
    double bound = 0;
    for (int64_t column = 0; column < b.matrix.columns; column++)
        bound = fmax(bound, column_bound(&b, column, vector_element(bias, column)));
    return bound;
}

/* The projection that alone reads all of a result, as the same rows; or NULL. */
static const Node *sole_reader(const Value *result) {
    const Node *reader = sole_user(result);
    while (node_is_view(reader))
        reader = sole_user(reader->outputs[0]);
    const Value *x = fp8_attrs(reader) ? reader->inputs[PROJECTION_X] : NULL;
    Dim columns = value_extent(result, -1);
    return x && x->layout.base == result && is_whole_storage(x) && dim_same(value_extent(x, -1), columns) &&
                   dim_known_factor(columns) % 16 == 0 && fp8_attrs(reader)->prologue == PROLOGUE_NONE
               ? reader
               : NULL;
}

static void begin(Rewrite *r) {
    r->context = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(double));
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    double *x_steps = r->context; /* by node id */
    if (!fp8_attrs(node))
        return false;
    ProjectionAttrs attrs = *fp8_attrs(node);
    const Node *reader = sole_reader(node->outputs[0]);
    double step = reader ? result_bound(r->b, node) * ROUNDING_MARGIN / LARGEST_CODE : 0;
    if (step > 0x1p-100 && step < 0x1p100) {
        attrs.result_step = x_steps[reader->id] = step;
        for (const Value *value = reader->inputs[PROJECTION_X]; value;
             value = value == node->outputs[0] ? NULL : value->producer->inputs[0])
            rewrite_forget_name(r, value);
    }
    attrs.x_step = x_steps[node->id];
    rewrite_set(r, node->outputs[0],
                builder_op_with_epilogue(r->b, node->op, &attrs, node->epilogue, node->input_count, inputs));
    return true;
}

/* A decoder's few rows take other kernels. */
fr_status pass_fp8_links(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    bool has_fp8 = false;
    for (int i = 0; i < (*graph)->nodes.count; i++)
        has_fp8 |= fp8_attrs((*graph)->nodes.at[i]) != NULL;
    Pass pass = {
        .begin = begin, .visit = visit, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    return has_fp8 && !(*graph)->slots.count ? graph_rewrite(graph, &pass, NULL, error) : FR_OK;
}
