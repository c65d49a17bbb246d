#include "inputs.h"

#include "arrays.h"
#include "audio.h"
#include "image.h"

#include <stdlib.h>
#include <string.h>

char *port_text(const fr_port *port) {
    const char *type = port->type == FR_NO_TYPE ? "?" : fr_type_name(port->type);
    if (port->rank < 0 || port->type > FR_STRING)
        return format_text("%s", type);
    Strings extents = {0};
    for (int axis = 0; axis < port->rank; axis++)
        strings_take(&extents, port->shape[axis] >= 0
                                   ? format_text("%lld", (long long)port->shape[axis])
                                   : format_text("%s", port->symbols[axis] ? port->symbols[axis] : "?"));
    char *shape = strings_join(&extents, ","), *text = format_text("%s[%s]", type, shape);
    free(shape);
    strings_free(&extents);
    return text;
}

fr_status inputs_refuse(const fr_model *model, fr_error *error) {
    set_message(error, "%s. The model takes%s", error->message, fr_model_input_count(model) ? ":" : " no inputs");
    for (int i = 0; i < fr_model_input_count(model); i++) {
        const fr_port *port = fr_model_input(model, i);
        char *fact = port_text(port);
        set_message(error, "%s\n  %s: %s%s", error->message, port->name, fact, port->optional ? " (optional)" : "");
        free(fact);
    }
    return error->status = FR_INVALID_INPUT;
}

int input_named(const fr_model *model, const char *name, size_t length) {
    for (int i = 0; i < fr_model_input_count(model); i++) {
        const char *candidate = fr_model_input(model, i)->name;
        if (strlen(candidate) == length && memcmp(candidate, name, length) == 0)
            return i;
    }
    return -1;
}

/* The one input that a run needs; -1 if there are several or none. */
static int only_port(const fr_model *model) {
    int only = -1;
    for (int i = 0; i < fr_model_input_count(model); i++) {
        if (fr_model_input(model, i)->optional)
            continue;
        if (only >= 0)
            return -1;
        only = i;
    }
    return only;
}

static fr_status assign(const fr_model *model, int index, const Array *array, fr_tensor **inputs, fr_error *error) {
    const fr_port *port = fr_model_input(model, index);
    if (inputs[index])
        return fail(error, FR_INVALID_ARGUMENT, "input '%s' is given twice", port->name);
    fr_status status = array_as(array, port->type, &inputs[index], error);
    if (status == FR_OK)
        return FR_OK;
    set_message(error, "input '%s': %s", port->name, error->message);
    return status == FR_INVALID_INPUT ? inputs_refuse(model, error) : status;
}

/* np.save gives no name, and np.savez calls its first unnamed array arr_0. */
static bool is_unnamed(const Array *array) {
    return !*array->name || strcmp(array->name, "arr_0") == 0;
}

static bool is_output(const fr_model *model, const char *name) {
    for (int i = 0; i < fr_model_output_count(model); i++)
        if (strcmp(fr_model_output(model, i)->name, name) == 0)
            return true;
    return false;
}

static fr_status assign_by_name(const fr_model *model, const char *path, const Arrays *arrays, fr_tensor **inputs,
                                fr_error *error) {
    for (const Array *array = arrays->at; array < arrays->at + arrays->count; array++) {
        int index = input_named(model, array->name, strlen(array->name));
        if (index < 0 && is_unnamed(array) && (arrays->count > 1 || (index = only_port(model)) < 0)) {
            set_message(error,
                        "%s does not say which input an array is: save it under its name, or pass --input NAME=FILE",
                        path);
            return inputs_refuse(model, error);
        }
        if (index >= 0) {
            TRY(assign(model, index, array, inputs, error));
        } else if (!is_output(model, array->name)) { /* no failure: --select and --feed leave inputs unused */
            char *note = format_text("ferrule: %s: the model has no input '%s'\n", path, array->name);
            print_plain(stderr, note);
            free(note);
        }
    }
    return FR_OK;
}

static fr_status assign_to_port(const fr_model *model, int index, const char *path, const Arrays *arrays,
                                fr_tensor **inputs, fr_error *error) {
    const char *name = fr_model_input(model, index)->name;
    for (const Array *array = arrays->at; array < arrays->at + arrays->count; array++)
        if (arrays->count == 1 || strcmp(array->name, name) == 0)
            return assign(model, index, array, inputs, error);
    return fail(error, FR_INVALID_INPUT, "%s holds %d arrays, and none is named '%s'", path, arrays->count, name);
}

/* For a model that decodes the file itself. */
static fr_status read_as_string(const char *path, const fr_port *port, fr_tensor **tensor, fr_error *error) {
    Bytes file;
    TRY(read_file(path, &file, error));
    fr_status status = fr_tensor_new_strings(port->rank == 1, (int64_t[]){1}, (const char *[]){(char *)file.at},
                                             &file.size, tensor, error);
    free(file.at);
    return status;
}

static fr_status read_media(const fr_model *model, int index, const char *path, const Bytes *head,
                            const Arguments *arguments, Arrays *arrays, fr_error *error) {
    if (index < 0 && (index = only_port(model)) < 0) {
        set_message(error, "say which input %s is, with --input NAME=FILE", path);
        return inputs_refuse(model, error);
    }
    const fr_port *port = fr_model_input(model, index);
    fr_tensor *tensor;
    fr_status status = port->type == FR_STRING ? read_as_string(path, port, &tensor, error)
                       : is_audio(head)        ? audio_read(path, port, &tensor, error)
                                               : image_read(path, port, arguments, &tensor, error);
    if (status != FR_OK)
        return fail_within(error, path);
    arrays_take(arrays, (Array){.name = format_text("%s", port->name), .tensor = tensor});
    return FR_OK;
}

