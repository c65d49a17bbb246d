#include "formats/onnx/operators/forest.h"

#include "base/arithmetic.h"

#include <math.h>
#include <string.h>

enum { TEST_MEMBER = TREE_NOT_EQUAL + 1, TEST_LEAF };

/* op_trees' operands, as they are filled in. */
typedef struct Forest {
    Tensor tables[TREES_INPUTS];
    int32_t *roots, *leaf_starts, *targets;
    TreeBranch *branches;
    double *thresholds, *weights;
    int32_t tree_count, branch_count;
} Forest;

static void *new_table(Builder *b, Forest *forest, int which, fr_type type, int64_t rows) {
    Tensor *table = &forest->tables[which];
    if (builder_failed(b) ||
        tensor_allocate(type, 1 + (which == TREES_BRANCHES), (int64_t[]){rows, 4}, table, b->error) != FR_OK)
        return NULL;
    return memset(table->data, 0, tensor_bytes(table));
}

static bool forest_begin(Builder *b, Forest *forest, int64_t trees, int64_t branches, int64_t leaves, int64_t votes) {
    BUILDER_CHECK(b, max_i64(branches, max_i64(leaves, votes)) < INT32_MAX, "the ensemble is too large");
    forest->roots = new_table(b, forest, TREES_ROOTS, FR_I32, trees);
    forest->branches = new_table(b, forest, TREES_BRANCHES, FR_I32, branches);
    forest->thresholds = new_table(b, forest, TREES_THRESHOLDS, FR_F64, branches);
    forest->leaf_starts = new_table(b, forest, TREES_LEAF_STARTS, FR_I32, leaves + 1);
    forest->targets = new_table(b, forest, TREES_TARGETS, FR_I32, votes);
    forest->weights = new_table(b, forest, TREES_WEIGHTS, FR_F64, votes);
    return !builder_failed(b);
}

static Value *forest_finish(Builder *b, Forest *forest, Value *x, const TreesAttrs *attrs, int64_t *tree_count) {
    Value *inputs[TREES_INPUTS] = {x};
    *tree_count = forest->tables[TREES_ROOTS].shape[0] = forest->tree_count;
    forest->tables[TREES_BRANCHES].shape[0] = forest->tables[TREES_THRESHOLDS].shape[0] = forest->branch_count;
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++) {
        inputs[i] = builder_tensor(b, &forest->tables[i]);
        tensor_release(&forest->tables[i]);
    }
    return builder_op(b, &op_trees, attrs, TREES_INPUTS, inputs);
}

/* What does not fit becomes a number that op_trees refuses. */
static int32_t narrowed(int64_t index) {
    return index >= 0 && index < INT32_MAX ? (int32_t)index : INT32_MAX;
}

/* A list of `count` numbers, under either spelling of its name. Gives NULL if it is absent. */
static const Tensor *optional_column(const OnnxCall *c, const char *prefix, const char *name, int64_t count) {
    Label plain = label_printf("%s%s", prefix, name), wide = label_printf("%s%s_as_tensor", prefix, name);
    const Tensor *column = attr_tensor(c, attr_find(c, wide.chars) ? wide.chars : plain.chars);
    if (!column || (count > 0 && tensor_count(column) == 0))
        return NULL;
    bool fits = type_is_common(column->type) && (count < 0 || tensor_count(column) == count);
    return BUILDER_CHECK(c->b, fits, "the attribute '%s' is %s, which does not match the others", plain.chars,
                         tensor_label(column).chars)
               ? column
               : NULL;
}

static const Tensor *column(const OnnxCall *c, const char *prefix, const char *name, int64_t count) {
    const Tensor *found = optional_column(c, prefix, name, count);
    BUILDER_CHECK(c->b, found, "the attribute '%s%s' is missing", prefix, name);
    return found;
}

static int64_t length_of(const Tensor *list) {
    return list ? tensor_count(list) : 0;
}

/* The attributes that both forms have. */
typedef struct Nodes {
    int64_t count;
    const Tensor *features, *thresholds, *missing_is_true, *children[2];
} Nodes;

