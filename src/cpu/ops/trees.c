/* Decision trees without a branch for each node. A row goes down several trees in step, so that their loads overlap.
 *
 * Every test is made one: whether a feature's key lies on an arc. Keys wrap around, with NaN's between the infinities,
 * so an arc can take the missing values along on either side of a threshold. */
#include "ops/trees.h"
#include "cpu/ops/ops.h"
#include "ops/ranking.h"

#include <stdatomic.h>
#include <string.h>

enum { TREES_IN_STEP = 8, BLOCK_KEYS = 4096 /* of the rows that go down the same trees before the next ones */ };

typedef struct Arc {
    uint64_t start, length;
    int32_t feature, links[2]; /* for a key off it, and on it */
} Arc;

typedef struct TreesParams {
    int64_t block_rows, tasks;
    Rooms rooms;
} TreesParams;

static const Tensor *table_of(const Node *node, int input) {
    return node->inputs[input]->constant;
}

static bool is_link(const Node *node, int32_t link) {
    return link >= 0 ? link < table_of(node, TREES_BRANCHES)->shape[0]
                     : ~link < table_of(node, TREES_LEAF_STARTS)->shape[0] - 1;
}

static bool are_below(const Tensor *indices, int64_t bound) {
    for (int64_t i = 0; i < indices->shape[0]; i++)
        if (((const int32_t *)indices->data)[i] < 0 || ((const int32_t *)indices->data)[i] >= bound)
            return false;
    return true;
}

static bool is_arc(const TreeBranch *branch, double threshold) {
    return branch->test >= 0 && branch->test <= TREE_NOT_EQUAL && !isnan(threshold) &&
           !(branch->test == TREE_EQUAL && branch->missing_is_true);
}

/* The reference loops take tables that are unsound, and say what is wrong. */
static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    Dim features = value_extent(node->inputs[TREES_X], 1);
    bool sound = !node->epilogue && dim_is_constant(features);
    for (int i = TREES_ROOTS; i < TREES_INPUTS; i++)
        sound = sound && table_of(node, i) && tensor_is_dense(table_of(node, i)) && tensor_count(table_of(node, i)) > 0;
    if (!sound)
        return false;
    const Tensor *roots = table_of(node, TREES_ROOTS), *targets = table_of(node, TREES_TARGETS);
    const Tensor *thresholds = table_of(node, TREES_THRESHOLDS);
    for (int64_t i = 0; i < roots->shape[0]; i++)
        sound = sound && is_link(node, ((const int32_t *)roots->data)[i]);
    for (int64_t i = 0; sound && i < thresholds->shape[0]; i++) {
        const TreeBranch *branch = (const TreeBranch *)table_of(node, TREES_BRANCHES)->data + i;
        sound = is_arc(branch, ((const double *)thresholds->data)[i]) && branch->feature >= 0 &&
                branch->feature < features.value && is_link(node, branch->if_true) && is_link(node, branch->if_false);
    }
    return sound && are_below(table_of(node, TREES_LEAF_STARTS), targets->shape[0] + 1) &&
           are_below(targets, ATTRS(node, TreesAttrs)->targets);
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    kernel->kernel.absorbed = 1U << TREES_BRANCHES | 1U << TREES_THRESHOLDS;
    room_take(&kernel->weight_bytes, table_of(kernel->node, TREES_BRANCHES)->shape[0], sizeof(Arc));
    return true;
}

static void pack(const CpuKernel *kernel) {
    const Tensor *branches = table_of(kernel->node, TREES_BRANCHES);
    const double *thresholds = table_of(kernel->node, TREES_THRESHOLDS)->data;
    for (int64_t i = 0; i < branches->shape[0]; i++) {
        const TreeBranch *branch = (const TreeBranch *)branches->data + i;
        const uint64_t at = real_key(thresholds[i]), gap = !branch->missing_is_true;
        const uint64_t bottom = real_key(NAN) + gap, top = real_key(NAN) - gap;
        const uint64_t ends[][2] = {
            [TREE_AT_MOST] = {bottom, at},  [TREE_LESS] = {bottom, at - 1}, [TREE_AT_LEAST] = {at, top},
            [TREE_GREATER] = {at + 1, top}, [TREE_EQUAL] = {at, at},        [TREE_NOT_EQUAL] = {at + 1, at - 1}};
        const uint64_t *arc = ends[branch->test];
        ((Arc *)kernel->weights)[i] =
            (Arc){arc[0], arc[1] - arc[0], branch->feature, {branch->if_false, branch->if_true}};
    }
}

