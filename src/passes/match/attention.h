/* What lies between the two products of an attention, for portable/attention.c to build from. */
#pragma once

#include "passes/match/match.h"

#define MAX_SCORE_TERMS 6

typedef enum TermKind {
    TERM_ADD,    /* scores + number * value */
    TERM_SELECT, /* the scores where value == shown, and `number` elsewhere */
    TERM_FLOOR   /* max(scores, number) */
} TermKind;

/* Numbers include every scale that is applied on the way to the softmax. */
typedef struct ScoreTerm {
    TermKind kind;
    Value *value;
    double number;
    bool shown;
    const Value *scores; /* for their shape at this point */
} ScoreTerm;

typedef struct AttentionMatch {
    const Node *product;              /* of queries and keys */
    const Value *by_heads;            /* the scores at a point where they have four axes, or NULL */
    ScoreTerm terms[MAX_SCORE_TERMS]; /* the last applied comes first */
    int term_count;
    ScoreTerm relative;   /* its value, if any, is the operand of a diag_gather */
    AttentionAttrs attrs; /* all but `causal` */
} AttentionMatch;

bool attention_match(const Node *weighted_sum, AttentionMatch *match); /* in a finished graph */

/* The operand of a copy or a cast between floats, or of a reshape that leaves the last two axes alone; else NULL. */
Value *match_same_matrices(const Value *value);

/* Old exports mask with -10000. Attention computes what that gives; a decoder or a stream, which has no later keys to
 * show, takes it for hidden. */
#define HIGHEST_MASK (-9900.0)

bool hides_key(double bias); /* whether it is low enough to give a key no weight beside an unmasked one */

/* The highest number that swallows any score that is added to it, so that adding it is the same as selecting it. */
static inline double absorbing_score(fr_type type) {
    return type == FR_F16 ? -6e4 : -1e30;
}

static inline bool absorbs_scores(double number, fr_type type) {
    return number <= absorbing_score(type);
}
