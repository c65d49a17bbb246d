/* A language model as named weights and settings. A container's reader fills one in, and its family makes a decoder of
 * it (ops/decoder.h). */
#pragma once

#include "formats/format.h"
#include "tensor/blocks.h"

typedef enum Container { IN_GGUF, IN_TRANSFORMERS, CONTAINER_COUNT } Container;

enum { MOST_WEIGHTS = 1 << 18, MOST_SETTINGS = 1 << 16, MOST_LAYERS = 1 << 10, MOST_WEIGHT_AXES = 5 };

typedef struct Weight {
    const char *name;
    BlockFormatId format; /* if it holds numbers by itself; */
    fr_type type;         /* otherwise, the type of its elements */
    int rank;
    int64_t shape[MOST_WEIGHT_AXES]; /* in values, outermost first */
    Blob bytes;
    bool is_used;
} Weight;

/* Numbers and texts, as a scalar or a vector. JSON's null is an empty vector. */
typedef struct Setting {
    const char *name;
    Tensor value;
    bool is_listed; /* among the model's properties */
} Setting;

typedef struct Checkpoint {
    Source source;
    Container container;
    Map weights_by_name, settings_by_name;
    VECTOR(Weight *) weights;
    VECTOR(Setting *) settings;
    VECTOR(Buffer *) buffers;
    Graph *graph;
    Source *decoder; /* of that graph */
    Pool pool;
} Checkpoint;

fr_status checkpoint_check_request(const LoadRequest *request, fr_error *error);
fr_status checkpoint_new(Container container, const char *path, Checkpoint **checkpoint, fr_error *error);

/* Both copy the name, which need not be terminated. A weight's `bytes` run from its first to the file's end, and are
 * cut to its size; the file's `unclaimed` bytes shrink by that, so that weights cannot overlap to seem larger. A
 * setting's value lies in the checkpoint's pool. */
fr_status checkpoint_add_weight(Checkpoint *c, Weight weight, size_t name_length, size_t *unclaimed, fr_error *error);
fr_status checkpoint_add_setting(Checkpoint *c, Setting setting, size_t name_length, fr_error *error);
fr_status checkpoint_add_text(Checkpoint *c, const char *name, const char *text, size_t length, bool is_listed,
                              fr_error *error);

const Tensor *checkpoint_setting(const Checkpoint *c, const char *name); /* NULL if there is none */
const char *setting_text(const Tensor *setting, int64_t index);          /* NULL if it has none there; takes NULL */

/* Given the status of the reading, it gives the checkpoint as a source, or else frees it. */
fr_status checkpoint_finish(Checkpoint *c, fr_status status, Source **source, fr_error *error);
