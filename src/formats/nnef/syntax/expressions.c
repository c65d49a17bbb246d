/* NNEF's expressions, by recursive descent. */
#include "formats/nnef/limits.h"
#include "formats/nnef/syntax/syntax.h"

#include <string.h>

typedef struct Operator {
    const char *sign, *operation;
    int precedence;
} Operator;

enum { POWER_PRECEDENCE = 7 };

static const Operator binary_operators[] = {
    {"in", "in", 1},  {"||", "or", 2},
    {"&&", "and", 3}, {"<", "lt", 4},
    {"<=", "le", 4},  {">", "gt", 4},
    {">=", "ge", 4},  {"==", "eq", 4},
    {"!=", "ne", 4},  {"+", "add", 5},
    {"-", "sub", 5},  {"*", "mul", 6},
    {"/", "div", 6},  {"^", "pow", POWER_PRECEDENCE},
};

void *syntax_keep(Lexer *lexer, const void *bytes, size_t size) {
    void *copy = lexer_failed(lexer) ? NULL : pool_copy(lexer->pool, bytes, size);
    return copy ? copy : lexer_fail(lexer, FR_OUT_OF_MEMORY, "out of host memory");
}

void expr_list_add(Lexer *lexer, ExprList *list, Expr *expr) {
    if (!VECTOR_PUSH(list, expr))
        lexer_fail(lexer, FR_OUT_OF_MEMORY, "out of host memory");
}

static Expr *expr_of(Lexer *lexer, ExprKind kind, Position position, int count, Expr *const *parts) {
    Expr expr = {.kind = kind, .count = count, .position = position};
    expr.parts = count ? (Expr **)syntax_keep(lexer, (const void *)parts, (size_t)count * sizeof(Expr *)) : NULL;
    return syntax_keep(lexer, &expr, sizeof expr);
}

Expr *expr_new(Lexer *lexer, ExprKind kind, Position position, ExprList *parts) {
    Expr *expr = expr_of(lexer, kind, position, parts ? parts->count : 0, parts ? parts->at : NULL);
    if (parts)
        VECTOR_FREE(parts);
    return expr;
}

Expr *expr_labelled(Expr *expr, const char *label) {
    if (expr)
        expr->label = label;
    return expr;
}

const Expr *expr_member(const Expr *expr, const char *label) {
    for (int i = 0; expr && i < expr->count; i++)
        if (expr->parts[i]->label && strcmp(expr->parts[i]->label, label) == 0)
            return expr->parts[i];
    return NULL;
}

static Expr *with_text(Expr *expr, const char *text) {
    if (expr)
        expr->text = text;
    return expr;
}

/* The lexer as it will be one token on. */
static Lexer after(const Lexer *lexer) {
    Lexer ahead = *lexer;
    lexer_next(&ahead);
    return ahead;
}

Expr *parse_literal(Lexer *lexer) {
    Expr expr = {.position = lexer->token.position};
    bool negative = lexer_is(lexer, "-");
    TokenKind kind = negative ? after(lexer).token.kind : lexer->token.kind;
    if (kind == TOKEN_INTEGER || kind == TOKEN_REAL) {
        lexer_take(lexer, "-");
        expr.kind = kind == TOKEN_INTEGER ? EXPR_INTEGER : EXPR_REAL;
        if (kind == TOKEN_INTEGER)
            expr.integer = lexer_integer(lexer, negative);
        else
            expr.real = negative ? -lexer_real(lexer) : lexer_real(lexer);
    } else if (lexer->token.kind == TOKEN_STRING) {
        expr.kind = EXPR_STRING;
        expr.text = lexer_text(lexer, TOKEN_STRING);
    } else if ((expr.integer = lexer_take(lexer, "true")) || lexer_take(lexer, "false")) {
        expr.kind = EXPR_LOGICAL;
    } else {
        return NULL;
    }
    return syntax_keep(lexer, &expr, sizeof expr);
}

static Expr *parse_conditional(Lexer *lexer, int depth);
static Expr *parse_binary(Lexer *lexer, int precedence, int depth);

static Expr *parse_argument(Lexer *lexer, int depth) {
    Lexer ahead = after(lexer);
    if (lexer->token.kind != TOKEN_NAME || !lexer_is(&ahead, "="))
        return parse_conditional(lexer, depth);
    const char *label = lexer_text(lexer, TOKEN_NAME);
    lexer_next(lexer);
    return expr_labelled(parse_conditional(lexer, depth), label);
}

/* What follows an opening bracket. */
static Expr *parse_list(Lexer *lexer, ExprKind kind, Position position, int depth) {
    const char *closer = kind == EXPR_ARRAY ? "]" : ")";
    ExprList parts = {0};
    while (!lexer_failed(lexer) && !lexer_take(lexer, closer)) {
        expr_list_add(lexer, &parts,
                      kind == EXPR_CALL ? parse_argument(lexer, depth) : parse_conditional(lexer, depth));
        if (!lexer_take(lexer, ",") && !lexer_is(lexer, closer))
            lexer_expected(lexer, kind == EXPR_ARRAY ? "',' or ']'" : "',' or ')'");
    }
    return expr_new(lexer, kind, position, &parts);
}

static Expr *parse_comprehension(Lexer *lexer, Position position, int depth) {
    ExprList parts = {0};
    expr_list_add(lexer, &parts, NULL);
    expr_list_add(lexer, &parts, NULL);
    do {
        expr_list_add(lexer, &parts, parse_binary(lexer, POWER_PRECEDENCE + 1, depth));
        lexer_expect(lexer, "in");
        expr_list_add(lexer, &parts, parse_binary(lexer, 2, depth));
    } while (lexer_take(lexer, ","));
    Expr *condition =
        lexer_take(lexer, "if") ? parse_binary(lexer, 1, depth) : expr_new(lexer, EXPR_ABSENT, position, NULL);
    lexer_expect(lexer, "yield");
    Expr *yield = parse_conditional(lexer, depth);
    if (lexer_expect(lexer, "]")) {
        parts.at[0] = condition;
        parts.at[1] = yield;
    }
    return expr_new(lexer, EXPR_FOR, position, &parts);
}

