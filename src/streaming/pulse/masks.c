/* Proves, for streams of any length, where a mask hides its keys and whether it is the same in every run. */
#include "passes/match/attention.h"
#include "passes/proof/proof.h"
#include "streaming/pulse/pulser.h"

enum {
    PROVED_FRAMES = 1 << 23, /* float32 counts so far exactly, and no whole sequence can have a mask this large */
    MAX_REACH = 1 << 15      /* a longer look-back is taken as the whole past, and a longer look-ahead is refused */
};

/* Offsets from the run's first frame on each time axis, something that sets the stream's length, and the run. */
enum { COLUMN, ROW, LENGTH, RUN, VARIABLES };

typedef struct MaskClaim {
    Pulser *p;
    Plane plane;
    Support support;
    int64_t steps; /* of the longest stream */
} MaskClaim;

static int64_t pulse_along(const MaskClaim *m, int axis) {
    return span_along(&track_of(m->p, m->plane.value)->newest, axis)->pulse;
}

static MaskClaim claim_about(Pulser *p, Plane plane) {
    MaskClaim m = {.p = p, .plane = plane, .steps = p->timeline.horizon};
    const Spans *spans = &track_of(p, plane.value)->newest;
    for (int i = 0; i < spans->count; i++)
        m.steps = min_i64(m.steps, max_i64(PROVED_FRAMES / spans->at[i].pulse, 4));
    return m;
}

/* Gives whether the index names an element. */
static Element index_in_run(const MaskClaim *m, Case *c, const Dim *variables, Dim *index) {
    const int axes[] = {[COLUMN] = m->plane.along, [ROW] = m->plane.across};
    Dim exists = DIM(1);
    case_any_index(c, m->plane.value, index);
    for (int i = COLUMN; i <= ROW && axes[i] != NO_AXIS; i++) {
        const Span *span = span_along(&track_of(m->p, m->plane.value)->newest, axes[i]);
        Dim frame = dim_add(dim_mul(variables[RUN], DIM(span->pulse)), variables[i]), inner = case_dim(c, span->inner);
        Dim place = index[axes[i]] = dim_add(dim_mul(frame, inner), dim_mod(index[axes[i]], inner));
        Dim extent = case_dim(c, value_extent(m->plane.value, axes[i]));
        exists = dim_min(exists, dim_min(dim_less(DIM(-1), place), dim_less(place, extent)));
    }
    return element_of_dim(c, exists);
}

/* Long streams are tried first, since most of a short one's elements do not exist. */
static Element test_no_support(Case *c, const Dim *variables, void *context) {
    const MaskClaim *m = context;
    case_bind(c, m->p->timeline.symbol, dim_sub(DIM(m->steps * m->p->timeline.step), variables[LENGTH]));
    Dim index[FR_MAX_RANK];
    Element exists = index_in_run(m, c, variables, index);
    if (exists.high == 0)
        return element_of_dim(c, DIM(1));
    Element x = element_at(c, m->plane.value, index);
    x = m->support == SUPPORT_VISIBLE ? element_at_most(c, x, HIGHEST_MASK) : element_is_zero(c, x);
    x = m->support == SUPPORT_ZERO ? element_is_zero(c, x) : x;
    return x.high == 0 && exists.low == 0 ? element_undecided(c, exists.depends) : x;
}

static bool is_proved(Pulser *p, const Claim *claim) {
    bool holds = false;
    return !builder_failed(p->b) && prove(claim, &holds, p->b->error) == FR_OK && holds;
}

static bool has_no_support(MaskClaim *m, const Span *rows, int64_t first, int64_t end) {
    Claim claim = {.test = test_no_support, .context = m, .count = VARIABLES};
    claim.ranges[COLUMN] = (Range){first, end - 1};
    claim.ranges[ROW] = (Range){rows->start, span_end(rows) - 1};
    claim.ranges[LENGTH] = (Range){0, m->steps * m->p->timeline.step};
    claim.ranges[RUN] = (Range){0, m->steps + divide_up(rows->count, rows->pulse)};
    return is_proved(m->p, &claim);
}

