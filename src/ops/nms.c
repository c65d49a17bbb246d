/* Non-maximum suppression, greedy and soft. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static void check_operands(Builder *b, const Node *node) {
    const Value *scores = node->inputs[NMS_SCORES];
    if (!check_ranks(b, scores, 3, 3, "the scores"))
        return;
    require_shape(b, node->inputs[NMS_BOXES], &(Shape){3, {value_extent(scores, 0), value_extent(scores, 2), DIM(4)}},
                  "the boxes must be [batch, boxes, 4]");
    for (int i = 0; i < node->input_count; i++)
        if (node_input(node, i) && check_type(b, node->inputs[i], i == NMS_MOST ? FR_I64 : FR_F32, "an operand") &&
            i >= NMS_MOST)
            check_ranks(b, node->inputs[i], 0, 0, "a limit");
}

static void infer_nms(Builder *b, const Node *node) {
    check_operands(b, node);
    builder_result(b, FR_I64, &(Shape){2, {builder_fresh(b), DIM(3)}});
}

typedef struct Candidate {
    float score, low[2], high[2];
    int64_t box;
    int64_t rivals; /* how many of the kept boxes have lowered its score */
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

static void infer_soft_nms(Builder *b, const Node *node) {
    check_operands(b, node);
    if (builder_failed(b))
        return;
    const Value *scores = node->inputs[NMS_SCORES];
    require_shape(b, scores, &(Shape){3, {DIM(1), DIM(1), value_extent(scores, 2)}}, "the scores must be of one class");
    Shape kept = {1, {builder_fresh(b)}};
    builder_result(b, FR_I64, &kept);
    builder_result(b, FR_F32, &kept);
}

/* Restores a heap by falling score after its top has changed. */
static void sift_down(Candidate *heap, int64_t count) {
    for (int64_t at = 0, child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && by_falling_score(&heap[child + 1], &heap[child]) < 0;
        if (by_falling_score(&heap[at], &heap[child]) < 0)
            return;
        Candidate swapped = heap[at];
        heap[at] = heap[child];
        heap[child] = swapped;
    }
}

/* A score is brought up to date only when its box is the best, and the box is kept if that changes nothing. */
static int64_t suppress_softly(const Evaluation *e, Candidate *heap, Candidate *kept) {
    float limit = *(const float *)e->in[NMS_OVERLAP].data, sigma = *(const float *)e->in[NMS_INPUTS].data;
    float threshold = *(const float *)e->in[NMS_SCORE_THRESHOLD].data;
    int64_t left = list_candidates(e, 0, 0, heap), most = tensor_integer(&e->in[NMS_MOST], 0), count = 0;
    while (left && count < most) {
        float before = heap->score;
        for (int64_t rival = count - 1; rival >= heap->rivals && heap->score > threshold; rival--) {
            float shared = overlap(&kept[rival], heap);
            heap->score = shared >= limit ? -INFINITY : heap->score * expf(-0.5F / sigma * shared * shared);
        }
        heap->rivals = count;
        if (heap->score == before)
            kept[count++] = *heap;
        if (heap->score == before || !(heap->score > threshold))
            *heap = heap[--left];
        sift_down(heap, left);
    }
    return count;
}

static fr_status give_kept(Evaluation *e, const Candidate *kept, int64_t count) {
    TRY(e->allocate(e, 0, &count));
    TRY(e->allocate(e, 1, &count));
    for (int64_t i = 0; i < count; i++) {
        ((int64_t *)e->out[0].data)[i] = kept[i].box;
        ((float *)e->out[1].data)[i] = kept[i].score;
    }
    return FR_OK;
}

static fr_status evaluate_soft_nms(Evaluation *e) {
    int64_t boxes = e->in[NMS_BOXES].shape[1];
    Candidate *heap = NEW_ARRAY(Candidate, 2 * boxes + 1);
    fr_status status =
        heap ? give_kept(e, heap + boxes, suppress_softly(e, heap, heap + boxes)) : fail_memory(e->error);
    memory_free(heap);
    return status;
}

const Op op_soft_nms = {
    .name = "soft_nms",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = NMS_INPUTS + 1,
    .max_inputs = NMS_INPUTS + 1,
    .infer = infer_soft_nms,
    .evaluate = evaluate_soft_nms,
};
