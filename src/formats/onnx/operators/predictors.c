/* Classical machine learning: linear models, support vector machines and tree ensembles. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators/forest.h"

#include <math.h>

/* In the order of TreeEnsemble's numbers. */
typedef enum Transform { UNCHANGED, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT } Transform;
typedef enum Aggregate { AVERAGE, SUM, MIN, MAX } Aggregate;

static Transform named_transform(const OnnxCall *c) {
    return (Transform)attr_choice(c, "post_transform", UNCHANGED,
                                  CHOICES("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"));
}

/* Through Winitzki's approximation of the inverse error function, which the converters' models are checked against. */
static Value *probit(Builder *b, Value *p) {
    const double a = 0.147;
    Value *x = build_with(b, MAP_SUB, build_scaled(b, p, 2), 1);
    Value *logarithm = build_unary(b, MAP_LOG1P, build_unary(b, MAP_NEG, build_unary(b, MAP_SQUARE, x)));
    Value *v = build_with(b, MAP_ADD, build_scaled(b, logarithm, 0.5), 2 / (M_PI * a));
    Value *root =
        build_unary(b, MAP_SQRT, build_sub(b, build_unary(b, MAP_SQUARE, v), build_scaled(b, logarithm, 1 / a)));
    // Where v is positive, root - v cancels, so it is taken as (root^2 - v^2) / (root + v).
    Value *gap =
        build_select(b, build_with(b, MAP_GREATER, v, 0),
                     build_div(b, build_scaled(b, logarithm, -1 / a), build_add(b, root, v)), build_sub(b, root, v));
    Value *size = build_unary(b, MAP_SQRT, build_scaled(b, gap, 2));
    return build_mul(b, build_unary(b, MAP_SIGN, x), size);
}

static Value *transformed(Builder *b, Value *scores, Transform transform) {
    if (transform == SOFTMAX_ZERO) {
        Value *is_zero = build_with(b, MAP_LESS_EQUAL, build_unary(b, MAP_ABS, scores), 1e-7);
        scores = build_select(b, is_zero, build_like(b, scores, -INFINITY), scores);
    }
    if (transform == SOFTMAX || transform == SOFTMAX_ZERO)
        return build_softmax(b, scores, -1, false);
    return transform == LOGISTIC ? build_unary(b, MAP_SIGMOID, scores)
           : transform == PROBIT ? probit(b, scores)
                                 : scores;
}

static Value *rows_of(const OnnxCall *c, fr_type type) {
    return build_to_rank(c->b, build_cast(c->b, c->in[0], type), 2);
}

static Value *class_labels(const OnnxCall *c) {
    return attr_first_value(c, CHOICES("classlabels_strings", "classlabels_ints", "classlabels_int64s"));
}

static Value *best_label(const OnnxCall *c, Value *scores) {
    return build_gather(c->b, class_labels(c), build_reduce(c->b, REDUCE_ARGMAX, scores, axis_range(1, 2), false), 0);
}

/* One column of scores for the second of two classes, with the first's put before it: `total` less the second's. */
static Value *both_classes(Builder *b, Value *second, double total) {
    return build_concat(b, 1, VALUE_LIST(build_sub(b, build_like(b, second, total), second), second));
}

/* The product of each row of `x` with each row of a matrix that an attribute lists. */
static Value *times_rows(const OnnxCall *c, Value *x, const char *name, Dim rows) {
    Value *listed = attr_first_value(c, CHOICES(name));
    Value *matrix = build_reshape(c->b, listed, SHAPE(rows, dim_div(count_of(listed), rows)));
    return build_matmul(c->b, x, build_swap_axes(c->b, matrix, 0, 1));
}

static Value *linear_scores(const OnnxCall *c, Dim count) {
    Value *intercepts = attr_reals(c, "intercepts").count ? attr_value(c, "intercepts") : NULL;
    return build_biased(c->b, times_rows(c, rows_of(c, FR_F32), "coefficients", count), intercepts);
}

static void linear_regressor(OnnxCall *c) {
    c->out[0] = transformed(c->b, linear_scores(c, DIM(attr_count(c, "targets", 1))), named_transform(c));
}