static Nodes read_nodes(const OnnxCall *c, const char *thresholds_name) {
    Nodes nodes = {.features = column(c, "nodes_", "featureids", -1)};
    nodes.count = length_of(nodes.features);
    nodes.thresholds = column(c, "nodes_", thresholds_name, nodes.count);
    nodes.missing_is_true = optional_column(c, "nodes_", "missing_value_tracks_true", nodes.count);
    nodes.children[0] = column(c, "nodes_", "truenodeids", nodes.count);
    nodes.children[1] = column(c, "nodes_", "falsenodeids", nodes.count);
    return nodes;
}

static void set_branch(Forest *forest, int32_t at, const Nodes *nodes, int64_t node, int test, const int32_t *links) {
    bool missing_is_true = nodes->missing_is_true && tensor_integer(nodes->missing_is_true, node);
    forest->branches[at] = (TreeBranch){narrowed(tensor_integer(nodes->features, node)), (int16_t)test, missing_is_true,
                                        links[0], links[1]};
    forest->thresholds[at] = tensor_real(nodes->thresholds, node);
}

static int test_named(const OnnxCall *c, int64_t node) {
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                        "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
    const char *name = attr_text_at(c, "nodes_modes", (int)node, "");
    for (int test = 0; test < COUNT_OF(names); test++)
        if (strcmp(name, names[test]) == 0)
            return test;
    BUILDER_CHECK(c->b, strcmp(name, "LEAF") == 0, "'%s' is not a kind of tree node", name);
    return TEST_LEAF;
}

/* From a tree's id and a node's, to that node's link. A leaf is numbered by its place among all nodes. */
typedef struct Links {
    Map by_id;
    int32_t *of_node;
} Links;

static int32_t find_link(Builder *b, const Links *links, int64_t tree, int64_t id) {
    const int32_t *link = map_get(&links->by_id, (int64_t[]){tree, id}, 2 * sizeof(int64_t));
    BUILDER_CHECK(b, link, "tree %lld has no node %lld", (long long)tree, (long long)id);
    return link ? *link : 0;
}

static void link_nodes(const OnnxCall *c, const Nodes *nodes, Forest *forest, Links *links) {
    Builder *b = c->b;
    const Tensor *trees = column(c, "nodes_", "treeids", nodes->count),
                 *ids = column(c, "nodes_", "nodeids", nodes->count);
    for (int32_t i = 0; i < nodes->count && !builder_failed(b); i++) {
        int64_t key[] = {tensor_integer(trees, i), tensor_integer(ids, i)};
        links->of_node[i] = test_named(c, i) == TEST_LEAF ? ~i : forest->branch_count++;
        if (!map_put(&links->by_id, key, sizeof key, &links->of_node[i]))
            builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
        if (i == 0 || key[0] != tensor_integer(trees, i - 1))
            forest->roots[forest->tree_count++] = links->of_node[i];
    }
    for (int32_t i = 0; i < nodes->count && !builder_failed(b); i++) {
        if (links->of_node[i] < 0)
            continue;
        int32_t children[2];
        for (int side = 0; side < 2; side++)
            children[side] = find_link(b, links, tensor_integer(trees, i), tensor_integer(nodes->children[side], i));
        set_branch(forest, links->of_node[i], nodes, i, test_named(c, i), children);
    }
}

/* With one target, ONNX Runtime takes only a leaf's first vote. skl2onnx repeats it where it asks for leaves' numbers.
 */
static void drop_later_votes(Forest *forest, const TreesAttrs *attrs) {
    for (int64_t leaf = 0; leaf + 1 < forest->tables[TREES_LEAF_STARTS].shape[0]; leaf++)
        for (int32_t vote = forest->leaf_starts[leaf] + 1; vote < forest->leaf_starts[leaf + 1]; vote++)
            forest->weights[vote] = attrs->aggregate == TREES_SUM ? 0 : forest->weights[vote - 1];
}

/* A counting sort by leaf. A vote on a branch counts for nothing. */
static void file_votes(const OnnxCall *c, const char *prefix, const Links *links, Forest *forest) {
    int64_t count = forest->tables[TREES_WEIGHTS].shape[0];
    const Tensor *trees = column(c, prefix, "treeids", count), *ids = column(c, prefix, "nodeids", count);
    const Tensor *targets = column(c, prefix, "ids", count), *weights = column(c, prefix, "weights", count);
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t i = count - 1; i >= 0 && !builder_failed(c->b); i--) {
            int32_t leaf = ~find_link(c->b, links, tensor_integer(trees, i), tensor_integer(ids, i));
            if (leaf < 0)
                continue;
            int32_t at = forest->leaf_starts[leaf] += pass ? -1 : 1;
            if (pass) {
                forest->targets[at] = narrowed(tensor_integer(targets, i));
                forest->weights[at] = tensor_real(weights, i);
            }
        }
        for (int64_t leaf = 1; !pass && leaf < forest->tables[TREES_LEAF_STARTS].shape[0]; leaf++)
            forest->leaf_starts[leaf] += forest->leaf_starts[leaf - 1];
    }
}

