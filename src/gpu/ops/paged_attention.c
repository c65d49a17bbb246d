/* Attention over a paged KV cache: a stage appends the new entries, and the portable attention kernels follow. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/attention.h"
#include "ops/decoding.h"

#include <math.h>

enum { PAGE, HEAD, PLACE, FEATURE }; /* of a cache */
enum { TEAM = 32, WIDEST_READ = 8, LARGEST_HEAD = 1024 };

static Operand cache_of(const Node *node, int input) {
    return node->inputs[PAGED_NEW_KEYS] ? operand_output(node, input) : operand_input(node, input);
}

bool paged_attention_has_kernel(const Node *node) {
    const Value *queries = node->inputs[PAGED_QUERIES];
    return value_type(queries) != FR_F64 && type_is_common(value_type(queries)) &&
           value_type(node->inputs[PAGED_KEYS]) != FR_F64 && value_extent(queries, 2).value <= LARGEST_HEAD;
}

fr_type paged_operand_type(const Node *node) {
    fr_type type = value_type(node->inputs[PAGED_KEYS]);
    return type == FR_F8E4M3FN ? FR_F16 : type;
}

bool paged_attention_takes_layout(int input) {
    return input == PAGED_QUERIES || input == PAGED_NEW_KEYS || input == PAGED_NEW_VALUES;
}

static void declare_input(Codegen *gen, const char *name, const Node *node, int input) {
    if (!node->inputs[input])
        return;
    Operand operand = operand_input(node, input);
    stage_operand(gen, name, &operand);
    if (!paged_attention_takes_layout(input))
        return;
    for (int axis = 0; axis < 3; axis++)
        stage_dim(gen, label_printf("%s_STRIDE%d", name, axis).chars,
                  dim_is(operand.shape.at[axis], 1) ? DIM(0) : operand.strides[axis]);
    stage_printf(gen, "#define %s_at(t, h, f) HEAD_OFFSET(%s_STRIDE, t, h, f)\n", name, name);
}

void stage_pages(Codegen *gen, const Node *node) {
    const Value *queries = node->inputs[PAGED_QUERIES], *pages = node->inputs[PAGED_PAGES];
    Operand keys = cache_of(node, PAGED_KEYS), values = cache_of(node, PAGED_VALUES);
    declare_input(gen, "POSITIONS", node, PAGED_POSITIONS);
    declare_input(gen, "OWNERS", node, PAGED_OWNERS);
    declare_input(gen, "STARTS", node, PAGED_STARTS);
    declare_input(gen, "PAGES", node, PAGED_PAGES);
    declare_input(gen, "SINKS", node, PAGED_SINKS);
    stage_operand(gen, "KEY_CACHE", &keys);
    stage_operand(gen, "VALUE_CACHE", &values);
    stage_dim(gen, "TOKENS", value_extent(queries, 0));
    stage_dim(gen, "SEQUENCES", value_extent(pages, 0));
    stage_dim(gen, "TABLE_WIDTH", value_extent(pages, 1));
    stage_dim(gen, "PAGE_COUNT", keys.shape.at[PAGE]);
    STAGE_ENUM(gen, PAGE_TOKENS);
    stage_constant(gen, "CACHE_IS_FP8", keys.type == FR_F8E4M3FN);
    stage_constant(gen, "QUERY_HEADS", value_extent(queries, 1).value);
    stage_constant(gen, "KEY_HEADS", keys.shape.at[HEAD].value);
    stage_constant(gen, "KEY_SIZE", keys.shape.at[FEATURE].value);
    stage_constant(gen, "VALUE_SIZE", values.shape.at[FEATURE].value);
    stage_source(gen, gpu_pages_h);
}

void stage_new_entries(Codegen *gen, const Node *node) {
    static const char *const names[PAGED_INPUTS] = {
        [PAGED_QUERIES] = "QUERY",      [PAGED_NEW_KEYS] = "NEW_KEY", [PAGED_NEW_VALUES] = "NEW_VALUE",
        [PAGED_COSINES] = "COSINE",     [PAGED_SINES] = "SINE",       [PAGED_QUERY_GAINS] = "QUERY_GAINS",
        [PAGED_KEY_GAINS] = "KEY_GAINS"};
    const PagedAttrs *attrs = node->attrs;
    stage_pages(gen, node);
    for (int i = 0; i < PAGED_INPUTS; i++)
        if (names[i])
            declare_input(gen, names[i], node, i);
    stage_constant(gen, "TURNED_SIZE",
                   node->inputs[PAGED_COSINES] ? value_extent(node->inputs[PAGED_COSINES], 1).value : 0);
    stage_constant(gen, "INTERLEAVED", attrs->interleaved);
    stage_real(gen, "EPSILON", attrs->epsilon);
    stage_real(gen, "LARGEST_ENTRY", paged_operand_type(node) == FR_F16 ? type_highest(FR_F16) : INFINITY);
    stage_source(gen, gpu_new_entries_h);
}