static void bind(Call *call) {
    TreesParams *p = call->params;
    const int64_t rows = call->in[TREES_X].shape[0], features = call->in[TREES_X].shape[1];
    p->block_rows = clamp_i64(BLOCK_KEYS / features, 1, rows);
    p->tasks = task_count(call, (double)rows * (double)(30 * call->in[TREES_ROOTS].shape[0] + 2 * features), rows);
    room_take(&p->rooms.each, p->block_rows * features, sizeof(uint64_t));
    rooms_reserve(call, &p->rooms, p->tasks);
}

/* False if a path is longer than there are branches, and so goes in a circle. */
static inline bool descend(const Arc *arcs, int64_t arc_count, const uint64_t *keys, int32_t links[TREES_IN_STEP]) {
    for (int64_t depth = 0; depth < arc_count; depth++) {
        int32_t all_leaves = -1;
#pragma GCC unroll 8
        for (int t = 0; t < TREES_IN_STEP; t++) {
            const int32_t at_leaf = links[t] >> 31;
            const Arc *arc = &arcs[(uint32_t)(links[t] & ~at_leaf)];
            const int32_t next = arc->links[keys[arc->feature] - arc->start <= arc->length];
            links[t] = next ^ ((next ^ links[t]) & at_leaf);
            all_leaves &= links[t];
        }
        if (all_leaves < 0)
            return true;
    }
    return false;
}

static bool score_block(const Call *call, const uint64_t *keys, double *scores, int64_t rows) {
    const TreesAttrs attrs = *ATTRS(call->node, TreesAttrs);
    const int64_t trees = call->in[TREES_ROOTS].shape[0], features = call->in[TREES_X].shape[1];
    const int32_t *roots = call->in[TREES_ROOTS].data, *starts = call->in[TREES_LEAF_STARTS].data;
    const int32_t *targets = call->in[TREES_TARGETS].data;
    const double *weights = call->in[TREES_WEIGHTS].data;
    for (int64_t first = 0; first < trees; first += TREES_IN_STEP) {
        const int count = (int)min_i64(TREES_IN_STEP, trees - first);
        int32_t tops[TREES_IN_STEP], links[TREES_IN_STEP];
        for (int t = 0; t < TREES_IN_STEP; t++)
            tops[t] = t < count ? roots[first + t] : -1;
        for (int64_t row = 0; row < rows; row++) {
            memcpy(links, tops, sizeof links);
            if (!descend(cpu_kernel(call)->weights, call->in[TREES_THRESHOLDS].shape[0], keys + row * features, links))
                return false;
            for (int t = 0; t < count; t++)
                for (int32_t vote = starts[~links[t]], end = starts[~links[t] + 1]; vote < end; vote++)
                    trees_vote(attrs.aggregate, &scores[row * attrs.targets + targets[vote]], weights[vote]);
        }
    }
    return true;
}

typedef struct TreesJob {
    const Call *call;
    atomic_bool *circled;
} TreesJob;

static void run_task(const void *context, int64_t task, int thread) {
    const TreesJob *job = context;
    const Call *call = job->call;
    const TreesParams *p = call->params;
    const TreesAttrs *attrs = call->node->attrs;
    const Tensor *x = &call->in[TREES_X];
    uint64_t *keys = (uint64_t *)room_of(call, &p->rooms, thread);
    int64_t row, end;
    for (task_range(task, p->tasks, x->shape[0], &row, &end); row < end && !*job->circled; row += p->block_rows) {
        const int64_t rows = min_i64(p->block_rows, end - row), count = rows * x->shape[1];
        const double *features = (const double *)x->data + row * x->shape[1];
        double *scores = (double *)call->out[0].data + row * attrs->targets;
        for (int64_t i = 0; i < count; i++)
            keys[i] = real_key(features[i]);
        trees_open_vote(attrs->aggregate, scores, rows * attrs->targets);
        if (!score_block(call, keys, scores, rows))
            atomic_store(job->circled, true);
        trees_close_vote(attrs->aggregate, scores, rows * attrs->targets);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    atomic_bool circled = false;
    run_tasks(stream, ((const TreesParams *)call->params)->tasks, run_task, &(TreesJob){call, &circled});
    return circled ? fail_leafless_path(error) : FR_OK;
}

const CpuOp cpu_trees = {
    .name = "trees",
    .op = &op_trees,
    .params_size = sizeof(TreesParams),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
