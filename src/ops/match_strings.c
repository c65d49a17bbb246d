/* Follows every path through a regular expression at once. */
#include "ops/regex.h"
#include "ops/rules.h"

#include <string.h>

typedef struct Matcher {
    Regex regex;
    int *pending, *waiting; /* steps to follow, and those that wait for the next character; one allocation */
    int *marks;             /* for each step, whether it was reached at this place */
    int pending_count, waiting_count;
} Matcher;

static bool is_word(char c) {
    return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
}

static void reach(Matcher *m, int step) {
    if (!m->marks[step])
        m->pending[m->pending_count++] = step;
    m->marks[step] = true;
}

static void follow_pending(Matcher *m, const String *string, size_t at) {
    bool boundary = (at > 0 && is_word(string->chars[at - 1])) != is_word(string->chars[at]);
    for (m->waiting_count = 0; m->pending_count;) {
        int index = m->pending[--m->pending_count];
        if (index == m->regex.count)
            continue;
        RegexStep step = m->regex.at[index];
        if (step.code == REGEX_RANGE)
            m->waiting[m->waiting_count++] = index;
        if (step.code == REGEX_FORK || step.code == REGEX_JUMP)
            reach(m, index + step.low);
        if (step.code == REGEX_FORK || (step.code == REGEX_START && at == 0) ||
            (step.code == REGEX_END && at == string->length) || (step.code == REGEX_BOUNDARY && boundary == step.low))
            reach(m, index + 1);
    }
}

/* What is not UTF-8 matches nothing. */
static bool matches(Matcher *m, const String *string) {
    for (size_t at = 0, length = 0; at <= string->length; at += length) {
        int32_t point = 0;
        memset(m->marks, 0, ((size_t)m->regex.count + 1) * sizeof(int));
        if (at == 0)
            reach(m, 0);
        else
            decode_utf8(string->chars + at - length, &point);
        for (int i = 0; at > 0 && i < m->waiting_count; i++)
            if (point >= m->regex.at[m->waiting[i]].low && point <= m->regex.at[m->waiting[i]].high)
                reach(m, m->waiting[i] + 1);
        follow_pending(m, string, at);
        if (!(length = (size_t)decode_utf8(string->chars + at, &point)))
            return false;
    }
    return m->marks[m->regex.count];
}

static void infer_match_strings(Builder *b, const Node *node) {
    if (check_type(b, node->inputs[0], FR_STRING, "the input") &&
        check_type(b, node->inputs[1], FR_STRING, "the pattern") &&
        check_ranks(b, node->inputs[1], 0, 0, "the pattern"))
        builder_result(b, FR_BOOL, &node->inputs[0]->fact.shape);
}

static fr_status match_all(Evaluation *e, Matcher *m) {
    TRY(regex_compile(*(const String **)e->in[1].data, &m->regex, e->error));
    int room = m->regex.count + 1;
    if (!(m->pending = NEW_ARRAY(int, 3 * room)))
        return fail_memory(e->error);
    m->waiting = m->pending + room;
    m->marks = m->waiting + room;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count; i++)
        ((bool *)e->out[0].data)[i] = matches(m, ((const String **)e->in[0].data)[i]);
    return FR_OK;
}

static fr_status evaluate_match_strings(Evaluation *e) {
    Matcher matcher = {0};
    fr_status status = match_all(e, &matcher);
    VECTOR_FREE(&matcher.regex);
    memory_free(matcher.pending);
    return status;
}

const Op op_match_strings = {
    .name = "match_strings",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_match_strings,
    .evaluate = evaluate_match_strings,
};