Operand write_appended_entries(Codegen *gen, const Node *node) {
    const Value *keys = node->inputs[PAGED_KEYS];
    Operand ready = codegen_scratch(gen, paged_operand_type(node), &node->inputs[PAGED_QUERIES]->fact.shape);
    int64_t lines = ready.shape.at[1].value + (node->inputs[PAGED_NEW_KEYS] ? value_extent(keys, HEAD).value : 0);
    stage_new_entries(gen, node);
    stage_operand(gen, "READY", &ready);
    STAGE_ENUM(gen, TEAM);
    stage_constant(gen, "LINES", lines);
    stage_status(gen, node);
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_append_entries_h);
    stage_end(gen, dim_ceil_div(dim_mul(ready.shape.at[0], DIM(lines)), DIM(GROUP_THREADS / TEAM)), GROUP_THREADS);
    return ready;
}

/* Gives the width at which the values are read. */
static int declare_heads(Codegen *gen, const Node *node, const Operand *ready, int64_t first_feature, int64_t features,
                         bool is_tiled) {
    const PagedAttrs *attrs = node->attrs;
    Factor q = {.operand = operand_move_axis(ready, 0, 1), .split = 2, .lines = ready->shape.at[0]};
    Factor k = {FACTOR_PAGED, cache_of(node, PAGED_KEYS), .along_depth = true};
    Factor v = {FACTOR_PAGED, cache_of(node, PAGED_VALUES), .lines = DIM(features)};
    k.lines = dim_mul(value_extent(node->inputs[PAGED_PAGES], 1), DIM(PAGE_TOKENS));
    int widest = (int)min_i64(WIDEST_READ, widest_vector(ready->type));
    k.width = codegen_vector_width(gen, &k.operand, FEATURE, widest);
    v.width = codegen_vector_width(gen, &v.operand, FEATURE, widest);
    factor_read_along_depth(gen, &q, k.width);
    stage_type(gen, "sum_t", FR_F32);
    stage_pages(gen, node);
    stage_factor(gen, "Q", &q);
    stage_factor(gen, "K", &k);
    stage_factor(gen, "V", &v);
    stage_constant(gen, "TILED", is_tiled);
    stage_constant(gen, "TILE_SIDE", ATTENTION_TILE_SIDE);
    stage_constant(gen, "FIRST_FEATURE", first_feature);
    stage_constant(gen, "CAUSAL", true);
    stage_constant(gen, "WINDOW", attrs->window);
    stage_real(gen, "SCALE", attrs->scale);
    if (attrs->softcap > 0)
        stage_real(gen, "SOFTCAP", attrs->softcap);
    stage_source(gen, gpu_attention_pages_h);
    stage_source(gen, gpu_attention_h);
    return v.width;
}

void write_paged_attention(Codegen *gen, const Node *node) {
    Operand ready = write_appended_entries(gen, node), y = operand_output(node, 0);
    Dim tokens = y.shape.at[0], sequences = value_extent(node->inputs[PAGED_PAGES], 0);
    bool is_tiled = !codegen_at_most(gen, dim_sub(tokens, sequences), 0);
    for (int64_t first = 0, size = y.shape.at[2].value; first < size; first += MOST_ATTENTION_FEATURES) {
        int64_t features = min_i64(size - first, MOST_ATTENTION_FEATURES);
        if (is_tiled) {
            Dim tiles = dim_add(dim_div(tokens, DIM(ATTENTION_TILE_SIDE)), sequences);
            (void)declare_heads(gen, node, &ready, first, features, true);
            end_tiled_attention(gen, &y, features, dim_mul(tiles, y.shape.at[1]), DIM(1));
            continue;
        }
        RowAttention rows = begin_row_attention(gen, &y, features, DIM(INT32_MAX));
        rows.first_feature = first;
        rows.queries = DIM(1);
        rows.width = declare_heads(gen, node, &ready, first, features, false);
        end_row_attention(gen, &rows);
    }
}
