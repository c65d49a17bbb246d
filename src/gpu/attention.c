/* Fused attention. What these kernels cannot take is expanded into products and a softmax. */
#include "base/arithmetic.h"
#include "gpu/factor.h"
#include "gpu/sources.h"

#define MOST_FEATURES 256 /* of the values */
#define MOST_ROW_QUERIES 4
#define TILE_SIDE 64
#define MOST_PARTS 16
#define WIDEST_READ 8

enum { BATCH, POSITION, HEAD, FEATURE }; /* the axes of q, k, v and the result */

bool attention_has_kernel(const Node *node) {
    Dim features = value_extent(node->inputs[ATTENTION_V], FEATURE);
    return value_type(node->outputs[0]) != FR_F64 && dim_is_constant(features) && features.value <= MOST_FEATURES;
}

/* [batch, head, lines, depth], with the axis `line_axis` of the input as lines. */
static Factor head_factor(const Node *node, int index, int line_axis) {
    Operand x = operand_input(node, index);
    x = operand_move_axis(&x, POSITION, line_axis == POSITION ? HEAD : FEATURE);
    return (Factor){.operand = x, .split = 3, .lines = x.shape.at[2]};
}

static void declare_scores(Recipe *r, const char *name, const Node *node, int index) {
    Operand scores = operand_input(node, index);
    stage_operand(r, name, &scores);
    stage_offsets(r, label_printf("%s_ROW", name).chars, &scores, 0, 3);
    stage_dim(r, label_printf("%s_PITCH", name).chars, scores.strides[3]);
}

static void declare_optional_inputs(Recipe *r, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    const Value *bias = node_input(node, ATTENTION_BIAS), *relative = node_input(node, ATTENTION_RELATIVE);
    if (bias) {
        declare_scores(r, "BIAS", node, ATTENTION_BIAS);
        stage_constant(r, "BIAS_IS_MASK", value_type(bias) == FR_BOOL);
    }
    if (relative) {
        Dim distances = value_extent(relative, 3), keys = value_extent(node->inputs[ATTENTION_K], POSITION);
        declare_scores(r, "RELATIVE", node, ATTENTION_RELATIVE);
        stage_dim(r, "DISTANCES", distances);
        stage_dim(r, "RELATIVE_OFFSET",
                  diagonal_offset(attrs->relative_offset, value_extent(relative, 2), distances, keys));
        stage_real(r, "RELATIVE_SCALE", attrs->relative_scale);
    }
    if (node_input(node, ATTENTION_LENGTHS)) {
        Operand lengths = operand_input(node, ATTENTION_LENGTHS);
        stage_operand(r, "LENGTHS", &lengths);
        stage_dim(r, "LENGTH_PITCH", lengths.strides[0]);
    }
}

/* Returns the width at which v is read. */
static int declare_attention(Recipe *r, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    Factor q = head_factor(node, ATTENTION_Q, POSITION), k = head_factor(node, ATTENTION_K, POSITION);
    Factor v = head_factor(node, ATTENTION_V, FEATURE);
    factor_read_along_depth(r, &k, WIDEST_READ);
    factor_read_along_depth(r, &q, k.width);
    factor_read_across_lines(r, &v, WIDEST_READ);
    stage_type(r, "sum_t", FR_F32);
    stage_factor(r, "Q", &q);
    stage_factor(r, "K", &k);
    stage_factor(r, "V", &v);
    stage_dim(r, "DEPTH", q.operand.shape.at[3]);
    stage_divisor(r, "HEADS", q.operand.shape.at[1]);
    stage_divisor(r, "HEADS_PER_KEY", dim_div(q.operand.shape.at[1], k.operand.shape.at[1]));
    stage_constant(r, "CAUSAL", attrs->causal || attrs->window);
    stage_constant(r, "WINDOW", attrs->window);
    stage_real(r, "SCALE", attrs->scale);
    if (attrs->softcap > 0)
        stage_real(r, "SOFTCAP", attrs->softcap);
    declare_optional_inputs(r, node);
    stage_source(r, gpu_attention_h);
    return v.width;
}

static void write_tiles(Recipe *r, const Node *node, const Operand *y) {
    Dim tiles = dim_ceil_div(y->shape.at[POSITION], DIM(TILE_SIDE));
    (void)declare_attention(r, node);
    stage_vectors(r, "Y", y, recipe_vector_width(r, y, FEATURE, 4));
    stage_constant(r, "FEATURES", round_up(max_i64(y->shape.at[FEATURE].value, 1), TILE_SIDE));
    stage_divisor(r, "TILES", tiles);
    stage_source(r, gpu_tile_h);
    stage_source(r, gpu_attention_tiles_h);
    recipe_name(r, "tiled attention");
    stage_end(r, dim_mul(dim_mul(y->shape.at[BATCH], y->shape.at[HEAD]), tiles), GROUP_THREADS);
}

/* A cache of unknown length is taken to grow long. */
static int likely_parts(const Recipe *r, Dim rows, Dim keys) {
    int64_t idle = 4 * (int64_t)recipe_device(r)->limits.units / max_i64(recipe_likely(r, rows), 1);
    return (int)clamp_i64(min_i64(idle, dim_highest(keys) / (2 * (int64_t)GROUP_THREADS)), 1, MOST_PARTS);
}

static void write_rows(Recipe *r, const Node *node, const Operand *y) {
    Dim rows = shape_product(&y->shape, 0, FEATURE), features = y->shape.at[FEATURE];
    int parts = likely_parts(r, rows, value_extent(node->inputs[ATTENTION_K], POSITION));
    int width = declare_attention(r, node);
    Operand partial = {0};
    if (parts > 1)
        partial = recipe_scratch(r, FR_F32, &(Shape){3, {rows, DIM(parts), dim_add(features, DIM(2))}});
    stage_operand(r, parts > 1 ? "PARTIAL" : "Y", parts > 1 ? &partial : y);
    stage_constant(r, "PARTS", parts);
    stage_constant(r, "ACROSS", power_of_two_above(features.value / width, GROUP_THREADS));
    stage_divisor(r, "QUERIES", y->shape.at[POSITION]);
    stage_source(r, gpu_team_h);
    stage_source(r, gpu_attention_rows_h);
    recipe_name(r, "attention by rows");
    stage_end(r, dim_mul(rows, DIM(parts)), GROUP_THREADS);
    if (parts == 1)
        return;
    stage_operand(r, "PARTIAL", &partial);
    stage_operand(r, "Y", y);
    stage_constant(r, "PARTS", parts);
    stage_divisor(r, "FEATURES", features);
    stage_end_each(r, gpu_attention_merge_h, shape_count(&y->shape), 1);
}

void write_fused_attention(Recipe *r, const Node *node) {
    Operand y = operand_output(node, 0);
    if (recipe_at_most(r, y.shape.at[POSITION], MOST_ROW_QUERIES))
        write_rows(r, node, &y);
    else
        write_tiles(r, node, &y);
}
