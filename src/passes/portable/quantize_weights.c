/* Rounds a model's float matrices to a block format. Those that are quantised already stay as they are. */
#include "base/arithmetic.h"
#include "base/os/threads.h"
#include "ops/block_matrix.h"
#include "ops/decoding.h"
#include "passes/match/match.h"
#include "passes/stages.h"
#include "tensor/mapped_files.h"
#include "tensor/rounding.h"

#include <string.h>

enum { SMALLEST_BLOCK = 32, BAND = 16, LEAST_TABLE_RATIO = 4, MOST_STEPS_BACK = 8 };

/* Rounding errors cost the most in these, so q4_k_m gives some of them six bits. A router stays exact. */
typedef enum Role { ROLE_OTHER, ROLE_VALUES, ROLE_DOWN, ROLE_LOGITS, ROLE_ROUTER, ROLE_COUNT } Role;

typedef struct Quantizing {
    const PortableOptions *options;
    Threads *threads;
    Map done; /* a Matrix to its blocks: a table that is also the last product's matrix is rounded once */
} Quantizing;

/* For one graph. */
typedef struct Choices {
    Quantizing *q;
    Role *roles; /* by node id, as is the next */
    bool *is_finer;
    int64_t values, rounded;
} Choices;

typedef struct Matrix {
    const void *data;
    int64_t shape[2], strides[2];
    const BlockFormat *format;
} Matrix;

/* ---- Which matrices ---- */

static bool is_matrix(const Value *value, int depth_axis) {
    fr_type type = value_type(value);
    return value->kind == VALUE_CONSTANT && value_rank(value) == 2 &&
           (type == FR_F32 || type == FR_F16 || type == FR_BF16) && tensor_count(value->constant) > 0 &&
           value->constant->shape[depth_axis] % SMALLEST_BLOCK == 0;
}

static bool has_float_blocks(const Node *node) {
    return node_reads_blocks(node) && block_matrix_can_pack(node) && block_matrix_layout(node).bits > 8 &&
           ATTRS(node, BlockAttrs)->columns % SMALLEST_BLOCK == 0;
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

static bool is_gather(const Node *node) {
    return node->op == &op_gather || node->op == &op_block_gather;
}

/* The first part of a matrix that could be rounded, or NULL. */
static const Tensor *weights_of(const Graph *graph, const Node *node) {
    if (has_float_blocks(node))
        return node->inputs[first_part_input(node)]->constant;
    return multiplies_matrix(node) || gathers_tokens(graph, node) ? node->inputs[!is_gather(node)]->constant : NULL;
}

/* ---- Which format ---- */

/* The product that a value comes from through views, biases and norms; or NULL. */
static const Node *product_behind(const Value *value) {
    for (int step = 0; value && value->producer && step < MOST_STEPS_BACK; step++) {
        const Node *node = value->producer;
        if (node_is_product(node))
            return node;
        value = node->input_count ? node->inputs[node->op == &op_concat ? node->input_count - 1 : 0] : NULL;
    }
    return NULL;
}

static bool follows_activation(const Value *x) {
    const Node *node = x->producer && x->producer->op == &op_map ? x->producer : NULL;
    for (int i = 0; node && i < node->input_count; i++) {
        const Node *before = product_behind(node->inputs[i]);
        if (before && value_rank(node->inputs[i]) &&
            dim_highest(value_extent(before->inputs[0], -1)) < dim_highest(value_extent(x, -1)))
            return true;
    }
    return false;
}

static void find_roles(const Graph *graph, Role *roles) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i], *values = NULL;
        if (node->op == &op_paged_attention || node->op == &op_attention)
            values = product_behind(node->inputs[node->op == &op_attention ? ATTENTION_V : PAGED_NEW_VALUES]);
        if (values)
            roles[values->id] = ROLE_VALUES;
        const Node *router = node->op == &op_routed_matmul ? product_behind(node->inputs[ROUTED_EXPERTS]) : NULL;
        if (router)
            roles[router->id] = ROLE_ROUTER;
        if (node_is_product(node) && (follows_activation(node->inputs[0]) ||
                                      (node->op == &op_routed_matmul && !dim_is(value_extent(node->inputs[0], 1), 1))))
            roles[i] = ROLE_DOWN;
    }
    const Node *last = graph->outputs.count ? product_behind(graph->outputs.at[0].value) : NULL;
    if (last)
        roles[last->id] = ROLE_LOGITS;
    for (int i = 0; last && weights_of(graph, last) && i < graph->nodes.count; i++) {
        const Tensor *table = is_gather(graph->nodes.at[i]) ? weights_of(graph, graph->nodes.at[i]) : NULL;
        roles[i] = table && table->data == weights_of(graph, last)->data ? ROLE_LOGITS : roles[i];
    }
}

