/* Greedy non-maximum suppression. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void infer_nms(Builder *b, const Node *node) {
    const Value *scores = node->inputs[NMS_SCORES];
    if (!check_ranks(b, scores, 3, 3, "the scores"))
        return;
    require_shape(b, node->inputs[NMS_BOXES], &(Shape){3, {value_extent(scores, 0), value_extent(scores, 2), DIM(4)}},
                  "the boxes must be [batch, boxes, 4]");
    for (int i = 0; i < NMS_INPUTS; i++)
        if (node_input(node, i) && check_type(b, node->inputs[i], i == NMS_MOST ? FR_I64 : FR_F32, "an operand") &&
            i >= NMS_MOST)
            check_ranks(b, node->inputs[i], 0, 0, "a limit");
    builder_result(b, FR_I64, &(Shape){2, {builder_fresh(b), DIM(3)}});
}

typedef struct Candidate {
    float score, low[2], high[2];
    int64_t box;
} Candidate;

typedef struct Selection {
    int64_t batch, label, box;
} Selection;

typedef VECTOR(Selection) Selections;

static int by_falling_score(const void *first, const void *second) {
    const Candidate *x = first, *y = second;
    return x->score != y->score ? (x->score < y->score ? 1 : -1) : (x->box > y->box) - (x->box < y->box);
}

static float read_float(const Tensor *tensor, int64_t i, int64_t j, int64_t k) {
    return ((const float *)tensor->data)[i * tensor->strides[0] + j * tensor->strides[1] + k * tensor->strides[2]];
}

static float area(const Candidate *box) {
    return (box->high[0] - box->low[0]) * (box->high[1] - box->low[1]);
}

static float overlap(const Candidate *x, const Candidate *y) {
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low = x->low[axis] > y->low[axis] ? x->low[axis] : y->low[axis];
        float high = x->high[axis] < y->high[axis] ? x->high[axis] : y->high[axis];
        if (high <= low)
            return 0;
        shared *= high - low;
    }
    return shared / (area(x) + area(y) - shared);
}

static int64_t list_candidates(const Evaluation *e, int64_t batch, int64_t label, Candidate *candidates) {
    const Tensor *boxes = &e->in[NMS_BOXES], *threshold = optional_input(e, NMS_SCORE_THRESHOLD);
    int64_t count = 0;
    for (int64_t box = 0; box < boxes->shape[1]; box++) {
        Candidate candidate = {.score = read_float(&e->in[NMS_SCORES], batch, label, box), .box = box};
        if (threshold ? !(candidate.score > *(const float *)threshold->data) : isnan(candidate.score))
            continue;
        for (int axis = 0; axis < 2; axis++) {
            float one = read_float(boxes, batch, box, axis), other = read_float(boxes, batch, box, axis + 2);
            candidate.low[axis] = fminf(one, other);
            candidate.high[axis] = fmaxf(one, other);
        }
        candidates[count++] = candidate;
    }
    qsort(candidates, (size_t)count, sizeof *candidates, by_falling_score);
    return count;
}

/* Moves the boxes that stay to the front, and returns their number. */
static int64_t suppress(Candidate *candidates, int64_t count, int64_t most, float threshold) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count && kept < most; i++) {
        int64_t rival = 0;
        while (rival < kept && !(overlap(&candidates[rival], &candidates[i]) > threshold))
            rival++;
        if (rival == kept)
            candidates[kept++] = candidates[i];
    }
    return kept;
}

static fr_status select_boxes(Evaluation *e, Candidate *candidates, Selections *selected) {
    const Tensor *scores = &e->in[NMS_SCORES];
    for (int64_t batch = 0; scores->shape[2] && batch < scores->shape[0]; batch++) {
        for (int64_t label = 0; label < scores->shape[1]; label++) {
            int64_t kept = suppress(candidates, list_candidates(e, batch, label, candidates),
                                    tensor_integer(&e->in[NMS_MOST], 0), *(const float *)e->in[NMS_OVERLAP].data);
            for (int64_t i = 0; i < kept; i++)
                if (!VECTOR_PUSH(selected, (Selection){batch, label, candidates[i].box}))
                    return fail_memory(e->error);
        }
    }
    TRY(e->allocate(e, 0, (int64_t[]){selected->count, 3}));
    if (selected->count)
        memcpy(e->out[0].data, selected->at, (size_t)selected->count * sizeof(Selection));
    return FR_OK;
}

static fr_status evaluate_nms(Evaluation *e) {
    Candidate *candidates = NEW_ARRAY(Candidate, e->in[NMS_BOXES].shape[1] + 1);
    Selections selected = {0};
    fr_status status = candidates ? select_boxes(e, candidates, &selected) : fail_memory(e->error);
    VECTOR_FREE(&selected);
    memory_free(candidates);
    return status;
}

const Op op_nms = {
    .name = "nms",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = NMS_SCORE_THRESHOLD,
    .max_inputs = NMS_INPUTS,
    .infer = infer_nms,
    .evaluate = evaluate_nms,
};
