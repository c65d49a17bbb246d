/* The tokens of NNEF and of JSON. A failure sticks in `error`, and from then on every token is TOKEN_END. */
#pragma once

#include "base/memory.h"
#include "base/text.h"

typedef enum TokenKind { TOKEN_END, TOKEN_NAME, TOKEN_INTEGER, TOKEN_REAL, TOKEN_STRING, TOKEN_SIGN } TokenKind;

typedef struct Position {
    int line, column; /* from 1 */
} Position;

typedef struct Token {
    TokenKind kind;
    Position position;
    const char *start, *end; /* in the source */
    bool quoted;             /* a string, or a name in tract's form i"..." */
} Token;

typedef struct Lexer {
    const char *file; /* for messages */
    const char *end, *line_start;
    int line;
    bool json; /* strings have JSON's escapes; in NNEF a backslash only protects the next character */
    Token token;
    Pool *pool;
    fr_error *error;
} Lexer;

Lexer lexer_open(const char *file, const void *text, size_t size, bool json, Pool *pool, fr_error *error);
void lexer_next(Lexer *lexer);

static inline bool lexer_failed(const Lexer *lexer) {
    return lexer->error->status != FR_OK;
}

/* Keeps the first failure, with the current token's line and column. Returns NULL. */
void *lexer_fail(Lexer *lexer, fr_status status, const char *format, ...) PRINTF_LIKE(3);
void *lexer_expected(Lexer *lexer, const char *what);

bool lexer_is(const Lexer *lexer, const char *word); /* a sign or a keyword */
bool lexer_take(Lexer *lexer, const char *word);
bool lexer_expect(Lexer *lexer, const char *word);

/* Each takes the current token, or fails. Texts belong to the pool, and are "" after a failure. */
const char *lexer_text(Lexer *lexer, TokenKind kind);
int64_t lexer_integer(Lexer *lexer, bool negative);
double lexer_real(Lexer *lexer);

/* The source from the current token up to the next semicolon, which it takes too. */
const char *lexer_rest_of_statement(Lexer *lexer);
