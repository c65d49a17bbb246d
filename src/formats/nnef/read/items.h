/* The values of NNEF expressions. They are typed as they are computed, since tract's files ignore declared types. */
#pragma once

#include "formats/layers/values.h"

typedef enum ItemKind {
    ITEM_NONE, /* after a failure, too */
    ITEM_INTEGER,
    ITEM_REAL,
    ITEM_LOGICAL,
    ITEM_STRING,
    ITEM_ARRAY,
    ITEM_TUPLE,
    ITEM_TENSOR
} ItemKind;

/* The integers of a tensor stand for (integer - zero) * scale. Both broadcast by NNEF's rule. */
typedef struct Quantization {
    fr_type type;
    Value *scale, *zero;
    double lowest, highest; /* of the integers, where they take less than their type; else both 0 */
} Quantization;

typedef struct Item {
    ItemKind kind;
    int count; /* of an array or a tuple */
    union {
        Dim integer; /* 0 or 1 for a logical */
        double real;
        const char *text;
        const struct Item *at;
        struct {
            Value *tensor;
            const Quantization *quantization; /* or NULL */
        };
    };
} Item;

static inline Item item_of_dim(Dim dim) {
    return (Item){.kind = ITEM_INTEGER, .integer = dim};
}

static inline Item item_of_real(double real) {
    return (Item){.kind = ITEM_REAL, .real = real};
}

static inline Item item_of_logical(bool logical) {
    return (Item){.kind = ITEM_LOGICAL, .integer = DIM(logical)};
}

static inline Item item_of_text(const char *text) {
    return (Item){.kind = ITEM_STRING, .text = text};
}

static inline Item item_of_tensor(Value *tensor) {
    return tensor ? (Item){.kind = ITEM_TENSOR, .tensor = tensor} : (Item){0};
}

static inline bool item_is_list(Item item) {
    return item.kind == ITEM_ARRAY || item.kind == ITEM_TUPLE;
}

/* tract writes `false` for an optional argument that is left out. */
static inline bool item_is_absent(Item item) {
    return item.kind == ITEM_NONE || (item.kind == ITEM_LOGICAL && !item.integer.value);
}

const char *item_kind_name(Item item); /* "an integer" */

/* Conversions. Each fails the builder, and gives something harmless, if the item is no such thing. As in tract, a
 * small constant tensor serves as a number or a list, and a list of numbers as a tensor. */
Dim item_dim(Builder *b, Item item);
int64_t item_integer(Builder *b, Item item);
double item_real(Builder *b, Item item);
const char *item_text(Builder *b, Item item);
Shape item_shape(Builder *b, Item item);
Ints item_ints(Builder *b, Item item);
Item item_list(Builder *b, Item item);             /* an array or a tuple; one tensor stands for a list of it */
Item item_part(Builder *b, Item list, int64_t at); /* of an array or a tuple */

/* Literals take `type`, or with FR_NO_TYPE their own: i64, f32, bool or string. A tensor stays as it is stored. */
Value *item_stored(Builder *b, Item item, fr_type type);
Value *item_tensor(Builder *b, Item item); /* the real numbers of a quantised one */

/* Brings operands to one type as tract does: literals and constants take the type of what is computed. */
void items_unify(Builder *b, int count, const Item *items, Value **tensors);

/* NNEF broadcasts from the first axis, so a missing axis is a last one. */
Value *build_extended(Builder *b, Value *x, int rank);