static void linear_classifier(OnnxCall *c) {
    Builder *b = c->b;
    int count = attr_reals(c, "intercepts").count;
    Value *scores = linear_scores(c, count ? DIM(count) : count_of(class_labels(c)));
    scores = count == 1 && dim_is(count_of(class_labels(c)), 2) ? both_classes(b, scores, 0) : scores;
    c->out[0] = best_label(c, scores);
    c->out[1] = transformed(b, scores, named_transform(c));
}

/* [rows, vectors] */
static Value *kernel_values(const OnnxCall *c, Dim vectors) {
    enum { LINEAR, POLYNOMIAL, RADIAL };
    Builder *b = c->b;
    Reals given = attr_reals(c, "kernel_params");
    double gamma = given.count == 3 ? given.at[0] : 0, offset = given.count == 3 ? given.at[1] : 0;
    int kernel = attr_choice(c, "kernel_type", LINEAR, CHOICES("LINEAR", "POLY", "RBF", "SIGMOID"));
    Value *x = rows_of(c, FR_F32);
    if (kernel == RADIAL) {
        Value *support = attr_first_value(c, CHOICES("support_vectors"));
        Value *gaps = build_sub(b, build_unsqueeze(b, x, 1),
                                build_reshape(b, support, SHAPE(vectors, dim_div(count_of(support), vectors))));
        Value *squares = build_reduce(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, gaps), axis_range(2, 3), false);
        return build_unary(b, MAP_EXP, build_scaled(b, squares, -gamma));
    }
    Value *products = times_rows(c, x, "support_vectors", vectors);
    Value *line = build_with(b, MAP_ADD, build_scaled(b, products, gamma), offset);
    if (kernel == POLYNOMIAL)
        return build_with(b, MAP_POW, line, given.count == 3 ? given.at[2] : 0);
    return kernel == LINEAR ? products : build_unary(b, MAP_TANH, line);
}

static void svm_regressor(OnnxCall *c) {
    Builder *b = c->b;
    int64_t vectors = attr_int(c, "n_supports", 0);
    Value *terms = vectors > 0 ? kernel_values(c, DIM(vectors)) : rows_of(c, FR_F32);
    Value *y = build_add(b, times_rows(c, terms, "coefficients", DIM(1)), attr_first_value(c, CHOICES("rho")));
    if (attr_int(c, "one_class", 0))
        y = build_select(b, build_with(b, MAP_GREATER, y, 0), build_like(b, y, 1), build_like(b, y, -1));
    c->out[0] = transformed(b, y, named_transform(c));
}

/* [rows, classes, classes]: at [i, j] with i < j, the decision between those two, without its offset. A vector has a
 * coefficient against each class but its own. */
static Value *pairwise_decisions(const OnnxCall *c, Integers sizes) {
    Builder *b = c->b;
    Value *listed = attr_first_value(c, CHOICES("coefficients")), **parts = new_values(b, sizes.count);
    Dim others = DIM(sizes.count - 1), vectors = dim_div(count_of(listed), others), start = DIM(0);
    Value *kernels = kernel_values(c, vectors),
          *coefficients = build_swap_axes(b, build_reshape(b, listed, SHAPE(others, vectors)), 0, 1);
    for (int i = 0; parts && i < sizes.count; start = dim_add(start, DIM(sizes.at[i++])))
        parts[i] = build_matmul(b, build_slice(b, kernels, 1, start, DIM(sizes.at[i]), 1),
                                build_slice(b, coefficients, 0, start, DIM(sizes.at[i]), 1));
    Value *sums = parts ? build_stack(b, 1, sizes.count, parts) : NULL;
    return build_add(b, build_pad_axis(b, sums, 2, DIM(1), DIM(0), NULL),
                     build_swap_axes(b, build_pad_axis(b, sums, 2, DIM(0), DIM(1), NULL), 1, 2));
}

