/* Decision trees and look-ups. */
#include "cpu/cases.h"
#include "ops/search.h"

#include <math.h>

/* Few, so that features often equal thresholds. */
static Tensor reals(Case *t, int rank, const int64_t *shape, bool with_nan) {
    static const double values[] = {-INFINITY, -1, -0x1p-1074, -0.0, 0, 0x1p-1074, 1, 1 + 0x1p-52, INFINITY, NAN};
    Tensor x = random_tensor(t->random, FR_F64, rank, shape);
    for (int64_t i = 0; i < tensor_count(&x); i++)
        ((double *)x.data)[i] = values[pick(t, 0, COUNT_OF(values) - 1 - !with_nan)];
    return x;
}

static int32_t link_after(Case *t, int64_t branch, int64_t branches, int64_t leaves) {
    return (int32_t)(branch + 1 < branches && !one_in(t, 4) ? pick(t, branch + 1, branches - 1)
                                                            : ~pick(t, 0, leaves - 1));
}

/* The trees share branches, as those that test for members of a set do. */
static Value *any_trees(Case *t) {
    const int64_t features = pick_extent(t, 300), branches = pick_extent(t, 200), leaves = pick_extent(t, 50);
    TreesAttrs attrs = {pick_extent(t, 5), (TreeAggregate)pick(t, TREES_SUM, TREES_MAX)};
    Tensor roots = random_tensor(t->random, FR_I32, EXTENTS(pick_extent(t, 40)));
    Tensor table = random_tensor(t->random, FR_I32, EXTENTS(branches, 4));
    Tensor starts = random_tensor(t->random, FR_I32, EXTENTS(leaves + 1));
    for (int64_t i = 0; i < roots.shape[0]; i++)
        ((int32_t *)roots.data)[i] = link_after(t, -1, branches, leaves);
    for (int64_t i = 0; i < branches; i++) {
        TreeBranch *branch = (TreeBranch *)table.data + i;
        branch->feature = (int32_t)pick(t, 0, features - 1);
        branch->test = (int16_t)pick(t, TREE_AT_MOST, TREE_NOT_EQUAL);
        branch->missing_is_true = (int16_t)one_in(t, branch->test == TREE_EQUAL ? 100 : 2);
        branch->if_true = link_after(t, i, branches, leaves);
        branch->if_false = link_after(t, i, branches, leaves);
    }
    int32_t votes = 0;
    for (int64_t i = 0; i <= leaves; votes += (int32_t)pick(t, 0, 3), i++)
        ((int32_t *)starts.data)[i] = votes;
    Value *inputs[TREES_INPUTS];
    inputs[TREES_X] = case_given(t, reals(t, EXTENTS(pick_extent(t, 200), features), true));
    inputs[TREES_ROOTS] = case_constant(t, roots);
    inputs[TREES_BRANCHES] = case_constant(t, table);
    inputs[TREES_THRESHOLDS] = case_constant(t, reals(t, EXTENTS(branches), false));
    inputs[TREES_LEAF_STARTS] = case_constant(t, starts);
    inputs[TREES_TARGETS] =
        case_constant(t, random_tensor_between(t->random, FR_I32, EXTENTS(votes), 0, (double)attrs.targets - 1));
    inputs[TREES_WEIGHTS] = case_constant(t, random_tensor(t->random, FR_F64, EXTENTS(votes)));
    t->tolerance = 0;
    return builder_op(t->b, &op_trees, &attrs, TREES_INPUTS, inputs);
}

static Value *any_lookup(Case *t) {
    const int64_t count = one_in(t, 10) ? 0 : pick_extent(t, 3000), step = INT64_C(1)
                                                                           << pick(t, 0, one_in(t, 3) ? 2 : 48);
    Tensor keys = random_tensor(t->random, FR_I64, EXTENTS(count));
    Tensor x = random_tensor(t->random, FR_I64, EXTENTS(pick_extent(t, 9000)));
    for (int64_t i = 0, key = -count; i < count; i++, key += pick(t, 1, 3))
        ((int64_t *)keys.data)[i] = key * step;
    for (int64_t i = 0; i < x.shape[0]; i++)
        ((int64_t *)x.data)[i] = pick(t, -count - 1, 2 * count) * step;
    Value *known = case_constant(t, keys);
    return BUILD(t->b, &op_lookup, NULL, known, case_given(t, x));
}

TEST(trees_take_every_test_and_missing_values) {
    run_cases(any_trees, 60, "trees ");
}

TEST(keys_are_found_or_missed_as_by_a_search) {
    run_cases(any_lookup, 30, "lookup ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trees_take_every_test_and_missing_values),
        cmocka_unit_test(keys_are_found_or_missed_as_by_a_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
