/* Windows has no memmem. This is Crochemore and Perrin's two-way search, which takes linear time and no memory. */
#include "base/os/system.h"

#include <string.h>

/* The pattern from `start` on, which repeats every `period` bytes. */
typedef struct Suffix {
    size_t start, period;
} Suffix;

/* The last in the order of bytes, or with `sign` -1 in the opposite one. */
static Suffix greatest_suffix(const unsigned char *pattern, size_t size, int sign) {
    Suffix best = {0, 1};
    for (size_t rival = 1, same = 0; rival + same < size;) {
        int order = sign * (pattern[rival + same] - pattern[best.start + same]);
        if (order == 0 && ++same < best.period)
            continue;
        if (order > 0)
            best = (Suffix){rival++, 1};
        else if (order < 0)
            best.period = (rival += same + 1) - best.start;
        else
            rival += best.period;
        same = 0;
    }
    return best;
}

const void *system_find_bytes(const void *bytes, size_t size, const void *wanted, size_t wanted_size) {
    const unsigned char *text = bytes, *pattern = wanted;
    if (wanted_size == 0)
        return bytes;
    Suffix rising = greatest_suffix(pattern, wanted_size, 1), falling = greatest_suffix(pattern, wanted_size, -1);
    Suffix right = rising.start > falling.start ? rising : falling;
    bool repeats = memcmp(pattern, pattern + right.period, right.start) == 0;
    size_t longer = right.start > wanted_size - right.start ? right.start : wanted_size - right.start;
    for (size_t at = 0, known = 0; at + wanted_size <= size;) { /* so many leading bytes are known to match */
        size_t end = known > right.start ? known : right.start;
        while (end < wanted_size && pattern[end] == text[at + end])
            end++;
        if (end < wanted_size) {
            at += end - right.start + 1;
            known = 0;
        } else if (known >= right.start || memcmp(pattern + known, text + at + known, right.start - known) == 0) {
            return text + at;
        } else {
            at += repeats ? right.period : longer + 1;
            known = repeats ? wanted_size - right.period : 0;
        }
    }
    return NULL;
}