/* Platt's sigmoid turns each decision into the chance that the pair's first class wins. */
static Value *class_probabilities(const OnnxCall *c, Value *scores, Value *places, Dim classes) {
    Builder *b = c->b;
    Value *logits = build_add(b, build_mul(b, scores, attr_value(c, "prob_a")), attr_first_value(c, CHOICES("prob_b")));
    Value *wins = build_clamp(b, build_unary(b, MAP_SIGMOID, build_unary(b, MAP_NEG, logits)),
                              build_like(b, logits, 1e-7F), build_like(b, logits, 1 - 1e-7F));
    Value *blank = build_full(b, FR_F32, SHAPE(extent_of(scores, 0), dim_mul(classes, classes)), 0), *halves[2];
    for (int i = 0; i < 2; i++) {
        Value *half =
            BUILD(b, &op_scatter_elements, &(ScatterAttrs){.axis = 1}, blank, build_broadcast_like(b, places, wins),
                  i ? build_sub(b, build_like(b, wins, 1), wins) : wins);
        halves[i] = build_split_axis(b, half, 1, classes, classes);
    }
    return BUILD(b, &op_couple_pairs, NULL, build_add(b, halves[0], build_swap_axes(b, halves[1], 1, 2)));
}

/* Without support vectors, each class has a row of coefficients, and all share one offset. */
static void linear_svm_classifier(OnnxCall *c) {
    Value *scores = build_add(c->b, times_rows(c, rows_of(c, FR_F32), "coefficients", count_of(class_labels(c))),
                              build_index(c->b, attr_first_value(c, CHOICES("rho")), 0, DIM(0)));
    c->out[0] = best_label(c, scores);
    c->out[1] = transformed(c->b, scores, named_transform(c));
}

/* Each pair of classes votes for one of the two. */
static void svm_classifier(OnnxCall *c) {
    Builder *b = c->b;
    Integers sizes = attr_ints(c, "vectors_per_class");
    if (sizes.count == 0) {
        linear_svm_classifier(c);
        return;
    }
    BUILDER_CHECK(b, sizes.count >= 2, "it must have two classes or more");
    Dim classes = DIM(sizes.count);
    Value *pairs =
        BUILD(b, &op_nonzero, NULL, build_diagonal_mask(b, MAP_GREATER, classes, classes, build_integer(b, FR_I64, 0)));
    Value *first = build_index(b, pairs, 1, DIM(0)), *second = build_index(b, pairs, 1, DIM(1));
    Value *scores = build_merge_axes(b, pairwise_decisions(c, sizes), 1, 2);
    Value *places = build_add(b, build_scaled(b, first, sizes.count), second);
    scores = build_add(b, build_gather(b, scores, places, 1), attr_first_value(c, CHOICES("rho")));
    Value *winners = build_select(b, build_with(b, MAP_GREATER, scores, 0), first, second);
    Value *ballots = build_one_hot(b, winners, classes, 2, build_real(b, FR_F32, 1), build_real(b, FR_F32, 0));
    c->out[0] = best_label(c, build_reduce(b, REDUCE_SUM, ballots, axis_range(1, 2), false));
    if (attr_reals(c, "prob_a").count)
        scores = class_probabilities(c, scores, places, classes);
    else if (sizes.count == 2)
        scores = both_classes(b, scores, 0);
    c->out[1] = transformed(b, scores, named_transform(c));
}

static TreesAttrs trees_attrs(const OnnxCall *c, Aggregate aggregate) {
    return (TreesAttrs){attr_count(c, "n_targets", 1), aggregate == MIN   ? TREES_MIN
                                                       : aggregate == MAX ? TREES_MAX
                                                                          : TREES_SUM};
}

static Value *base_values(const OnnxCall *c) {
    Value *base = attr_value(c, attr_find(c, "base_values_as_tensor") ? "base_values_as_tensor" : "base_values");
    return base && !dim_is(count_of(base), 0) ? build_cast(c->b, base, FR_F64) : NULL;
}

