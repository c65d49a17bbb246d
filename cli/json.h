/* Reading the library's reports, and printing their figures. */
#pragma once

#include "support.h"

#include <jansson.h>

/* Frees `text`. */
fr_status json_take_report(char *text, json_t **report, fr_error *error);

void json_print(const json_t *value);
const char *json_text(const json_t *object, const char *key); /* "" if absent */
double json_figure(const json_t *object, const char *key);    /* NaN if absent or null */
bool json_has_text(const json_t *object, const char *key, const char *text);

char *operation_text(const json_t *node); /* its op and what is fused into it: "conv{add,relu}" */

/* `JSON_EACH(node, report, "nodes") ...` */
#define JSON_EACH(item, object, key)                                                                                   \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0)                                       \
        for (const json_t *item; (item = json_array_get(json_object_get(object, key), item##_index)); item##_index++)

typedef struct Scaled {
    char chars[24];
} Scaled;

Scaled scaled(double figure); /* "1.23 G", to go before a unit; "? " for NaN */
