#include "cpu/attention.h"

#include "cpu/packing.h"
#include "ops/decoding.h"

#include <math.h>
#include <string.h>

enum {
    KEY_BLOCK = 256,
    SCORE_PITCH = KEY_BLOCK + MAX_LANES,
    UNIT_SCORE_ROWS = 2 * UNIT_SIDE,
    ROUNDED_PITCH = KEY_BLOCK / 2 + MAX_LANES,
    MOST_UNPACKED_QUERIES = 3 /* for which keys and values are read where they lie */
};

/* A part at one block of keys. */
typedef struct Work {
    const AttentionPart *part;
    const AttentionAttrs *attrs;
    const AttentionRoom *p;
    const Kernels *simd;
    const Multiplier *multiplier;
    int64_t first_key, key_count;
    float *scaled, *sums, *scores, *packed_keys, *packed_values;
    float *rounded;       /* words of rows on their way to a product of bfloat16 */
    float *tops, *totals; /* of each query so far: its highest score, and the sum of its weights relative to that */
} Work;

AttentionRoom attention_room(const Multiplier *rounding, int64_t queries, int64_t depth, int64_t value_depth,
                             size_t *bytes) {
    AttentionRoom p = {rounding, round_up(depth, MAX_LANES), .value_pitch = round_up(value_depth, MAX_LANES)};
    const bool rounds = HAS_ROOM && rounding;
    int64_t packed = queries > MOST_UNPACKED_QUERIES ? KEY_BLOCK : 0;
    room_take(bytes, (rounds ? round_up(queries, UNIT_SIDE) : queries) * p.depth_pitch, sizeof(float));
    p.sums_at = room_take(bytes, queries * p.value_pitch, sizeof(float));
    p.tallies_at = room_take(bytes, 2 * queries, sizeof(float));
    p.scores_at = room_take(bytes, min_i64(queries, UNIT_SCORE_ROWS) * SCORE_PITCH, sizeof(float));
    p.keys_at = room_take(bytes, packed * p.depth_pitch, sizeof(float));
    p.values_at = room_take(bytes, packed * p.value_pitch, sizeof(float));
    if (rounds)
        p.rounded_at = room_take(bytes, MAX_PANEL * max_i64(p.depth_pitch, ROUNDED_PITCH), sizeof(float));
    return p;
}

static bool rounds(const Work *t) {
    return HAS_ROOM && t->multiplier->convert;
}

/* That many steps of a product's depth take. */
static int64_t words_of(const Work *t, int64_t steps) {
    return rounds(t) ? padded_words(t->multiplier, steps) : steps;
}

/* The keys that a query may see are [*first, *end). */
static void visible_keys(const Work *t, int64_t query, int64_t *first, int64_t *end) {
    int64_t own = query + t->part->shift;
    *first = t->attrs->window ? max_i64(0, own - t->attrs->window + 1) : 0;
    *end = t->attrs->causal || t->attrs->window ? max_i64(0, own + 1) : t->part->length;
}

/* How many of the block's keys from `key` on, up to `end`, lie a step apart. */
static int64_t run_length(const Work *t, int64_t key, int64_t end) {
    return t->part->pages ? min_i64(end - key, PAGE_TOKENS - (t->first_key + key) % PAGE_TOKENS) : end - key;
}

static float *block_row(const Work *t, const HeadRows *rows, int64_t key) {
    const int32_t *pages = t->part->pages;
    key += t->first_key;
    return rows->first +
           (pages ? pages[key / PAGE_TOKENS] * rows->page_step + key % PAGE_TOKENS * rows->step : key * rows->step);
}

static const void *score_row(const Work *t, const Tensor *tensor, int64_t query, int64_t column) {
    const int64_t *strides = tensor->strides;
    int64_t offset =
        t->part->batch * strides[0] + t->part->head * strides[1] + query * strides[2] + column * strides[3];
    return (const char *)tensor->data + offset * (tensor->type == FR_BOOL ? 1 : 4);
}

static void add_bias(const Work *t, const Tensor *bias, int64_t query, int64_t key, float *scores, int64_t count) {
    const void *row = score_row(t, bias, query, key);
    const int64_t stride = bias->strides[3];
    if (stride == 1 && bias->type == FR_BOOL)
        t->simd->rows->hide(scores, row, count);
    else if (stride == 1)
        t->simd->rows->add_scaled(scores, row, 1, count);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        if (bias->type != FR_BOOL)
            scores[i] += ((const float *)row)[i * stride];
        else if (!((const uint8_t *)row)[i * stride])
            scores[i] = -INFINITY;
}

