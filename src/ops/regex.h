/* Regular expressions in RE2's syntax, without its flags and Unicode classes. Matching takes linear time. */
#pragma once

#include "base/map.h"
#include "tensor/boxed.h"

typedef enum RegexCode {
    REGEX_RANGE, /* goes on if the character is from `low` to `high` */
    REGEX_FORK,  /* goes both on and `low` steps ahead */
    REGEX_JUMP,
    REGEX_START,
    REGEX_END,
    REGEX_BOUNDARY /* between a word and what is none if `low`, and otherwise not there */
} RegexCode;

typedef struct RegexStep {
    RegexCode code;
    int32_t low, high;
} RegexStep;

/* Thompson's automaton. Jumps are relative, so that a part can be moved and repeated. It accepts past its last step. */
typedef VECTOR(RegexStep) Regex;

fr_status regex_compile(const String *pattern, Regex *regex, fr_error *error); /* the caller frees it, in any case */

typedef struct Span {
    const char *chars;
    size_t length;
} Span;

/* A compiled pattern, and the working memory to search with it. */
typedef struct Matcher {
    Regex regex;
    struct RegexPath *paths;
    int *pending;
    uint64_t *visits, place; /* for each step, the last place at which it was reached */
} Matcher;

fr_status matcher_begin(Matcher *matcher, const String *pattern, fr_error *error); /* to be ended in any case */
void matcher_end(Matcher *matcher);

/* The longest of the leftmost matches that start at `from` or later. `text` lies in a terminated string. A byte that
 * is not UTF-8 matches nothing. */
bool matcher_find(Matcher *matcher, Span text, size_t from, Span *match);
bool matcher_matches(Matcher *matcher, Span text); /* all of it */

/* The sets of paths that a matcher has met, and where each character led from them. A zeroed one is empty and ready. */
typedef struct RegexStates {
    Map by_steps;
    Pool pool;
    struct RegexState *first[3]; /* by what follows: a word, something else, or nothing */
} RegexStates;

/* As matcher_matches, and quicker over many texts. */
bool states_match(RegexStates *states, Matcher *matcher, Span text);
void states_free(RegexStates *states);

/* The length of the code point at the start of terminated `chars`, or 0 if they are not UTF-8. */
int decode_utf8(const char *chars, int32_t *point);
