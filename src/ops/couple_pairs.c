/* The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling":
 * the p that sums to one and minimises p'Qp, by coordinate descent. Trained models expect LIBSVM's loose stopping
 * rule, which leaves p up to 0.005 from the minimum. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

enum { MOST_SWEEPS = 100 };

typedef struct Problem {
    int64_t classes;
    Scalar *q, *p, *gradient; /* the last is Qp */
} Problem;

static void infer_couple_pairs(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (check_type(b, x, FR_F32, "the input") && check_ranks(b, x, 3, 3, "the input") &&
        builder_require_equal(b, value_extent(x, 1), value_extent(x, 2), "the matrices must be square"))
        builder_result(b, FR_F32, &(Shape){2, {value_extent(x, 0), value_extent(x, 1)}});
}

static void pose(const Problem *s, const float *wins) {
    for (int64_t i = 0, n = s->classes; i < n; i++) {
        double diagonal = 0;
        for (int64_t j = 0; j < n; j++) {
            double loss = wins[j * n + i];
            s->q[i * n + j].real = -loss * wins[i * n + j];
            diagonal += i == j ? 0 : loss * loss;
        }
        s->q[i * n + i].real = diagonal;
        s->p[i].real = 1 / (double)n;
    }
}

/* False, with nothing changed, once every component of the gradient is near enough to the objective. */
static bool improve(const Problem *s) {
    int64_t n = s->classes;
    for (int64_t i = 0; i < n; i++)
        s->gradient[i].real = dot_reals(s->q + i * n, s->p, n);
    double objective = dot_reals(s->p, s->gradient, n), worst = 0;
    for (int64_t i = 0; i < n; i++)
        worst = fmax(worst, fabs(s->gradient[i].real - objective));
    if (worst < 0.005 / (double)n && !isnan(objective))
        return false;
    for (int64_t i = 0; i < n; i++) {
        double curvature = s->q[i * n + i].real, step = (objective - s->gradient[i].real) / curvature, total = 1 + step;
        objective = (objective + step * (step * curvature + 2 * s->gradient[i].real)) / (total * total);
        s->p[i].real += step;
        for (int64_t j = 0; j < n; j++) {
            s->gradient[j].real = (s->gradient[j].real + step * s->q[i * n + j].real) / total;
            s->p[j].real /= total;
        }
    }
    return true;
}

static fr_status evaluate_couple_pairs(Evaluation *e) {
    int64_t rows = e->in[0].shape[0], n = rows ? e->in[0].shape[1] : 0;
    Scalar *room = scalars_new(n * (n + 2) + 1);
    if (!room)
        return fail_memory(e->error);
    Problem problem = {.classes = n, .p = room, .gradient = room + n, .q = room + 2 * n};
    for (int64_t row = 0; n && row < rows; row++) {
        pose(&problem, element_at(&e->in[0], row * n * n));
        for (int sweep = 0; sweep < MOST_SWEEPS && improve(&problem);)
            sweep++;
        store_run(&e->out[0], row * n, 1, n, problem.p);
    }
    memory_free(room);
    return FR_OK;
}

const Op op_couple_pairs = {
    .name = "couple_pairs",
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_couple_pairs,
    .evaluate = evaluate_couple_pairs,
};
