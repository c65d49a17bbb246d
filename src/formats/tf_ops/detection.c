#include "formats/tf_ops/detection.h"

#include "formats/tf_ops/indexing.h"

#include <math.h>

static Value *float_scalar(Builder *b, Value *x) {
    return x ? build_scalar(b, build_cast(b, x, FR_F32)) : NULL;
}

Value *tf_build_suppression(Builder *b, Value *boxes, Value *scores, Value *most, Value *overlap, Value *threshold) {
    Value *kept =
        BUILD(b, &op_nms, NULL, build_unsqueeze(b, build_cast(b, boxes, FR_F32), 0),
              build_unsqueeze(b, build_cast(b, scores, FR_F32), 0), build_scalar(b, build_cast(b, most, FR_I64)),
              float_scalar(b, overlap), float_scalar(b, threshold));
    return build_slice(b, kept, 1, DIM(1), DIM(2), 1);
}

Value *tf_build_padded_rows(Builder *b, Value *x, Dim rows) {
    return build_pad_axis(b, x, 0, DIM(0), dim_sub(rows, extent_of(x, 0)), NULL);
}

/* TensorFlow drops no box outright once sigma is above zero. TFLite, whose nodes have no types as attributes, does. */
static Value *suppress_softly(TfCall *c) {
    Builder *b = c->b;
    Value *overlap = tf_attr(c->attrs, "T")->name ? build_real(b, FR_F32, INFINITY) : float_scalar(b, c->in[3]);
    Value *const *kept = builder_node(b, &op_soft_nms, NULL,
                                      VALUE_LIST(build_unsqueeze(b, build_cast(b, c->in[0], FR_F32), 0),
                                                 build_to_rank(b, build_cast(b, c->in[1], FR_F32), 3),
                                                 build_scalar(b, build_cast(b, c->in[2], FR_I64)), overlap,
                                                 float_scalar(b, c->in[4]), float_scalar(b, c->in[5])));
    c->out[1] = kept ? build_cast(b, kept[1], type_of(c->in[1])) : NULL;
    return kept ? kept[0] : NULL;
}

/* `mode` is the operator's version: the fourth also gives the count, and the fifth the scores before that. */
static void suppress(TfCall *c) {
    Builder *b = c->b;
    Value *kept;
    if (c->in[5] && tf_demand_real(c, c->in[5], "soft_nms_sigma") != 0) {
        kept = suppress_softly(c);
    } else {
        Value *overlap = c->in[3] ? c->in[3] : build_real(b, FR_F32, tf_real(c, "iou_threshold", 0.5));
        Value *pairs = tf_build_suppression(b, c->in[0], build_unsqueeze(b, c->in[1], 0), c->in[2], overlap, c->in[4]);
        kept = build_index(b, pairs, 1, DIM(1));
        c->out[1] = c->mode == 5 ? build_gather(b, c->in[1], kept, 0) : NULL;
    }
    c->out[0] = build_cast(b, kept, FR_I32);
    if (c->mode < 4)
        return;
    c->out[c->mode - 3] = build_dim(b, FR_I32, count_of(kept));
    for (int i = 0; i < c->mode - 3 && tf_int(c, "pad_to_max_output_size", 0); i++)
        c->out[i] = tf_build_padded_rows(b, c->out[i], build_read_dim(b, c->in[2]));
}

enum { BOXES, SCORES, MOST_PER_CLASS, MOST, OVERLAP, THRESHOLD };

/* [batch, classes * boxes]: the scores that their classes keep, and minus infinity for the others. */
static Value *kept_scores(const TfCall *c, Value *boxes) {
    Builder *b = c->b;
    Value *scores = build_swap_axes(b, c->in[SCORES], 1, 2);
    Value *apart = build_unsqueeze(b, build_merge_axes(b, scores, 0, 2), 1);
    Value *kept = BUILD(b, &op_nms, NULL, build_merge_axes(b, boxes, 0, 2), apart,
                        build_scalar(b, build_cast(b, c->in[MOST_PER_CLASS], FR_I64)), float_scalar(b, c->in[OVERLAP]),
                        float_scalar(b, c->in[THRESHOLD]));
    Value *none = build_broadcast_like(b, build_like(b, apart, -INFINITY), apart);
    Value *marks = build_full(b, FR_BOOL, SHAPE(extent_of(kept, 0)), 1);
    Value *unmarked = build_broadcast_like(b, build_integer(b, FR_BOOL, 0), apart);
    Value *shown = build_select(b, BUILD(b, &op_scatter_nd, &(ScatterAttrs){0}, unmarked, kept, marks), apart, none);
    return build_merge_axes(b, build_reshape_like(b, shown, scores), 1, 2);
}

/* Each class is suppressed alone, and the best of all are given, padded with zeros. */
static void suppress_combined(TfCall *c) {
    Builder *b = c->b;
    if (!check_rank(b, c->in[BOXES], 4, "the boxes") || !check_rank(b, c->in[SCORES], 3, "the scores"))
        return;
    Dim count = extent_of(c->in[SCORES], 1), classes = extent_of(c->in[SCORES], 2),
        most = build_read_dim(b, c->in[MOST]);
    if (tf_int(c, "pad_per_class", 0))
        most = dim_min(most, dim_mul(build_read_dim(b, c->in[MOST_PER_CLASS]), classes));
    Value *boxes = build_broadcast(b, build_swap_axes(b, c->in[BOXES], 1, 2),
                                   SHAPE(extent_of(c->in[SCORES], 0), classes, count, DIM(4)));
    Value *scores = kept_scores(c, boxes);
    Value *places = tf_build_top_places(b, scores, dim_min(most, extent_of(scores, 1)), true);
    scores = tf_build_gather(b, scores, places, 1, 1);
    boxes = tf_build_gather(b, build_merge_axes(b, boxes, 1, 2), places, 1, 1);
    if (tf_int(c, "clip_boxes", 1))
        boxes = build_clamp(b, boxes, build_like(b, boxes, 0), build_like(b, boxes, 1));
    Value *is_kept = build_with(b, MAP_GREATER, scores, -INFINITY);
    Value *results[] = {boxes, scores, build_cast(b, build_div(b, places, build_dim(b, FR_I64, count)), FR_F32)};
    for (int i = 0; i < COUNT_OF(results); i++) {
        Value *shown =
            build_select(b, i ? is_kept : build_unsqueeze(b, is_kept, 2), results[i], build_like(b, scores, 0));
        c->out[i] = build_pad_axis(b, shown, 1, DIM(0), dim_sub(most, extent_of(shown, 1)), NULL);
    }
    c->out[3] = build_reduce(b, REDUCE_SUM, build_cast(b, is_kept, FR_I32), 1 << 1, false);
}

const TfOperator tf_detection_ops[] = {
    TF_OP("CombinedNonMaxSuppression", suppress_combined, 6,
          .outputs = "nmsed_boxes nmsed_scores nmsed_classes valid_detections"),
    TF_OP("NonMaxSuppression", suppress, 3, 1),
    TF_OP("NonMaxSuppressionV2", suppress, 4, 2),
    TF_OP("NonMaxSuppressionV3", suppress, 5, 3),
    TF_OP("NonMaxSuppressionV4", suppress, 5, 4, .outputs = "selected_indices valid_outputs"),
    TF_OP("NonMaxSuppressionV5", suppress, 6, 5, .outputs = "selected_indices selected_scores valid_outputs"),
    {0},
};
