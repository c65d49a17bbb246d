#include "formats/tf_ops/detection.h"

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

/* `variant` is the operator's version: the fourth also gives the count, and the fifth the scores before that. */
static void suppress(TfCall *c) {
    Builder *b = c->b;
    if (c->in[5] && tf_demand_real(c, c->in[5], "soft_nms_sigma") != 0)
        builder_fail(b, FR_UNSUPPORTED, "soft suppression (soft_nms_sigma above 0) is not supported");
    Value *overlap = c->in[3] ? c->in[3] : build_real(b, FR_F32, tf_real(c, "iou_threshold", 0.5));
    Value *pairs = tf_build_suppression(b, c->in[0], build_unsqueeze(b, c->in[1], 0), c->in[2], overlap, c->in[4]);
    Value *kept = build_index(b, pairs, 1, DIM(1));
    c->out[0] = build_cast(b, kept, FR_I32);
    if (c->mode == 5)
        c->out[1] = build_gather(b, c->in[1], kept, 0);
    if (c->mode < 4)
        return;
    c->out[c->mode - 3] = build_dim(b, FR_I32, count_of(kept));
    for (int i = 0; i < c->mode - 3 && tf_int(c, "pad_to_max_output_size", 0); i++)
        c->out[i] = tf_build_padded_rows(b, c->out[i], build_read_dim(b, c->in[2]));
}

const TfOperator tf_detection_ops[] = {
    TF_OP("NonMaxSuppression", suppress, 3, 1),
    TF_OP("NonMaxSuppressionV2", suppress, 4, 2),
    TF_OP("NonMaxSuppressionV3", suppress, 5, 3),
    TF_OP("NonMaxSuppressionV4", suppress, 5, 4, .outputs = "selected_indices valid_outputs"),
    TF_OP("NonMaxSuppressionV5", suppress, 6, 5, .outputs = "selected_indices selected_scores valid_outputs"),
    {0},
};
