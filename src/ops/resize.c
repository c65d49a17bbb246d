#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

static void infer_resize(Builder *b, const Node *node) {
    const ResizeAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    bool copies = attrs->filter == RESIZE_NEAREST && (attrs->grid != GRID_CROP || value_type(x) == FR_BOOL);
    if (!check_axis(b, attrs->axis, x) || (!copies && !check_number(b, x, "the input")) ||
        !BUILDER_CHECK(b, attrs->scale == 0 || (attrs->scale >= 0x1p-40 && attrs->scale <= 0x1p40),
                       "the scale must be positive and finite") ||
        !BUILDER_CHECK(b,
                       isfinite(attrs->crop_start) && isfinite(attrs->crop_end) && isfinite(attrs->cubic_coefficient),
                       "the crop and the cubic coefficient must be finite"))
        return;
    /* This also bounds the width of an antialiasing filter by the input's. */
    int64_t fewest = attrs->antialias && attrs->scale > 0 ? (int64_t)ceil(0.25 / attrs->scale) : 1;
    Shape shape = x->fact.shape;
    builder_require_at_most(b, dim_mul(dim_min(attrs->extent, DIM(1)), DIM(fewest)), shape.at[attrs->axis],
                            "a resized axis must have elements to sample");
    shape.at[attrs->axis] = attrs->extent;
    result_like(b, x, &shape);
}

static double unscaled(const ResizeAttrs *attrs, double from, double to, double place) {
    if (attrs->rounded)
        return (float)(place / (float)(attrs->scale > 0 ? attrs->scale : to / from));
    /* Without a given scale, multiplying first keeps the positions that are whole or halves exact. */
    return attrs->scale > 0 ? place / attrs->scale : place * from / to;
}

/* Where the centre of a result element lies among the input's. */
static double source_position(const ResizeAttrs *attrs, double from, double to, double index) {
    double width = attrs->scale > 0 ? attrs->scale * from : to, centre = unscaled(attrs, from, to, index + 0.5);
    double last = (attrs->rounded ? to : width) - 1;
    double crop = (attrs->crop_end - attrs->crop_start) * (from - 1);
    switch (attrs->grid) {
    case GRID_HALF_PIXEL_SYMMETRIC:
        return from / 2 * (1 - to / width) + centre - 0.5;
    case GRID_PYTORCH_HALF_PIXEL:
        return to > 1 ? centre - 0.5 : 0;
    case GRID_ALIGN_CORNERS:
        return last > 0 ? index * (from - 1) / last : 0;
    case GRID_ASYMMETRIC:
        return unscaled(attrs, from, to, index);
    case GRID_TF_HALF_PIXEL:
        return centre;
    case GRID_CROP:
        return attrs->crop_start * (from - 1) + (last > 0 ? index * crop / last : crop / 2);
    default:
        return centre - 0.5;
    }
}

/* Below 1 where antialiasing widens the filter. */
static double filter_scale(const ResizeAttrs *attrs, int64_t from_extent, int64_t to_extent) {
    if (!attrs->antialias || to_extent == 0)
        return 1;
    return fmin(1, attrs->scale > 0 ? attrs->scale : (double)to_extent / (double)from_extent);
}

