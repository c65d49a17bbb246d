/* Distinct rows, and look-ups among them. */
#include "ops/loops.h"
#include "ops/ranking.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <string.h>

#define ORDER_OF(x, y) (((x) > (y)) - ((x) < (y)))

/* A total order, with NaN last. */
static int compare_elements(fr_type type, const void *first, const void *second) {
    if (type == FR_STRING) {
        const String *x = *(const String *const *)first, *y = *(const String *const *)second;
        int order = memcmp(x->chars, y->chars, x->length < y->length ? x->length : y->length);
        return order ? order : ORDER_OF(x->length, y->length);
    }
    uint64_t x = ascending_key(type, scalar_load(type, first)), y = ascending_key(type, scalar_load(type, second));
    return ORDER_OF(x, y);
}

static bool check_comparable(Builder *b, const Value *x) {
    return value_type(x) == FR_STRING || value_type(x) == FR_BOOL || check_number(b, x, "the input");
}

static void infer_unique(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (!check_comparable(b, x) || !check_ranks(b, x, 2, 2, "the input"))
        return;
    Shape distinct = {1, {builder_fresh(b)}};
    builder_result(b, FR_I64, &distinct);
    builder_result(b, FR_I64, &(Shape){1, {value_extent(x, 0)}});
    builder_result(b, FR_I64, &distinct);
}

/* A string has a key for each 7 bytes and one more. The key's last byte says how many of them it has. */
enum { STRING_KEY_BYTES = 7 };

/* A place in a row: its element, and which key of that. */
typedef struct Place {
    int64_t column;
    size_t byte;
} Place;

static uint64_t key_at(const Tensor *x, int64_t row, Place place) {
    const void *element = element_at(x, row * x->strides[0] + place.column * x->strides[1]);
    if (x->type != FR_STRING)
        return ascending_key(x->type, scalar_load(x->type, element));
    const String *string = *(const String *const *)element;
    uint64_t key = 0,
             length = string->length - place.byte < STRING_KEY_BYTES ? string->length - place.byte : STRING_KEY_BYTES;
    for (size_t i = 0; i < length; i++)
        key |= (uint64_t)(uint8_t)string->chars[place.byte + i] << (56 - 8 * i);
    return key | length;
}

/* Rows that are equal up to a place. */
typedef struct Tie {
    int64_t first, count;
    Place place;
} Tie;

typedef VECTOR(Tie) Ties;

/* Sorts them by the key at their place, and lists those that tie on that too. Once rows are known to be equal, their
 * keys are the index of the first. */
static bool break_tie(const Tensor *x, Tie tie, Ranked *rows, Ranked *spare, Ties *ties) {
    enum { WORTH_RADIX = 128 };
    for (int64_t i = 0; i < tie.count; i++)
        rows[i].key = x->shape[1] ? key_at(x, rows[i].index, tie.place) : 0;
    if (tie.count < WORTH_RADIX)
        ranked_select(rows, tie.count, tie.count);
    else
        ranked_sort(rows, spare, tie.count);
    for (int64_t first = 0, end = 0; first < tie.count; first = end) {
        while (end < tie.count && rows[end].key == rows[first].key)
            end++;
        bool goes_on = x->type == FR_STRING && (uint8_t)rows[first].key == STRING_KEY_BYTES;
        Place next =
            goes_on ? (Place){tie.place.column, tie.place.byte + STRING_KEY_BYTES} : (Place){tie.place.column + 1, 0};
        if (end - first > 1 && next.column < x->shape[1] &&
            !VECTOR_PUSH(ties, (Tie){tie.first + first, end - first, next}))
            return false;
        for (int64_t i = first; i < end; i++)
            rows[i].key = (uint64_t)rows[first].index;
    }
    return true;
}

static bool sort_rows(const Tensor *x, Ranked *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        rows[i].index = i;
    Ties ties = {0};
    bool fits = VECTOR_PUSH(&ties, (Tie){.count = count});
    while (fits && ties.count) {
        Tie tie = ties.at[--ties.count];
        fits = break_tie(x, tie, rows + tie.first, rows + count, &ties);
    }
    VECTOR_FREE(&ties);
    return fits;
}

static fr_status list_distinct(Evaluation *e, const Ranked *rows, int64_t count) {
    TRY(e->allocate(e, 1, &count));
    int64_t *inverse = e->out[1].data, distinct = 0;
    /* At first, `inverse` gives the first row that equals each. */
    for (int64_t i = 0; i < count; i++) {
        inverse[rows[i].index] = (int64_t)rows[i].key;
        distinct += (int64_t)rows[i].key == rows[i].index;
    }
    TRY(e->allocate(e, 0, &distinct));
    TRY(e->allocate(e, 2, &distinct));
    int64_t *firsts = e->out[0].data, *counts = e->out[2].data;
    for (int64_t i = 0, next = 0; i < count; i++) {
        int64_t row = ATTRS(e->node, UniqueAttrs)->sorted ? rows[i].index : i;
        if (inverse[row] == row) {
            firsts[next] = row;
            counts[next] = 0;
            inverse[row] = next++;
        } else {
            inverse[row] = inverse[inverse[row]];
        }
        counts[inverse[row]]++;
    }
    return FR_OK;
}

static fr_status evaluate_unique(Evaluation *e) {
    int64_t count = e->in[0].shape[0];
    Ranked *rows = NEW_ARRAY(Ranked, 2 * count + 1);
    fr_status status =
        rows && sort_rows(&e->in[0], rows, count) ? list_distinct(e, rows, count) : fail_memory(e->error);
    memory_free(rows);
    return status;
}

const Op op_unique = {
    .name = "unique",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(UniqueAttrs, FIELD(UniqueAttrs, sorted, FIELD_BOOL)),
    .infer = infer_unique,
    .evaluate = evaluate_unique,
};

static void infer_lookup(Builder *b, const Node *node) {
    const Value *keys = node->inputs[0], *x = node->inputs[1];
    if (check_comparable(b, keys) && check_ranks(b, keys, 1, 1, "the keys") &&
        check_type(b, x, value_type(keys), "what is looked up"))
        builder_result(b, FR_I64, &x->fact.shape);
}

static int64_t find_key(const Tensor *keys, const void *wanted) {
    for (int64_t low = 0, end = keys->shape[0]; low < end;) {
        int64_t middle = low + (end - low) / 2;
        int order = compare_elements(keys->type, wanted, element_at(keys, middle));
        if (order == 0)
            return middle;
        if (order < 0)
            end = middle;
        else
            low = middle + 1;
    }
    return keys->shape[0];
}

static fr_status evaluate_lookup(Evaluation *e) {
    int64_t *positions = e->out[0].data;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count; i++)
        positions[i] = find_key(&e->in[0], element_at(&e->in[1], i));
    return FR_OK;
}

const Op op_lookup = {
    .name = "lookup",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_lookup,
    .evaluate = evaluate_lookup,
};
