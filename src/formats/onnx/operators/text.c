/* Strings and n-grams. */
#include "base/arithmetic.h"
#include "formats/layers/containers.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

enum { LONGEST_GRAM = 64, LONGEST_SKIP = 64 };

static void string_concat(OnnxCall *c) {
    Value *left = build_expand(c->b, c->in[0], &c->in[1]->fact.shape);
    c->out[0] = BUILD(c->b, &op_concat_strings, NULL, left, build_broadcast_like(c->b, c->in[1], left));
}

static void regex_full_match(OnnxCall *c) {
    c->out[0] = BUILD(c->b, &op_match_strings, NULL, c->in[0], build_string(c->b, attr_text(c, "pattern", "")));
}

static void string_split(OnnxCall *c) {
    Value *inputs[] = {c->in[0], build_string(c->b, attr_text(c, "delimiter", ""))};
    call_results(c, builder_node(c->b, &op_split_strings, &(SplitStringsAttrs){attr_int(c, "maxsplit", -1)}, 2, inputs),
                 2);
}

static Value *in_case(Builder *b, Value *x, bool upper) {
    return BUILD(b, &op_change_case, &(CaseAttrs){upper}, x);
}

static Value *without_words(const OnnxCall *c, Value *x, Value *words) {
    Builder *b = c->b;
    bool exact = attr_int(c, "is_case_sensitive", 0);
    Value *found = build_lookup(b, exact ? words : in_case(b, words, false), exact ? x : in_case(b, x, false));
    Value *kept = build_binary(b, MAP_EQUAL, found, build_dim(b, FR_I64, count_of(words)));
    return build_gather(b, x, build_flat(b, BUILD(b, &op_nonzero, NULL, build_flat(b, kept))), -1);
}

static void string_normalizer(OnnxCall *c) {
    enum { KEEP, LOWER, UPPER };
    Builder *b = c->b;
    Value *words = attr_value(c, "stopwords"), *x = words ? without_words(c, c->in[0], words) : c->in[0];
    int action = attr_choice(c, "case_change_action", KEEP, CHOICES("NONE", "LOWER", "UPPER"));
    x = action == KEEP ? x : in_case(b, x, action == UPPER);
    c->out[0] = build_pad_axis(b, x, -1, DIM(0), dim_equal(extent_of(x, -1), DIM(0)), build_string(b, ""));
}

/* The known n-grams of one length, and the tokens to find them in. Tokens are numbers up to `token_count`. */
typedef struct Grams {
    Value *pool;    /* [count, length] */
    Value *columns; /* [count + 1]: where each is counted, and last, where the unknown ones are */
    Value *tokens;  /* [batch, tokens] */
    Dim token_count;
    int64_t length;
} Grams;

/* A prefix is known by the first n-gram that has it, and that number and the next token identify a longer prefix. */
static Value *find_grams(Builder *b, const Grams *grams, int64_t step) {
    Dim width = extent_of(grams->tokens, 1), places = dim_max(dim_sub(width, DIM((grams->length - 1) * step)), DIM(0));
    Value *base = build_dim(b, FR_I64, dim_add(grams->token_count, DIM(1)));
    Value *known = build_like(b, base, 0), *found = known;
    for (int64_t i = 0; i < grams->length; i++) {
        Value *keys = build_add(b, build_mul(b, known, base), build_index(b, grams->pool, 1, DIM(i)));
        Value *next = build_slice(b, grams->tokens, 1, dim_min(DIM(i * step), width), places, 1);
        Value *wanted = i ? build_add(b, build_mul(b, found, base), next)
                          : build_positions(b, FR_I64, dim_add(grams->token_count, DIM(1)));
        found = build_lookup_in(b, keys, i + 1 == grams->length ? grams->columns : NULL, wanted);
        found = i ? found : build_gather(b, found, next, 0); /* the first is looked up once for each known token */
        known = build_lookup(b, keys, keys);
    }
    return found;
}

