#include "gpu/ops/kv_cache.h"

#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"
#include "ops/decoding.h"

enum { BATCH, POSITION, HEAD, FEATURE };

/* NAME and NAME_at(batch, position, head, feature). */
static void declare_heads(Codegen *gen, const char *name, Operand operand) {
    stage_operand(gen, name, &operand);
    for (int axis = 0; axis < 4; axis++)
        stage_dim(gen, label_printf("%s_STRIDE%d", name, axis).chars,
                  dim_is(operand.shape.at[axis], 1) ? DIM(0) : operand.strides[axis]);
    stage_printf(gen, "#define %s_at(b, p, h, f) HEAD_OFFSET(%s_STRIDE, b, p, h, f)\n", name, name);
}

void stage_cache_entries(Codegen *gen, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *values = node->inputs[ATTENTION_V];
    Operand lengths = operand_input(node, ATTENTION_LENGTHS);
    declare_heads(gen, "QUERY", operand_input(node, ATTENTION_Q));
    declare_heads(gen, "NEW_KEY", operand_input(node, CACHE_NEW_KEYS));
    declare_heads(gen, "NEW_VALUE", operand_input(node, CACHE_NEW_VALUES));
    declare_heads(gen, "KEY_CACHE", operand_output(node, ATTENTION_K));
    declare_heads(gen, "VALUE_CACHE", operand_output(node, ATTENTION_V));
    if (node->inputs[CACHE_COSINES]) {
        declare_heads(gen, "COSINE", operand_input(node, CACHE_COSINES));
        declare_heads(gen, "SINE", operand_input(node, CACHE_SINES));
    }
    stage_operand(gen, "LENGTHS", &lengths);
    stage_dim(gen, "LENGTH_PITCH", lengths.strides[0]);
    stage_dim(gen, "CAPACITY", value_extent(values, POSITION));
    stage_dim(gen, "QUERY_HEADS", value_extent(q, HEAD));
    stage_dim(gen, "KEY_HEADS", value_extent(values, HEAD));
    stage_dim(gen, "KEY_SIZE", value_extent(q, FEATURE));
    stage_dim(gen, "VALUE_SIZE", value_extent(values, FEATURE));
    stage_constant(gen, "INTERLEAVED", ATTRS(node, CacheAttrs)->interleaved);
    stage_source(gen, gpu_kv_cache_entries_h);
}

void write_cache_append_to(Codegen *gen, const Node *node, const Operand *rotated_queries) {
    Shape work = rotated_queries->shape;
    work.at[FEATURE] = dim_max(work.at[FEATURE], value_extent(node->inputs[ATTENTION_V], FEATURE));
    stage_cache_entries(gen, node);
    stage_operand(gen, "ROTATED", rotated_queries);
    stage_divisor(gen, "QUERIES", work.at[POSITION]);
    stage_divisor(gen, "HEADS", work.at[HEAD]);
    stage_divisor(gen, "FEATURES", work.at[FEATURE]);
    stage_end_each(gen, gpu_kv_cache_append_h, shape_count(&work), 1);
}

void write_cache_append(Codegen *gen, const Node *node) {
    Operand rotated = operand_output(node, ATTENTION_Q);
    write_cache_append_to(gen, node, &rotated);
}
