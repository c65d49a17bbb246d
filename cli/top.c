#include "top.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Score {
    double value;
    int64_t index;
} Score;

/* NaN comes first, so that it is seen. */
static int highest_first(const void *first, const void *second) {
    const Score *a = first, *b = second;
    double x = isnan(a->value) ? INFINITY : a->value, y = isnan(b->value) ? INFINITY : b->value;
    return x != y ? (x < y) - (x > y) : (a->index > b->index) - (a->index < b->index);
}

static fr_status read_labels(const char *path, int64_t classes, Strings *labels, fr_error *error) {
    Bytes bytes;
    TRY(read_text_file(path, &bytes, error));
    const char *line = (const char *)bytes.at;
    while (*line) {
        size_t length = strcspn(line, "\r\n");
        int kept = (int)length;
        while (kept && strchr(" \t", line[kept - 1]))
            kept--;
        strings_take(labels, format_text("%.*s", kept, line));
        line += length;
        line += *line == '\r';
        line += *line == '\n';
    }
    free(bytes.at);
    int count = labels->count;
    while (count > classes && !*labels->at[count - 1])
        count--;
    if (count != classes)
        return fail(error, FR_INVALID_INPUT, "%s has %d labels, but the model has %lld classes", path, count,
                    (long long)classes);
    return FR_OK;
}

static void print_row(const double *values, int64_t classes, int64_t count, const Strings *labels) {
    Score *scores = allocate((size_t)classes, sizeof *scores);
    for (int64_t i = 0; i < classes; i++)
        scores[i] = (Score){values[i], i};
    qsort(scores, (size_t)classes, sizeof *scores, highest_first);
    for (int64_t i = 0; i < count && i < classes; i++) {
        printf("%10.4f %6lld%s", scores[i].value, (long long)scores[i].index, labels->count ? "  " : "");
        print_plain(stdout, labels->count ? labels->at[scores[i].index] : "");
        putchar('\n');
    }
    free(scores);
}

/* The last axis that is longer than 1, since some classifiers give [batch, classes, 1, 1]. */
static int64_t class_count(const fr_tensor *scores) {
    for (int axis = fr_tensor_rank(scores) - 1; axis >= 0; axis--)
        if (fr_tensor_shape(scores)[axis] != 1 || axis <= 1)
            return fr_tensor_shape(scores)[axis];
    return 1;
}

fr_status print_top(const fr_tensor *scores, int64_t count, const char *labels_path, fr_error *error) {
    fr_tensor *reals;
    TRY(fr_tensor_convert(scores, FR_F64, &reals, error));
    int64_t classes = class_count(reals);
    Strings labels = {0};
    fr_status status = labels_path ? read_labels(labels_path, classes, &labels, error) : FR_OK;
    for (int64_t at = 0; status == FR_OK && at < fr_tensor_count(reals); at += classes) {
        if (at)
            putchar('\n');
        print_row((const double *)fr_tensor_data(reals) + at, classes, count, &labels);
    }
    strings_free(&labels);
    fr_tensor_free(reals);
    return status;
}
