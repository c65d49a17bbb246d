#include "fuzz/targets.h"

#include "../../cli/arrays.h"
#include "fuzz/exercise.h"

#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static char folder[] = "/tmp/ferrule-fuzz-XXXXXX";

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static const char *scratch_path(const char *name) {
    static char path[PATH_MAX];
    static bool made;
    if (!made && (!mkdtemp(folder) || atexit(remove_folder)))
        abort();
    made = true;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void write_scratch(const char *name, const unsigned char *bytes, size_t size) {
    FILE *stream = fopen(scratch_path(name), "wb");
    if (!stream || fwrite(bytes, 1, size, stream) != size || fclose(stream))
        abort();
}

static fr_status exercise_and_free(fr_model *model, fr_error *error) {
    fr_status status = exercise_model(model, error);
    fr_model_free(model);
    return status;
}

static fr_status feed_model(const Target *target, const unsigned char *bytes, size_t size, fr_error *error) {
    (void)target;
    fr_model *model;
    TRY(fr_model_load_bytes(bytes, size, NULL, &model, error));
    return exercise_and_free(model, error);
}

static void write_files(const Target *target, const unsigned char *bytes, size_t size) {
    const unsigned char *end = bytes + size;
    mkdir(scratch_path("variables"), 0700);
    for (int i = 0; i < COUNT_OF(target->files) && target->files[i]; i++) {
        const unsigned char *separator = memmem(bytes, (size_t)(end - bytes), FILE_SEPARATOR, strlen(FILE_SEPARATOR));
        write_scratch(target->files[i], bytes, (size_t)((separator ? separator : end) - bytes));
        bytes = separator ? separator + strlen(FILE_SEPARATOR) : end;
    }
}

static fr_status feed_folder(const Target *target, const unsigned char *bytes, size_t size, fr_error *error) {
    write_files(target, bytes, size);
    fr_model *model;
    TRY(fr_model_load(scratch_path("."), NULL, &model, error));
    return exercise_and_free(model, error);
}

/* Appends the checksum, which a fuzzer would never guess. */
static void seal(const char *path) {
    fr_error error;
    Bytes body;
    FILE *stream = read_file(path, &body, &error) ? NULL : fopen(path, "ab");
    if (!stream || !fwrite(&(uint64_t){crc32_z(0, body.at, body.size)}, sizeof(uint64_t), 1, stream) || fclose(stream))
        abort();
    free(body.at);
}

/* A language model, and a saved state without its checksum. */
static fr_status feed_state(const Target *target, const unsigned char *bytes, size_t size, fr_error *error) {
    write_files(target, bytes, size);
    fr_model *model;
    TRY(fr_model_load(scratch_path(target->files[0]), NULL, &model, error));
    const char *state = scratch_path(target->files[1]);
    seal(state);
    fr_status status = exercise_saved_state(model, state, error);
    fr_model_free(model);
    return status;
}

/* The command's inputs: npy, npz and TensorProto. */
static fr_status feed_arrays(const Target *target, const unsigned char *bytes, size_t size, fr_error *error) {
    Arrays arrays = {0};
    write_scratch(target->files[0], bytes, size);
    fr_status status = arrays_read(scratch_path(target->files[0]), &arrays, error);
    for (int i = 0; status == FR_OK && i < arrays.count; i++)
        status = arrays.at[i].tensor ? exercise_tensor(arrays.at[i].tensor, error) : FR_OK;
    arrays_free(&arrays);
    return status;
}

static const Target targets[] = {
    {"onnx", GRAMMAR_PROTOBUF, feed_model, {0}},
    {"graphdef", GRAMMAR_PROTOBUF, feed_model, {0}},
    {"saved_model",
     GRAMMAR_WORDS,
     feed_folder,
     {"saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"}},
    {"tflite", GRAMMAR_WORDS, feed_model, {0}},
    {"nnef", GRAMMAR_TEXT, feed_model, {0}},
    {"dat", GRAMMAR_WORDS, feed_folder, {"graph.nnef", "w.dat"}},
    {"tar", GRAMMAR_TEXT, feed_model, {0}},
    {"gguf", GRAMMAR_WORDS, feed_model, {0}},
    {"safetensors", GRAMMAR_TEXT, feed_folder, {"config.json", "model.safetensors"}},
    {"state", GRAMMAR_WORDS, feed_state, {"decoder.onnx", "state"}},
    {"npy", GRAMMAR_TEXT, feed_arrays, {"arrays"}},
};

const Target *target_named(const char *name) {
    for (int i = 0; name && i < COUNT_OF(targets); i++)
        if (strcmp(name, targets[i].name) == 0)
            return &targets[i];
    fputs("name one of these targets:", stderr);
    for (int i = 0; i < COUNT_OF(targets); i++)
        fprintf(stderr, " %s", targets[i].name);
    fputs("\n", stderr);
    exit(2);
}