static void tree_regressor(OnnxCall *c) {
    Builder *b = c->b;
    Aggregate aggregate = (Aggregate)attr_choice(c, "aggregate_function", SUM, CHOICES("AVERAGE", "SUM", "MIN", "MAX"));
    int64_t trees;
    Value *y = call_trees_by_id(c, rows_of(c, FR_F64), "target_", trees_attrs(c, aggregate), &trees);
    y = build_biased(b, aggregate == AVERAGE ? build_with(b, MAP_DIV, y, (double)trees) : y, base_values(c));
    c->out[0] = transformed(b, build_cast(b, y, FR_F32), named_transform(c));
}

static void tree_ensemble(OnnxCall *c) {
    Builder *b = c->b;
    int64_t aggregate = attr_int(c, "aggregate_function", SUM), transform = attr_int(c, "post_transform", UNCHANGED),
            trees;
    if (!BUILDER_CHECK(b, aggregate >= AVERAGE && aggregate <= MAX && transform >= UNCHANGED && transform <= PROBIT,
                       "the aggregate function or the transform is unknown"))
        return;
    Value *y = call_trees_by_position(c, rows_of(c, FR_F64), trees_attrs(c, (Aggregate)aggregate), &trees);
    y = aggregate == AVERAGE ? build_with(b, MAP_DIV, y, (double)trees) : y;
    c->out[0] = transformed(b, build_cast(b, y, type_of(c->in[0])), (Transform)transform);
}

static bool votes_for_one_class(const OnnxCall *c) {
    Integers ids = attr_ints(c, "class_ids");
    for (int i = 1; i < ids.count; i++)
        if (ids.at[i] != ids.at[0])
            return false;
    return true;
}

static bool votes_are_probabilities(const OnnxCall *c) {
    const Tensor *weights =
        attr_tensor(c, attr_find(c, "class_weights_as_tensor") ? "class_weights_as_tensor" : "class_weights");
    for (int64_t i = 0; !builder_failed(c->b) && weights && i < tensor_count(weights); i++)
        if (tensor_real(weights, i) < 0)
            return false;
    return named_transform(c) == UNCHANGED;
}

/* Of two classes, converters score only the second, whichever id they give it: by its probability or by a margin. */
static void tree_classifier(OnnxCall *c) {
    Builder *b = c->b;
    int64_t trees, classes = count_of(class_labels(c)).value;
    Value *scores = call_trees_by_id(c, rows_of(c, FR_F64), "class_", (TreesAttrs){classes, TREES_SUM}, &trees),
          *base = base_values(c);
    if (classes == 2 && votes_for_one_class(c)) {
        base = base ? build_index(b, base, 0, dim_sub(count_of(base), DIM(1))) : NULL;
        scores = both_classes(b, build_biased(b, build_reduce_axis(b, REDUCE_SUM, scores, 1), base),
                              votes_are_probabilities(c));
    } else {
        scores = build_biased(b, scores, base);
    }
    scores = build_cast(b, scores, FR_F32);
    c->out[0] = best_label(c, scores);
    c->out[1] = transformed(b, scores, named_transform(c));
}

static const OnnxOperator operators[] = {
    {"LinearClassifier", linear_classifier, 1, 0, ANY_DEVICE,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"LinearRegressor", linear_regressor, 1, 0, ANY_DEVICE, "coefficients intercepts post_transform targets"},
    {"SVMClassifier", svm_classifier, 1, 0, ANY_DEVICE,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class"},
    {"SVMRegressor", svm_regressor, 1, 0, ANY_DEVICE,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"},
    {"TreeEnsemble", tree_ensemble, 1, 0, HOST_ONLY,
     "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids "
     "nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
     "nodes_truenodeids post_transform tree_roots"},
    {"TreeEnsembleClassifier", tree_classifier, 1, 0, HOST_ONLY,
     "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
     "classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids nodes_hitrates "
     "nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
     "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform"},
    {"TreeEnsembleRegressor", tree_regressor, 1, 0, HOST_ONLY,
     "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids "
     "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids "
     "nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
     "target_weights target_weights_as_tensor"},
};

const OnnxOperatorSet onnx_predictors = OPERATOR_SET(MACHINE_LEARNING, operators);
