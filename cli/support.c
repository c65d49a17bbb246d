#include "support.h"

#include "commands.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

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
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        run_out_of_memory();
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

char *strings_join(const Strings *list, const char *separator) {
    size_t size = 1;
    for (int i = 0; i < list->count; i++)
        size += strlen(list->at[i]) + strlen(separator);
    char *joined = allocate(size, 1), *end = joined;
    for (int i = 0; i < list->count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), list->at[i]);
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
    size_t mark = bytes_start_with(&saved, "\xEF\xBB\xBF") ? 3 : 0, left = saved.size - mark, room = 2 * left;
    char *from = (char *)saved.at + mark, *text = allocate(room + 1, 1), *to = text;
    iconv_t converter = iconv_open("UTF-8", is_utf16 ? "UTF-16" : "UTF-8");
    bool is_text = converter != (iconv_t)-1 && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    if (converter != (iconv_t)-1)
        iconv_close(converter);
    free(saved.at);
    *utf8 = (Bytes){(unsigned char *)text, (size_t)(to - text)};
    if (is_text && strlen(text) == utf8->size)
        return FR_OK;
    free(text);
    return fail(error, FR_INVALID_INPUT, "%s is not UTF-8 text: save it as that", path);
}

bool bytes_start_with(const Bytes *bytes, const char *prefix) {
    return bytes->size >= strlen(prefix) && memcmp(bytes->at, prefix, strlen(prefix)) == 0;
}

size_t read_start(const char *path, void *bytes, size_t size) {
    struct stat status;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "rb") : NULL;
    if (!file)
        return 0;
    size = fread(bytes, 1, size, file);
    (void)fclose(file);
    return size;
}

bool is_same_file(const char *path, const char *other) {
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* Where the system can, the file has no name until it is whole, so a killed command leaves nothing behind. */
static fr_status write_beside(const char *temporary, FileWriter write, const void *context, fr_error *error) {
#ifdef O_TMPFILE
    char *copy = format_text("%s", temporary);
    int file = access("/proc/self/fd", X_OK) == 0 ? open(dirname(copy), O_TMPFILE | O_WRONLY, DEFFILEMODE) : -1;
    free(copy);
    if (file >= 0) {
        char *unnamed = format_text("/proc/self/fd/%d", file);
        fr_status status = write(unnamed, context, error);
        if (status == FR_OK && linkat(AT_FDCWD, unnamed, AT_FDCWD, temporary, AT_SYMLINK_FOLLOW) != 0)
            status = write(temporary, context, error);
        free(unnamed);
        (void)close(file);
        return status;
    }
#endif
    return write(temporary, context, error);
}

fr_status write_whole_file(const char *path, FileWriter write, const void *context, fr_error *error) {
    struct stat existing;
    bool exists = lstat(path, &existing) == 0;
    bool is_special = exists && !S_ISREG(existing.st_mode); /* a rename would replace it */
    char *temporary = is_special ? NULL : format_text("%s.%ld.part", path, (long)getpid());
    fr_status status = temporary ? write_beside(temporary, write, context, error) : write(path, context, error);
    if (temporary && exists)
        (void)chmod(temporary, existing.st_mode & ACCESSPERMS);
    if (temporary && status == FR_OK && rename(temporary, path) != 0)
        status = fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    if (temporary && status != FR_OK)
        unlink(temporary);
    free(temporary);
    return status == FR_OK ? FR_OK : fail(error, status, "cannot write %s: %s", path, error->message);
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

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static int ascending(const void *first, const void *second) {
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

double median_of(double *numbers, int count) {
    qsort(numbers, (size_t)count, sizeof *numbers, ascending);
    return numbers[count / 2];
}