/* `scores` are those of `count` keys from `key` on. */
static void adjust_scores(const Work *t, int64_t query, int64_t key, float *scores, int64_t count) {
    const RowKernels *rows = t->simd->rows;
    const Tensor *relative = t->part->relative;
    if (t->attrs->softcap > 0) {
        t->simd->float_maps[MAP_TANH](&(Plane){scores, 0, 4}, &(Plane){scores, 0, 4}, 1, count);
        rows->scale(scores, scores, (float)t->attrs->softcap, count);
    }
    if (relative) {
        int64_t column = t->part->relative_offset + key - query;
        int64_t first = max_i64(0, -column), end = min_i64(count, relative->shape[3] - column);
        if (first < end)
            rows->add_scaled(scores + first, score_row(t, relative, query, column + first),
                             (float)t->attrs->relative_scale, end - first);
    }
    if (t->part->bias)
        add_bias(t, t->part->bias, query, key, scores, count);
}

static void shrink_sums(const Work *t, int64_t row, float shrink) {
    float *sums = t->sums + row * t->p->value_pitch;
    t->simd->rows->scale(sums, sums, shrink, t->part->value_depth);
}

/* Keys whose weight is dropped count towards the total alone. */
static void count_dropped(const Work *t, int64_t row, float score, int64_t count) {
    if (score > t->tops[row]) {
        const float shrink = expf(t->tops[row] - score);
        shrink_sums(t, row, shrink);
        t->totals[row] *= shrink;
        t->tops[row] = score;
    }
    t->totals[row] += (float)count * expf(score - t->tops[row]);
}

/* Gives a row's scores for the block's first `count` keys their biases, and minus infinity where it sees no key. */
static void finish_scores(const Work *t, int64_t row, float *scores, int64_t count) {
    int64_t first, end;
    visible_keys(t, t->part->first_query + row, &first, &end);
    first = clamp_i64(first - t->first_key, 0, count);
    end = clamp_i64(end - t->first_key, first, count);
    for (int64_t i = first ? 0 : end; i < count; i = i + 1 == first ? end : i + 1)
        scores[i] = -INFINITY;
    if (first == end)
        return;
    adjust_scores(t, t->part->first_query + row, t->first_key + first, scores + first, end - first);
    const float filler = (float)t->attrs->hidden_score;
    const bool drops = t->attrs->zero_hidden_rows;
    int64_t hidden =
        filler != 0 ? t->simd->rows->fill_hidden(scores + first, drops ? -INFINITY : filler, end - first) : 0;
    if (hidden && drops)
        count_dropped(t, row, filler, hidden);
}

/* Whether finish_scores would do no more than add rows of floats, if that. */
static bool is_plain(const Work *t) {
    const Tensor *bias = t->part->bias;
    return HAS_ROOM && !t->attrs->causal && !t->attrs->window && !(t->attrs->softcap > 0) && !t->part->relative &&
           t->attrs->hidden_score == 0 && (!bias || (bias->type == FR_F32 && bias->strides[3] == 1));
}

/* Turns some rows' scores into weights, and brings their sums to the same scale. */
static void weigh(const Work *t, int64_t row, int64_t rows, int64_t count) {
    const Tensor *bias = t->part->bias;
    const Plane scores = {t->scores, sizeof(float[SCORE_PITCH]), 4};
    if (!is_plain(t)) {
        for (int64_t r = 0; r < rows; r++)
            finish_scores(t, row + r, t->scores + r * SCORE_PITCH, count);
    } else if (bias) {
        const Plane terms = {(void *)score_row(t, bias, t->part->first_query + row, t->first_key),
                             (ptrdiff_t)bias->strides[2] * 4, 4};
        t->simd->float_maps[MAP_ADD](&scores, (Plane[]){scores, terms}, rows, count);
    }
    float shrinks[UNIT_SCORE_ROWS];
    t->simd->rows->weigh(t->scores, SCORE_PITCH, rows, count, t->tops + row, t->totals + row, shrinks);
    for (int64_t r = 0; t->first_key > 0 && r < rows; r++)
        if (shrinks[r] != 1)
            shrink_sums(t, row + r, shrinks[r]);
}

