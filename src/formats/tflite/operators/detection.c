/* The post-processing of SSD detectors: boxes are decoded against their anchors, suppressed and ranked. */
#include "formats/tf_ops/detection.h"

#include "base/arithmetic.h"
#include "formats/tflite/operators.h"

#include <math.h>

static Value *column_pair(Builder *b, Value *rows, int first) {
    return build_slice(b, rows, 1, DIM(first), DIM(2), 1);
}

static Value *unscaled_pair(const TfCall *c, Value *pair, const char *first, const char *second) {
    Value *scales[] = {build_like(c->b, pair, tf_real(c, first, 1)), build_like(c->b, pair, tf_real(c, second, 1))};
    return build_div(c->b, pair, build_stack(c->b, 0, 2, scales));
}

/* Offsets and anchors are (y, x, height, width), and boxes (top, left, bottom, right). */
static Value *decoded_boxes(const TfCall *c) {
    Builder *b = c->b;
    Value *offsets = build_squeeze(b, c->in[0], 0), *sizes = column_pair(b, c->in[2], 2);
    Value *moves = build_mul(b, unscaled_pair(c, column_pair(b, offsets, 0), "y_scale", "x_scale"), sizes);
    Value *centres = build_add(b, moves, column_pair(b, c->in[2], 0));
    Value *growth = build_unary(b, MAP_EXP, unscaled_pair(c, column_pair(b, offsets, 2), "h_scale", "w_scale"));
    Value *halves = build_mul(b, build_scaled(b, growth, 0.5), sizes);
    return build_concat(b, 1, VALUE_LIST(build_sub(b, centres, halves), build_add(b, centres, halves)));
}

/* A score that equals the threshold counts. */
static Value *suppressed(const TfCall *c, Value *boxes, Value *scores, int64_t most) {
    float threshold = nextafterf((float)tf_real(c, "nms_score_threshold", 0), -INFINITY);
    return tf_build_suppression(c->b, boxes, scores, build_integer(c->b, FR_I64, most),
                                build_real(c->b, FR_F32, tf_real(c, "nms_iou_threshold", 0.5)),
                                build_real(c->b, FR_F32, threshold));
}

typedef struct Detections {
    Value *anchors, *classes, *scores; /* vectors */
    Dim count;
} Detections;

static Value *const *best_of(Builder *b, Value *x, Dim count) {
    TopKAttrs attrs = {.axis = rank_of(x) - 1, .k = dim_min(count, extent_of(x, -1)), .largest = true};
    return builder_node(b, &op_top_k, &attrs, 1, &x);
}

static Detections by_class(const TfCall *c, Value *boxes, Value *scores, int64_t most) {
    Builder *b = c->b;
    scores = build_swap_axes(b, scores, 0, 1);
    Value *pairs = suppressed(c, boxes, scores, tf_int(c, "detections_per_class", 100));
    Value *const *best = best_of(b, BUILD(b, &op_gather_nd, &(GatherNdAttrs){0}, scores, pairs), DIM(most));
    if (!best)
        return (Detections){0};
    pairs = build_gather(b, pairs, best[1], 0);
    return (Detections){build_index(b, pairs, 1, DIM(1)), build_index(b, pairs, 1, DIM(0)), best[0], count_of(best[0])};
}

/* Each anchor competes with its best score only, and then reports its `labels` best classes. */
static Detections by_anchor(const TfCall *c, Value *boxes, Value *scores, int64_t most, int64_t labels) {
    Builder *b = c->b;
    Value *highest = build_swap_axes(b, build_reduce_axis(b, REDUCE_MAX, scores, 1), 0, 1);
    Value *anchors = build_index(b, suppressed(c, boxes, highest, most), 1, DIM(1));
    Value *const *best = best_of(b, build_gather(b, scores, anchors, 0), DIM(labels));
    if (!best)
        return (Detections){0};
    Value *repeated = build_broadcast_like(b, build_unsqueeze(b, anchors, 1), best[0]);
    return (Detections){build_flat(b, repeated), build_flat(b, best[1]), build_flat(b, best[0]), count_of(anchors)};
}

static void post_process(TfCall *c) {
    Builder *b = c->b;
    int64_t most = clamp_i64(tf_int(c, "max_detections", 0), 0, INT32_MAX);
    int64_t labels = clamp_i64(tf_int(c, "max_classes_per_detection", 1), 1, INT32_MAX);
    Dim classes = DIM(tf_int(c, "num_classes", 0));
    Value *boxes = decoded_boxes(c), *scores = build_squeeze(b, c->in[1], 0);
    scores = build_slice(b, scores, 1, dim_sub(extent_of(scores, 1), classes), classes, 1); /* without the background */
    Detections found =
        tf_int(c, "use_regular_nms", 0) ? by_class(c, boxes, scores, most) : by_anchor(c, boxes, scores, most, labels);
    Value *columns[] = {build_gather(b, boxes, found.anchors, 0), build_cast(b, found.classes, FR_F32), found.scores};
    for (int i = 0; i < COUNT_OF(columns); i++)
        c->out[i] = build_unsqueeze(b, tf_build_padded_rows(b, columns[i], DIM(most * labels)), 0);
    c->out[3] = build_cast(b, build_dims(b, FR_I32, 1, &found.count), FR_F32);
}

const TfOperator lite_detection_ops[] = {
    TF_OP("TFLite_Detection_PostProcess", post_process, 3),
    {0},
};