/* Gives [batch, width + 1], with the unknown n-grams in the last column. */
static Value *count_grams(const OnnxCall *c, Value *pool, Value *x, Dim width) {
    Builder *b = c->b;
    Integers starts = attr_ints(c, "ngram_counts");
    int64_t skips = attr_int(c, "max_skip_count", 0);
    if (starts.count > LONGEST_GRAM || skips > LONGEST_SKIP)
        return builder_fail(b, FR_LIMIT_EXCEEDED, "n-grams and skips may be at most %d long", LONGEST_GRAM);
    Value *numbered = build_lookup(b, pool, pool), *columns = attr_value(c, "ngram_indexes");
    Value *counts = build_full(b, FR_F32, SHAPE(extent_of(x, 0), dim_add(width, DIM(1))), 0);
    Grams grams = {.tokens = build_lookup(b, pool, x), .token_count = count_of(pool)};
    Dim first = DIM(0);
    for (grams.length = 1; grams.length <= min_i64(starts.count, attr_count(c, "max_gram_length", 0)); grams.length++) {
        Dim start = DIM(starts.at[grams.length - 1]);
        Dim size = dim_sub(grams.length < starts.count ? DIM(starts.at[grams.length]) : grams.token_count, start);
        Dim count = dim_div(size, DIM(grams.length));
        grams.pool = build_split_axis(b, build_slice(b, numbered, 0, start, size, 1), 0, count, DIM(grams.length));
        grams.columns = build_pad_axis(b, build_slice(b, columns, 0, first, count, 1), 0, DIM(0), DIM(1),
                                       build_dim(b, FR_I64, width));
        first = dim_add(first, count);
        for (int64_t skip = 0;
             grams.length >= attr_count(c, "min_gram_length", 0) && skip <= (grams.length > 1 ? skips : 0); skip++) {
            Value *found = find_grams(b, &grams, skip + 1),
                  *ones = build_broadcast_like(b, build_like(b, counts, 1), found);
            counts =
                BUILD(b, &op_scatter_elements, (&(ScatterAttrs){.axis = 1, .mode = SCATTER_ADD}), counts, found, ones);
        }
    }
    return counts;
}

static void tf_idf(OnnxCall *c) {
    enum { TF, IDF };
    Builder *b = c->b;
    Value *x = build_to_rank(b, c->in[0], 2), *columns = attr_value(c, "ngram_indexes"),
          *weights = attr_value(c, "weights");
    bool strings = type_of(x) == FR_STRING;
    Dim width = dim_add(build_read_dim(b, build_reduce_axis(b, REDUCE_MAX, columns, 0)), DIM(1));
    Value *counts = count_grams(c, attr_value(c, strings ? "pool_strings" : "pool_int64s"),
                                strings ? x : build_cast(b, x, FR_I64), width);
    counts = build_slice(b, counts, 1, DIM(0), width, 1);
    int mode = attr_choice(c, "mode", TF, CHOICES("TF", "IDF", "TFIDF"));
    counts = mode == IDF ? build_with(b, MAP_MIN, counts, 1) : counts;
    if (mode != TF && weights) {
        Value *by_column = build_full(b, FR_F32, SHAPE(width), 0);
        counts = build_mul(b, counts, BUILD(b, &op_scatter_elements, &(ScatterAttrs){0}, by_column, columns, weights));
    }
    c->out[0] = rank_of(c->in[0]) == 2 ? counts : build_flat(b, counts);
}

static const OnnxOperator operators[] = {
    {"RegexFullMatch", regex_full_match, 1, 0, HOST_ONLY, "pattern"},
    {"StringConcat", string_concat, 2, 0, HOST_ONLY, ""},
    {"StringNormalizer", string_normalizer, 1, 0, HOST_ONLY, "case_change_action is_case_sensitive locale stopwords"},
    {"StringSplit", string_split, 1, 0, HOST_ONLY, "delimiter maxsplit"},
    {"TfIdfVectorizer", tf_idf, 1, 0, HOST_ONLY,
     "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings weights"},
};

const OnnxOperatorSet onnx_text = OPERATOR_SET("", operators);
