/* The declarations and statements of graph.nnef and graph.quant. */
#include "formats/nnef/limits.h"
#include "formats/nnef/syntax/syntax.h"

#define PUSH(lexer, vector, item)                                                                                      \
    (void)(VECTOR_PUSH(vector, item) || lexer_fail(lexer, FR_OUT_OF_MEMORY, "out of host memory"))

/* Moves a vector's items to the pool, and sets `items` and `item_count`. */
#define KEEP(lexer, vector, items, item_count)                                                                         \
    ((items) = syntax_keep(lexer, (vector)->at, (size_t)(vector)->count * sizeof *(vector)->at),                       \
     (item_count) = (items) ? (vector)->count : 0, VECTOR_FREE(vector))

static void parse_type_name(Lexer *lexer) {
    if (!lexer_take(lexer, "?"))
        lexer_text(lexer, TOKEN_NAME);
}

/* Values carry their own types, so all that is kept of a type is whether it is one tensor. */
static bool parse_type(Lexer *lexer, int depth) {
    bool is_tensor = lexer_take(lexer, "tensor");
    if (depth > LIMIT_NESTING) {
        lexer_fail(lexer, FR_LIMIT_EXCEEDED, "types are nested more than %d deep", LIMIT_NESTING);
    } else if (is_tensor) {
        lexer_expect(lexer, "<");
        if (!lexer_is(lexer, ">") && !lexer_is(lexer, ">="))
            parse_type_name(lexer);
        if (lexer_is(lexer, ">=")) /* the bracket, and then the sign of a default */
            lexer->token.start++;
        else
            lexer_expect(lexer, ">");
    } else if (lexer_take(lexer, "(")) {
        do
            parse_type(lexer, depth + 1);
        while (lexer_take(lexer, ","));
        lexer_expect(lexer, ")");
    } else {
        parse_type_name(lexer);
    }
    while (lexer_take(lexer, "[") && lexer_expect(lexer, "]"))
        is_tensor = false;
    return is_tensor;
}

static Expr *parse_parameter(Lexer *lexer, bool typed) {
    Position position = lexer->token.position;
    const char *name = lexer_text(lexer, TOKEN_NAME);
    bool is_tensor = typed && lexer_expect(lexer, ":") && parse_type(lexer, 0);
    Expr *parameter =
        typed && lexer_take(lexer, "=") ? parse_expression(lexer) : expr_new(lexer, EXPR_ABSENT, position, NULL);
    if (parameter)
        parameter->is_tensor = is_tensor;
    return expr_labelled(parameter, name);
}

static Expr *parse_parameters(Lexer *lexer, bool typed) {
    Position position = lexer->token.position;
    ExprList parameters = {0};
    lexer_expect(lexer, "(");
    while (!lexer_failed(lexer) && !lexer_take(lexer, ")")) {
        expr_list_add(lexer, &parameters, parse_parameter(lexer, typed));
        if (!lexer_take(lexer, ",") && !lexer_is(lexer, ")"))
            lexer_expected(lexer, "',' or ')'");
    }
    return expr_new(lexer, EXPR_TUPLE, position, &parameters);
}

static bool is_target(const Expr *expr) {
    bool sound = expr->kind == EXPR_NAME || ((expr->kind == EXPR_ARRAY || expr->kind == EXPR_TUPLE) && expr->count);
    for (int i = 0; sound && i < expr->count; i++)
        sound = is_target(expr->parts[i]);
    return sound;
}

static Assignment parse_assignment(Lexer *lexer) {
    Token first = lexer->token;
    Assignment assignment = {.target = parse_tuple_or_expression(lexer)};
    if (!lexer_failed(lexer) && !is_target(assignment.target)) {
        lexer->token = first;
        lexer_expected(lexer, "names to assign to");
    }
    lexer_expect(lexer, "=");
    assignment.value = parse_tuple_or_expression(lexer);
    lexer_expect(lexer, ";");
    return assignment;
}

static void parse_body(Lexer *lexer, Fragment *fragment) {
    VECTOR(Assignment) body = {0};
    lexer_expect(lexer, "{");
    while (!lexer_failed(lexer) && !lexer_take(lexer, "}"))
        PUSH(lexer, &body, parse_assignment(lexer));
    KEEP(lexer, &body, fragment->body, fragment->count);
}

static Fragment parse_definition(Lexer *lexer, bool is_graph) {
    Fragment fragment = {.name = lexer_text(lexer, TOKEN_NAME)};
    if (!is_graph && lexer_take(lexer, "<") && lexer_expect(lexer, "?")) {
        if (lexer_take(lexer, "="))
            parse_type_name(lexer);
        lexer_expect(lexer, ">");
    }
    fragment.parameters = parse_parameters(lexer, !is_graph);
    lexer_expect(lexer, "->");
    fragment.results = parse_parameters(lexer, !is_graph);
    if (is_graph || !lexer_take(lexer, ";"))
        parse_body(lexer, &fragment);
    return fragment;
}

static void parse_extensions(Lexer *lexer, Document *document) {
    VECTOR(Extension) extensions = {0};
    while (lexer_take(lexer, "extension")) {
        Extension extension = {.name = lexer_text(lexer, TOKEN_NAME)};
        extension.argument = lexer_rest_of_statement(lexer);
        PUSH(lexer, &extensions, extension);
    }
    KEEP(lexer, &extensions, document->extensions, document->extension_count);
}

Document parse_fragments(Lexer *lexer) {
    Document document = {0};
    VECTOR(Fragment) fragments = {0};
    while (lexer_take(lexer, "fragment"))
        PUSH(lexer, &fragments, parse_definition(lexer, false));
    KEEP(lexer, &fragments, document.fragments, document.fragment_count);
    return document;
}

static void parse_version(Lexer *lexer) {
    lexer_expect(lexer, "version");
    Token token = lexer->token;
    double version = lexer_real(lexer);
    if (version < 1 || version >= 2) {
        lexer->token = token;
        lexer_fail(lexer, FR_UNSUPPORTED, "only version 1 of NNEF is supported");
    }
    lexer_expect(lexer, ";");
}

Document parse_document(Lexer *lexer) {
    Document header = {0};
    parse_version(lexer);
    parse_extensions(lexer, &header);
    Document document = parse_fragments(lexer);
    document.extensions = header.extensions;
    document.extension_count = header.extension_count;
    if (!lexer_take(lexer, "graph"))
        lexer_expected(lexer, "'fragment' or 'graph'");
    document.graph = parse_definition(lexer, true);
    if (lexer->token.kind != TOKEN_END)
        lexer_expected(lexer, "nothing after the graph");
    return lexer_failed(lexer) ? (Document){0} : document;
}

const Expr *parse_quantization(Lexer *lexer) {
    ExprList entries = {0};
    while (lexer->token.kind != TOKEN_END) {
        const char *tensor = lexer_text(lexer, lexer->token.kind == TOKEN_NAME ? TOKEN_NAME : TOKEN_STRING);
        lexer_expect(lexer, ":");
        Token first = lexer->token;
        Expr *call = expr_labelled(parse_expression(lexer), tensor);
        if (call && call->kind != EXPR_CALL) {
            lexer->token = first;
            lexer_expected(lexer, "a quantisation");
        }
        expr_list_add(lexer, &entries, call);
        lexer_expect(lexer, ";");
    }
    return expr_new(lexer, EXPR_OBJECT, lexer->token.position, &entries);
}
