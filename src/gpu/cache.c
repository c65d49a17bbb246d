#include "gpu/cache.h"

#include "gpu/families.h"
#include "gpu/sources.h"
#include "ops/decoding.h"

enum { BATCH, POSITION, HEAD, FEATURE };

/* NAME and NAME_at(batch, position, head, feature). */
static void declare_heads(Recipe *r, const char *name, Operand operand) {
    stage_operand(r, name, &operand);
    for (int axis = 0; axis < 4; axis++)
        stage_dim(r, label_printf("%s_STRIDE%d", name, axis).chars,
                  dim_is(operand.shape.at[axis], 1) ? DIM(0) : operand.strides[axis]);
    stage_printf(r, "#define %s_at(b, p, h, f) HEAD_OFFSET(%s_STRIDE, b, p, h, f)\n", name, name);
}

void stage_cache_entries(Recipe *r, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *values = node->inputs[ATTENTION_V];
    Operand lengths = operand_input(node, ATTENTION_LENGTHS);
    declare_heads(r, "QUERY", operand_input(node, ATTENTION_Q));
    declare_heads(r, "NEW_KEY", operand_input(node, CACHE_NEW_KEYS));
    declare_heads(r, "NEW_VALUE", operand_input(node, CACHE_NEW_VALUES));
    declare_heads(r, "KEY_CACHE", operand_output(node, ATTENTION_K));
    declare_heads(r, "VALUE_CACHE", operand_output(node, ATTENTION_V));
    if (node->inputs[CACHE_COSINES]) {
        declare_heads(r, "COSINE", operand_input(node, CACHE_COSINES));
        declare_heads(r, "SINE", operand_input(node, CACHE_SINES));
    }
    stage_operand(r, "LENGTHS", &lengths);
    stage_dim(r, "LENGTH_PITCH", lengths.strides[0]);
    stage_dim(r, "CAPACITY", value_extent(values, POSITION));
    stage_dim(r, "QUERY_HEADS", value_extent(q, HEAD));
    stage_dim(r, "KEY_HEADS", value_extent(values, HEAD));
    stage_dim(r, "KEY_SIZE", value_extent(q, FEATURE));
    stage_dim(r, "VALUE_SIZE", value_extent(values, FEATURE));
    stage_constant(r, "INTERLEAVED", ATTRS(node, CacheAttrs)->interleaved);
    stage_source(r, gpu_cache_entries_h);
}

void write_cache_append_to(Recipe *r, const Node *node, const Operand *rotated_queries) {
    Shape work = rotated_queries->shape;
    work.at[FEATURE] = dim_max(work.at[FEATURE], value_extent(node->inputs[ATTENTION_V], FEATURE));
    stage_cache_entries(r, node);
    stage_operand(r, "ROTATED", rotated_queries);
    stage_divisor(r, "QUERIES", work.at[POSITION]);
    stage_divisor(r, "HEADS", work.at[HEAD]);
    stage_divisor(r, "FEATURES", work.at[FEATURE]);
    stage_end_each(r, gpu_cache_append_h, shape_count(&work), 1);
}

void write_cache_append(Recipe *r, const Node *node) {
    Operand rotated = operand_output(node, ATTENTION_Q);
    write_cache_append_to(r, node, &rotated);
}