Value *call_trees_by_id(const OnnxCall *c, Value *x, const char *vote_prefix, TreesAttrs attrs, int64_t *tree_count) {
    Builder *b = c->b;
    Nodes nodes = read_nodes(c, "values");
    Forest forest = {0};
    Links links = {.of_node = builder_allocate(b, (size_t)nodes.count + 1, sizeof(int32_t))};
    if (forest_begin(b, &forest, nodes.count, nodes.count, nodes.count, length_of(column(c, vote_prefix, "ids", -1)))) {
        link_nodes(c, &nodes, &forest, &links);
        file_votes(c, vote_prefix, &links, &forest);
        if (attrs.targets == 1 && !builder_failed(b))
            drop_later_votes(&forest, &attrs);
    }
    map_free(&links.by_id);
    return forest_finish(b, &forest, x, &attrs, tree_count);
}

/* Makes a test for membership a chain of tests for equality. Each set ends with NaN. */
static void chain_members(Forest *forest, int32_t at, const Tensor *members, int64_t *next) {
    forest->branches[at].test = TREE_EQUAL;
    forest->thresholds[at] = NAN;
    for (; *next < length_of(members) && !isnan(tensor_real(members, *next)); ++*next) {
        int32_t added = forest->branch_count++;
        forest->branches[added] = forest->branches[at];
        forest->thresholds[added] = tensor_real(members, *next);
        forest->branches[at].if_false = added;
    }
    ++*next;
}

static void place_branches(const OnnxCall *c, const Nodes *nodes, const Tensor *members, Forest *forest) {
    const Tensor *tests = column(c, "nodes_", "modes", nodes->count);
    const Tensor *is_leaf[] = {column(c, "nodes_", "trueleafs", nodes->count),
                               column(c, "nodes_", "falseleafs", nodes->count)};
    int64_t next_member = 0;
    forest->branch_count = (int32_t)nodes->count;
    for (int32_t i = 0; i < nodes->count && !builder_failed(c->b); i++) {
        int32_t children[2];
        for (int side = 0; side < 2; side++) {
            int32_t child = narrowed(tensor_integer(nodes->children[side], i));
            children[side] = tensor_integer(is_leaf[side], i) ? ~child : child;
        }
        int64_t test = tensor_integer(tests, i);
        if (BUILDER_CHECK(c->b, test >= 0 && test <= TEST_MEMBER, "%lld is not a kind of tree node", (long long)test))
            set_branch(forest, i, nodes, i, (int)test, children);
        if (test == TEST_MEMBER)
            chain_members(forest, i, members, &next_member);
    }
}

Value *call_trees_by_position(const OnnxCall *c, Value *x, TreesAttrs attrs, int64_t *tree_count) {
    Nodes nodes = read_nodes(c, "splits");
    const Tensor *roots = column(c, "tree_", "roots", -1), *members = optional_column(c, "membership_", "values", -1);
    const Tensor *targets = column(c, "leaf_", "targetids", -1),
                 *weights = column(c, "leaf_", "weights", length_of(targets));
    Forest forest = {0};
    if (forest_begin(c->b, &forest, length_of(roots), nodes.count + length_of(members), length_of(targets),
                     length_of(targets))) {
        place_branches(c, &nodes, members, &forest);
        for (; forest.tree_count < length_of(roots); forest.tree_count++)
            forest.roots[forest.tree_count] = narrowed(tensor_integer(roots, forest.tree_count));
        for (int32_t leaf = 0; leaf < length_of(targets); leaf++) {
            forest.leaf_starts[leaf + 1] = leaf + 1;
            forest.targets[leaf] = narrowed(tensor_integer(targets, leaf));
            forest.weights[leaf] = tensor_real(weights, leaf);
        }
    }
    return forest_finish(c->b, &forest, x, &attrs, tree_count);
}
