#include "ops/regex.h"

#include "base/limits.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { LAST_POINT = 0x10FFFF, MOST_STEPS = 1 << 16, MOST_REPEATS = 1000, MOST_RANGES = 256 };

typedef struct Parser {
    const char *at, *end;
    Regex *regex;
    fr_error *error;
    int depth;
} Parser;

typedef struct Set {
    int count;
    RegexStep ranges[MOST_RANGES];
} Set;

static fr_status refuse(const Parser *p) {
    return fail(p->error, FR_UNSUPPORTED, "the pattern is malformed or not supported before '%.20s'", p->at);
}

static bool take(Parser *p, const char *text) {
    bool found = strncmp(p->at, text, strlen(text)) == 0;
    p->at += found ? strlen(text) : 0;
    return found;
}

static fr_status insert(Parser *p, int place, RegexStep step) {
    if (p->regex->count == MOST_STEPS)
        return fail(p->error, FR_LIMIT_EXCEEDED, "the pattern expands to more than %d steps", MOST_STEPS);
    if (!VECTOR_PUSH(p->regex, step))
        return fail_memory(p->error);
    memmove(p->regex->at + place + 1, p->regex->at + place, (size_t)(p->regex->count - 1 - place) * sizeof step);
    p->regex->at[place] = step;
    return FR_OK;
}

static fr_status emit(Parser *p, RegexCode code, int32_t low) {
    return insert(p, p->regex->count, (RegexStep){.code = code, .low = low});
}

static fr_status add_range(Parser *p, Set *set, int32_t low, int32_t high) {
    if (set->count == MOST_RANGES || low > high)
        return refuse(p);
    set->ranges[set->count++] = (RegexStep){REGEX_RANGE, low, high};
    return FR_OK;
}

static int by_low_end(const void *x, const void *y) {
    return ((const RegexStep *)x)->low - ((const RegexStep *)y)->low;
}

static fr_status add_set(Parser *p, Set *set, Set *added, bool complement) {
    qsort(added->ranges, (size_t)added->count, sizeof(RegexStep), by_low_end);
    int32_t next = 0;
    for (const RegexStep *range = added->ranges; range < added->ranges + added->count; range++) {
        if (!complement || range->low > next)
            TRY(add_range(p, set, complement ? next : range->low, complement ? range->low - 1 : range->high));
        next = range->high >= next ? range->high + 1 : next;
    }
    return complement && next <= LAST_POINT ? add_range(p, set, next, LAST_POINT) : FR_OK;
}

static fr_status read_character(Parser *p, int32_t *point) {
    static const char letters[] = "afnrtv", meanings[] = "\a\f\n\r\t\v";
    bool escaped = take(p, "\\");
    int length = p->at < p->end ? decode_utf8(p->at, point) : 0;
    const char *letter = length && escaped && isalnum((unsigned char)*p->at) ? strchr(letters, *p->at) : "";
    if (!length || !letter)
        return refuse(p);
    *point = *letter ? meanings[letter - letters] : *point;
    p->at += length;
    return FR_OK;
}

/* One character, a class such as \d, or inside brackets a range. */
static fr_status read_member(Parser *p, Set *set, bool bracketed) {
    static const char *const classes[][3] = {
        {"\\d", "\\D", "09"}, {"\\s", "\\S", "\t\n\f\r  "}, {"\\w", "\\W", "09AZ__az"}};
    for (int i = 0; i < 2 * COUNT_OF(classes); i++) {
        if (!take(p, classes[i / 2][i % 2]))
            continue;
        Set named = {0};
        for (const char *pair = classes[i / 2][2]; *pair; pair += 2)
            TRY(add_range(p, &named, pair[0], pair[1]));
        return add_set(p, set, &named, i % 2);
    }
    int32_t low = 0, high;
    TRY(bracketed && take(p, "[:") ? refuse(p) : read_character(p, &low));
    high = low;
    if (bracketed && p->at[0] == '-' && p->at[1] != ']' && take(p, "-"))
        TRY(read_character(p, &high));
    return add_range(p, set, low, high);
}

