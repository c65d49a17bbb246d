#include "support.h"

#include "commands.h"
#include "system.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void run_out_of_memory(void) {
    fputs("ferrule: out of host memory\n", stderr);
    exit(EXIT_DEVICE);
}

void set_message(fr_error *error, const char *format, ...) {
    fr_error made = {.status = error->status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    *error = made;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        run_out_of_memory();
    return memory;
}

void *reallocate(void *memory, size_t count, size_t size) {
    if (count > SIZE_MAX / size || !(memory = realloc(memory, count * size)))
        run_out_of_memory();
    return memory;
}

static char *vformat_text(const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = allocate(size, 1);
    vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *format_text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = vformat_text(format, arguments);
    va_end(arguments);
    return text;
}

void strings_take(Strings *list, char *string) {
    list->at = reallocate(list->at, (size_t)list->count + 2, sizeof(char *));
    list->at[list->count++] = string;
    list->at[list->count] = NULL;
}

const char *const *strings_view(const Strings *list) {
    return (const char *const *)list->at;
}

const char *strings_find(const Strings *list, const char *prefix) {
    for (int i = list->count - 1; i >= 0; i--)
        if (strncmp(list->at[i], prefix, strlen(prefix)) == 0)
            return list->at[i];
    return NULL;
}

char *strings_join(const Strings *list, const char *separator) {
    size_t size = 1;
    for (int i = 0; i < list->count; i++)
        size += strlen(list->at[i]) + strlen(separator);
    char *joined = allocate(size, 1), *end = joined;
    for (int i = 0; i < list->count; i++)
        end += snprintf(end, size - (size_t)(end - joined), "%s%s", i ? separator : "", list->at[i]);
    return joined;
}

void strings_free(Strings *list) {
    for (int i = 0; i < list->count; i++)
        free(list->at[i]);
    free(list->at);
    *list = (Strings){0};
}

fr_status read_file(const char *path, Bytes *bytes, fr_error *error) {
    *bytes = (Bytes){0};
    FILE *file = fopen(path, "rb");
    if (!file)
        return fail(error, FR_FILE_ERROR, "cannot open %s: %s", path, strerror(errno));
    for (size_t capacity = 1 << 16; !feof(file) && !ferror(file); capacity *= 2) {
        bytes->at = reallocate(bytes->at, capacity + 1, 1);
        bytes->size += fread(bytes->at + bytes->size, 1, capacity - bytes->size, file);
        bytes->at[bytes->size] = '\0';
    }
    int cause = ferror(file) ? errno : 0;
    fclose(file);
    if (!cause)
        return FR_OK;
    free(bytes->at);
    *bytes = (Bytes){0};
    return fail(error, FR_FILE_ERROR, "cannot read %s: %s", path, strerror(cause));
}

fr_status read_text_file(const char *path, Bytes *utf8, fr_error *error) {
    Bytes saved;
    TRY(read_file(path, &saved, error));
    bool is_utf16 = bytes_start_with(&saved, "\xFF\xFE") || bytes_start_with(&saved, "\xFE\xFF");
    size_t mark = bytes_start_with(&saved, "\xEF\xBB\xBF") ? 3 : 0;
    *utf8 = (Bytes){allocate(2 * saved.size + 1, 1), 0};
    bool is_text = decode_text(saved.at + mark, saved.size - mark, is_utf16, utf8);
    free(saved.at);
    if (is_text && strlen((const char *)utf8->at) == utf8->size)
        return FR_OK;
    free(utf8->at);
    return fail(error, FR_INVALID_INPUT, "%s is not UTF-8 text: save it as that", path);
}

bool bytes_start_with(const Bytes *bytes, const char *prefix) {
    return bytes->size >= strlen(prefix) && memcmp(bytes->at, prefix, strlen(prefix)) == 0;
}

size_t read_start(const char *path, void *bytes, size_t size) {
    FILE *file = is_special_file(path) ? NULL : fopen(path, "rb");
    if (!file)
        return 0;
    size = fread(bytes, 1, size, file);
    (void)fclose(file);
    return size;
}

void print_plain(FILE *stream, const char *text) {
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fputc((*at < ' ' && *at != '\n') || *at == 0x7f ? '?' : *at, stream);
}

void printf_plain(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = vformat_text(format, arguments);
    va_end(arguments);
    print_plain(stdout, text);
    free(text);
}

static int ascending(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median_of(double *numbers, int count) {
    qsort(numbers, (size_t)count, sizeof *numbers, ascending);
    return numbers[count / 2];
}
