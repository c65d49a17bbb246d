/* How far a quantised graph's outputs are from the float ones, and which layers put them there. */
#include "calibrate/calibration.h"
#include "ops/loops.h"

#include <math.h>
#include <stdlib.h>

enum { BLAME_RUNS = 4 };

typedef struct Distance {
    double apart, length; /* squared */
} Distance;

typedef struct Measuring {
    const Calibration *c;
    Distance *distances; /* by output */
} Measuring;

static void add_distance(Distance *distance, const Tensor *found, const Tensor *expected) {
    if (!type_is_number_or_bool(found->type) || !tensor_same_shape(found, expected)) {
        distance->apart = NAN;
        return;
    }
    Scalar x[RUN_LENGTH], y[RUN_LENGTH];
    Runs runs;
    for (runs_begin(&runs, 2, (Tensor[]){*found, *expected}); runs_next(&runs);) {
        runs_load_reals(&runs, 0, x);
        runs_load_reals(&runs, 1, y);
        for (int64_t i = 0; i < runs.length; i++) {
            if (!isfinite(y[i].real)) /* as masked scores are */
                continue;
            distance->apart += isfinite(x[i].real) ? (x[i].real - y[i].real) * (x[i].real - y[i].real) : INFINITY;
            distance->length += y[i].real * y[i].real;
        }
    }
}

static void take_outputs(void *context, int64_t run, const Tensor *outputs) {
    const Measuring *m = context;
    for (int i = 0, count = m->c->graph->outputs.count; i < count; i++)
        add_distance(&m->distances[i], &outputs[i], &m->c->expected[run * count + i]);
}

static fr_status measure(const Calibration *c, Graph *quantized, int64_t runs, double *errors, fr_error *error) {
    Measuring m = {c, NEW_ARRAY(Distance, c->graph->outputs.count)};
    if (!m.distances)
        return fail_memory(error);
    fr_status status = samples_run(&c->samples, quantized, &c->options, runs, take_outputs, &m, error);
    for (int i = 0; i < c->graph->outputs.count; i++)
        errors[i] = m.distances[i].apart == 0 ? 0 : sqrt(m.distances[i].apart / m.distances[i].length);
    memory_free(m.distances);
    return status;
}

fr_status calibration_measure(const Calibration *c, Graph *quantized, double *errors, fr_error *error) {
    return measure(c, quantized, c->samples.runs, errors, error);
}

typedef struct Inquiry {
    const Calibration *c;
    Int8Layer *alone; /* by node id */
    double *errors;   /* by output */
    Blame *blames;
    int count;
} Inquiry;

static fr_status add_blame(Inquiry *q, int first, int last, fr_error *error) {
    const Calibration *c = q->c;
    for (int i = 0; i < c->graph->nodes.count; i++)
        q->alone[i] = i >= first && i <= last ? c->layers[i] : (Int8Layer){0};
    /* A state's outputs depend on the runs before, so it cannot pass over any. */
    const int64_t runs = c->graph->slots.count ? c->samples.runs : min_i64(c->samples.runs, BLAME_RUNS);
    Graph *quantized;
    fr_status status = calibration_quantize(c, q->alone, &quantized, error);
    status = status == FR_OK ? measure(c, quantized, runs, q->errors, error) : status;
    graph_release(quantized);
    Blame *blame = &q->blames[q->count++];
    *blame = (Blame){first, last, 0};
    for (int i = 0; i < c->graph->outputs.count; i++)
        blame->error = isnan(q->errors[i]) ? blame->error : hypot(blame->error, q->errors[i]);
    return status;
}

/* Blames the layers among some nodes in at most so many stretches. */
static fr_status divide(Inquiry *q, int first, int last, int64_t parts, fr_error *error) {
    int64_t layers = 0, seen = 0;
    for (int i = first; i <= last; i++)
        layers += q->c->layers[i].form != INT8_NONE;
    for (int i = first, start = -1; i <= last; i++) {
        if (q->c->layers[i].form == INT8_NONE)
            continue;
        start = start < 0 ? i : start;
        seen++;
        if (seen * parts / layers == (seen - 1) * parts / layers)
            continue;
        TRY(add_blame(q, start, i, error));
        start = -1;
    }
    return FR_OK;
}

static int worse_first(const void *first, const void *second) {
    const Blame *x = first, *y = second;
    return x->error != y->error ? (x->error < y->error ? 1 : -1) : x->first - y->first;
}

/* Each measure prepares the whole graph, so their number is bounded: the worst stretch is halved until the worst few
 * are single layers. */
fr_status calibration_blame(Calibration *c, Blame blames[MOST_BLAMES], int *count, fr_error *error) {
    enum { FIRST_STRETCHES = 16, WANTED = 5 };
    Inquiry q = {c, POOL_ARRAY(&c->pool, Int8Layer, c->graph->nodes.count),
                 POOL_ARRAY(&c->pool, double, c->graph->outputs.count), blames, 0};
    if (!q.alone || !q.errors)
        return fail_memory(error);
    TRY(divide(&q, 0, c->graph->nodes.count - 1, FIRST_STRETCHES, error));
    for (int measures = q.count;; measures += 2) {
        qsort(blames, (size_t)q.count, sizeof *blames, worse_first);
        int worst = 0;
        while (worst < q.count && blames[worst].first == blames[worst].last)
            worst++;
        if (worst >= min_i64(WANTED, q.count) || measures + 2 > MOST_BLAMES)
            break;
        const Blame stretch = blames[worst];
        blames[worst] = blames[--q.count];
        TRY(divide(&q, stretch.first, stretch.last, 2, error));
    }
    *count = q.count;
    return FR_OK;
}
