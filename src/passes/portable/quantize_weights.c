/* Rounds a model's float matrices to a block format or FP8. Those that are quantised already stay as they are. */
#include "base/arithmetic.h"
#include "base/os/threads.h"
#include "ops/block_matrix.h"
#include "ops/decoding.h"
#include "passes/match/match.h"
#include "passes/stages.h"
#include "tensor/mapped_files.h"
#include "tensor/round_matrix.h"

enum { SMALLEST_BLOCK = 32, LEAST_TABLE_RATIO = 4, MOST_STEPS_BACK = 8 };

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

/* To a checkpoint's matrices int8 is q8_0, and the others are pass_int8's. FP8's three bits of precision are too few
 * for a table, or for the logits. */
static const Tensor *weights_to_round(const Choices *c, const Graph *graph, const Node *node) {
    Quantization quantization = c->q->options->quantization;
    Role role = c->roles[node->id];
    bool stays = role == ROLE_ROUTER || (quantization == QUANTIZE_INT8 && !has_float_blocks(node)) ||
                 (quantization == QUANTIZE_FP8 &&
                  (is_gather(node) || role == ROLE_LOGITS || options_keep_f32(c->q->options, node)));
    return stays ? NULL : weights_of(graph, node);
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
        const Tensor *weights = weights_to_round(c, r->old, r->old->nodes.at[i]);
        c->is_finer[i] = roles[i] == ROLE_LOGITS || (roles[i] && deserves_more(seen[roles[i]]++, layers[roles[i]]));
        c->values += weights ? count_of(r->old->nodes.at[i], weights) : 0;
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

static void count_rounded(Choices *c, const Tensor *floats) {
    c->rounded += tensor_count(floats);
    progress_report(c->q->options->progress, "rounding", (double)c->rounded / (double)c->values);
}

static void build_fp8(Builder *b, Choices *c, const Tensor *floats, Value *part[PART_OPERANDS]) {
    const int64_t rows = floats->shape[0];
    Tensor codes = {0}, scales = {0};
    if (!builder_failed(b) && !tensor_allocate(FR_U8, 3, (int64_t[]){rows, 1, floats->shape[1]}, &codes, b->error) &&
        !tensor_allocate(FR_F32, 2, (int64_t[]){rows, 1}, &scales, b->error)) {
        if (!round_matrix_to_fp8(c->q->threads, floats, &codes, &scales))
            builder_fail(b, FR_UNSUPPORTED, "fp8 cannot hold a weight that is infinite, or not a number");
        part[PART_CODES] = builder_tensor(b, &codes);
        part[PART_SCALES] = builder_tensor(b, &scales);
    }
    tensor_release(&codes);
    tensor_release(&scales);
    count_rounded(c, floats);
}

static Value *build_rounded(Builder *b, Choices *c, const Tensor *floats, const BlockFormat *format) {
    Quantizing *q = c->q;
    Matrix key = {floats->data, {floats->shape[0], floats->shape[1]}, {floats->strides[0], floats->strides[1]}, format};
    Value *rounded = b->parent ? NULL : map_get(&q->done, &key, sizeof key);
    int64_t shape[] = {floats->shape[0], floats->shape[1] / format->values, format->bytes};
    Tensor blocks = {0};
    bool has_failed = false;
    if (!rounded && !builder_failed(b) && tensor_allocate(FR_U8, 3, shape, &blocks, b->error) == FR_OK) {
        has_failed = !round_matrix(q->threads, floats, format, &blocks);
        rounded = builder_tensor(b, &blocks);
        tensor_release(&blocks);
    }
    if (has_failed)
        builder_fail(b, FR_UNSUPPORTED, "%s cannot hold a weight that is so large, or not a number",
                     block_format_names[block_format_id(format)]);
    if (rounded && !b->parent && !map_put(&q->done, &key, sizeof key, rounded))
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    count_rounded(c, floats);
    return rounded;
}

/* The bytes of a part as the floats that they are. */
static void round_part(Builder *b, Choices *c, BlockFormatId old, const Tensor *part, const BlockAttrs *attrs,
                       Value *rounded[PART_OPERANDS]) {
    Tensor dense, floats;
    if (builder_failed(b) || tensor_densify(part, &dense, b->error) != FR_OK)
        return;
    floats = tensor_over(old == BLOCKS_F32 ? FR_F32 : old == BLOCKS_F16 ? FR_F16 : FR_BF16, 2, dense.shape, dense.data);
    Choices unshared = {&(Quantizing){c->q->options, c->q->threads, {0}}, .values = c->values, .rounded = c->rounded};
    if (attrs->float_codes)
        build_fp8(b, c, &floats, rounded);
    else
        *rounded = build_rounded(b, dense.data == part->data ? c : &unshared, &floats, &block_formats[attrs->format]);
    map_free(&unshared.q->done);
    tensor_release(&dense);
    tensor_drop_pages(part);
}

static Value *round_blocks(Rewrite *r, const Node *node, Value *const *inputs, BlockAttrs attrs) {
    int first = first_part_input(node), count = node->input_count;
    Value **operands = builder_allocate(r->b, (size_t)count + PART_OPERANDS, sizeof(Value *));
    for (int i = 0; operands && i < node->input_count; i++) {
        if (i < first)
            operands[i] = inputs[i];
        else if (inputs[i])
            round_part(r->b, r->context, ATTRS(node, BlockAttrs)->format, inputs[i]->constant, &attrs, &operands[i]);
    }
    return builder_op(r->b, node->op, &attrs, operands ? count + (operands[count] != NULL) : 0, operands);
}

static Value *round_to_fp8(Rewrite *r, const Node *node, Value *const *inputs, const Tensor *matrix, BlockAttrs attrs) {
    attrs.format = BLOCKS_NONE;
    attrs.bits = 8;
    attrs.block_size = attrs.columns;
    attrs.float_codes = FLOAT_CODES_E4M3;
    attrs.half_activations = attrs.fp8_activations = true;
    if (has_float_blocks(node))
        return round_blocks(r, node, inputs, attrs);
    Value *part[PART_OPERANDS] = {0};
    build_fp8(r->b, r->context, matrix, part);
    return BUILD(r->b, &op_block_matmul, &attrs, inputs[0], part[PART_CODES], part[PART_SCALES]);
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

static Value *round_to_blocks(Rewrite *r, const Node *node, Value *const *inputs, const Tensor *matrix,
                              BlockAttrs attrs) {
    Choices *c = r->context;
    Quantization quantization = c->q->options->quantization;
    const BlockFormat *format = format_for(quantization, c->is_finer[node->id], attrs.columns);
    bool multiplies = !is_gather(node);
    attrs.format = block_format_id(format);
    attrs.int8_activations = multiplies && quantization != QUANTIZE_Q4_0;
    if (has_float_blocks(node))
        return round_blocks(r, node, inputs, attrs);
    const Op *op = multiplies ? &op_block_matmul : &op_block_gather;
    Value *blocks = build_rounded(r->b, c, matrix, format);
    return attrs.format == BLOCKS_Q4_0 ? build_q4_0_op(r->b, op, attrs, inputs[!multiplies], blocks)
                                       : BUILD(r->b, op, &attrs, inputs[!multiplies], blocks);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Choices *c = r->context;
    const Tensor *weights = weights_to_round(c, r->old, node);
    if (!weights)
        return false;
    bool has_blocks = has_float_blocks(node);
    Tensor matrix = *weights;
    if (!has_blocks && !is_gather(node) && tensor_permute(&matrix, (int[]){1, 0}, r->b->error) != FR_OK)
        return true;
    BlockAttrs attrs =
        has_blocks ? *ATTRS(node, BlockAttrs) : (BlockAttrs){.columns = matrix.shape[1], .type = matrix.type};
    bool is_fp8 = c->q->options->quantization == QUANTIZE_FP8;
    rewrite_set(r, node->outputs[0], (is_fp8 ? round_to_fp8 : round_to_blocks)(r, node, inputs, &matrix, attrs));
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
