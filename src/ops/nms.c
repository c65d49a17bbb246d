/* Non-maximum suppression, greedy and soft. */
#include "ops/loops.h"
#include "ops/ranking.h"
#include "ops/rules.h"

#include <math.h>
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

typedef struct Box {
    float low[2], high[2], area;
    float score;
    int64_t index;
    int64_t rivals; /* how many of the kept boxes have lowered its score */
} Box;

typedef struct Selection {
    int64_t batch, label, box;
} Selection;

typedef VECTOR(Selection) Selections;

static float read_float(const Tensor *tensor, int64_t i, int64_t j, int64_t k) {
    return ((const float *)tensor->data)[i * tensor->strides[0] + j * tensor->strides[1] + k * tensor->strides[2]];
}

static Box read_box(const Evaluation *e, int64_t batch, int64_t index) {
    const Tensor *boxes = &e->in[NMS_BOXES];
    Box box = {.area = 1, .index = index};
    for (int axis = 0; axis < 2; axis++) {
        float one = read_float(boxes, batch, index, axis), other = read_float(boxes, batch, index, axis + 2);
        box.low[axis] = fminf(one, other);
        box.high[axis] = fmaxf(one, other);
        box.area *= box.high[axis] - box.low[axis];
    }
    return box;
}

static float overlap(const Box *x, const Box *y) {
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float low = x->low[axis] > y->low[axis] ? x->low[axis] : y->low[axis];
        float high = x->high[axis] < y->high[axis] ? x->high[axis] : y->high[axis];
        if (high <= low)
            return 0;
        shared *= high - low;
    }
    return shared / (x->area + y->area - shared);
}

static Ranked by_falling_score(float score, int64_t index) {
    return (Ranked){~real_key(score), index};
}

static int64_t list_candidates(const Evaluation *e, int64_t batch, int64_t label, Ranked *candidates) {
    const Tensor scores = e->in[NMS_SCORES], *threshold = optional_input(e, NMS_SCORE_THRESHOLD);
    const float bar = threshold ? *(const float *)threshold->data : NAN;
    int64_t count = 0;
    for (int64_t box = 0; box < scores.shape[2]; box++) {
        float score = read_float(&scores, batch, label, box);
        if (threshold ? score > bar : !isnan(score))
            candidates[count++] = by_falling_score(score, box);
    }
    return count;
}

/* Few candidates are ever reached, so they are put in order only a growing stretch at a time. */
static int64_t suppress(const Evaluation *e, int64_t batch, Ranked *candidates, int64_t count, Box *kept) {
    const int64_t most = min_i64(count, tensor_integer(&e->in[NMS_MOST], 0));
    const float threshold = *(const float *)e->in[NMS_OVERLAP].data;
    int64_t kept_count = 0;
    for (int64_t i = 0, ordered = 0; i < count && kept_count < most; i++) {
        if (i == ordered) {
            ordered = min_i64(count, 4 * i + most + most / 2);
            ranked_select(candidates + i, count - i, ordered - i);
        }
        Box box = read_box(e, batch, candidates[i].index);
        int64_t rival = 0;
        while (rival < kept_count && !(overlap(&kept[rival], &box) > threshold))
            rival++;
        if (rival == kept_count)
            kept[kept_count++] = box;
    }
    return kept_count;
}

static fr_status select_boxes(Evaluation *e, Ranked *candidates, Box *kept, Selections *selected) {
    const Tensor *scores = &e->in[NMS_SCORES];
    for (int64_t batch = 0; scores->shape[2] && batch < scores->shape[0]; batch++) {
        for (int64_t label = 0; label < scores->shape[1]; label++) {
            int64_t count = suppress(e, batch, candidates, list_candidates(e, batch, label, candidates), kept);
            for (int64_t i = 0; i < count; i++)
                if (!VECTOR_PUSH(selected, (Selection){batch, label, kept[i].index}))
                    return fail_memory(e->error);
        }
    }
    TRY(e->allocate(e, 0, (int64_t[]){selected->count, 3}));
    if (selected->count)
        memcpy(e->out[0].data, selected->at, (size_t)selected->count * sizeof(Selection));
    return FR_OK;
}

static fr_status evaluate_nms(Evaluation *e) {
    int64_t boxes = e->in[NMS_BOXES].shape[1];
    Ranked *candidates = NEW_ARRAY(Ranked, boxes + 1);
    Box *kept = NEW_ARRAY(Box, clamp_i64(tensor_integer(&e->in[NMS_MOST], 0), 0, boxes) + 1);
    Selections selected = {0};
    fr_status status = candidates && kept ? select_boxes(e, candidates, kept, &selected) : fail_memory(e->error);
    VECTOR_FREE(&selected);
    memory_free(kept);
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

/* A heap's root ranks last, and here that must be the best. */
static Ranked reversed(Ranked x) {
    return (Ranked){~x.key, ~x.index};
}

static int64_t heap_candidates(const Evaluation *e, Ranked *heap, Box *boxes) {
    int64_t count = list_candidates(e, 0, 0, heap);
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t index = heap[i].index;
        boxes[index] = read_box(e, 0, index);
        boxes[index].score = read_float(&e->in[NMS_SCORES], 0, 0, index);
        ranked_sift_down(heap, count, i, reversed(heap[i]));
    }
    return count;
}

/* A score is brought up to date only when its box is the best, and the box is kept if that changes nothing. */
static int64_t suppress_softly(const Evaluation *e, Ranked *heap, Box *boxes, Box *kept) {
    float limit = *(const float *)e->in[NMS_OVERLAP].data, sigma = *(const float *)e->in[NMS_INPUTS].data;
    float threshold = *(const float *)e->in[NMS_SCORE_THRESHOLD].data;
    int64_t left = heap_candidates(e, heap, boxes), most = tensor_integer(&e->in[NMS_MOST], 0), count = 0;
    while (left && count < most) {
        Box *best = &boxes[reversed(heap[0]).index];
        float before = best->score;
        for (int64_t rival = count - 1; rival >= best->rivals && best->score > threshold; rival--) {
            float shared = overlap(&kept[rival], best);
            best->score = shared >= limit ? -INFINITY : best->score * expf(-0.5F / sigma * shared * shared);
        }
        best->rivals = count;
        if (best->score == before)
            kept[count++] = *best;
        bool leaves = best->score == before || !(best->score > threshold);
        Ranked next = leaves ? heap[--left] : reversed(by_falling_score(best->score, best->index));
        ranked_sift_down(heap, left, 0, next);
    }
    return count;
}

static fr_status give_kept(Evaluation *e, const Box *kept, int64_t count) {
    TRY(e->allocate(e, 0, &count));
    TRY(e->allocate(e, 1, &count));
    for (int64_t i = 0; i < count; i++) {
        ((int64_t *)e->out[0].data)[i] = kept[i].index;
        ((float *)e->out[1].data)[i] = kept[i].score;
    }
    return FR_OK;
}

static fr_status evaluate_soft_nms(Evaluation *e) {
    int64_t count = e->in[NMS_BOXES].shape[1];
    Ranked *heap = NEW_ARRAY(Ranked, count + 1);
    Box *boxes = NEW_ARRAY(Box, 2 * count + 1);
    fr_status status = heap && boxes ? give_kept(e, boxes + count, suppress_softly(e, heap, boxes, boxes + count))
                                     : fail_memory(e->error);
    memory_free(boxes);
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
