/* Follows every path through a regular expression at once. */
#include "ops/regex.h"

#include <string.h>

typedef struct RegexPath {
    int step;
    size_t start; /* where its match began */
} Path;

/* The paths at one place in the text. */
typedef struct Front {
    Matcher *matcher;
    Span text, *best;
    size_t at;
    Path *waiting; /* for the next character, by rising start */
    int count;
    bool found;
} Front;

fr_status matcher_begin(Matcher *matcher, const String *pattern, fr_error *error) {
    *matcher = (Matcher){0};
    TRY(regex_compile(pattern, &matcher->regex, error));
    int room = matcher->regex.count + 1;
    matcher->paths = NEW_ARRAY(Path, 2 * room);
    matcher->pending = NEW_ARRAY(int, room);
    matcher->visits = NEW_ARRAY(uint64_t, room);
    return matcher->paths && matcher->pending && matcher->visits ? FR_OK : fail_memory(error);
}

void matcher_end(Matcher *matcher) {
    VECTOR_FREE(&matcher->regex);
    memory_free(matcher->paths);
    memory_free(matcher->pending);
    memory_free(matcher->visits);
}

static bool is_word(char c) {
    return c == '_' || (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z');
}

static bool goes_on(const Front *f, RegexStep step) {
    if (step.code != REGEX_BOUNDARY)
        return step.code == REGEX_FORK || (step.code == REGEX_START && f->at == 0) ||
               (step.code == REGEX_END && f->at == f->text.length);
    bool before = f->at > 0 && is_word(f->text.chars[f->at - 1]);
    return (before != (f->at < f->text.length && is_word(f->text.chars[f->at]))) == step.low;
}

static void reach(Matcher *m, int step, int *pending_count) {
    if (m->visits[step] != m->place)
        m->pending[(*pending_count)++] = step;
    m->visits[step] = m->place;
}

/* Of two paths that meet, the one that began first got there first, and is the one kept. */
static void follow(Front *f, Path path) {
    Matcher *m = f->matcher;
    int pending_count = 0;
    for (reach(m, path.step, &pending_count); pending_count;) {
        int index = m->pending[--pending_count];
        if (index == m->regex.count) {
            *f->best = (Span){f->text.chars + path.start, f->at - path.start};
            f->found = true;
            continue;
        }
        RegexStep step = m->regex.at[index];
        if (step.code == REGEX_RANGE)
            f->waiting[f->count++] = (Path){index, path.start};
        if (step.code == REGEX_FORK || step.code == REGEX_JUMP)
            reach(m, index + step.low, &pending_count);
        if (goes_on(f, step))
            reach(m, index + 1, &pending_count);
    }
}

static void step_over(Front *f, int32_t point, int length) {
    Matcher *m = f->matcher;
    const Path *paths = f->waiting, *end = paths + f->count;
    f->waiting = paths == m->paths ? m->paths + m->regex.count + 1 : m->paths;
    f->count = 0;
    f->at += (size_t)length;
    m->place++;
    for (; paths < end && !(f->found && f->text.chars + paths->start > f->best->chars); paths++)
        if (point >= m->regex.at[paths->step].low && point <= m->regex.at[paths->step].high)
            follow(f, (Path){paths->step + 1, paths->start});
}

static bool search(Matcher *matcher, Span text, size_t from, bool is_anchored, Span *match) {
    Front f = {.matcher = matcher, .text = text, .best = match, .at = from, .waiting = matcher->paths};
    for (matcher->place++; f.at <= text.length;) {
        if (is_anchored ? f.at == from : !f.found)
            follow(&f, (Path){0, f.at});
        if (f.at == text.length || ((f.found || is_anchored) && f.count == 0))
            break;
        int32_t point;
        int length = decode_utf8(text.chars + f.at, &point);
        step_over(&f, length ? point : -1, length ? length : 1);
    }
    return f.found;
}

bool matcher_find(Matcher *matcher, Span text, size_t from, Span *match) {
    return search(matcher, text, from, false, match);
}

bool matcher_matches(Matcher *matcher, Span text) {
    Span match;
    return search(matcher, text, 0, true, &match) && match.length == text.length;
}

/* Patterns with more states, and characters past ASCII, are left to the matcher alone. */
enum { MOST_STATES = 256, ASCII = 128, BEFORE_WORD = 0, BEFORE_OTHER, BEFORE_END, OUTLOOKS };

typedef struct RegexState {
    struct RegexState *next[ASCII][OUTLOOKS];
    int count;
    bool accepts;
    int steps[]; /* that wait for a character, and then `accepts` again, for the key */
} State;

/* All that an anchor or a boundary needs to know of the text from `at` on. */
static int outlook(Span text, size_t at) {
    return at == text.length ? BEFORE_END : is_word(text.chars[at]) ? BEFORE_WORD : BEFORE_OTHER;
}

/* NULL if there is no room for another. */
static State *state_of(RegexStates *states, const Front *f) {
    int *key = f->matcher->pending;
    const size_t size = (size_t)(f->count + 1) * sizeof *key;
    for (int i = 0; i < f->count; i++)
        key[i] = f->waiting[i].step;
    key[f->count] = f->found;
    State *state = map_get(&states->by_steps, key, size);
    if (state || states->by_steps.count == MOST_STATES ||
        !(state = pool_zeroed(&states->pool, 1, sizeof *state + size)))
        return state;
    state->count = f->count;
    state->accepts = f->found;
    memcpy(state->steps, key, size);
    return map_put(&states->by_steps, key, size, state) ? state : NULL;
}

/* The state at `at`, from the one a character earlier, which is NULL at the start. */
static State *learn(RegexStates *states, Matcher *m, const State *from, Span text, size_t at) {
    Span match;
    Front f = {.matcher = m, .text = text, .best = &match, .at = at, .waiting = m->paths};
    m->place++;
    if (!from)
        follow(&f, (Path){0, 0});
    for (int i = 0; from && i < from->count; i++) {
        const RegexStep *step = &m->regex.at[from->steps[i]];
        if (text.chars[at - 1] >= step->low && text.chars[at - 1] <= step->high)
            follow(&f, (Path){from->steps[i] + 1, 0});
    }
    return state_of(states, &f);
}

bool states_match(RegexStates *states, Matcher *matcher, Span text) {
    State *state = NULL, **link = &states->first[outlook(text, 0)];
    for (size_t at = 0;; at++) {
        if (!*link)
            *link = learn(states, matcher, state, text, at);
        if (!(state = *link) || (at < text.length && (unsigned char)text.chars[at] >= ASCII))
            return matcher_matches(matcher, text);
        if (at == text.length || state->count == 0)
            return at == text.length && state->accepts;
        link = &state->next[(unsigned char)text.chars[at]][outlook(text, at + 1)];
    }
}

void states_free(RegexStates *states) {
    map_free(&states->by_steps);
    pool_free(&states->pool);
}