static void attend_in_place(const Work *t) {
    const AttentionPart *part = t->part;
    for (int64_t row = 0; row < part->query_count; row++) {
        for (int64_t key = 0, run; key < t->key_count; key += run)
            t->simd->rows->dots(t->scores + key, t->scaled + row * t->p->depth_pitch, block_row(t, &part->keys, key),
                                part->keys.step, run = run_length(t, key, t->key_count), part->depth);
        weigh(t, row, 1, t->key_count);
        for (int64_t key = 0, run; key < t->key_count; key += run)
            t->simd->rows->mix(t->sums + row * t->p->value_pitch, t->scores + key, block_row(t, &part->values, key),
                               part->values.step, run = run_length(t, key, t->key_count), part->value_depth);
    }
}

static void pack_block(const Work *t) {
    const AttentionPart *part = t->part;
    const int64_t panel = t->simd->floats.panel, lanes = t->simd->lanes;
    for (int64_t first = 0; first < t->key_count; first += panel) {
        int64_t end = min_i64(first + panel, t->key_count);
        for (int64_t key = first, run; key < end; key += run)
            t->simd->rows->transpose(t->packed_keys + first * part->depth + (key - first),
                                     (ptrdiff_t)round_up(end - first, lanes), block_row(t, &part->keys, key),
                                     part->keys.step, part->depth, run = run_length(t, key, end));
    }
    for (int64_t feature = 0; feature < part->value_depth; feature += panel) {
        int64_t count = min_i64(panel, part->value_depth - feature), pitch = round_up(count, lanes);
        for (int64_t key = 0, run; key < t->key_count; key += run) {
            Plane to = {t->packed_values + feature * t->key_count + key * pitch, (ptrdiff_t)pitch * 4, 4};
            Plane from = {block_row(t, &part->values, key) + feature, part->values.step * 4, 4};
            t->simd->copy(&to, &from, run = run_length(t, key, t->key_count), count);
        }
    }
}

static void round_row(const Work *t, float *to, const float *from, int64_t count) {
    t->multiplier->convert(to, from, FR_F32, 0, count);
}

/* A word of keys holds two features, and one of values two keys. */
static void pack_rounded_block(const Work *t) {
    const AttentionPart *part = t->part;
    const int64_t panel = t->multiplier->panel, lanes = t->multiplier->lanes;
    const int64_t words = words_of(t, part->depth), pairs = words_of(t, t->key_count);
    for (int64_t first = 0; first < t->key_count; first += panel) {
        const int64_t count = min_i64(panel, t->key_count - first);
        for (int64_t key = 0; key < count; key++)
            round_row(t, t->rounded + key * words, block_row(t, &part->keys, first + key), part->depth);
        t->simd->rows->transpose(t->packed_keys + first * words, (ptrdiff_t)round_up(count, lanes), t->rounded,
                                 (ptrdiff_t)words, words, count);
    }
    for (int64_t feature = 0; feature < part->value_depth; feature += panel) {
        const int64_t count = min_i64(panel, part->value_depth - feature), pitch = round_up(count, lanes);
        float *to = t->packed_values + feature * pairs;
        for (int64_t key = 0; key < t->key_count; key += 2, to += pitch)
            t->simd->rows->round_pairs(to, block_row(t, &part->values, key) + feature,
                                       key + 1 < t->key_count ? block_row(t, &part->values, key + 1) + feature : NULL,
                                       count);
        memset(to, 0, (size_t)((pairs - ceil_div(t->key_count, 2)) * pitch) * sizeof *to);
    }
}

