/* Finds the band of a value with two time axes: masks are computed for a long stream, and what is known of them is
 * followed through the ops that apply them to the data. */
#include "passes/match/attention.h"
#include "streaming/pulse/pulser.h"

enum { MAX_BAND_DEPTH = 64 };

/* The columns [first, end) of a row, outside which the support is empty. */
typedef struct Columns {
    int32_t first, end;
} Columns;

/* A band is a Columns for each row; NULL stands for every column. */
typedef const Columns *Band;

typedef struct Search {
    Pulser *p;
    int64_t steps, rows;
    int depth;
} Search;

typedef struct Plane {
    const Value *value;
    int across, along; /* the axes of rows and of columns; NO_AXIS where the value is the same all along one */
} Plane;

static const Columns no_columns = {INT32_MAX, 0};

static Columns *new_band(const Search *s) {
    Columns *band = POOL_ARRAY(&s->p->pool, Columns, s->rows);
    for (int64_t row = 0; band && row < s->rows; row++)
        band[row] = no_columns;
    return band ? band : builder_fail(s->p->b, FR_OUT_OF_MEMORY, "out of host memory");
}

static Columns hull(Columns a, Columns b) {
    return (Columns){(int32_t)min_i64(a.first, b.first), (int32_t)max_i64(a.end, b.end)};
}

static Band either(const Search *s, Band a, Band b) {
    Columns *band = a && b ? new_band(s) : NULL;
    for (int64_t row = 0; band && row < s->rows; row++)
        band[row] = hull(a[row], b[row]);
    return band;
}

static Band both(const Search *s, Band a, Band b) {
    Columns *band = a && b ? new_band(s) : NULL;
    for (int64_t row = 0; band && row < s->rows; row++) {
        Columns shared = {(int32_t)max_i64(a[row].first, b[row].first), (int32_t)min_i64(a[row].end, b[row].end)};
        band[row] = shared.first < shared.end ? shared : no_columns;
    }
    return a && b ? band : a ? a : b;
}

static bool supports(Support support, double number) {
    return support == SUPPORT_VISIBLE ? !hides_key(number) : (number != 0) == (support == SUPPORT_NONZERO);
}

static Band band_of_mask(const Search *s, Plane plane, Support support) {
    Tensor mask;
    Columns *band =
        probe(s->p, plane.value, s->steps, &mask) && mask.shape[plane.across] == s->rows ? new_band(s) : NULL;
    for (int64_t i = 0, count = band ? tensor_count(&mask) : 0; i < count; i++) {
        if (!supports(support, element_real(mask.type, (char *)mask.data + i * (int64_t)type_size(mask.type))))
            continue;
        int32_t column = (int32_t)(i / mask.strides[plane.along] % mask.shape[plane.along]);
        Columns *row = &band[i / mask.strides[plane.across] % s->rows];
        *row = hull(*row, (Columns){column, column + 1});
    }
    tensor_release(&mask);
    return band;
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
    return NULL;
}

static Band band_of_select(Search *s, Plane plane, Support support) {
    return either(s, both(s, of_input(s, plane, 0, SUPPORT_NONZERO), of_input(s, plane, 1, support)),
                  both(s, of_input(s, plane, 0, SUPPORT_ZERO), of_input(s, plane, 2, support)));
}

static Band band_of_map(Search *s, Plane plane, Support support) {
    const Node *node = plane.value->producer;
    MapFunction function = ATTRS(node, MapAttrs)->function;
    bool is_bool = value_type(plane.value) == FR_BOOL, nonzero = support == SUPPORT_NONZERO;
    double number;
    if (function == MAP_SELECT)
        return band_of_select(s, plane, support);
    if (support == SUPPORT_VISIBLE)
        return function == MAP_ADD   ? both(s, of_input(s, plane, 0, support), of_input(s, plane, 1, support))
               : function == MAP_SUB ? of_input(s, plane, 0, support)
               : function == MAP_MUL ? band_of_scaled(s, plane)
                                     : NULL;
    if (function == MAP_MUL || (is_bool && (function == MAP_AND || function == MAP_OR)))
        return ((function != MAP_OR) == nonzero ? both : either)(s, of_input(s, plane, 0, support),
                                                                 of_input(s, plane, 1, support));
    Support opposite = nonzero ? SUPPORT_ZERO : SUPPORT_NONZERO;
    if ((is_bool && function == MAP_NOT) ||
        (function == MAP_EQUAL && value_uniform(node->inputs[1], &number) && number == 0))
        return of_input(s, plane, 0, opposite);
    if (function == MAP_SUB && !nonzero && value_uniform(node->inputs[0], &number) && number != 0)
        return of_input(s, plane, 1, SUPPORT_NONZERO);
    return !nonzero              ? NULL
           : function == MAP_EXP ? of_input(s, plane, 0, SUPPORT_VISIBLE)
           : function == MAP_DIV ? of_input(s, plane, 0, support)
                                 : NULL;
}

