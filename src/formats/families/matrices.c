/* A checkpoint's matrices as block ops over the file's own bytes. */
#include "formats/families/model.h"
#include "graph/attrs.h"

#include <string.h>

/* A weight [experts, N, K] is one part, unless each expert's matrix is transposed. */
static Part plain_part(const Model *m, const Weight *weight, bool is_transposed, int64_t expert) {
    const BlockFormat *format = &block_formats[weight->format];
    if (!BUILDER_CHECK(m->b, weight->format && (weight->rank == 2 || weight->rank == 3) && weight->bytes.size,
                       "tensor '%s' must be a matrix of floats", weight->name))
        return (Part){0};
    int64_t count = weight->rank == 3 ? weight->shape[0] : 1, rows = weight->shape[weight->rank - 2],
            depth = weight->shape[weight->rank - 1];
    Tensor view = weight_view(weight, 0, count * rows, depth / format->values, format->bytes);
    if (is_transposed && BUILDER_CHECK(m->b, expert < count, "tensor '%s' has too few experts", weight->name)) {
        view = weight_view(weight, expert > 0 ? expert * rows * depth * format->bytes : 0, rows, depth, format->bytes);
        (void)tensor_permute(&view, (int[]){1, 0, 2}, m->b->error);
    }
    return (Part){{.format = weight->format, .columns = view.shape[1] * format->values},
                  view.shape[0],
                  {builder_tensor(m->b, &view)},
                  NULL};
}

static bool is_transposed(const Model *m, Role role) {
    return m->family->transposes && !m->is_gguf && (m->family->is_gpt2 ? role >= ATTENTION_NORM : role >= EXPERT_GATES);
}

Part read_part(const Model *m, Role role, int64_t expert) {
    Part part = {0};
    for (int attempt = 0; attempt < 2 && !part.rows && !builder_failed(m->b); attempt++) {
        Label stem = weight_stem(m, role, attempt ? -1 : expert);
        if (read_quantized_part(m, stem, &part))
            break;
        const Weight *weight = weight_at(m, stem, ".weight");
        if (weight || (weight = weight_at(m, stem, "")))
            part = plain_part(m, weight, is_transposed(m, role), expert);
    }
    if (!BUILDER_CHECK(m->b, part.rows, "tensor '%s.weight' is missing", weight_stem(m, role, expert).chars))
        return (Part){0};
    part.attrs.type = FR_F32;
    part.attrs.half_activations = part.attrs.format != BLOCKS_F32;
    part.attrs.int8_activations = m->is_gguf && block_formats[part.attrs.format].layout.bits <= 8;
    return part;
}

static Value *build_block_op(const Model *m, const Op *op, const Part *part, Value *x) {
    int count = part->operands[PART_ZEROS] ? 3 : part->operands[PART_SCALES] ? 2 : 1;
    return builder_op(m->b, op, &part->attrs, 1 + count,
                      (Value *[]){x, part->operands[0], part->operands[1], part->operands[2]});
}

/* Plain products have the best kernels for it. */
static Value *build_f32_matrix(const Model *m, const Part *part) {
    Tensor matrix = *part->operands[PART_CODES]->constant;
    matrix.type = FR_F32;
    matrix.rank = 2;
    for (int axis = 0; axis < 2; axis++)
        matrix.strides[axis] /= (int64_t)sizeof(float);
    bool is_transposed = matrix.strides[1] != 1;
    if (is_transposed)
        (void)tensor_permute(&matrix, (int[]){1, 0}, m->b->error);
    return is_transposed ? build_swap_axes(m->b, builder_tensor(m->b, &matrix), 0, 1) : builder_tensor(m->b, &matrix);
}

static bool check_depth(const Model *m, Role role, const Part *part, const Value *x) {
    return x &&
           BUILDER_CHECK(m->b, part->attrs.columns == column_count(x),
                         "tensor '%s.weight' has rows of %lld, where the others call for %lld",
                         weight_stem(m, role, -1).chars, (long long)part->attrs.columns, (long long)column_count(x));
}

static bool ties_logits(const Model *m) {
    return m->is_gguf ? !has_weight(m, LOGITS) : setting_count(m, NULL, "tie_word_embeddings", m->family->ties_logits);
}