/* Some rows against the packed block's first `count` keys, which fill whole panels or end the block. */
static void attend_packed(const Work *t, int64_t row, int64_t rows, int64_t count) {
    const Multiplier *m = t->multiplier;
    const AttentionRoom *p = t->p;
    Strip strip = {.a = t->scaled + row * p->depth_pitch,
                   .a_step = (ptrdiff_t)p->depth_pitch * 4,
                   .c_step = SCORE_PITCH,
                   .rows = rows,
                   .depth = words_of(t, t->part->depth)};
    for (int64_t key = 0; key < count; key += m->panel) {
        strip.ahead = (uintptr_t)(strip.b = t->packed_keys + key * strip.depth);
        strip.c = t->scores + key;
        strip.columns = min_i64(m->panel, count - key);
        m->multiply(&strip);
    }
    weigh(t, row, rows, count);
    strip = (Strip){.a = t->scores, .a_step = sizeof(float[SCORE_PITCH]), .rows = rows, .depth = words_of(t, count)};
    if (rounds(t)) {
        for (int64_t r = 0; r < rows; r++)
            round_row(t, t->rounded + r * ROUNDED_PITCH, t->scores + r * SCORE_PITCH, count);
        strip.a = t->rounded;
        strip.a_step = sizeof(float[ROUNDED_PITCH]);
    }
    strip.start_step = strip.c_step = (ptrdiff_t)p->value_pitch;
    for (int64_t feature = 0; feature < t->part->value_depth; feature += m->panel) {
        strip.ahead = (uintptr_t)(strip.b = t->packed_values + feature * words_of(t, t->key_count));
        strip.c = t->sums + row * p->value_pitch + feature;
        strip.start = t->first_key ? strip.c : NULL;
        strip.columns = min_i64(m->panel, t->part->value_depth - feature);
        m->multiply(&strip);
    }
}

static void attend_to_block(const Work *t) {
    if (t->part->query_count <= MOST_UNPACKED_QUERIES) {
        attend_in_place(t);
        return;
    }
    const TileUnit *unit = has_unit(t->multiplier) ? t->multiplier->unit : NULL;
    (rounds(t) ? pack_rounded_block : pack_block)(t);
    if (unit)
        unit->enter();
    for (int64_t row = 0, rows; row < t->part->query_count; row += rows) {
        int64_t first, end, unused;
        rows = t->part->query_count - row;
        rows = rows <= UNIT_SCORE_ROWS ? rows : unit ? UNIT_SCORE_ROWS : SCORE_ROWS;
        visible_keys(t, t->part->first_query + row, &first, &unused);
        visible_keys(t, t->part->first_query + row + rows - 1, &unused, &end);
        if (end > t->first_key && first < t->first_key + t->key_count)
            attend_packed(t, row, rows, min_i64(t->key_count, round_up(end - t->first_key, t->multiplier->panel)));
    }
    if (unit)
        unit->leave();
}

void attention_run(const AttentionPart *part, const AttentionRoom *p, char *room) {
    const bool may_round = HAS_ROOM && p->rounding && part->query_count > MOST_UNPACKED_QUERIES;
    Work t = {.part = part,
              .attrs = &part->attrs,
              .p = p,
              .simd = part->simd,
              .multiplier = may_round ? p->rounding : &part->simd->floats,
              .scaled = (float *)room,
              .sums = (float *)(room + p->sums_at),
              .scores = (float *)(room + p->scores_at),
              .packed_keys = (float *)(room + p->keys_at),
              .packed_values = (float *)(room + p->values_at),
              .rounded = (float *)(room + p->rounded_at),
              .tops = (float *)(room + p->tallies_at)};
    t.totals = t.tops + part->query_count;
    const RowKernels *rows = part->simd->rows;
    float scale = (float)(t.attrs->softcap > 0 ? t.attrs->scale / t.attrs->softcap : t.attrs->scale);
    for (int64_t row = 0; row < part->query_count; row++) {
        float *scaled = t.scaled + row * p->depth_pitch;
        rows->scale(may_round ? t.rounded : scaled, part->queries.first + row * part->queries.step, scale, part->depth);
        if (may_round)
            round_row(&t, scaled, t.rounded, part->depth);
        t.tops[row] = part->sink ? *part->sink : -INFINITY;
        t.totals[row] = part->sink ? 1 : 0;
    }
    memset(t.sums, 0, (size_t)(part->query_count * p->value_pitch) * sizeof(float));
    int64_t end, unused;
    visible_keys(&t, part->first_query, &t.first_key, &unused);
    visible_keys(&t, part->first_query + part->query_count - 1, &unused, &end);
    for (; t.first_key < end; t.first_key += t.key_count) {
        t.key_count = min_i64(KEY_BLOCK, end - t.first_key);
        attend_to_block(&t);
    }
    for (int64_t row = 0; row < part->query_count; row++) {
        float total = t.totals[row];
        rows->scale(part->results.first + row * part->results.step, t.sums + row * p->value_pitch,
                    total != 0 ? 1 / total : 0, part->value_depth);
    }
}
