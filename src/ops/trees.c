/* Ensembles of decision trees. The tables come from files, so each link is checked as it is followed. */
#include "ops/trees.h"

#include "ops/loops.h"
#include "ops/rules.h"

/* Rows that go down one tree before the next, so that the tree stays in the cache. */
enum { ROW_BLOCK = 64 };

static void infer_trees(Builder *b, const Node *node) {
    static const fr_type types[TREES_INPUTS] = {FR_F64, FR_I32, FR_I32, FR_F64, FR_I32, FR_I32, FR_F64};
    Value *const *in = node->inputs;
    for (int i = 0; i < TREES_INPUTS; i++) {
        int rank = i == TREES_X || i == TREES_BRANCHES ? 2 : 1;
        if (!check_type(b, in[i], types[i], "an operand") || !check_ranks(b, in[i], rank, rank, "an operand"))
            return;
    }
    require_shape(b, in[TREES_BRANCHES], &(Shape){2, {value_extent(in[TREES_THRESHOLDS], 0), DIM(4)}},
                  "there must be a threshold for each branch");
    require_shape(b, in[TREES_TARGETS], &in[TREES_WEIGHTS]->fact.shape, "there must be a target for each weight");
    builder_result(b, FR_F64, &(Shape){2, {value_extent(in[TREES_X], 0), DIM(ATTRS(node, TreesAttrs)->targets)}});
}

static bool passes(const TreeBranch *branch, double x, double threshold) {
    /* For each TreeTest, a bit for each outcome that passes it: unordered, less, equal, greater. */
    enum { UNORDERED = 1, LESS = 2, EQUAL = 4, GREATER = 8 };
    static const unsigned char passing[8] = {LESS | EQUAL, LESS,  GREATER | EQUAL,
                                             GREATER,      EQUAL, UNORDERED | LESS | GREATER};
    int outcome = (x < threshold) + 2 * (x == threshold) + 3 * (x > threshold);
    return (passing[branch->test & 7] | (branch->missing_is_true != 0)) >> outcome & 1;
}

fr_status fail_leafless_path(fr_error *error) {
    return fail(error, FR_INVALID_MODEL, "a path through a tree reaches no leaf");
}

static fr_status find_leaf(const Evaluation *e, const double *features, int32_t link, int32_t *leaf) {
    const TreeBranch *branches = e->in[TREES_BRANCHES].data;
    const double *thresholds = e->in[TREES_THRESHOLDS].data;
    int64_t branch_count = e->in[TREES_BRANCHES].shape[0], feature_count = e->in[TREES_X].shape[1];
    for (int64_t depth = 0; link >= 0 && link < branch_count && depth < branch_count; depth++) {
        const TreeBranch *branch = &branches[link];
        if (branch->feature < 0 || branch->feature >= feature_count)
            return fail(e->error, FR_INVALID_INPUT, "a tree tests feature %d, but the input has %lld", branch->feature,
                        (long long)feature_count);
        link = passes(branch, features[branch->feature], thresholds[link]) ? branch->if_true : branch->if_false;
    }
    *leaf = ~link;
    return *leaf < 0 || *leaf >= e->in[TREES_LEAF_STARTS].shape[0] - 1 ? fail_leafless_path(e->error) : FR_OK;
}

void trees_open_vote(TreeAggregate aggregate, double *scores, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        scores[i] = aggregate == TREES_SUM ? 0 : NAN;
}

void trees_close_vote(TreeAggregate aggregate, double *scores, int64_t count) {
    for (int64_t i = 0; aggregate != TREES_SUM && i < count; i++)
        scores[i] = isnan(scores[i]) ? 0 : scores[i];
}

static fr_status add_votes(const Evaluation *e, int32_t leaf, double *scores) {
    const TreesAttrs *attrs = e->node->attrs;
    const int32_t *starts = e->in[TREES_LEAF_STARTS].data, *targets = e->in[TREES_TARGETS].data;
    const double *weights = e->in[TREES_WEIGHTS].data;
    for (int32_t vote = starts[leaf]; vote < starts[leaf + 1]; vote++) {
        if (vote < 0 || vote >= e->in[TREES_TARGETS].shape[0] || targets[vote] < 0 || targets[vote] >= attrs->targets)
            return fail(e->error, FR_INVALID_MODEL, "a leaf votes for a target that does not exist");
        trees_vote(attrs->aggregate, &scores[targets[vote]], weights[vote]);
    }
    return FR_OK;
}

static fr_status evaluate_trees(Evaluation *e) {
    const TreesAttrs *attrs = e->node->attrs;
    const Tensor *x = &e->in[TREES_X], *roots = &e->in[TREES_ROOTS];
    double *scores = e->out[0].data;
    trees_open_vote(attrs->aggregate, scores, tensor_count(&e->out[0]));
    for (int64_t first = 0; first < x->shape[0]; first += ROW_BLOCK) {
        for (int64_t tree = 0; tree < roots->shape[0]; tree++) {
            for (int64_t row = first; row < min_i64(first + ROW_BLOCK, x->shape[0]); row++) {
                int32_t leaf;
                TRY(find_leaf(e, (const double *)x->data + row * x->shape[1], ((int32_t *)roots->data)[tree], &leaf));
                TRY(add_votes(e, leaf, scores + row * attrs->targets));
            }
        }
    }
    trees_close_vote(attrs->aggregate, scores, tensor_count(&e->out[0]));
    return FR_OK;
}

static const char *const aggregate_names[] = {"sum", "min", "max", NULL};

const Op op_trees = {
    .name = "trees",
    .min_inputs = TREES_INPUTS,
    .max_inputs = TREES_INPUTS,
    OP_ATTRS(TreesAttrs, FIELD(TreesAttrs, targets, FIELD_INT), ENUM_FIELD(TreesAttrs, aggregate, aggregate_names)),
    .infer = infer_trees,
    .evaluate = evaluate_trees,
};
