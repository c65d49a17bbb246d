/* Fused attention. What these kernels cannot take is expanded into products and a softmax. */
#include "gpu/ops/attention.h"

#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"

#define MOST_ROW_QUERIES 4
#define MOST_PARTS 16
#define WIDEST_READ 8

enum { BATCH, POSITION, HEAD, FEATURE }; /* the axes of q, k, v and the result */

bool attention_has_kernel(const Node *node) {
    Dim features = value_extent(node->inputs[ATTENTION_V], FEATURE);
    return value_type(node->outputs[0]) != FR_F64 && dim_is_constant(features) &&
           features.value <= MOST_ATTENTION_FEATURES;
}

/* [batch, head, lines, depth], with the axis `line_axis` of the input as lines. */
static Factor head_factor(const Node *node, int index, int line_axis) {
    Operand x = operand_input(node, index);
    x = operand_move_axis(&x, POSITION, line_axis == POSITION ? HEAD : FEATURE);
    return (Factor){.operand = x, .split = 3, .lines = x.shape.at[2]};
}

static void declare_scores(Codegen *gen, const char *name, const Node *node, int index) {
    Operand scores = operand_input(node, index);
    stage_operand(gen, name, &scores);
    stage_offsets(gen, label_printf("%s_ROW", name).chars, &scores, 0, 3);
    stage_dim(gen, label_printf("%s_PITCH", name).chars, scores.strides[3]);
}

static void declare_optional_inputs(Codegen *gen, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    const Value *bias = node_input(node, ATTENTION_BIAS), *relative = node_input(node, ATTENTION_RELATIVE);
    if (bias) {
        declare_scores(gen, "BIAS", node, ATTENTION_BIAS);
        stage_constant(gen, "BIAS_IS_MASK", value_type(bias) == FR_BOOL);
    }
    if (relative) {
        Dim distances = value_extent(relative, 3), keys = value_extent(node->inputs[ATTENTION_K], POSITION);
        declare_scores(gen, "RELATIVE", node, ATTENTION_RELATIVE);
        stage_dim(gen, "DISTANCES", distances);
        stage_dim(gen, "RELATIVE_OFFSET",
                  diagonal_offset(attrs->relative_offset, value_extent(relative, 2), distances, keys));
        stage_real(gen, "RELATIVE_SCALE", attrs->relative_scale);
    }
    if (node_input(node, ATTENTION_LENGTHS)) {
        Operand lengths = operand_input(node, ATTENTION_LENGTHS);
        stage_operand(gen, "LENGTHS", &lengths);
        stage_dim(gen, "LENGTH_PITCH", lengths.strides[0]);
        stage_status(gen, node);
    }
}

/* Returns the width at which v is read. */
static int declare_attention(Codegen *gen, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    Factor q = head_factor(node, ATTENTION_Q, POSITION), k = head_factor(node, ATTENTION_K, POSITION);
    Factor v = head_factor(node, ATTENTION_V, FEATURE);
    factor_read_along_depth(gen, &k, WIDEST_READ);
    factor_read_along_depth(gen, &q, k.width);
    factor_read_across_lines(gen, &v, WIDEST_READ);
    stage_type(gen, "sum_t", FR_F32);
    stage_factor(gen, "Q", &q);
    stage_factor(gen, "K", &k);
    stage_factor(gen, "V", &v);
    stage_dim(gen, "DEPTH", q.operand.shape.at[3]);
    stage_divisor(gen, "HEADS", q.operand.shape.at[1]);
    stage_divisor(gen, "HEADS_PER_KEY", dim_div(q.operand.shape.at[1], k.operand.shape.at[1]));
    stage_constant(gen, "CAUSAL", attrs->causal || attrs->window);
    stage_constant(gen, "WINDOW", attrs->window);
    stage_real(gen, "SCALE", attrs->scale);
    if (attrs->softcap > 0)
        stage_real(gen, "SOFTCAP", attrs->softcap);
    if (attrs->hidden_score != 0) {
        stage_real(gen, "HIDDEN_SCORE", attrs->hidden_score);
        stage_constant(gen, "DROPS_HIDDEN", attrs->zero_hidden_rows);
    }
    declare_optional_inputs(gen, node);
    stage_source(gen, gpu_attention_heads_h);
    stage_source(gen, gpu_attention_h);
    return v.width;
}

