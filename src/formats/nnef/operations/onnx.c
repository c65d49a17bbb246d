/* tract's onnx registry, apart from its resampling. */
#include "formats/layers/containers.h"
#include "formats/layers/random.h"
#include "formats/layers/sampling.h"
#include "formats/nnef/operations/operations.h"
#include "graph/source.h"

#include <string.h>

static void name_count(const Call *call, const Value *rows) {
    const char *symbol = arg_text(call, "count_symbol");
    if (*symbol)
        model_define_symbol(call->model, symbol, extent_of(rows, 0));
}

static Item lower_non_zero(const Call *call) {
    Value *positions = BUILD(call->b, &op_nonzero, NULL, arg_tensor(call, "input"));
    name_count(call, positions);
    return item_of_tensor(build_swap_axes(call->b, positions, 0, 1));
}

static Item lower_suppression(const Call *call) {
    Builder *b = call->b;
    Value *inputs[NMS_INPUTS] = {[NMS_BOXES] = arg_as(call, "boxes", FR_F32)};
    inputs[NMS_SCORES] = arg_as(call, "scores", FR_F32);
    inputs[NMS_MOST] = build_scalar(b, arg_as(call, "max_output_boxes_per_class", FR_I64));
    inputs[NMS_OVERLAP] = build_scalar(b, arg_as(call, "iou_threshold", FR_F32));
    if (!item_is_absent(argument(call, "score_threshold")))
        inputs[NMS_SCORE_THRESHOLD] = build_scalar(b, arg_as(call, "score_threshold", FR_F32));
    if (arg_integer(call, "center_point_box"))
        inputs[NMS_BOXES] = build_box_corners(b, inputs[NMS_BOXES]);
    Value *kept = builder_op(b, &op_nms, NULL, NMS_INPUTS, inputs);
    name_count(call, kept);
    return item_of_tensor(kept);
}

static RandomAttrs read_seed(const Call *call) {
    bool seeded = !item_is_absent(argument(call, "seed"));
    Scalar seed = {.real = seeded ? arg_real(call, "seed") : 0};
    return (RandomAttrs){.seeded = seeded, .seed = scalar_cast(seed, FR_F64, FR_I64).integer};
}

static Item lower_random(const Call *call) {
    static const char *const distributions[] = {"uniform", "normal", NULL};
    Builder *b = call->b;
    Shape shape = arg_shape(call, "shape");
    Item parameters = argument(call, "parameters");
    double first = item_real(b, item_part(b, parameters, 0)), second = item_real(b, item_part(b, parameters, 1));
    bool is_normal = arg_choice(call, "dist", distributions);
    Value *numbers = (is_normal ? build_normal : build_uniform)(b, read_seed(call), &shape, first, second);
    return item_of_tensor(build_cast(b, numbers, arg_type(call, "datum_type", FR_F32)));
}

static Item lower_multinomial(const Call *call) {
    enum { ONNX_INT64 = 7 };
    Value *logits = arg_tensor(call, "input");
    fr_type type = arg_integer(call, "dtype") == ONNX_INT64 ? FR_I64 : FR_I32;
    RandomAttrs seed = read_seed(call);
    return item_of_tensor(build_multinomial(call->b, seed, logits, arg_dim(call, "sample_size"), type));
}

/* values[indices], or the fallback where an index is outside them. */
static Value *entries_or(Builder *b, Value *values, Value *indices, Value *fallback) {
    Value *size = build_dim(b, type_of(indices), extent_of(values, 0));
    Value *inside = build_binary(b, MAP_AND, build_with(b, MAP_GREATER_EQUAL, indices, 0),
                                 build_binary(b, MAP_LESS, indices, size));
    Value *table = build_concat(b, 0, VALUE_LIST(values, build_flat(b, fallback)));
    return build_gather(b, table, build_select(b, inside, indices, size), 0);
}

static Item lower_direct_lookup(const Call *call) {
    Value *indices = arg_indices(call, "input"), *values = arg_tensor(call, "values");
    return item_of_tensor(entries_or(call->b, values, indices, arg_as(call, "fallback", type_of(values))));
}

static Item lower_reverse_lookup(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *keys = arg_as(call, "keys", type_of(x));
    Value *positions = build_positions(b, FR_I32, extent_of(keys, 0)), *found = build_lookup(b, keys, x);
    return item_of_tensor(entries_or(b, positions, found, arg_as(call, "fallback", FR_I32)));
}

/* A row of tract's table. A leaf has no test, and its first two members are its range of votes. */
typedef struct TractNode {
    uint32_t feature, if_true, if_false;
    float threshold;
    uint8_t test, missing_is_true, unused[2];
} TractNode;

typedef struct TractVote {
    uint32_t target;
    float weight;
} TractVote;

typedef struct Forest {
    Builder *b;
    const TractNode *nodes;
    const TractVote *votes;
    int64_t node_count, vote_count;
    Tensor tables[TREES_INPUTS]; /* each node keeps its number, as a branch or as a leaf */
} Forest;

static int32_t link_to(const Forest *forest, uint32_t node) {
    if (!BUILDER_CHECK(forest->b, node < forest->node_count, "a tree leads to node %u, which is missing", node))
        return -1;
    return forest->nodes[node].test ? (int32_t)node : ~(int32_t)node;
}

