/* The syntax trees of graph.nnef, graph.quant and JSON. Everything in them belongs to the lexer's pool. */
#pragma once

#include "formats/nnef/syntax/lexer.h"

typedef enum ExprKind {
    EXPR_INTEGER,
    EXPR_REAL,
    EXPR_LOGICAL,
    EXPR_STRING,
    EXPR_NAME,
    EXPR_ABSENT, /* an open end of a range, a parameter without a default, JSON's null */
    EXPR_ARRAY,
    EXPR_TUPLE,
    EXPR_OBJECT,   /* JSON: labelled parts */
    EXPR_OPERATOR, /* `text` names the operation, such as "add" or "neg" */
    EXPR_CALL,     /* of `text`, with parts that may be labelled */
    EXPR_INDEX,    /* sequence, index */
    EXPR_RANGE,    /* sequence, first, end */
    EXPR_IF,       /* condition, then, else */
    EXPR_FOR       /* condition, yield, then an iterator and its array for each loop */
} ExprKind;

typedef struct Expr {
    ExprKind kind;
    int count;
    Position position;
    struct Expr **parts;
    const char *label; /* as a named argument, a parameter or a member; else NULL */
    const char *text;
    union {
        int64_t integer; /* also of a logical */
        double real;
        const char *generic; /* of a call: the type between its angle brackets, or NULL */
    };
    bool is_tensor; /* as a parameter: it is declared as one tensor */
} Expr;

typedef struct Assignment {
    const Expr *target, *value;
} Assignment;

typedef struct Fragment {
    const char *name;
    const Expr *parameters, *results; /* labelled parts; a parameter's value is its default */
    int count;                        /* 0 for a declaration alone */
    const Assignment *body;
} Fragment;

typedef struct Extension {
    const char *name, *argument; /* the argument is tract's addition, as source text */
} Extension;

typedef struct Document {
    int extension_count, fragment_count;
    const Extension *extensions;
    const Fragment *fragments;
    Fragment graph;
} Document;

/* Each gives something empty after a failure, which the caller finds in the lexer. */
Document parse_document(Lexer *lexer);
Document parse_fragments(Lexer *lexer);       /* a text that holds nothing else */
const Expr *parse_quantization(Lexer *lexer); /* an object: calls, labelled with the tensors that they apply to */
Expr *parse_expression(Lexer *lexer);
const Expr *parse_json(Lexer *lexer);

const Expr *expr_member(const Expr *expr, const char *label); /* NULL if there is none; takes NULL */

/* For the parsers. */

typedef VECTOR(Expr *) ExprList;

void *syntax_keep(Lexer *lexer, const void *bytes, size_t size); /* a copy in the pool */
void expr_list_add(Lexer *lexer, ExprList *list, Expr *expr);

/* Frees `parts`, which may be NULL. NULL after a failure. */
Expr *expr_new(Lexer *lexer, ExprKind kind, Position position, ExprList *parts);
Expr *expr_labelled(Expr *expr, const char *label); /* takes NULL */

/* A number, string or logical, with its sign; or NULL, having taken nothing. */
Expr *parse_literal(Lexer *lexer);
Expr *parse_tuple_or_expression(Lexer *lexer); /* a tuple needs no parentheses here */
