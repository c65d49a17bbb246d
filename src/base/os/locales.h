/* What the C library does by a locale, kept apart from the one that the host program has set. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Locale Locale;

/* Between these two, this thread prints and parses numbers with a decimal point. */
Locale *c_locale_enter(void); /* returns the thread's own */
void c_locale_leave(Locale *previous);

Locale *unicode_locale_new(void); /* NULL if the system has none */
void unicode_locale_free(Locale *locale);
uint32_t unicode_change_case(Locale *locale, uint32_t point, bool upper);