static void translate_nodes(const Forest *forest) {
    static const TreeTest tests[] = {TREE_EQUAL, TREE_NOT_EQUAL, TREE_LESS, TREE_GREATER, TREE_AT_MOST, TREE_AT_LEAST};
    const Tensor *tables = forest->tables;
    int32_t *starts = tables[TREES_LEAF_STARTS].data, taken = 0;
    for (int64_t i = 0; i < forest->node_count && !builder_failed(forest->b); starts[++i] = taken) {
        const TractNode *node = &forest->nodes[i];
        TreeBranch *branch = (TreeBranch *)tables[TREES_BRANCHES].data + i;
        *branch = (TreeBranch){.if_true = -1, .if_false = -1};
        ((double *)tables[TREES_THRESHOLDS].data)[i] = node->threshold;
        if (node->test && BUILDER_CHECK(forest->b, node->test <= COUNT_OF(tests), "a node has an unknown test"))
            *branch = (TreeBranch){(int32_t)node->feature, (int16_t)tests[node->test - 1], node->missing_is_true & 1,
                                   link_to(forest, node->if_true), link_to(forest, node->if_false)};
        for (uint32_t vote = node->feature; !node->test && vote < node->if_true; vote++, taken++) {
            if (!BUILDER_CHECK(forest->b, vote < forest->vote_count && taken < forest->vote_count,
                               "a leaf's votes are missing"))
                return;
            ((int32_t *)tables[TREES_TARGETS].data)[taken] = (int32_t)forest->votes[vote].target;
            ((double *)tables[TREES_WEIGHTS].data)[taken] = forest->votes[vote].weight;
        }
    }
}

static const void *read_table(const Call *call, const char *name, size_t row_size, int64_t *rows) {
    const Tensor *table = lowering_demand(call->b, arg_stored(call, name, FR_U32), name);
    *rows = table ? (int64_t)(tensor_bytes(table) / row_size) : 0;
    BUILDER_CHECK(call->b, *rows < INT32_MAX, "argument '%s' is too long", name);
    return table ? table->data : NULL;
}

static void make_table(Forest *forest, int which, fr_type type, int rank, int64_t rows) {
    Tensor *table = &forest->tables[which];
    int64_t shape[] = {rows, sizeof(TreeBranch) / sizeof(int32_t)};
    if (!builder_failed(forest->b) && tensor_allocate(type, rank, shape, table, forest->b->error) == FR_OK)
        memset(table->data, 0, tensor_bytes(table));
}

static Item lower_trees(const Call *call) {
    static const char *const names[] = {"SUM", "AVERAGE", "MIN", "MAX", NULL};
    static const TreeAggregate aggregates[] = {TREES_SUM, TREES_SUM, TREES_MIN, TREES_MAX};
    Builder *b = call->b;
    Forest forest = {.b = b};
    int64_t tree_count;
    const uint32_t *roots = read_table(call, "trees", sizeof *roots, &tree_count);
    forest.nodes = read_table(call, "nodes", sizeof(TractNode), &forest.node_count);
    forest.votes = read_table(call, "leaves", sizeof(TractVote), &forest.vote_count);
    make_table(&forest, TREES_ROOTS, FR_I32, 1, tree_count);
    make_table(&forest, TREES_BRANCHES, FR_I32, 2, forest.node_count);
    make_table(&forest, TREES_THRESHOLDS, FR_F64, 1, forest.node_count);
    make_table(&forest, TREES_LEAF_STARTS, FR_I32, 1, forest.node_count + 1);
    make_table(&forest, TREES_TARGETS, FR_I32, 1, forest.vote_count);
    make_table(&forest, TREES_WEIGHTS, FR_F64, 1, forest.vote_count);
    for (int64_t i = 0; i < tree_count && !builder_failed(b); i++)
        ((int32_t *)forest.tables[TREES_ROOTS].data)[i] = link_to(&forest, roots[i]);
    translate_nodes(&forest);
    Value *inputs[TREES_INPUTS] = {[TREES_X] = build_cast(b, arg_as(call, "input", FR_F32), FR_F64)};
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++) {
        inputs[i] = builder_tensor(b, &forest.tables[i]);
        tensor_release(&forest.tables[i]);
    }
    int aggregate = arg_choice(call, "aggregate_fn", names);
    Value *scores = builder_op(b, &op_trees, &(TreesAttrs){arg_integer(call, "n_classes"), aggregates[aggregate]},
                               TREES_INPUTS, inputs);
    if (strcmp(names[aggregate], "AVERAGE") == 0)
        scores = build_with(b, MAP_DIV, scores, (double)tree_count);
    return item_of_tensor(build_cast(b, scores, FR_F32));
}

const Primitive nnef_onnx[] = {
    OPERATION("tract_onnx_non_zero(input, count_symbol = '')", lower_non_zero),
    OPERATION("tract_onnx_non_max_suppression(boxes, scores, max_output_boxes_per_class, iou_threshold, "
              "score_threshold = false, center_point_box = 0, count_symbol = '')",
              lower_suppression),
    OPERATION("tract_onnx_random(datum_type, shape, dist, parameters, seed = false)", lower_random),
    OPERATION("tract_onnx_multinomial(input, dtype = 6, sample_size = 1, seed = false)", lower_multinomial),
    OPERATION("tract_onnx_ml_direct_lookup(input, values, fallback)", lower_direct_lookup),
    OPERATION("tract_onnx_ml_reverse_lookup(input, keys, fallback)", lower_reverse_lookup),
    OPERATION("tract_onnx_ml_tree_ensemble_classifier(input, trees, nodes, leaves, max_used_feature, n_classes, "
              "aggregate_fn)",
              lower_trees),
    {0},
};
