/* Rounds a float model's matrices to Q4_0: blocks of 32 weights along the depth, each an f16 scale and 4-bit codes. */
#include "base/arithmetic.h"
#include "passes/match/match.h"
#include "passes/stages.h"

#include <math.h>

enum { BLOCK = 32, ZERO = 8, BAND = 32, LEAST_TABLE_RATIO = 4 };

/* A table that is also the last product's matrix is rounded once. */
typedef struct Matrix {
    const void *data;
    int64_t shape[2], strides[2];
} Matrix;

typedef struct Quantizing {
    const PortableOptions *options;
    Map done; /* a Matrix to its codes and scales */
} Quantizing;

/* The weight of the greatest magnitude becomes -8, so that the codes' longer side is the one in use. */
static float round_block(const float *weights, uint8_t *codes) {
    float extreme = 0;
    for (int i = 0; i < BLOCK; i++)
        extreme = fabsf(weights[i]) > fabsf(extreme) || isnan(weights[i]) ? weights[i] : extreme;
    float scale = extreme / -ZERO, inverse = scale != 0 ? 1 / scale : 0;
    uint8_t rounded[BLOCK];
    for (int i = 0; i < BLOCK; i++) {
        float level = weights[i] * inverse + (ZERO + 0.5F);
        rounded[i] = (uint8_t)(level < 15 ? level > 0 ? level : 0 : 15);
    }
    for (int i = 0; i < BLOCK / 2; i++)
        codes[i] = (uint8_t)(rounded[i] | rounded[i + BLOCK / 2] << 4);
    return scale;
}

/* A band of rows at a time, so that a transposed matrix is read through the cache. */
static fr_status round_matrix(const Tensor *matrix, const Tensor *codes, const Tensor *scales, fr_error *error) {
    for (int64_t first = 0; first < matrix->shape[0]; first += BAND) {
        Tensor band = *matrix, dense = {0}, wide = {0};
        TRY(tensor_slice(&band, 0, first, min_i64(BAND, matrix->shape[0] - first), 1, error));
        TRY(tensor_densify(&band, &dense, error));
        fr_status status = tensor_cast(&dense, FR_F32, &wide, error);
        for (int64_t i = 0, at = first * scales->shape[1]; status == FR_OK && i < tensor_count(&wide) / BLOCK;
             i++, at++) {
            float scale = round_block((float *)wide.data + i * BLOCK, (uint8_t *)codes->data + at * (BLOCK / 2));
            if (!(fabsf(scale) <= type_highest(FR_F16)))
                status = fail(error, FR_UNSUPPORTED, "Q4_0 cannot hold a weight of %g", (double)scale * -ZERO);
            scalar_store(FR_F16, (uint16_t *)scales->data + at, (Scalar){.real = scale});
        }
        tensor_release(&dense);
        tensor_release(&wide);
        TRY(status);
    }
    return FR_OK;
}

/* The codes and the scales of a constant [N, K]. */
static Value *const *quantized(Builder *b, Quantizing *q, const Tensor *matrix) {
    Matrix key = {matrix->data, {matrix->shape[0], matrix->shape[1]}, {matrix->strides[0], matrix->strides[1]}};
    Value **operands = b->parent ? NULL : map_get(&q->done, &key, sizeof key);
    if (operands || !(operands = builder_allocate(b, 2, sizeof(Value *))))
        return operands;
    int64_t shape[] = {matrix->shape[0], matrix->shape[1] / BLOCK, BLOCK / 2};
    Tensor codes = {0}, scales = {0};
    if (!tensor_allocate(FR_U8, 3, shape, &codes, b->error) && !tensor_allocate(FR_F16, 2, shape, &scales, b->error) &&
        !round_matrix(matrix, &codes, &scales, b->error)) {
        operands[0] = builder_tensor(b, &codes);
        operands[1] = builder_tensor(b, &scales);
    }
    tensor_release(&codes);
    tensor_release(&scales);
    if (!b->parent && !map_put(&q->done, &key, sizeof key, operands))
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    return builder_failed(b) ? NULL : operands;
}

static bool is_matrix(const Value *value, int depth_axis) {
    fr_type type = value_type(value);
    return value->kind == VALUE_CONSTANT && value_rank(value) == 2 &&
           (type == FR_F32 || type == FR_F16 || type == FR_BF16) && tensor_count(value->constant) > 0 &&
           value->constant->shape[depth_axis] % BLOCK == 0;
}

static bool multiplies_matrix(const Node *node) {
    return node->op == &op_matmul && node->input_count == 2 && is_matrix(node->inputs[1], 0);
}

/* A table of tokens is long, and as wide as the first layer. Tables of positions and angles stay exact. */
static bool gathers_tokens(const Graph *graph, const Node *node) {
    if (node->op != &op_gather || ATTRS(node, AxisAttrs)->axis != 0 || !is_matrix(node->inputs[0], 1))
        return false;
    const int64_t *shape = node->inputs[0]->constant->shape;
    for (int i = node->id; i < graph->nodes.count; i++)
        if (multiplies_matrix(graph->nodes.at[i]))
            return graph->nodes.at[i]->inputs[1]->constant->shape[0] == shape[1] &&
                   shape[0] >= LEAST_TABLE_RATIO * shape[1];
    return false;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Quantizing *q = r->context;
    bool multiplies = multiplies_matrix(node);
    if (!multiplies && !gathers_tokens(r->old, node))
        return false;
    Tensor matrix = *node->inputs[multiplies]->constant;
    if (multiplies && tensor_permute(&matrix, (int[]){1, 0}, r->b->error) != FR_OK)
        return true;
    Value *const *operands = quantized(r->b, q, &matrix);
    BlockAttrs attrs = {.bits = 4,
                        .block_size = BLOCK,
                        .columns = matrix.shape[1],
                        .split_nibbles = true,
                        .int8_activations = multiplies && q->options->quantization == QUANTIZE_Q4_0_INT8,
                        .type = matrix.type};
    if (operands)
        rewrite_set(r, node->outputs[0],
                    BUILD(r->b, multiplies ? &op_block_matmul : &op_block_gather, &attrs, inputs[!multiplies],
                          operands[0], operands[1]));
    else
        error_context(r->b->error, "%s", node_label(node).chars);
    return true;
}

fr_status pass_quantize_weights(Graph **graph, const PortableOptions *options, fr_error *error) {
    if (options->quantization == QUANTIZE_NONE)
        return FR_OK;
    Quantizing q = {.options = options};
    fr_status status =
        graph_rewrite(graph, &(Pass){.visit = visit, .keep_constants = options->keep_constants}, &q, error);
    map_free(&q.done);
    return status;
}
