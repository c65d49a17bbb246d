#include "api/options.h"

#include "base/arithmetic.h"
#include "base/text.h"

#include <string.h>

bool read_count(const char **text, int64_t *count) {
    const char *start = *text;
    for (*count = 0; **text >= '0' && **text <= '9'; ++*text)
        if (!checked_mul(*count, 10, count) || !checked_add(*count, **text - '0', count))
            return false;
    return *text != start;
}

static fr_status read_choice(const char *value, const char *const *choices, int *choice, fr_error *error) {
    for (*choice = 0; choices[*choice]; ++*choice)
        if (strcmp(value, choices[*choice]) == 0)
            return FR_OK;
    Text known = {0};
    for (int i = 0; choices[i]; i++)
        text_printf(&known, "%s%s", i ? ", " : "", choices[i]);
    return fail(error, FR_INVALID_ARGUMENT, "expected one of %s", label_take(&known).chars);
}

static fr_status read_value(const Option *option, const char *value, void *member, fr_error *error) {
    switch (option->kind) {
    case OPTION_TEXT:
        *(const char **)member = value;
        return FR_OK;
    case OPTION_LIST:
        return VECTOR_PUSH((TextList *)member, value) ? FR_OK : fail_memory(error);
    case OPTION_SWITCH: {
        int is_on;
        TRY(read_choice(value, (const char *const[]){"off", "on", NULL}, &is_on, error));
        *(bool *)member = is_on;
        return FR_OK;
    }
    case OPTION_COUNT:
        return read_count(&value, member) && !*value ? FR_OK
                                                     : fail(error, FR_INVALID_ARGUMENT, "expected a whole number");
    case OPTION_REAL: {
        char *end;
        *(double *)member = parse_real(value, &end);
        return end != value && !*end ? FR_OK : fail(error, FR_INVALID_ARGUMENT, "expected a number");
    }
    default:
        return read_choice(value, option->choices, member, error);
    }
}

static fr_status refuse_key(const char *text, const Option *table, fr_error *error) {
    Text keys = {0};
    for (const Option *option = table; option->key; option++)
        text_printf(&keys, "%s%s", option == table ? "" : ", ", option->key);
    error_format(error, FR_INVALID_ARGUMENT, "unknown option '%s': expected KEY=VALUE, where KEY is one of %s", text,
                 text_view(&keys));
    text_free(&keys);
    return FR_INVALID_ARGUMENT;
}

static fr_status read_option(const char *text, const Option *table, void *settings, fr_error *error) {
    for (const Option *option = table; option->key; option++) {
        size_t length = strlen(option->key);
        if (strncmp(text, option->key, length) != 0 || text[length] != '=')
            continue;
        fr_status status = read_value(option, text + length + 1, (char *)settings + option->offset, error);
        return status == FR_OK ? FR_OK : error_context(error, "option '%s'", text);
    }
    return refuse_key(text, table, error);
}

fr_status options_read(const char *const *options, const Option *table, void *settings, fr_error *error) {
    for (; options && *options; options++)
        TRY(read_option(*options, table, settings, error));
    return FR_OK;
}

void options_free(const Option *table, void *settings) {
    for (const Option *option = table; option->key; option++)
        if (option->kind == OPTION_LIST)
            VECTOR_FREE((TextList *)((char *)settings + option->offset));
}