static fr_status read_set(Parser *p) {
    Set listed = {0}, set = {0};
    bool any = take(p, "."), bracketed = !any && take(p, "["), complement = any || (bracketed && take(p, "^"));
    do
        TRY(any ? add_range(p, &listed, '\n', '\n') : read_member(p, &listed, bracketed));
    while (bracketed && !take(p, "]"));
    TRY(add_set(p, &set, &listed, complement));
    for (int i = 0; i < set.count - 1; i++) {
        TRY(emit(p, REGEX_FORK, 3));
        TRY(insert(p, p->regex->count, set.ranges[i]));
        TRY(emit(p, REGEX_JUMP, 3 * (set.count - 1 - i) - 1));
    }
    return insert(p, p->regex->count, set.count ? set.ranges[set.count - 1] : (RegexStep){REGEX_RANGE, 1, 0});
}

static fr_status read_alternatives(Parser *p);

static fr_status read_atom(Parser *p) {
    if (take(p, "^") || take(p, "\\A"))
        return emit(p, REGEX_START, 0);
    if (take(p, "$") || take(p, "\\z"))
        return emit(p, REGEX_END, 0);
    if (take(p, "\\b") || take(p, "\\B"))
        return emit(p, REGEX_BOUNDARY, p->at[-1] == 'b');
    if (!take(p, "(?:") && !take(p, "("))
        return *p->at && strchr("*+?", *p->at) ? refuse(p) : read_set(p);
    TRY(++p->depth > LIMIT_NESTING ? refuse(p) : read_alternatives(p));
    p->depth--;
    return take(p, ")") ? FR_OK : refuse(p);
}

/* False if no repetition follows. `most` is -1 for no limit. */
static bool read_counts(Parser *p, long *least, long *most) {
    if (take(p, "*") || take(p, "+") || take(p, "?")) {
        *least = p->at[-1] == '+';
        *most = p->at[-1] == '?' ? 1 : -1;
        return true;
    }
    if (p->at[0] != '{' || !isdigit((unsigned char)p->at[1]))
        return false;
    char *end;
    *least = *most = strtol(p->at + 1, &end, 10);
    if (*end == ',')
        *most = isdigit((unsigned char)*++end) ? strtol(end, &end, 10) : -1;
    p->at = *end == '}' ? end + 1 : p->at;
    return *end == '}';
}

/* Repeats the steps from `start` on. The longest match does not depend on whether a repetition is greedy. */
static fr_status read_repetition(Parser *p, int start) {
    long least, most;
    if (!read_counts(p, &least, &most))
        return FR_OK;
    take(p, "?");
    if (least > MOST_REPEATS || most > MOST_REPEATS || (most >= 0 && most < least))
        return refuse(p);
    int length = p->regex->count - start;
    for (long copy = 0; copy < (most < 0 ? least + 1 : most); copy++) {
        if (copy >= least)
            TRY(emit(p, REGEX_FORK, length + 1 + (most < 0)));
        for (int i = 0; i < length; i++)
            TRY(insert(p, p->regex->count, p->regex->at[start + i]));
    }
    if (most < 0)
        TRY(emit(p, REGEX_JUMP, -length - 1));
    p->regex->count -= length;
    if (length)
        memmove(p->regex->at + start, p->regex->at + start + length,
                (size_t)(p->regex->count - start) * sizeof(RegexStep));
    return FR_OK;
}

/* Each alternative but the last jumps to the jump that ends the next one. */
static fr_status read_alternatives(Parser *p) {
    for (int last_jump = -1;;) {
        int start = p->regex->count;
        while (p->at < p->end && *p->at != '|' && *p->at != ')') {
            int atom = p->regex->count;
            TRY(read_atom(p));
            TRY(read_repetition(p, atom));
        }
        bool more = take(p, "|");
        if (more)
            TRY(insert(p, start, (RegexStep){.code = REGEX_FORK, .low = p->regex->count - start + 2}));
        if (last_jump >= 0)
            p->regex->at[last_jump].low = p->regex->count - last_jump;
        if (!more)
            return FR_OK;
        last_jump = p->regex->count;
        TRY(emit(p, REGEX_JUMP, 0));
    }
}

fr_status regex_compile(const String *pattern, Regex *regex, fr_error *error) {
    Parser p = {.at = pattern->chars, .end = pattern->chars + pattern->length, .regex = regex, .error = error};
    TRY(read_alternatives(&p));
    return p.at == p.end ? FR_OK : refuse(&p);
}