void end_tiled_attention(Codegen *gen, const Operand *y, int64_t features, Dim heads, Dim tiles) {
    stage_vectors(gen, "Y", y, codegen_vector_width(gen, y, y->shape.rank - 1, 4));
    stage_constant(gen, "FEATURES", round_up(max_i64(features, 1), ATTENTION_TILE_SIDE));
    stage_divisor(gen, "TILES", tiles);
    stage_source(gen, gpu_tile_h);
    stage_source(gen, gpu_attention_tiles_h);
    codegen_name(gen, "tiled attention");
    stage_end(gen, dim_mul(heads, tiles), GROUP_THREADS);
}

/* A cache of unknown length is taken to grow long. */
RowAttention begin_row_attention(Codegen *gen, const Operand *y, int64_t features, Dim most_keys) {
    RowAttention a = {.y = *y, .rows = shape_product(&y->shape, 0, y->shape.rank - 1), .features = features};
    int64_t idle = 4 * (int64_t)codegen_device(gen)->limits.units / max_i64(codegen_likely(gen, a.rows), 1);
    a.parts = (int)clamp_i64(min_i64(idle, dim_highest(most_keys) / (2 * (int64_t)GROUP_THREADS)), 1, MOST_PARTS);
    if (a.parts > 1)
        a.partial = codegen_scratch(gen, FR_F32, &(Shape){3, {a.rows, DIM(a.parts), DIM(features + 2)}});
    return a;
}

void end_row_attention(Codegen *gen, const RowAttention *a) {
    stage_operand(gen, a->parts > 1 ? "PARTIAL" : "Y", a->parts > 1 ? &a->partial : &a->y);
    stage_constant(gen, "PARTS", a->parts);
    stage_constant(gen, "ACROSS", power_of_two_above(a->features / a->width, GROUP_THREADS));
    stage_divisor(gen, "QUERIES", a->queries);
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_attention_rows_h);
    codegen_name(gen, "attention by rows");
    stage_end(gen, dim_mul(a->rows, DIM(a->parts)), GROUP_THREADS);
    if (a->parts == 1)
        return;
    stage_operand(gen, "PARTIAL", &a->partial);
    stage_operand(gen, "Y", &a->y);
    stage_constant(gen, "PARTS", a->parts);
    stage_divisor(gen, "FEATURES", DIM(a->features));
    stage_dim(gen, "Y_PITCH", operand_extent(&a->y, -1));
    stage_constant(gen, "FIRST_FEATURE", a->first_feature);
    stage_end_each(gen, gpu_attention_merge_h, dim_mul(a->rows, DIM(a->features)), 1);
}

void write_fused_attention(Codegen *gen, const Node *node) {
    Operand y = operand_output(node, 0);
    Dim queries = y.shape.at[POSITION];
    int64_t features = y.shape.at[FEATURE].value;
    if (!codegen_at_most(gen, queries, MOST_ROW_QUERIES)) {
        (void)declare_attention(gen, node);
        end_tiled_attention(gen, &y, features, dim_mul(y.shape.at[BATCH], y.shape.at[HEAD]),
                            dim_ceil_div(queries, DIM(ATTENTION_TILE_SIDE)));
        return;
    }
    RowAttention rows = begin_row_attention(gen, &y, features, value_extent(node->inputs[ATTENTION_K], POSITION));
    rows.queries = queries;
    rows.width = declare_attention(gen, node);
    end_row_attention(gen, &rows);
}
