/* JSON, for tract's resources and the headers of safetensors files. */
#include "formats/nnef/limits.h"
#include "formats/nnef/syntax/syntax.h"

static Expr *parse_value(Lexer *lexer, int depth);

static Expr *parse_collection(Lexer *lexer, ExprKind kind, Position position, int depth) {
    const char *closer = kind == EXPR_OBJECT ? "}" : "]";
    ExprList parts = {0};
    if (!lexer_is(lexer, closer)) {
        do {
            const char *label = kind == EXPR_OBJECT ? lexer_text(lexer, TOKEN_STRING) : NULL;
            if (label)
                lexer_expect(lexer, ":");
            expr_list_add(lexer, &parts, expr_labelled(parse_value(lexer, depth + 1), label));
        } while (lexer_take(lexer, ","));
    }
    lexer_expect(lexer, closer);
    return expr_new(lexer, kind, position, &parts);
}

static Expr *parse_value(Lexer *lexer, int depth) {
    Position position = lexer->token.position;
    if (depth > LIMIT_NESTING)
        return lexer_fail(lexer, FR_LIMIT_EXCEEDED, "values are nested more than %d deep", LIMIT_NESTING);
    if (lexer_take(lexer, "{"))
        return parse_collection(lexer, EXPR_OBJECT, position, depth);
    if (lexer_take(lexer, "["))
        return parse_collection(lexer, EXPR_ARRAY, position, depth);
    if (lexer_take(lexer, "null"))
        return expr_new(lexer, EXPR_ABSENT, position, NULL);
    Expr *literal = parse_literal(lexer);
    return literal ? literal : lexer_expected(lexer, "a value");
}

const Expr *parse_json(Lexer *lexer) {
    const Expr *value = parse_value(lexer, 0);
    return lexer->token.kind == TOKEN_END ? value : lexer_expected(lexer, "nothing after the value");
}
