#include "formats/layers/einsum.h"

#include <string.h>

/* Labels are numbered: first the axes that an ellipsis stands for, aligned at their end, then the letters. */
#define LABEL_COUNT (FR_MAX_RANK + 52)
typedef uint64_t LabelSet;

typedef struct Term {
    Value *value;
    int rank;
    int labels[FR_MAX_RANK];
} Term;

static LabelSet only(int label) {
    return (LabelSet)1 << label;
}

static LabelSet labels_of(const Term *term) {
    LabelSet set = 0;
    for (int i = 0; i < term->rank; i++)
        set |= only(term->labels[i]);
    return set;
}

static int axis_of(const Term *term, int label) {
    for (int i = 0; i < term->rank; i++)
        if (term->labels[i] == label)
            return i;
    return -1;
}

static void add_label(Builder *b, Term *term, int label) {
    if (term->rank < FR_MAX_RANK)
        term->labels[term->rank++] = label;
    else
        builder_fail(b, FR_LIMIT_EXCEEDED, "a term of the equation has more than %d axes", FR_MAX_RANK);
}

static void add_labels(Builder *b, Term *term, const Term *order, LabelSet set) {
    for (int i = 0; i < order->rank; i++)
        if (set & only(order->labels[i]))
            add_label(b, term, order->labels[i]);
}

static void drop_axis(Term *term, int axis) {
    term->rank--;
    memmove(&term->labels[axis], &term->labels[axis + 1], (size_t)(term->rank - axis) * sizeof(int));
}

static int letter_label(char letter) {
    if (letter >= 'A' && letter <= 'Z')
        return FR_MAX_RANK + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FR_MAX_RANK + 26 + letter - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int count = 0;
    for (size_t i = 0; i < length && count <= FR_MAX_RANK; i++)
        count += letter_label(text[i]) >= 0;
    return count;
}

static Term parse_term(Builder *b, const char *text, size_t length, int ellipsis_axes) {
    Term term = {0};
    for (size_t i = 0; i < length && !builder_failed(b); i++) {
        if (letter_label(text[i]) >= 0) {
            add_label(b, &term, letter_label(text[i]));
        } else if (strncmp(text + i, "...", 3) == 0) {
            for (int label = FR_MAX_RANK - ellipsis_axes; label < FR_MAX_RANK; label++)
                add_label(b, &term, label);
            i += 2;
        } else {
            BUILDER_CHECK(b, text[i] == ' ', "the equation has a stray character");
        }
    }
    return term;
}

static void take_diagonals(Builder *b, Term *term) {
    for (int axis = term->rank - 1; axis > 0; axis--) {
        int first = axis_of(term, term->labels[axis]);
        if (first == axis)
            continue;
        Shape shape = shape_of(term->value);
        builder_require_equal(b, shape.at[first], shape.at[axis], "axes with one label must have one extent");
        shape.at[axis] = DIM(1);
        Value *positions = build_iota(b, FR_I64, &shape, first);
        term->value = build_squeeze(b, BUILD(b, &op_gather_elements, &(AxisAttrs){axis}, term->value, positions), axis);
        drop_axis(term, axis);
    }
}

static void sum_all_but(Builder *b, Term *term, LabelSet kept) {
    int64_t axes = 0;
    for (int axis = term->rank - 1; axis >= 0; axis--) {
        if (!(kept & only(term->labels[axis]))) {
            axes |= INT64_C(1) << axis;
            drop_axis(term, axis);
        }
    }
    if (axes)
        term->value = build_reduce(b, REDUCE_SUM, term->value, axes, false);
}

/* The term's value with its axes in the order of `target`, and an extent of 1 for a label that it lacks. */
static Value *arranged(Builder *b, const Term *term, const Term *target) {
    int order[FR_MAX_RANK] = {0}, count = 0;
    Shape shape = {.rank = target->rank};
    for (int i = 0; i < target->rank; i++) {
        int axis = axis_of(term, target->labels[i]);
        shape.at[i] = axis < 0 ? DIM(1) : extent_of(term->value, axis);
        if (axis >= 0)
            order[count++] = axis;
    }
    return build_reshape(b, build_transpose(b, term->value, order), &shape);
}

static int set_size(LabelSet set) {
    return __builtin_popcountll(set);
}