Value *build_projected(const Model *m, Role role, Value *x) {
    Part part = read_part(m, role == LOGITS && ties_logits(m) ? TOKEN_TABLE : role, -1);
    return build_product(m, role, &part, x);
}

Value *build_product(const Model *m, Role role, const Part *part, Value *x) {
    Builder *b = m->b;
    if (!check_depth(m, role, part, x))
        return NULL;
    const char *outer = b->name;
    Label name = weight_stem(m, role, -1);
    b->name = name.chars;
    x = part->order ? build_gather(b, x, part->order, -1) : x;
    Value *y = !part->attrs.half_activations ? build_matmul(b, x, build_swap_axes(b, build_f32_matrix(m, part), 0, 1))
                                             : build_block_op(m, &op_block_matmul, part, x);
    Value *bias = build_bias(m, role);
    y = bias ? build_add(b, y, build_reshape(b, bias, &(Shape){1, {DIM(part->rows)}})) : y;
    b->name = outer;
    return y;
}

Value *build_rows(const Model *m, Role role, Value *indices) {
    Part part = read_part(m, role, -1);
    if (!BUILDER_CHECK(m->b, !part.order, "the columns of a table must be in order"))
        return NULL;
    part.attrs.half_activations = part.attrs.int8_activations = false;
    return part.attrs.format == BLOCKS_F32 ? build_gather(m->b, build_f32_matrix(m, &part), indices, 0)
                                           : build_block_op(m, &op_block_gather, &part, indices);
}

typedef struct Stacks {
    BlockAttrs attrs;
    Value **operands;
    int count;
    bool differ; /* in their formats */
} Stacks;

static void add_stack(const Model *m, Role role, int64_t experts, Stacks *s) {
    Label stem = weight_stem(m, role, -1);
    bool are_stacked = weight_at(m, stem, "") || weight_at(m, stem, ".weight");
    bool are_apart = !weight_at(m, stem, "_blocks") && (!are_stacked || is_transposed(m, role));
    for (int64_t expert = 0; expert < (are_apart ? experts : 1) && !builder_failed(m->b); expert++) {
        Part part = read_part(m, role, are_apart ? expert : -1);
        if (part.order)
            builder_fail(m->b, FR_UNSUPPORTED,
                         "experts that were quantised in the order of their activations (desc_act) are not supported");
        if (!check_depth(m, role, &part, s->operands[ROUTED_X]))
            return;
        bool is_alike = s->count == ROUTED_PARTS || attrs_equal(&op_routed_matmul, &s->attrs, &part.attrs);
        BUILDER_CHECK(m->b, is_alike || !expert, "the experts of '%s' differ in their types",
                      weight_stem(m, role, -1).chars);
        s->differ |= !is_alike;
        s->attrs = part.attrs;
        memcpy((void *)(s->operands + s->count), (const void *)part.operands, sizeof part.operands);
        s->count += PART_OPERANDS;
    }
}

Value *build_routed(const Model *m, Role role, Role second, int64_t count, Value *x, Value *experts) {
    Builder *b = m->b;
    Stacks s = {.operands = builder_allocate(b, (size_t)(ROUTED_PARTS + 2 * count * PART_OPERANDS), sizeof(Value *)),
                .count = ROUTED_PARTS};
    if (!s.operands)
        return NULL;
    s.operands[ROUTED_X] = x;
    s.operands[ROUTED_EXPERTS] = experts;
    add_stack(m, role, count, &s);
    if (second)
        add_stack(m, second, count, &s);
    if (s.differ)
        return build_concat(b, -1, 2,
                            (Value *[]){build_routed(m, role, ROLE_NONE, count, x, experts),
                                        build_routed(m, second, ROLE_NONE, count, x, experts)});
    s.attrs.experts = count;
    s.attrs.stacks = second ? 2 : 1;
    Value *y = builder_op(b, &op_routed_matmul, &s.attrs, s.count, s.operands), *bias = build_bias(m, role);
    Value *other = second ? build_bias(m, second) : NULL;
    if (second && BUILDER_CHECK(b, !bias == !other, "only one of its experts' gate and up has a bias") && bias)
        bias = build_concat(b, -1, 2, (Value *[]){bias, other});
    return bias ? build_add(b, y,
                            build_gather(b, build_reshape(b, bias, &(Shape){2, {DIM(count), DIM(column_count(y))}}),
                                         experts, 0))
                : y;
}
