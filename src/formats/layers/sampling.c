#include "formats/layers/sampling.h"

#include "formats/layers/windows.h"

enum { MOST_AXES = 3, MOST_TAPS = 4 };

/* The pixels along one axis that a place draws on. */
typedef struct Taps {
    Value *index[MOST_TAPS], *weight[MOST_TAPS];
} Taps;

static Value *reflected(Builder *b, Value *place, Value *last, SampleEdge edge) {
    double margin = edge == EDGE_REFLECT_EDGES ? 0.5 : 0;
    Value *span = build_with(b, MAP_MAX, build_with(b, MAP_ADD, last, 2 * margin), 1);
    Value *phase = build_binary(b, MAP_MOD, build_with(b, MAP_ADD, place, margin), build_scaled(b, span, 2));
    return build_with(b, MAP_SUB, build_sub(b, span, build_unary(b, MAP_ABS, build_sub(b, phase, span))), margin);
}

/* Keys' kernel with a = -0.75, at a distance that is known to be in [0, 1] or, if `far`, in [1, 2]. */
static Value *cubic_weight(Builder *b, Value *distance, bool far) {
    static const double coefficients[2][4] = {{1.25, -2.25, 0, 1}, {-0.75, 3.75, -6, 3}};
    Value *sum = build_like(b, distance, coefficients[far][0]);
    for (int i = 1; i < 4; i++)
        sum = build_with(b, MAP_ADD, build_mul(b, sum, distance), coefficients[far][i]);
    return sum;
}

static int tap_count(ResizeFilter filter) {
    return filter == RESIZE_NEAREST ? 1 : filter == RESIZE_LINEAR ? 2 : MOST_TAPS;
}

static Taps taps_of(Builder *b, Value *place, Dim extent, ResizeFilter filter, SampleEdge edge) {
    Value *zero = build_like(b, place, 0), *last = build_dim(b, type_of(place), dim_sub(extent, DIM(1)));
    bool reflects = edge == EDGE_REFLECT_CENTRES || edge == EDGE_REFLECT_EDGES;
    if (reflects && filter == RESIZE_NEAREST) /* first, since a tie rounds differently in the mirror */
        place = reflected(b, place, last, edge);
    if (edge == EDGE_BORDER && filter == RESIZE_LINEAR) /* far out, neighbouring taps would be one float */
        place = build_clamp(b, place, zero, last);
    Value *base = build_unary(b, filter == RESIZE_NEAREST ? MAP_ROUND_EVEN : MAP_FLOOR, place);
    Taps taps = {0};
    for (int i = 0; i < tap_count(filter); i++) {
        Value *at = build_with(b, MAP_ADD, base, i - (filter == RESIZE_CUBIC));
        Value *distance = build_unary(b, MAP_ABS, build_sub(b, place, at));
        Value *weight = filter == RESIZE_NEAREST  ? build_like(b, place, 1)
                        : filter == RESIZE_LINEAR ? build_sub(b, build_like(b, place, 1), distance)
                                                  : cubic_weight(b, distance, i == 0 || i == 3);
        Value *inside = build_clamp(b, reflects ? reflected(b, at, last, edge) : at, zero, last);
        taps.index[i] = build_cast(b, inside, FR_I32);
        taps.weight[i] =
            edge == EDGE_ZEROS ? build_select(b, build_binary(b, MAP_EQUAL, inside, at), weight, zero) : weight;
    }
    return taps;
}

Value *build_sample(Builder *b, Value *image, Value *const *places, ResizeFilter filter, SampleEdge edge) {
    if (!check_rank_between(b, image, 3, MOST_AXES + 2, "the image"))
        return NULL;
    int axes = rank_of(image) - 2, count = tap_count(filter), corners = 1;
    Taps taps[MOST_AXES];
    for (int axis = 0; axis < axes; axis++, corners *= count)
        taps[axis] = taps_of(b, build_widened(b, places[axis]), extent_of(image, axis + 1), filter, edge);
    builder_require_equal(b, extent_of(places[0], 0), extent_of(image, 0), "each image must have its own places");
    Value *pixels = build_merge_axes(b, image, 0, axes + 1), *sum = NULL;
    Value *item = build_along(b, build_positions(b, FR_I32, extent_of(image, 0)), 0, rank_of(places[0]));
    for (int corner = 0; corner < corners; corner++) {
        Value *index = item, *weight = NULL;
        for (int axis = 0, rest = corner; axis < axes; axis++, rest /= count) {
            index = build_mul(b, index, build_dim(b, FR_I32, extent_of(image, axis + 1)));
            index = build_add(b, index, taps[axis].index[rest % count]);
            weight = axis ? build_mul(b, weight, taps[axis].weight[rest % count]) : taps[axis].weight[rest % count];
        }
        Value *term = build_cast(b, build_gather(b, pixels, index, 0), type_of(weight));
        weight = build_unsqueeze(b, weight, -1);
        if (edge == EDGE_ZEROS) /* the pixel that stands in for an outside one may be a NaN */
            term = build_select(b, build_with(b, MAP_EQUAL, weight, 0), build_like(b, term, 0), term);
        sum = build_biased(b, build_mul(b, term, weight), sum);
    }
    return build_cast(b, sum, type_of(image));
}

Value *build_grid_sample(Builder *b, Value *x, Value *grid, ResizeFilter filter, SampleEdge edge, bool corners) {
    Value *places[MOST_AXES] = {0};
    int axes = rank_of(x) - 2;
    if (!check_rank_between(b, x, 3, MOST_AXES + 2, "the input") || !check_rank(b, grid, axes + 2, "the grid"))
        return NULL;
    grid = build_widened(b, grid);
    builder_require_equal(b, extent_of(grid, -1), DIM(axes), "the grid must have a coordinate for each axis");
    for (int axis = 0; axis < axes; axis++) {
        Value *span = build_dim(b, type_of(grid), dim_sub(extent_of(x, axis + 2), DIM(corners)));
        Value *doubled = build_mul(b, build_with(b, MAP_ADD, build_index(b, grid, -1, DIM(axes - 1 - axis)), 1), span);
        places[axis] = build_scaled(b, corners ? doubled : build_with(b, MAP_SUB, doubled, 1), 0.5);
    }
    return build_channels_first(b, build_sample(b, build_channels_last(b, x), places, filter, edge));
}

Value *build_box_corners(Builder *b, Value *boxes) {
    Value *centres = build_slice(b, boxes, -1, DIM(0), DIM(2), 1);
    Value *reach = build_scaled(b, build_slice(b, boxes, -1, DIM(2), DIM(2), 1), 0.5);
    return build_concat(b, -1, VALUE_LIST(build_sub(b, centres, reach), build_add(b, centres, reach)));
}