/* A label of extent 1 on one side alone broadcasts, which is to sum the other side over it. */
static LabelSet broadcast_labels(const Term *x, const Term *y) {
    LabelSet set = 0;
    for (int i = 0; i < x->rank; i++) {
        int axis = axis_of(y, x->labels[i]);
        if (axis >= 0 && dim_is(extent_of(x->value, i), 1) != dim_is(extent_of(y->value, axis), 1))
            set |= only(x->labels[i]);
    }
    return set;
}

static Term contract(Builder *b, Term x, Term y, LabelSet kept) {
    LabelSet shared = labels_of(&x) & labels_of(&y) & (kept | ~broadcast_labels(&x, &y));
    sum_all_but(b, &x, kept | shared);
    sum_all_but(b, &y, kept | shared);
    LabelSet batch = shared & kept, inner = shared & ~kept;
    LabelSet rows = labels_of(&x) & ~shared, columns = labels_of(&y) & ~shared;
    Term left = {0};
    add_labels(b, &left, &x, batch);
    Term right = left;
    add_labels(b, &left, &x, rows);
    Term result = left;
    add_labels(b, &result, &y, columns);
    add_labels(b, &left, &x, inner);
    add_labels(b, &right, &x, inner);
    add_labels(b, &right, &y, columns);
    if (!inner) {
        result.value = build_mul(b, arranged(b, &x, &result), arranged(b, &y, &result));
        return result;
    }
    int first = set_size(batch);
    Value *p = build_merge_axes(b, arranged(b, &x, &left), first, set_size(rows));
    Value *q = build_merge_axes(b, arranged(b, &y, &right), first, set_size(inner));
    Value *product = build_matmul(b, build_merge_axes(b, p, first + 1, set_size(inner)),
                                  build_merge_axes(b, q, first + 1, set_size(columns)));
    Shape shape = shape_of(product);
    for (shape.rank = first; shape.rank < result.rank; shape.rank++) {
        int label = result.labels[shape.rank];
        const Term *owner = rows & only(label) ? &x : &y;
        shape.at[shape.rank] = extent_of(owner->value, axis_of(owner, label));
    }
    result.value = build_reshape(b, product, &shape);
    return result;
}

/* Without an arrow the result has the ellipsis, then the letters that occur once, in alphabetical order. */
static Term parse_result(Builder *b, const char *rest, const Term *terms, int count) {
    LabelSet seen = 0, repeated = 0, ellipsis = only(FR_MAX_RANK) - 1;
    for (int i = 0; i < count; i++) {
        for (int axis = 0; axis < terms[i].rank; axis++) {
            repeated |= seen & only(terms[i].labels[axis]);
            seen |= only(terms[i].labels[axis]);
        }
    }
    Term result = {0};
    if (strncmp(rest, "->", 2) == 0)
        result = parse_term(b, rest + 2, strlen(rest + 2), set_size(seen & ellipsis));
    else if (BUILDER_CHECK(b, !*rest, "the equation does not have %d terms", count))
        for (int label = 0; label < LABEL_COUNT; label++)
            if (seen & (ellipsis | ~repeated) & only(label))
                add_label(b, &result, label);
    BUILDER_CHECK(b, !(labels_of(&result) & ~seen) && set_size(labels_of(&result)) == result.rank,
                  "the equation's result has a label that is repeated or in no operand");
    return result;
}

Value *build_einsum(Builder *b, const char *equation, int count, Value *const *operands) {
    Term *terms = builder_allocate(b, (size_t)count, sizeof(Term));
    LabelSet *later = builder_allocate(b, (size_t)count, sizeof(LabelSet));
    if (!BUILDER_CHECK(b, count > 0, "an equation needs an operand"))
        return NULL;
    for (int i = 0; i < count; i++) {
        if (i > 0 && !BUILDER_CHECK(b, *equation++ == ',', "the equation does not have %d terms", count))
            return NULL;
        size_t length = strcspn(equation, ",-");
        terms[i] = parse_term(b, equation, length, rank_of(operands[i]) - count_letters(equation, length));
        terms[i].value = operands[i];
        check_rank(b, operands[i], terms[i].rank, "an operand of the equation");
        equation += length;
    }
    Term result = parse_result(b, equation, terms, count);
    for (int i = count - 1; i >= 0; i--) {
        later[i] = i == count - 1 ? labels_of(&result) : later[i + 1] | labels_of(&terms[i + 1]);
        take_diagonals(b, &terms[i]);
    }
    Term total = terms[0];
    for (int i = 1; i < count && !builder_failed(b); i++)
        total = contract(b, total, terms[i], later[i]);
    sum_all_but(b, &total, labels_of(&result));
    return builder_failed(b) ? NULL : arranged(b, &total, &result);
}