/* llama.cpp's mix of that name: the first and the last eighth of the layers, and every third between. */
static bool deserves_more(int layer, int layers) {
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static int64_t count_of(const Node *node, const Tensor *first) {
    BlockMatrix matrix = has_float_blocks(node) ? block_matrix_of(node, NULL) : (BlockMatrix){0};
    return matrix.rows ? matrix.rows * matrix.depth : tensor_count(first);
}

static void begin(Rewrite *r) {
    Choices *c = builder_allocate(r->b, 1, sizeof *c);
    Role *roles = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof *roles);
    if (!c || !roles || !(c->is_finer = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof(bool))))
        return;
    c->q = r->context;
    c->roles = roles;
    r->context = c;
    find_roles(r->old, roles);
    int layers[ROLE_COUNT] = {0}, seen[ROLE_COUNT] = {0};
    for (int i = 0; i < r->old->nodes.count; i++)
        layers[roles[i]]++;
    for (int i = 0; i < r->old->nodes.count; i++) {
        const Tensor *weights = weights_of(r->old, r->old->nodes.at[i]);
        c->is_finer[i] = roles[i] == ROLE_LOGITS || (roles[i] && deserves_more(seen[roles[i]]++, layers[roles[i]]));
        c->values += weights && roles[i] != ROLE_ROUTER ? count_of(r->old->nodes.at[i], weights) : 0;
    }
}

static const BlockFormat *format_for(Quantization quantization, bool is_finer, int64_t depth) {
    bool fills_chunks = depth % BLOCK_CHUNK == 0;
    if (quantization == QUANTIZE_Q4_K_M && !is_finer)
        return &block_formats[fills_chunks ? BLOCKS_Q4_K : BLOCKS_Q5_0];
    if (quantization == QUANTIZE_Q4_K_M || quantization == QUANTIZE_Q6_K)
        return &block_formats[fills_chunks ? BLOCKS_Q6_K : BLOCKS_Q8_0];
    return &block_formats[quantization == QUANTIZE_Q8_0 || quantization == QUANTIZE_INT8 ? BLOCKS_Q8_0 : BLOCKS_Q4_0];
}

/* ---- Rounding ---- */

typedef struct Job {
    const Tensor *floats; /* [N, K], with any strides */
    const BlockFormat *format;
    const Tensor *blocks;
    atomic_bool *has_failed;
} Job;

/* A band of rows a chunk at a time, so that a transposed matrix is read through the cache. */
static void round_band(const void *context, int64_t band, int thread) {
    (void)thread;
    const Job *job = context;
    const Tensor *from = job->floats, *to = job->blocks;
    int64_t size = (int64_t)type_size(from->type);
    for (int64_t first = 0; first < from->shape[1]; first += BLOCK_CHUNK) {
        for (int64_t row = band * BAND; row < min_i64((band + 1) * BAND, from->shape[0]); row++) {
            float values[BLOCK_CHUNK];
            int count = (int)min_i64(BLOCK_CHUNK, from->shape[1] - first);
            const char *at = (const char *)from->data + (row * from->strides[0] + first * from->strides[1]) * size;
            for (int i = 0; i < count; i++, at += from->strides[1] * size) {
                uint16_t half;
                memcpy(size == 2 ? (void *)&half : &values[i], at, size == 2 ? 2 : 4);
                values[i] = size != 2 ? values[i] : from->type == FR_F16 ? f16_to_f32(half) : bf16_to_f32(half);
            }
            unsigned char *block =
                (unsigned char *)to->data + row * to->strides[0] + first / job->format->values * to->strides[1];
            for (int i = 0; i < count; i += job->format->values, block += job->format->bytes)
                if (!round_block(job->format, values + i, block))
                    atomic_store(job->has_failed, true);
        }
    }
}

static Value *build_rounded(Builder *b, Choices *c, const Tensor *floats, const BlockFormat *format) {
    Quantizing *q = c->q;
    Matrix key = {floats->data, {floats->shape[0], floats->shape[1]}, {floats->strides[0], floats->strides[1]}, format};
    Value *rounded = b->parent ? NULL : map_get(&q->done, &key, sizeof key);
    int64_t shape[] = {floats->shape[0], floats->shape[1] / format->values, format->bytes};
    Tensor blocks = {0};
    atomic_bool has_failed = false;
    if (!rounded && !builder_failed(b) && tensor_allocate(FR_U8, 3, shape, &blocks, b->error) == FR_OK) {
        threads_run(q->threads, ceil_div(shape[0], BAND), round_band, &(Job){floats, format, &blocks, &has_failed});
        rounded = builder_tensor(b, &blocks);
        tensor_release(&blocks);
    }
    if (has_failed)
        builder_fail(b, FR_UNSUPPORTED, "%s cannot hold a weight that is so large, or not a number",
                     block_format_names[block_format_id(format)]);
    if (rounded && !b->parent && !map_put(&q->done, &key, sizeof key, rounded))
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    c->rounded += tensor_count(floats);
    progress_report(q->options->progress, "rounding", (double)c->rounded / (double)c->values);
    return rounded;
}

