#include "formats/nnef/syntax/lexer.h"

#include "base/arithmetic.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { QUOTED_IN_MESSAGES = 40 };

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool is_name_character(char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

static char peek(const Lexer *lexer, const char *at) {
    return at < lexer->end ? *at : (char)0;
}

void *lexer_fail(Lexer *lexer, fr_status status, const char *format, ...) {
    if (!lexer_failed(lexer)) {
        va_list arguments;
        va_start(arguments, format);
        error_vformat(lexer->error, status, format, arguments);
        va_end(arguments);
        error_context(lexer->error, "%s:%d:%d", lexer->file, lexer->token.position.line, lexer->token.position.column);
    }
    lexer->token.kind = TOKEN_END;
    return NULL;
}

void *lexer_expected(Lexer *lexer, const char *what) {
    const Token *token = &lexer->token;
    if (token->kind == TOKEN_END)
        return lexer_fail(lexer, FR_INVALID_MODEL, "expected %s, but the text ends", what);
    if (*token->start < '!' || *token->start > '~')
        return lexer_fail(lexer, FR_INVALID_MODEL, "expected %s, but found the byte 0x%02x", what,
                          (unsigned char)*token->start);
    return lexer_fail(lexer, FR_INVALID_MODEL, "expected %s, but found '%.*s'", what,
                      (int)min_i64(token->end - token->start, QUOTED_IN_MESSAGES), token->start);
}

static const char *step_over(Lexer *lexer, const char *at) {
    if (*at == '\n' || (*at == '\r' && (at + 1 == lexer->end || at[1] != '\n'))) {
        lexer->line += lexer->line < INT_MAX;
        lexer->line_start = at + 1;
    }
    return at + 1;
}

static const char *skip_blanks(Lexer *lexer, const char *at) {
    for (bool in_comment = false; at < lexer->end; at = step_over(lexer, at)) {
        in_comment = (in_comment || *at == '#') && *at != '\n' && *at != '\r';
        if (!in_comment && !is_one_of(*at, " \t\r\n\f\v"))
            break;
    }
    return at;
}

static const char *skip_digits(const Lexer *lexer, const char *at) {
    while (is_digit(peek(lexer, at)))
        at++;
    return at;
}

static const char *scan_number(Lexer *lexer, const char *at) {
    const char *whole = at = skip_digits(lexer, at);
    if (peek(lexer, at) == '.')
        at = skip_digits(lexer, at + 1);
    if (is_one_of(peek(lexer, at), "eE")) {
        const char *exponent = at + 1 + is_one_of(peek(lexer, at + 1), "+-");
        at = is_digit(peek(lexer, exponent)) ? skip_digits(lexer, exponent) : at;
    }
    lexer->token.kind = at == whole ? TOKEN_INTEGER : TOKEN_REAL;
    return at;
}

static const char *scan_quoted(Lexer *lexer, const char *at, TokenKind kind) {
    char quote = *at++;
    lexer->token.kind = kind;
    lexer->token.quoted = true;
    while (peek(lexer, at) && *at != quote)
        at = step_over(lexer, at + (*at == '\\' && peek(lexer, at + 1)));
    if (peek(lexer, at))
        return at + 1;
    lexer_fail(lexer, FR_INVALID_MODEL, "a string has no closing quote");
    return at;
}

static const char *scan_token(Lexer *lexer, const char *at) {
    static const char *const pairs[] = {"->", "<=", ">=", "==", "!=", "&&", "||"};
    char second = peek(lexer, at + 1);
    if (is_digit(*at))
        return scan_number(lexer, at);
    if (is_one_of(*at, "'\""))
        return scan_quoted(lexer, at, TOKEN_STRING);
    if (*at == 'i' && is_one_of(second, "'\""))
        return scan_quoted(lexer, at + 1, TOKEN_NAME);
    if (is_name_character(*at)) {
        lexer->token.kind = TOKEN_NAME;
        while (is_name_character(peek(lexer, at)))
            at++;
        return at;
    }
    lexer->token.kind = TOKEN_SIGN;
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i][0] == *at && pairs[i][1] == second)
            return at + 2;
    return at + 1;
}

void lexer_next(Lexer *lexer) {
    const char *at = skip_blanks(lexer, lexer->token.end);
    Position position = {lexer->line, (int)min_i64(at - lexer->line_start + 1, INT_MAX)};
    lexer->token = (Token){.position = position, .start = at, .end = at};
    if (at < lexer->end && !lexer_failed(lexer))
        lexer->token.end = scan_token(lexer, at);
}