static double filter_weight(const ResizeAttrs *attrs, double distance) {
    double x = fabs(distance), a = attrs->cubic_coefficient;
    if (attrs->filter == RESIZE_LINEAR)
        return fmax(0, 1 - x);
    if (x <= 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

static double nearest(ResizeRounding rounding, double position) {
    if (rounding == NEAREST_HALF_DOWN || rounding == NEAREST_HALF_UP)
        return rounding == NEAREST_HALF_DOWN ? ceil(position - 0.5) : floor(position + 0.5);
    return rounding == NEAREST_FLOOR ? floor(position) : ceil(position);
}

int64_t resize_tap_count(const ResizeAttrs *attrs, int64_t from_extent, int64_t to_extent) {
    if (attrs->filter == RESIZE_NEAREST)
        return 1;
    return 2 * (int64_t)ceil((attrs->filter == RESIZE_LINEAR ? 1 : 2) / filter_scale(attrs, from_extent, to_extent));
}

bool resize_taps(const ResizeAttrs *attrs, int64_t from_extent, int64_t to_extent, int64_t index, int64_t *first,
                 double *weights) {
    double position = source_position(attrs, (double)from_extent, (double)to_extent, (double)index);
    if (attrs->grid == GRID_CROP && !(position >= 0 && position <= (double)(from_extent - 1)))
        return false;
    position = fmax(-0x1p50, fmin(position, 0x1p50));
    if (attrs->filter == RESIZE_NEAREST) {
        *first = clamp_i64((int64_t)nearest(attrs->rounding, position), 0, from_extent - 1);
        weights[0] = 1;
        return true;
    }
    int64_t count = resize_tap_count(attrs, from_extent, to_extent);
    double scale = filter_scale(attrs, from_extent, to_extent), total = 0;
    *first = (int64_t)floor(position) + 1 - count / 2;
    for (int64_t i = 0; i < count; i++) {
        int64_t at = *first + i;
        bool excluded = attrs->exclude_outside && (at < 0 || at >= from_extent);
        weights[i] = excluded ? 0 : filter_weight(attrs, ((double)at - position) * scale);
        total += weights[i];
    }
    for (int64_t i = 0; total != 0 && i < count; i++)
        weights[i] /= total;
    return true;
}

/* The input and the result as [outer, extent, inner], and the taps of one position of the result. */
typedef struct Resampling {
    const Tensor *x, *y;
    int64_t from, inner, taps, first;
    double *weights;
} Resampling;

static void blend_row(const Resampling *r, int64_t outer, int64_t target) {
    for (int64_t done = 0; done < r->inner; done += RUN_LENGTH) {
        int64_t count = min_i64(RUN_LENGTH, r->inner - done);
        Scalar sums[RUN_LENGTH], values[RUN_LENGTH];
        memset(sums, 0, (size_t)count * sizeof *sums);
        for (int64_t tap = 0; tap < r->taps; tap++) {
            if (r->weights[tap] == 0)
                continue;
            int64_t row = outer * r->from + clamp_i64(r->first + tap, 0, r->from - 1);
            load_real_run(r->x, row * r->inner + done, 1, count, values);
            for (int64_t i = 0; i < count; i++)
                sums[i].real += r->weights[tap] * values[i].real;
        }
        for (int64_t i = 0; !type_is_float(r->y->type) && i < count; i++)
            sums[i] = scalar_cast((Scalar){.real = round(sums[i].real)}, FR_F64, r->y->type);
        store_run(r->y, target + done, 1, count, sums);
    }
}

static void fill_row(const Resampling *r, int64_t target, double number) {
    Scalar value = scalar_cast((Scalar){.real = number}, FR_F64, r->y->type);
    for (int64_t i = 0; i < r->inner; i++)
        store_run(r->y, target + i, 1, 1, &value);
}

static fr_status evaluate_resize(Evaluation *e) {
    const ResizeAttrs *attrs = e->node->attrs;
    Lines to = lines_along(&e->out[0], (int)attrs->axis);
    if (to.count == 0)
        return FR_OK;
    Resampling r = {.x = &e->in[0], .y = &e->out[0], .from = e->in[0].shape[attrs->axis], .inner = to.stride};
    r.taps = resize_tap_count(attrs, r.from, to.length);
    r.weights = (double *)scalars_new(r.taps);
    if (!r.weights)
        return fail_memory(e->error);
    for (int64_t index = 0; index < to.length; index++) {
        bool inside = resize_taps(attrs, r.from, to.length, index, &r.first, r.weights);
        for (int64_t outer = 0; outer < to.count / r.inner; outer++) {
            int64_t target = (outer * to.length + index) * r.inner;
            if (!inside)
                fill_row(&r, target, attrs->outside_value);
            else if (attrs->filter == RESIZE_NEAREST)
                memcpy(element_at(r.y, target), element_at(r.x, (outer * r.from + r.first) * r.inner),
                       (size_t)r.inner * type_size(r.y->type));
            else
                blend_row(&r, outer, target);
        }
    }
    memory_free(r.weights);
    return FR_OK;
}

/* False only if every sample is known to be the same without `rounded`, which other engines' formats cannot say. */
static bool rounding_matters(const ResizeAttrs *attrs, Dim from) {
    enum { MOST_CHECKED = 1 << 14, LARGEST_FACTOR = 1 << 10 };
    bool has_corners = attrs->grid == GRID_ALIGN_CORNERS || attrs->grid == GRID_CROP;
    if (has_corners ? attrs->scale == 0 : attrs->filter != RESIZE_NEAREST)
        return false;
    Dim factor = dim_div(attrs->extent, from);
    if (attrs->scale >= 1 && attrs->scale <= LARGEST_FACTOR)
        factor = DIM((int64_t)attrs->scale);
    if (dim_is_constant(factor) && dim_same(dim_mul(from, factor), attrs->extent) &&
        (attrs->scale == 0 || attrs->scale == (double)factor.value))
        return false;
    if (!dim_is_constant(from) || !dim_is_constant(attrs->extent) || attrs->extent.value > MOST_CHECKED)
        return true;
    double extents[] = {(double)from.value, (double)attrs->extent.value};
    if (has_corners)
        return attrs->scale * extents[0] != extents[1];
    ResizeAttrs exact = *attrs;
    exact.rounded = false;
    for (int64_t i = 0; i < attrs->extent.value; i++)
        if (nearest(attrs->rounding, source_position(attrs, extents[0], extents[1], (double)i)) !=
            nearest(attrs->rounding, source_position(&exact, extents[0], extents[1], (double)i)))
            return true;
    return false;
}

static Value *simplify_resize(Builder *b, const Node *node) {
    const ResizeAttrs *attrs = node->attrs;
    if (attrs->rounded && !rounding_matters(attrs, value_extent(node->inputs[0], (int)attrs->axis))) {
        ResizeAttrs exact = *attrs;
        exact.rounded = false;
        return BUILD(b, &op_resize, &exact, node->inputs[0]);
    }
    bool whole =
        attrs->grid == GRID_CROP ? attrs->crop_start == 0 && attrs->crop_end == 1 : attrs->grid != GRID_TF_HALF_PIXEL;
    bool same_size =
        (attrs->scale == 0 || attrs->scale == 1) && shape_same(&node->inputs[0]->fact.shape, result_shape(node));
    return whole && same_size ? node->inputs[0] : NULL;
}

static const char *const filter_names[] = {"nearest", "linear", "cubic", NULL};
static const char *const grid_names[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel", "crop",
    NULL};
static const char *const rounding_names[] = {"half_down", "half_up", "floor", "ceil", NULL};

const Op op_resize = {
    .name = "resize",
    .flags = OP_ARITHMETIC | OP_ANY_AXIS_ORDER | OP_PASSES_ORDER,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(ResizeAttrs, FIELD(ResizeAttrs, axis, FIELD_INT), FIELD(ResizeAttrs, extent, FIELD_DIM),
             FIELD(ResizeAttrs, scale, FIELD_REAL), ENUM_FIELD(ResizeAttrs, filter, filter_names),
             ENUM_FIELD(ResizeAttrs, grid, grid_names), ENUM_FIELD(ResizeAttrs, rounding, rounding_names),
             FIELD(ResizeAttrs, antialias, FIELD_BOOL), FIELD(ResizeAttrs, exclude_outside, FIELD_BOOL),
             FIELD(ResizeAttrs, cubic_coefficient, FIELD_REAL), FIELD(ResizeAttrs, crop_start, FIELD_REAL),
             FIELD(ResizeAttrs, crop_end, FIELD_REAL), FIELD(ResizeAttrs, outside_value, FIELD_REAL),
             FIELD(ResizeAttrs, rounded, FIELD_BOOL)),
    .infer = infer_resize,
    .evaluate = evaluate_resize,
    .simplify = simplify_resize,
};
