#include "json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

fr_status json_take_report(char *text, json_t **report, fr_error *error) {
    json_error_t cause;
    *report = json_loads(text, 0, &cause);
    fr_text_free(text);
    return *report ? FR_OK : fail(error, FR_OUT_OF_MEMORY, "cannot read the library's report: %s", cause.text);
}

void json_print(const json_t *value) {
    json_dumpf(value, stdout, JSON_REAL_PRECISION(9));
    putchar('\n');
}

const char *json_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double json_figure(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

bool json_has_text(const json_t *object, const char *key, const char *text) {
    return strcmp(json_text(object, key), text) == 0;
}

char *operation_text(const json_t *node) {
    Strings steps = {0};
    JSON_EACH(step, node, "fused")
        strings_take(&steps, format_text("%s", json_string_value(step)));
    char *fused = strings_join(&steps, ","),
         *text = format_text(*fused ? "%s{%s}" : "%s%s", json_text(node, "op"), fused);
    free(fused);
    strings_free(&steps);
    return text;
}

Scaled scaled(double figure) {
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    int power = 0;
    for (; figure >= 999.5 && power + 1 < COUNT_OF(prefixes); power++)
        figure /= 1e3;
    Scaled text = {"? "};
    if (isfinite(figure))
        snprintf(text.chars, sizeof text.chars, "%.3g %s", figure, prefixes[power]);
    return text;
}