/* The bytes of a part as the floats that they are. */
static Value *round_part(Builder *b, Choices *c, BlockFormatId old, const Tensor *part, const BlockFormat *format) {
    Tensor dense, floats;
    if (builder_failed(b) || tensor_densify(part, &dense, b->error) != FR_OK)
        return NULL;
    floats = tensor_over(old == BLOCKS_F32 ? FR_F32 : old == BLOCKS_F16 ? FR_F16 : FR_BF16, 2, dense.shape, dense.data);
    Choices unshared = {&(Quantizing){c->q->options, c->q->threads, {0}}, .values = c->values, .rounded = c->rounded};
    Value *rounded = build_rounded(b, dense.data == part->data ? c : &unshared, &floats, format);
    map_free(&unshared.q->done);
    tensor_release(&dense);
    tensor_drop_pages(part);
    return rounded;
}

static Value *round_blocks(Rewrite *r, const Node *node, Value *const *inputs, BlockAttrs attrs) {
    Value **operands = builder_allocate(r->b, (size_t)node->input_count, sizeof(Value *));
    for (int i = 0; operands && i < node->input_count; i++)
        operands[i] = i < first_part_input(node) || !inputs[i]
                          ? inputs[i]
                          : round_part(r->b, r->context, ATTRS(node, BlockAttrs)->format, inputs[i]->constant,
                                       &block_formats[attrs.format]);
    return builder_op(r->b, node->op, &attrs, operands ? node->input_count : 0, operands);
}

/* As codes and scales, in which form NNEF saves it for tract to read. */
static Value *build_q4_0_op(Builder *b, const Op *op, BlockAttrs attrs, Value *x, const Value *blocks) {
    if (!blocks)
        return NULL;
    const BlockFormat *format = &block_formats[attrs.format];
    Tensor codes = *blocks->constant, scales = codes;
    (void)tensor_slice(&codes, 2, format->low.offset, format->values / 2, 1, b->error);
    scales.type = FR_F16;
    scales.rank = 2;
    for (int axis = 0; axis < 2; axis++)
        scales.strides[axis] /= (int64_t)type_size(FR_F16);
    attrs.format = BLOCKS_NONE;
    attrs.bits = format->low.bits;
    attrs.block_size = format->values;
    attrs.split_nibbles = true;
    return BUILD(b, op, &attrs, x, builder_tensor(b, &codes), builder_tensor(b, &scales));
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Choices *c = r->context;
    const Tensor *weights = weights_of(r->old, node);
    if (!weights || c->roles[node->id] == ROLE_ROUTER)
        return false;
    Quantization quantization = c->q->options->quantization;
    bool has_blocks = has_float_blocks(node), multiplies = !is_gather(node);
    if (quantization == QUANTIZE_INT8 && !has_blocks) /* pass_int8's; to a checkpoint's matrices, int8 is q8_0 */
        return false;
    Tensor matrix = *weights;
    if (!has_blocks && multiplies && tensor_permute(&matrix, (int[]){1, 0}, r->b->error) != FR_OK)
        return true;
    BlockAttrs attrs =
        has_blocks ? *ATTRS(node, BlockAttrs) : (BlockAttrs){.columns = matrix.shape[1], .type = matrix.type};
    const BlockFormat *format = format_for(quantization, c->is_finer[node->id], attrs.columns);
    attrs.format = block_format_id(format);
    attrs.int8_activations = multiplies && quantization != QUANTIZE_Q4_0;
    const Op *op = multiplies ? &op_block_matmul : &op_block_gather;
    Value *blocks = has_blocks ? NULL : build_rounded(r->b, c, &matrix, format);
    rewrite_set(r, node->outputs[0],
                has_blocks                    ? round_blocks(r, node, inputs, attrs)
                : attrs.format == BLOCKS_Q4_0 ? build_q4_0_op(r->b, op, attrs, inputs[!multiplies], blocks)
                                              : BUILD(r->b, op, &attrs, inputs[!multiplies], blocks));
    if (builder_failed(r->b))
        error_context(r->b->error, "%s", node_label(node).chars);
    return true;
}

fr_status pass_quantize_weights(Graph **graph, const PortableOptions *options, fr_error *error) {
    if (options->quantization == QUANTIZE_NONE)
        return FR_OK;
    Quantizing q = {options, threads_new(options->threads ? options->threads : threads_available()), {0}};
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = options->keep_constants};
    fr_status status = q.threads ? graph_rewrite(graph, &pass, &q, error) : fail_memory(error);
    threads_free(q.threads);
    map_free(&q.done);
    return status;
}
