#include "base/os/locales.h"

#include "base/os/windows/win32.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

struct Locale {
    int mode; /* whether the thread had a locale of its own */
    char name[];
};

/* Few programs set a locale with a decimal comma, so most calls have nothing to do. */
Locale *c_locale_enter(void) {
    if (strcmp(localeconv()->decimal_point, ".") == 0)
        return NULL;
    const char *name = setlocale(LC_NUMERIC, NULL);
    Locale *previous = malloc(sizeof *previous + strlen(name) + 1);
    if (!previous)
        return NULL;
    memcpy(previous->name, name, strlen(name) + 1);
    previous->mode = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
    setlocale(LC_NUMERIC, "C");
    return previous;
}

void c_locale_leave(Locale *previous) {
    if (!previous)
        return;
    setlocale(LC_NUMERIC, previous->name);
    if (previous->mode > 0)
        _configthreadlocale(previous->mode);
    free(previous);
}

/* The system's tables need no opening. */
Locale *unicode_locale_new(void) {
    static Locale invariant;
    return &invariant;
}

void unicode_locale_free(Locale *locale) {
    (void)locale;
}

uint32_t unicode_change_case(Locale *locale, uint32_t point, bool upper) {
    enum { PLANE = 0x10000, HIGH = 0xd800, LOW = 0xdc00 };
    (void)locale;
    int count = point < PLANE ? 1 : 2;
    wchar_t from[] = {(wchar_t)(count == 1 ? point : HIGH + ((point - PLANE) >> 10)), (wchar_t)(LOW + (point & 0x3ff))},
            to[2];
    DWORD change = (upper ? LCMAP_UPPERCASE : LCMAP_LOWERCASE) | LCMAP_LINGUISTIC_CASING;
    if (LCMapStringEx(LOCALE_NAME_INVARIANT, change, from, count, to, count, NULL, NULL, 0) != count)
        return point;
    return count == 1 ? to[0] : PLANE + ((uint32_t)(to[0] - HIGH) << 10) + (uint32_t)(to[1] - LOW);
}