/* `index` is the port that the file is for, or -1 to go by the names in it. */
static fr_status read_one_file(const fr_model *model, int index, const char *path, const Arguments *arguments,
                               fr_tensor **inputs, fr_error *error) {
    Arrays arrays = {0};
    unsigned char start[16] = {0};
    const Bytes head = {start, read_start(path, start, sizeof start - 1)};
    fr_status status = is_image(&head) || is_audio(&head)
                           ? read_media(model, index, path, &head, arguments, &arrays, error)
                           : arrays_read(path, &arrays, error);
    if (status == FR_OK)
        status = index < 0 ? assign_by_name(model, path, &arrays, inputs, error)
                           : assign_to_port(model, index, path, &arrays, inputs, error);
    arrays_free(&arrays);
    return status;
}

/* Both a name and a path may hold '=', so each sign is tried. */
static fr_status read_named_input(const fr_model *model, const char *pair, const Arguments *arguments,
                                  fr_tensor **inputs, fr_error *error) {
    for (const char *sign = strchr(pair, '='); sign; sign = strchr(sign + 1, '=')) {
        int index = input_named(model, pair, (size_t)(sign - pair));
        if (index >= 0)
            return read_one_file(model, index, sign + 1, arguments, inputs, error);
    }
    fr_status status = read_one_file(model, -1, pair, arguments, inputs, error);
    if (status != FR_FILE_ERROR || !strchr(pair, '='))
        return status;
    set_message(error, "there is no input '%.*s'", (int)strcspn(pair, "="), pair);
    return inputs_refuse(model, error);
}

fr_status inputs_read(const fr_model *model, const Arguments *arguments, fr_tensor **inputs, fr_error *error) {
    for (int i = 0; i < arguments->archives.count; i++)
        TRY(read_one_file(model, -1, arguments->archives.at[i], arguments, inputs, error));
    for (int i = 0; i < arguments->named_inputs.count; i++)
        TRY(read_named_input(model, arguments->named_inputs.at[i], arguments, inputs, error));
    return FR_OK;
}

/* The VALUE of the last option KEY=NAME=VALUE, or NULL. */
static char *option_value(const Strings *options, const char *key, const char *name) {
    char *prefix = format_text("%s=%s=", key, name), *value = NULL;
    for (int i = 0; i < options->count; i++)
        if (strncmp(options->at[i], prefix, strlen(prefix)) == 0)
            value = options->at[i] + strlen(prefix);
    free(prefix);
    return value;
}

/* The rank, or -1 if neither a tensor nor the option `shape` gives one. */
static int given_shape(const fr_port *port, const fr_tensor *input, const Strings *options, int64_t *shape) {
    int rank = 0;
    for (; input && rank < fr_tensor_rank(input); rank++)
        shape[rank] = fr_tensor_shape(input)[rank];
    char *given = input ? NULL : option_value(options, "shape", port->name);
    for (; given && *given && rank < FR_MAX_RANK; given += *given == ',')
        shape[rank++] = strtoll(given, &given, 10);
    return input || given ? rank : -1;
}

static int64_t likely_extent(const fr_model *model, fr_tensor *const *inputs, const Strings *options,
                             const char *symbol) {
    const char *fixed = symbol ? option_value(options, "set", symbol) : NULL;
    for (int i = 0; symbol && !fixed && i < fr_model_input_count(model); i++) {
        const fr_port *port = fr_model_input(model, i);
        int64_t shape[FR_MAX_RANK];
        int rank = given_shape(port, inputs[i], options, shape);
        for (int axis = 0; rank == port->rank && axis < rank; axis++)
            if (port->symbols[axis] && strcmp(port->symbols[axis], symbol) == 0)
                return shape[axis];
    }
    return fixed ? strtoll(fixed, NULL, 10) : 1;
}

static int likely_shape(const fr_model *model, const fr_port *port, fr_tensor *const *inputs, const Strings *options,
                        int64_t *shape) {
    int rank = given_shape(port, NULL, options, shape);
    for (int axis = 0; rank < 0 && axis < port->rank; axis++)
        shape[axis] =
            port->shape[axis] >= 0 ? port->shape[axis] : likely_extent(model, inputs, options, port->symbols[axis]);
    return rank < 0 ? port->rank : rank;
}

fr_status input_invent(const fr_model *model, int index, const Strings *plan_options, fr_tensor **inputs,
                       fr_error *error) {
    const fr_port *port = fr_model_input(model, index);
    int64_t shape[FR_MAX_RANK];
    int rank = likely_shape(model, port, inputs, plan_options, shape);
    if (rank < 0 || !fr_type_size(port->type))
        return fail(error, FR_INVALID_INPUT, "input '%s' cannot be made up: pass it with --inputs or --input",
                    port->name);
    fr_tensor *noise;
    if (fr_tensor_new(NULL, FR_F32, rank, shape, 0, &noise, error) != FR_OK)
        return fail(error, error->status, "input '%s': %s", port->name, error->message);
    float *values = fr_tensor_data(noise);
    uint64_t state = 1;
    bool is_real = type_is_real(port->type);
    for (int64_t i = 0, count = fr_tensor_count(noise); i < count; i++) {
        state = state * 6364136223846793005u + 1; /* Knuth's linear congruence, whose high bits are good */
        values[i] = is_real ? (float)(state >> 40) * 0x1p-23f - 1 : 1;
    }
    fr_status status = fr_tensor_convert(noise, port->type, &inputs[index], error);
    fr_tensor_free(noise);
    return status;
}