Lexer lexer_open(const char *file, const void *text, size_t size, bool json, Pool *pool, fr_error *error) {
    const char *start = text;
    Lexer lexer = {.file = file, .end = start + size, .line = 1, .json = json, .pool = pool, .error = error};
    bool has_byte_order_mark = size >= 3 && memcmp(text, "\xEF\xBB\xBF", 3) == 0;
    lexer.line_start = lexer.token.end = start + (has_byte_order_mark ? 3 : 0);
    lexer_next(&lexer);
    return lexer;
}

bool lexer_is(const Lexer *lexer, const char *word) {
    const Token *token = &lexer->token;
    size_t length = (size_t)(token->end - token->start);
    return token->kind != TOKEN_END && strlen(word) == length && memcmp(token->start, word, length) == 0;
}

bool lexer_take(Lexer *lexer, const char *word) {
    bool found = lexer_is(lexer, word);
    if (found)
        lexer_next(lexer);
    return found;
}

bool lexer_expect(Lexer *lexer, const char *word) {
    if (!lexer_take(lexer, word))
        lexer_expected(lexer, label_printf("'%s'", word).chars);
    return !lexer_failed(lexer);
}

/* Reads the four digits of a \u escape, or gives 0. */
static unsigned long code_unit(const char *escape) {
    char digits[5] = {0};
    if (strncmp(escape, "\\u", 2) != 0 || strspn(escape + 2, "0123456789abcdefABCDEF") < 4)
        return 0;
    return strtoul(memcpy(digits, escape + 2, 4), NULL, 16);
}

static char *put_utf8(char *to, unsigned long code) {
    int extra = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(extra ? (0xFF80U >> extra) | code >> 6 * extra : code);
    while (extra--)
        *to++ = (char)(0x80 | (code >> 6 * extra & 0x3F));
    return to;
}

static void unescape(char *text, bool json) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    char *to = text;
    for (const char *from = text; *from;) {
        unsigned long code = json ? code_unit(from) : 0, low = code >> 10 == 0x36 ? code_unit(from + 6) : 0;
        if (code) {
            to = put_utf8(to, low ? 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF) : code);
            from += low ? 12 : 6;
        } else if (*from == '\\') {
            const char *letter = json ? strchr(letters, from[1]) : NULL;
            *to++ = *(letter ? controls + (letter - letters) : from + 1);
            from += 2;
        } else {
            *to++ = *from++;
        }
    }
    *to = '\0';
}

static char *copy_source(Lexer *lexer, const char *start, const char *end) {
    char *text = pool_text(lexer->pool, start, (size_t)(end - start));
    return text ? text : lexer_fail(lexer, FR_OUT_OF_MEMORY, "out of host memory");
}

const char *lexer_text(Lexer *lexer, TokenKind kind) {
    const Token *token = &lexer->token;
    if (token->kind != kind) {
        lexer_expected(lexer, kind == TOKEN_NAME ? "a name" : kind == TOKEN_STRING ? "a string" : "a number");
        return "";
    }
    int opening = token->quoted ? 1 + (kind == TOKEN_NAME) : 0;
    char *text = copy_source(lexer, token->start + opening, token->end - token->quoted);
    if (text && token->quoted)
        unescape(text, lexer->json);
    lexer_next(lexer);
    return text ? text : "";
}

int64_t lexer_integer(Lexer *lexer, bool negative) {
    int64_t value = 0;
    for (const char *at = lexer->token.start; at < lexer->token.end; at++)
        if (!checked_mul(value, 10, &value) || !checked_add(value, negative ? '0' - *at : *at - '0', &value))
            lexer_fail(lexer, FR_INVALID_MODEL, "an integer does not fit in 64 bits");
    lexer_next(lexer);
    return value;
}

double lexer_real(Lexer *lexer) {
    return parse_real(lexer_text(lexer, TOKEN_REAL), NULL);
}

const char *lexer_rest_of_statement(Lexer *lexer) {
    const char *start = lexer->token.start, *end = start;
    for (; lexer->token.kind != TOKEN_END && !lexer_is(lexer, ";"); lexer_next(lexer))
        end = lexer->token.end;
    const char *text = lexer_expect(lexer, ";") ? copy_source(lexer, start, end) : NULL;
    return text ? text : "";
}
