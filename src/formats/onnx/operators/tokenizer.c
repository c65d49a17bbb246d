/* The tokenizer that scikit-learn's text vectorisers are converted to. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

#include <string.h>

static Value *const *find_tokens(const OnnxCall *c) {
    Builder *b = c->b;
    Value *separators = attr_value(c, "separators");
    const char *expression = separators ? "" : attr_text(c, "tokenexp", "");
    BUILDER_CHECK(b, separators || *expression, "it needs either separators or tokenexp");
    bool by_character = separators ? dim_is(count_of(separators), 1) && !*attr_text_at(c, "separators", 0, "")
                                   : strcmp(expression, ".") == 0;
    TokenizeAttrs attrs = {.separators = separators && !by_character, .shortest = attr_count(c, "mincharnum", 0)};
    Value *patterns = attrs.separators ? separators : build_string(b, by_character ? ".|\n" : expression);
    return builder_node(b, &op_tokenize, &attrs, VALUE_LIST(c->in[0], build_flat(b, patterns)));
}

static void tokenizer(OnnxCall *c) {
    Builder *b = c->b;
    Value *const *found = find_tokens(c);
    if (!found)
        return;
    int64_t marks = attr_needed_int(c, "mark") != 0;
    Dim longest = extent_of(found[0], -1);
    Value *tokens = build_pad_axis(b, found[0], -1, DIM(marks), DIM(marks), build_string(b, "\x02"));
    Value *place = build_positions(b, FR_I64, extent_of(tokens, -1));
    Value *end = build_with(b, MAP_ADD, build_unsqueeze(b, found[1], -1), (double)marks);
    Value *filler = build_string(b, attr_text(c, "pad_value", ""));
    if (marks)
        filler = build_select(b, build_binary(b, MAP_EQUAL, place, end), build_string(b, "\x03"), filler);
    tokens = build_select(b, build_binary(b, MAP_LESS, place, end), tokens, filler);
    /* Where no string has a token, there are no marks either. */
    c->out[0] = marks ? build_slice(b, tokens, -1, DIM(0), dim_min(extent_of(tokens, -1), dim_mul(longest, DIM(3))), 1)
                      : tokens;
}

static const OnnxOperator operators[] = {
    {"Tokenizer", tokenizer, 1, 0, HOST_ONLY, "mark mincharnum pad_value separators tokenexp"}};

const OnnxOperatorSet onnx_tokenizer = OPERATOR_SET(CONTRIBUTED, operators);