/* Moves an edge of the band from `outer` towards `inner`, over as many columns as have no support. */
static int64_t tighten(MaskClaim *m, const Span *rows, int64_t outer, int64_t inner) {
    for (int64_t way = inner > outer ? 1 : -1; outer != inner;) {
        int64_t middle = inner - (inner - outer) / 2;
        if (has_no_support(m, rows, min_i64(outer, middle), max_i64(outer, middle)))
            outer = middle;
        else
            inner = middle - way;
    }
    return outer;
}

Band mask_band(Pulser *p, Plane plane, Support support, const Span *rows) {
    MaskClaim m = claim_about(p, plane);
    m.support = support;
    const Spans *spans = &track_of(p, plane.value)->newest;
    if (span_is_merged(&spans->at[0]) || span_is_merged(&spans->at[1]))
        return (Band){INT64_MIN, INT64_MAX};
    int64_t pulse = pulse_along(&m, plane.along), earliest = divide_down(rows->start, rows->pulse) * pulse;
    int64_t columns = timeline_at(&p->timeline, value_extent(plane.value, plane.along), m.steps);
    int64_t reach = min_i64(MAX_REACH, columns / 2), first = earliest - reach, end = pulse + reach;
    bool has_end = has_no_support(&m, rows, end, columns);
    end = has_end ? tighten(&m, rows, end, first) : end;
    bool has_first = has_no_support(&m, rows, earliest - pulse - max_i64(columns, m.steps * pulse), first);
    return (Band){has_first ? tighten(&m, rows, first, end) : INT64_MIN, has_end ? end : INT64_MAX};
}

/* The stream's end moves on with the run. */
static Element test_no_run_matters(Case *c, const Dim *variables, void *context) {
    const MaskClaim *m = context;
    case_bind(c, m->p->timeline.symbol, dim_add(dim_mul(variables[RUN], DIM(m->p->timeline.step)), variables[LENGTH]));
    Dim index[FR_MAX_RANK];
    index_in_run(m, c, variables, index);
    unsigned run = case_depends(c, variables[RUN]), depends = element_at(c, m->plane.value, index).depends;
    return depends & run ? element_undecided(c, depends & ~run) : element_of_dim(c, DIM(1));
}

/* From the first run whose window lies within the stream. */
static bool no_run_matters(Pulser *p, const Value *value, const Spans *window) {
    MaskClaim m = claim_about(p, (Plane){value, window->count > 1 ? window->axes[1] : NO_AXIS, window->axes[0]});
    Claim claim = {.test = test_no_run_matters, .context = &m, .count = VARIABLES};
    int64_t first = 0;
    for (int i = 0; i < window->count; i++) {
        const Span *span = &window->at[i];
        if (!dim_is(span->outer, 1))
            return false;
        claim.ranges[i] = (Range){span->start - (span->grows ? m.steps * span->pulse : 0), span_end(span) - 1};
        first = max_i64(first, divide_up(-span->start, span->pulse));
    }
    claim.ranges[LENGTH] = (Range){0, m.steps * p->timeline.step};
    claim.ranges[RUN] = (Range){first, max_i64(first + 1, m.steps)};
    return is_proved(p, &claim);
}

/* The first runs are computed, and the others proved. */
bool is_same_in_every_run(Pulser *p, const Value *value, const Spans *window) {
    struct {
        int64_t value;
        Spans window;
    } key = {value->id, *window};
    if (map_get(&p->invariants, &key, sizeof key))
        return true;
    if (!no_run_matters(p, value, window) || !probe_is_shift_invariant(p, value))
        return false;
    if (!map_put(&p->invariants, &key, sizeof key, value))
        builder_fail(p->b, FR_OUT_OF_MEMORY, "out of host memory");
    return true;
}