static Band band_of_node(Search *s, Plane plane, Support support) {
    const Node *node = plane.value->producer;
    if (node->op == &op_map)
        return band_of_map(s, plane, support);
    if (node->op == &op_softmax && support == SUPPORT_NONZERO && ATTRS(node, SoftmaxAttrs)->axis == plane.along)
        return band_of(s, (Plane){node->inputs[0], plane.across, plane.along}, SUPPORT_VISIBLE);
    return node_is_view(node) || node->op == &op_cast || node->op == &op_copy ? of_input(s, plane, 0, support) : NULL;
}

static Band band_of(Search *s, Plane plane, Support support) {
    double number;
    if (value_uniform(plane.value, &number))
        return supports(support, number) ? NULL : new_band(s);
    if (!plane.value->producer || s->depth == MAX_BAND_DEPTH || builder_failed(s->p->b))
        return NULL;
    bool is_plane = plane.across != NO_AXIS && plane.along != NO_AXIS;
    int64_t key[] = {plane.value->id, plane.across, plane.along, support, s->steps, s->rows};
    Band band = map_get(&s->p->bands, key, sizeof key);
    if (band)
        return band == &no_columns ? NULL : band;
    s->depth++;
    bool is_mask = is_plane && !track_of(s->p, plane.value)->is_given && !node_is_view(plane.value->producer);
    band = is_mask ? band_of_mask(s, plane, support) : is_plane ? band_of_node(s, plane, support) : NULL;
    s->depth--;
    if (!map_put(&s->p->bands, key, sizeof key, band ? band : &no_columns))
        builder_fail(s->p->b, FR_OUT_OF_MEMORY, "out of host memory");
    return band;
}

/* The columns that rows [first, end) of the band need, from the start of the runs whose windows hold each row. */
static void reach_of_rows(Band band, int64_t first, int64_t end, const Span *rows, int64_t pulse, int64_t *reach) {
    reach[0] = INT64_MAX, reach[1] = INT64_MIN;
    for (int64_t row = first; row < end; row++) {
        if (band[row].first >= band[row].end)
            continue;
        reach[0] = min_i64(reach[0], band[row].first - divide_down(row - rows->start, rows->pulse) * pulse);
        reach[1] = max_i64(reach[1], band[row].end - (divide_down(row - span_end(rows), rows->pulse) + 1) * pulse);
    }
}

bool band_reach(Pulser *p, const Value *value, int along, Support support, const Span *rows, Span *needed) {
    const Spans *spans = &track_of(p, value)->newest;
    const Span *columns = span_along(spans, along);
    Plane plane = {value, spans->axes[spans->axes[0] == along], along};
    Search search = {.p = p, .steps = probe_steps(p, value)};
    search.rows = timeline_at(&p->timeline, value_extent(value, plane.across), search.steps);
    Band band = rows->grows || rows->stationary || span_is_merged(rows) ? NULL : band_of(&search, plane, support);
    if (!band)
        return false;
    /* A reach that is greater over all the rows than over half of them grows with the stream. */
    int64_t all[2], early[2], late[2], middle = search.rows / 2;
    reach_of_rows(band, 0, search.rows, rows, columns->pulse, all);
    reach_of_rows(band, 0, middle + rows->pulse / 2, rows, columns->pulse, early);
    reach_of_rows(band, middle - rows->pulse / 2, search.rows, rows, columns->pulse, late);
    if (all[0] >= all[1] || late[1] < all[1])
        return false;
    bool grows = early[0] > all[0];
    int64_t start = grows ? min_i64(0, all[1] - columns->pulse) : all[0];
    *needed = span_moved(columns, columns->pulse, start, all[1] - start);
    needed->grows = grows;
    return true;
}
