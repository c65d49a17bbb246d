/* Cuts strings into tokens by regular expressions. */
#include "ops/loops.h"
#include "ops/regex.h"
#include "ops/rules.h"

#include <string.h>

typedef struct Token {
    Span text;
    int64_t string; /* which one it is part of */
} Token;

typedef VECTOR(Token) Tokens;

static void infer_tokenize(Builder *b, const Node *node) {
    const Value *x = node->inputs[0], *patterns = node->inputs[1];
    if (!check_type(b, x, FR_STRING, "the input") || !check_type(b, patterns, FR_STRING, "the patterns") ||
        !check_ranks(b, patterns, 1, 1, "the patterns") || !check_result_rank(b, value_rank(x) + 1) ||
        !BUILDER_CHECK(b, ATTRS(node, TokenizeAttrs)->shortest > 0, "a token must have at least one character"))
        return;
    Shape shape = x->fact.shape;
    shape.at[shape.rank++] = builder_fresh(b);
    builder_result(b, FR_STRING, &shape);
    builder_result(b, FR_I64, &x->fact.shape);
}

/* -1 if it is not UTF-8. */
static int64_t character_count(Span text) {
    int64_t count = 0;
    int32_t point;
    for (size_t at = 0, length; at < text.length; at += length, count++)
        if (!(length = (size_t)decode_utf8(text.chars + at, &point)))
            return -1;
    return count;
}

/* False if out of memory. */
static bool cut(const TokenizeAttrs *attrs, Matcher *matcher, Token whole, Tokens *parts) {
    const char *chars = whole.text.chars;
    for (size_t at = 0; at < whole.text.length;) {
        Span match;
        if (!matcher_find(matcher, whole.text, at, &match))
            match = (Span){chars + whole.text.length, 0};
        size_t start = (size_t)(match.chars - chars);
        Token part = {attrs->separators ? (Span){chars + at, start - at} : match, whole.string};
        bool kept = character_count(part.text) >= attrs->shortest;
        if (kept && !VECTOR_PUSH(parts, part))
            return false;
        int32_t point;
        bool used = match.length && (kept || attrs->separators);
        at = start + (used ? match.length : (size_t)decode_utf8(match.chars, &point));
    }
    return true;
}

/* Replaces each token with its parts. */
static fr_status cut_all(const Evaluation *e, const String *pattern, Tokens *tokens) {
    Matcher matcher;
    Tokens parts = {0};
    fr_status status = matcher_begin(&matcher, pattern, e->error);
    for (int i = 0; i < tokens->count && status == FR_OK; i++)
        status = cut(ATTRS(e->node, TokenizeAttrs), &matcher, tokens->at[i], &parts) ? FR_OK : fail_memory(e->error);
    matcher_end(&matcher);
    VECTOR_FREE(tokens);
    *tokens = parts;
    return status;
}

static fr_status store_tokens(Evaluation *e, const Tokens *tokens) {
    const Tensor *x = &e->in[0];
    int64_t shape[FR_MAX_RANK], width = 0, count = tensor_count(x);
    TRY(e->allocate(e, 1, x->shape));
    int64_t *counts = e->out[1].data;
    for (int64_t i = 0; i < count; i++)
        counts[i] = 0;
    for (int i = 0; i < tokens->count; i++)
        width = max_i64(width, ++counts[tokens->at[i].string]);
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank] = width;
    TRY(e->allocate(e, 0, shape));
    const String *empty = string_new(e->objects, "", 0), **results = e->out[0].data;
    for (int64_t i = 0, next = 0; i < count * width; i++) {
        const Span *text = i % width < counts[i / width] ? &tokens->at[next++].text : NULL;
        if (!(results[i] = text ? string_new(e->objects, text->chars, text->length) : empty))
            return fail_memory(e->error);
    }
    return FR_OK;
}

static fr_status tokenize(Evaluation *e, Tokens *tokens) {
    for (int64_t i = 0, count = tensor_count(&e->in[0]); i < count; i++) {
        const String *string = *(const String **)tensor_element(&e->in[0], i);
        Token whole = {{string->chars, string->length}, i};
        if (character_count(whole.text) < 0)
            return fail(e->error, FR_INVALID_INPUT, "string %lld is not UTF-8", (long long)i);
        if (!VECTOR_PUSH(tokens, whole))
            return fail_memory(e->error);
    }
    for (int64_t i = 0; i < tensor_count(&e->in[1]); i++)
        TRY(cut_all(e, *(const String **)tensor_element(&e->in[1], i), tokens));
    return store_tokens(e, tokens);
}

static fr_status evaluate_tokenize(Evaluation *e) {
    Tokens tokens = {0};
    fr_status status = tokenize(e, &tokens);
    VECTOR_FREE(&tokens);
    return status;
}

const Op op_tokenize = {
    .name = "tokenize",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 2,
    .max_inputs = 2,
    OP_ATTRS(TokenizeAttrs, FIELD(TokenizeAttrs, separators, FIELD_BOOL), FIELD(TokenizeAttrs, shortest, FIELD_INT)),
    .infer = infer_tokenize,
    .evaluate = evaluate_tokenize,
};
