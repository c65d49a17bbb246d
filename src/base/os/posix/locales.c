#include "base/os/locales.h"

#include <locale.h>
#include <wctype.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

Locale *c_locale_enter(void) {
    return (Locale *)uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

void c_locale_leave(Locale *previous) {
    locale_t ours = uselocale((locale_t)previous);
    if (ours != (locale_t)previous)
        freelocale(ours);
}

Locale *unicode_locale_new(void) {
    return (Locale *)newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

void unicode_locale_free(Locale *locale) {
    freelocale((locale_t)locale);
}

uint32_t unicode_change_case(Locale *locale, uint32_t point, bool upper) {
    return (uint32_t)(upper ? towupper_l((wint_t)point, (locale_t)locale)
                            : towlower_l((wint_t)point, (locale_t)locale));
}