/* Takes `<type>` if that is what follows, and not a comparison. */
static const char *parse_generic(Lexer *lexer) {
    static const char *const types[] = {"scalar", "integer", "logical", "string", "?"};
    if (!lexer_is(lexer, "<"))
        return NULL;
    Lexer type = after(lexer), closer = after(&type);
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (lexer_is(&type, types[i]) && lexer_take(&closer, ">")) {
            *lexer = closer;
            return types[i];
        }
    }
    return NULL;
}

static Expr *parse_name_or_call(Lexer *lexer, Position position, int depth) {
    const char *name = lexer_text(lexer, TOKEN_NAME), *generic = parse_generic(lexer);
    if (!generic && !lexer_is(lexer, "("))
        return with_text(expr_new(lexer, EXPR_NAME, position, NULL), name);
    lexer_expect(lexer, "(");
    Expr *call = with_text(parse_list(lexer, EXPR_CALL, position, depth), name);
    if (call)
        call->generic = generic;
    return call;
}

static Expr *parse_primary(Lexer *lexer, int depth) {
    Position position = lexer->token.position;
    Expr *literal = parse_literal(lexer);
    if (literal)
        return literal;
    if (lexer->token.kind == TOKEN_NAME)
        return parse_name_or_call(lexer, position, depth);
    if (lexer_take(lexer, "["))
        return lexer_take(lexer, "for") ? parse_comprehension(lexer, position, depth)
                                        : parse_list(lexer, EXPR_ARRAY, position, depth);
    if (!lexer_take(lexer, "("))
        return lexer_expected(lexer, "an expression");
    Expr *tuple = parse_list(lexer, EXPR_TUPLE, position, depth);
    return tuple && tuple->count == 1 ? tuple->parts[0] : tuple;
}

static Expr *parse_bound(Lexer *lexer, const char *closer, int depth) {
    return lexer_is(lexer, closer) ? expr_new(lexer, EXPR_ABSENT, lexer->token.position, NULL)
                                   : parse_conditional(lexer, depth);
}

static Expr *parse_subscripts(Lexer *lexer, Expr *sequence, int depth) {
    for (Position position = lexer->token.position; lexer_take(lexer, "["); position = lexer->token.position) {
        Expr *parts[3] = {sequence, parse_bound(lexer, ":", depth)};
        bool is_range = lexer_take(lexer, ":");
        parts[2] = is_range ? parse_bound(lexer, "]", depth) : NULL;
        lexer_expect(lexer, "]");
        sequence = expr_of(lexer, is_range ? EXPR_RANGE : EXPR_INDEX, position, 2 + is_range, parts);
    }
    return sequence;
}

static Expr *parse_unary(Lexer *lexer, int depth) {
    Position position = lexer->token.position;
    if (++depth > LIMIT_NESTING)
        return lexer_fail(lexer, FR_LIMIT_EXCEEDED, "expressions are nested more than %d deep", LIMIT_NESTING);
    Expr *number = lexer_is(lexer, "-") ? parse_literal(lexer) : NULL;
    if (number)
        return number;
    const char *operation = lexer_take(lexer, "-")   ? "neg"
                            : lexer_take(lexer, "!") ? "not"
                            : lexer_take(lexer, "+") ? "copy"
                                                     : NULL;
    if (!operation)
        return parse_subscripts(lexer, parse_primary(lexer, depth), depth);
    Expr *operand = parse_unary(lexer, depth);
    return with_text(expr_of(lexer, EXPR_OPERATOR, position, 1, &operand), operation);
}

static const Operator *binary_operator(const Lexer *lexer, int precedence) {
    for (const Operator *entry = binary_operators; entry < binary_operators + COUNT_OF(binary_operators); entry++)
        if (entry->precedence >= precedence && lexer_is(lexer, entry->sign))
            return entry;
    return NULL;
}

static Expr *parse_binary(Lexer *lexer, int precedence, int depth) {
    Expr *left = parse_unary(lexer, depth);
    for (const Operator *entry; (entry = binary_operator(lexer, precedence));) {
        Position position = lexer->token.position;
        lexer_next(lexer);
        Expr *parts[] = {left, parse_binary(lexer, entry->precedence + 1, depth)};
        left = with_text(expr_of(lexer, EXPR_OPERATOR, position, 2, parts), entry->operation);
    }
    return left;
}

static Expr *parse_conditional(Lexer *lexer, int depth) {
    Expr *parts[3] = {NULL, parse_binary(lexer, 1, depth)};
    Position position = lexer->token.position;
    if (!lexer_take(lexer, "if"))
        return parts[1];
    parts[0] = parse_binary(lexer, 1, depth);
    lexer_expect(lexer, "else");
    parts[2] = parse_conditional(lexer, depth + 1);
    return expr_of(lexer, EXPR_IF, position, 3, parts);
}

Expr *parse_expression(Lexer *lexer) {
    return parse_conditional(lexer, 0);
}

Expr *parse_tuple_or_expression(Lexer *lexer) {
    Position position = lexer->token.position;
    Expr *first = parse_expression(lexer);
    if (!lexer_is(lexer, ","))
        return first;
    ExprList parts = {0};
    expr_list_add(lexer, &parts, first);
    while (lexer_take(lexer, ","))
        expr_list_add(lexer, &parts, parse_expression(lexer));
    return expr_new(lexer, EXPR_TUPLE, position, &parts);
}
