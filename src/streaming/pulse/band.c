/* Finds the band of a value with two time axes: a mask's own band is proved (masks.c), and then followed through the
 * ops that apply the mask to the data. */
#include "passes/match/attention.h"
#include "streaming/pulse/pulser.h"

enum { MAX_BAND_DEPTH = 64 };

typedef struct Search {
    Pulser *p;
    Span rows; /* its last row lies in the first run */
    int depth;
} Search;

static const Band all_columns = {INT64_MIN, INT64_MAX}, no_columns = {INT64_MAX, INT64_MIN};

static Band either(Band a, Band b) {
    return (Band){min_i64(a.first, b.first), max_i64(a.end, b.end)};
}

static Band both(Band a, Band b) {
    Band shared = {max_i64(a.first, b.first), min_i64(a.end, b.end)};
    return shared.first < shared.end ? shared : no_columns;
}

static bool supports(Support support, double number) {
    return support == SUPPORT_VISIBLE ? !hides_key(number) : (number != 0) == (support == SUPPORT_NONZERO);
}

static Band band_of(Search *s, Plane plane, Support support);

static int time_axis_behind(const Search *s, Plane plane, int input, int axis) {
    const Node *node = plane.value->producer;
    int source = axis == NO_AXIS ? NO_AXIS : straight_axis(node, plane.value, input, axis);
    return span_along(&track_of(s->p, node->inputs[input])->newest, source) ? source : NO_AXIS;
}

static Band of_input(Search *s, Plane plane, int input, Support support) {
    Plane behind = {plane.value->producer->inputs[input], time_axis_behind(s, plane, input, plane.across),
                    time_axis_behind(s, plane, input, plane.along)};
    return band_of(s, behind, support);
}

/* A mask that is scaled by a negative number hides where it is not zero: (1 - mask) * -10000. */
static Band band_of_scaled(Search *s, Plane plane) {
    double factor;
    for (int i = 0; i < 2; i++)
        if (value_uniform(plane.value->producer->inputs[i], &factor) && hides_key(factor))
            return of_input(s, plane, 1 - i, SUPPORT_ZERO);
    return all_columns;
}

static Band band_of_select(Search *s, Plane plane, Support support) {
    return either(both(of_input(s, plane, 0, SUPPORT_NONZERO), of_input(s, plane, 1, support)),
                  both(of_input(s, plane, 0, SUPPORT_ZERO), of_input(s, plane, 2, support)));
}

static Band band_of_map(Search *s, Plane plane, Support support) {
    const Node *node = plane.value->producer;
    MapFunction function = ATTRS(node, MapAttrs)->function;
    bool is_bool = value_type(plane.value) == FR_BOOL, nonzero = support == SUPPORT_NONZERO;
    double number;
    if (function == MAP_SELECT)
        return band_of_select(s, plane, support);
    if (support == SUPPORT_VISIBLE)
        return function == MAP_ADD   ? both(of_input(s, plane, 0, support), of_input(s, plane, 1, support))
               : function == MAP_SUB ? of_input(s, plane, 0, support)
               : function == MAP_MUL ? band_of_scaled(s, plane)
                                     : all_columns;
    if (function == MAP_MUL || (is_bool && (function == MAP_AND || function == MAP_OR)))
        return ((function != MAP_OR) == nonzero ? both : either)(of_input(s, plane, 0, support),
                                                                 of_input(s, plane, 1, support));
    Support opposite = nonzero ? SUPPORT_ZERO : SUPPORT_NONZERO;
    if ((is_bool && function == MAP_NOT) ||
        (function == MAP_EQUAL && value_uniform(node->inputs[1], &number) && number == 0))
        return of_input(s, plane, 0, opposite);
    if (function == MAP_SUB && !nonzero && value_uniform(node->inputs[0], &number) && number != 0)
        return of_input(s, plane, 1, SUPPORT_NONZERO);
    return !nonzero              ? all_columns
           : function == MAP_EXP ? of_input(s, plane, 0, SUPPORT_VISIBLE)
           : function == MAP_DIV ? of_input(s, plane, 0, support)
                                 : all_columns;
}

static Band band_of_node(Search *s, Plane plane, Support support) {
    const Node *node = plane.value->producer;
    if (node->op == &op_map)
        return band_of_map(s, plane, support);
    if (node->op == &op_softmax && support == SUPPORT_NONZERO && ATTRS(node, SoftmaxAttrs)->axis == plane.along)
        return band_of(s, (Plane){node->inputs[0], plane.across, plane.along}, SUPPORT_VISIBLE);
    return node_is_view(node) || node->op == &op_cast || node->op == &op_copy ? of_input(s, plane, 0, support)
                                                                              : all_columns;
}

static Band band_of(Search *s, Plane plane, Support support) {
    Pulser *p = s->p;
    double number;
    if (value_uniform(plane.value, &number))
        return supports(support, number) ? all_columns : no_columns;
    if (!plane.value->producer || plane.across == NO_AXIS || plane.along == NO_AXIS || s->depth == MAX_BAND_DEPTH ||
        builder_failed(p->b))
        return all_columns;
    int64_t key[] = {plane.value->id, plane.across, plane.along, support, s->rows.start, s->rows.count, s->rows.pulse};
    const Band *known = map_get(&p->bands, key, sizeof key);
    if (known)
        return *known;
    s->depth++;
    bool is_mask = !track_of(p, plane.value)->is_given && !node_is_view(plane.value->producer);
    Band band = is_mask ? mask_band(p, plane, support, &s->rows) : band_of_node(s, plane, support);
    s->depth--;
    band = both(band, all_columns);
    if (!(known = pool_copy(&p->pool, &band, sizeof band)) || !map_put(&p->bands, key, sizeof key, known))
        builder_fail(p->b, FR_OUT_OF_MEMORY, "out of host memory");
    return band;
}

bool band_reach(Pulser *p, const Value *value, int along, Support support, const Span *rows, Span *needed) {
    const Spans *spans = &track_of(p, value)->newest;
    const Span *columns = span_along(spans, along);
    if (rows->grows || rows->stationary || span_is_merged(rows))
        return false;
    int64_t runs = divide_down(span_end(rows) - 1, rows->pulse);
    Search search = {p, span_moved(rows, rows->pulse, rows->start - runs * rows->pulse, rows->count), 0};
    Band band = band_of(&search, (Plane){value, spans->axes[spans->axes[0] == along], along}, support);
    if (band.first >= band.end || band.end == INT64_MAX)
        return false;
    bool grows = band.first == INT64_MIN;
    int64_t end = band.end + runs * columns->pulse;
    int64_t start = grows ? min_i64(0, end - columns->pulse) : band.first + runs * columns->pulse;
    *needed = span_moved(columns, columns->pulse, start, end - start);
    needed->grows = grows;
    return true;
}
