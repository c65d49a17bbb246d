/* Pooling over regions of interest. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

enum { MOST_SAMPLES = 1 << 12 }; /* along the side of one bin */

static void infer_roi_pool(Builder *b, const Node *node) {
    const RoiAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0], *boxes = node->inputs[1], *items = node->inputs[2];
    if (!check_type(b, x, FR_F32, "the images") || !check_ranks(b, x, 4, 4, "the images") ||
        !check_type(b, boxes, FR_F32, "the boxes") || !check_type(b, items, FR_I64, "the batch items") ||
        !check_ranks(b, items, 1, 1, "the batch items") ||
        !BUILDER_CHECK(b, attrs->samples >= 0, "the number of samples must not be negative"))
        return;
    require_shape(b, boxes, &(Shape){2, {value_extent(items, 0), DIM(4)}}, "the boxes must be [boxes, 4]");
    builder_require_at_most(b, DIM(1), dim_min(value_extent(x, 1), value_extent(x, 2)), "an image must have pixels");
    builder_result(b, FR_F32,
                   &(Shape){4, {value_extent(items, 0), DIM(attrs->rows), DIM(attrs->columns), value_extent(x, 3)}});
}

/* One axis of a box. */
typedef struct Side {
    float start, bin;
    int64_t samples, extent;
} Side;

typedef struct Roi {
    RoiMode mode;
    const float *image;
    int64_t channels;
    Side y, x;
} Roi;

/* The two pixels around a sample, and their weights, which are zero outside the image. */
typedef struct Neighbours {
    int64_t at[2];
    float weight[2];
} Neighbours;

static Neighbours neighbours_of(const Side *side, int64_t bin, int64_t sample) {
    float place = side->start + (float)bin * side->bin + ((float)sample + 0.5F) * side->bin / (float)side->samples;
    if (!(place >= -1 && place <= (float)side->extent))
        return (Neighbours){0};
    int64_t last = side->extent - 1, low = clamp_i64((int64_t)place, 0, last);
    float share = low == last ? 0 : fmaxf(place, 0) - (float)low;
    return (Neighbours){{low, min_i64(low + 1, last)}, {1 - share, share}};
}

static void take_pixel(const Roi *roi, int64_t y, int64_t x, float weight, float *restrict bin) {
    const float *pixel = roi->image + (y * roi->x.extent + x) * roi->channels;
    if (roi->mode == ROI_ALIGN_AVERAGE)
        for (int64_t c = 0; c < roi->channels; c++)
            bin[c] += weight * pixel[c];
    else
        for (int64_t c = 0; c < roi->channels; c++)
            bin[c] = weight * pixel[c] > bin[c] ? weight * pixel[c] : bin[c];
}

static void start_bin(const Roi *roi, bool is_empty, float *bin) {
    for (int64_t c = 0; c < roi->channels; c++)
        bin[c] = is_empty || roi->mode == ROI_ALIGN_AVERAGE ? 0 : -INFINITY;
}

static void align_bin(const Roi *roi, int64_t row, int64_t column, float *bin) {
    int64_t count = roi->y.samples * roi->x.samples;
    start_bin(roi, count == 0, bin);
    for (int64_t i = 0; i < count; i++) {
        Neighbours y = neighbours_of(&roi->y, row, i / roi->x.samples);
        Neighbours x = neighbours_of(&roi->x, column, i % roi->x.samples);
        float scale = roi->mode == ROI_ALIGN_AVERAGE ? 1 / (float)count : 1;
        for (int corner = 0; corner < 4; corner++)
            take_pixel(roi, y.at[corner / 2], x.at[corner % 2], y.weight[corner / 2] * x.weight[corner % 2] * scale,
                       bin);
    }
}

static int64_t pixel_at(const Side *side, float offset) {
    return (int64_t)fminf(fmaxf(side->start + offset, 0), (float)side->extent);
}

static void pool_bin(const Roi *roi, int64_t row, int64_t column, float *bin) {
    int64_t top = pixel_at(&roi->y, floorf((float)row * roi->y.bin));
    int64_t bottom = pixel_at(&roi->y, ceilf((float)(row + 1) * roi->y.bin));
    int64_t left = pixel_at(&roi->x, floorf((float)column * roi->x.bin));
    int64_t right = pixel_at(&roi->x, ceilf((float)(column + 1) * roi->x.bin));
    start_bin(roi, top >= bottom || left >= right, bin);
    for (int64_t y = top; y < min_i64(bottom, roi->y.extent); y++)
        for (int64_t x = left; x < min_i64(right, roi->x.extent); x++)
            take_pixel(roi, y, x, 1, bin);
}

static fr_status measure_side(const Evaluation *e, float start, float end, int64_t bins, int64_t extent, Side *side) {
    const RoiAttrs *attrs = e->node->attrs;
    float bin = (attrs->whole_pixel ? fmaxf(end - start, 1) : end - start) / (float)bins;
    float samples = attrs->samples ? (float)attrs->samples : fmaxf(ceilf(bin), 0);
    if (samples > MOST_SAMPLES)
        return fail(e->error, FR_LIMIT_EXCEEDED, "a box needs more than %d samples along one bin", MOST_SAMPLES);
    *side = (Side){start, bin, (int64_t)samples, extent};
    return FR_OK;
}

static fr_status evaluate_roi_pool(Evaluation *e) {
    const RoiAttrs *attrs = e->node->attrs;
    const Tensor *x = &e->in[0];
    float *bin = e->out[0].data;
    for (int64_t r = 0; tensor_count(&e->out[0]) && r < e->out[0].shape[0]; r++) {
        const float *box = element_at(&e->in[1], 4 * r);
        int64_t item;
        TRY(read_index(&e->in[2], r, x->shape[0], &item, e->error));
        Roi roi = {.mode = attrs->mode, .channels = x->shape[3]};
        roi.image = element_at(x, item * x->shape[1] * x->shape[2] * x->shape[3]);
        TRY(measure_side(e, box[1], box[3], attrs->rows, x->shape[1], &roi.y));
        TRY(measure_side(e, box[0], box[2], attrs->columns, x->shape[2], &roi.x));
        for (int64_t i = 0; i < attrs->rows * attrs->columns; i++, bin += roi.channels)
            (attrs->mode == ROI_POOL_MAX ? pool_bin : align_bin)(&roi, i / attrs->columns, i % attrs->columns, bin);
    }
    return FR_OK;
}

static const char *const mode_names[] = {"align_average", "align_max", "pool_max", NULL};

const Op op_roi_pool = {
    .name = "roi_pool",
    .min_inputs = 3,
    .max_inputs = 3,
    OP_ATTRS(RoiAttrs, ENUM_FIELD(RoiAttrs, mode, mode_names), FIELD(RoiAttrs, rows, FIELD_INT),
             FIELD(RoiAttrs, columns, FIELD_INT), FIELD(RoiAttrs, samples, FIELD_INT),
             FIELD(RoiAttrs, whole_pixel, FIELD_BOOL)),
    .infer = infer_roi_pool,
    .evaluate = evaluate_roi_pool,
};
