#include "expect.h"

#include "inputs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct Verdict {
    int64_t misses;
    double worst; /* the largest difference */
} Verdict;

static void compare_strings(const fr_tensor *found, const fr_tensor *expected, Verdict *verdict) {
    for (int64_t i = 0; i < fr_tensor_count(found); i++) {
        size_t found_length, expected_length;
        const char *a = fr_tensor_string(found, i, &found_length), *b = fr_tensor_string(expected, i, &expected_length);
        verdict->misses += !a || !b || found_length != expected_length || memcmp(a, b, found_length) != 0;
    }
}

/* A mask's stand-in for minus infinity would make every other difference look small. */
static bool is_masked(double value) {
    return value == -65504 || value == -1e9 || value < -1e30;
}

/* Each value may be off by the tolerance times the sum of its own size and the largest. */
static void compare_reals(const double *found, const double *expected, int64_t count, double tolerance,
                          Verdict *verdict) {
    double scale = 0;
    for (int64_t i = 0; i < count; i++)
        scale = isfinite(expected[i]) && !is_masked(expected[i]) ? fmax(scale, fabs(expected[i])) : scale;
    for (int64_t i = 0; i < count; i++) {
        if (found[i] == expected[i] || (isnan(found[i]) && isnan(expected[i])))
            continue;
        double difference = fabs(found[i] - expected[i]);
        verdict->misses += !isfinite(difference) || difference > tolerance * (fabs(expected[i]) + scale);
        verdict->worst = fmax(verdict->worst, isnan(difference) ? INFINITY : difference);
    }
}

static bool is_wide_integer(fr_type type) {
    return type == FR_I64 || type == FR_U64;
}

static bool is_short_real(fr_type type) {
    return type_is_real(type) && fr_type_size(type) <= 2;
}

/* Past 2^53, integers that differ may be equal as doubles. */
static int64_t count_unequal(const int64_t *found, const int64_t *expected, int64_t count) {
    int64_t unequal = 0;
    for (int64_t i = 0; i < count; i++)
        unequal += found[i] != expected[i];
    return unequal;
}

static fr_status compare_numbers(const fr_tensor *found, const Array *saved, double tolerance, Verdict *verdict,
                                 fr_error *error) {
    fr_type type = fr_tensor_type(found), saved_type = fr_tensor_type(saved->tensor);
    if (tolerance == 0 && type_is_real(type))
        tolerance = is_short_real(type) || is_short_real(saved_type) ? 1e-2 : 3e-4;
    enum { TYPED, FOUND, EXPECTED, COUNT };
    fr_tensor *made[COUNT] = {0};
    fr_status status = array_as(saved, saved->is_raw ? type : FR_NO_TYPE, &made[TYPED], error);
    if (status == FR_OK)
        status = fr_tensor_convert(found, FR_F64, &made[FOUND], error);
    if (status == FR_OK)
        status = fr_tensor_convert(made[TYPED], FR_F64, &made[EXPECTED], error);
    int64_t count = fr_tensor_count(found);
    if (status == FR_OK)
        compare_reals(fr_tensor_data(made[FOUND]), fr_tensor_data(made[EXPECTED]), count, tolerance, verdict);
    if (status == FR_OK && is_wide_integer(type) && is_wide_integer(saved_type) && tolerance == 0 && !verdict->misses)
        verdict->misses = count_unequal(fr_tensor_data(found), fr_tensor_data(made[TYPED]), count);
    tensors_clear(made, COUNT);
    return status;
}

static bool report_shapes_differ(const fr_tensor *found, const fr_tensor *expected) {
    char *found_shape = shape_text(found, ","), *expected_shape = shape_text(expected, ",");
    bool differ = strcmp(found_shape, expected_shape) != 0;
    if (differ)
        printf("has shape [%s], expected [%s]\n", found_shape, expected_shape);
    free(found_shape);
    free(expected_shape);
    return differ;
}

static fr_status check_one(const fr_tensor *found, const Array *saved, double tolerance, bool *differs,
                           fr_error *error) {
    if (!found)
        puts("is not an output of the model");
    if (!found || report_shapes_differ(found, saved->tensor)) {
        *differs = true;
        return FR_OK;
    }
    Verdict verdict = {0};
    if (fr_tensor_type(found) == FR_STRING || fr_tensor_type(saved->tensor) == FR_STRING)
        compare_strings(found, saved->tensor, &verdict);
    else
        TRY(compare_numbers(found, saved, tolerance, &verdict, error));
    if (verdict.misses)
        printf("differs in %lld of %lld values", (long long)verdict.misses, (long long)fr_tensor_count(found));
    else
        printf("agrees");
    printf(" (largest difference %.3g)\n", verdict.worst);
    *differs |= verdict.misses > 0;
    return FR_OK;
}

static const Array *find_output(const Arrays *outputs, const Arrays *expected, const char *name) {
    for (int i = 0; i < outputs->count; i++)
        if (strcmp(outputs->at[i].name, name) == 0)
            return &outputs->at[i];
    bool is_unnamed = !*name || strcmp(name, "arr_0") == 0;
    return is_unnamed && outputs->count == 1 && expected->count == 1 ? outputs->at : NULL;
}

fr_status check_expected(const char *path, const fr_model *model, const Arrays *outputs, double tolerance,
                         bool *differs, fr_error *error) {
    Arrays expected = {0};
    fr_status status = arrays_read(path, &expected, error);
    int compared = 0;
    for (int i = 0; i < expected.count && status == FR_OK; i++) {
        const Array *saved = &expected.at[i], *found = find_output(outputs, &expected, saved->name);
        if (!found && (saved->refusal || input_named(model, saved->name, strlen(saved->name)) >= 0))
            continue;
        if (saved->refusal) {
            status = fail(error, FR_INVALID_INPUT, "%s: array '%s': %s", path, saved->name, saved->refusal);
            break;
        }
        print_plain(stdout, found ? found->name : saved->name);
        fputs(": ", stdout);
        status = check_one(found ? found->tensor : NULL, saved, tolerance, differs, error);
        compared++;
    }
    arrays_free(&expected);
    return status == FR_OK && !compared ? fail(error, FR_INVALID_INPUT, "%s holds no arrays to compare with", path)
                                        : status;
}
