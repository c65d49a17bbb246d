/* A model file format. Each has a folder here, and src/api lists those that were built. */
#pragma once

#include "formats/model_files.h"
#include "graph/source.h"

typedef struct LoadRequest {
    const char *path;          /* of the file or folder; NULL for a model in memory */
    Buffer *bytes;             /* the file's contents, for the source to retain; NULL for a folder */
    ModelFiles *files;         /* for what lies in the folder or beside the file; only with a path */
    const char *const *select; /* tensors to give as the outputs instead of the file's; the rest is pruned unchecked */
    int select_count;
    const char *const *feed; /* inner tensors to take as inputs */
    int feed_count;
    const char *signature;               /* where a file has several; NULL for its default */
    const struct Format *const *formats; /* of this build, ending with NULL, for a file that holds another; or NULL */
    bool is_searching;                   /* the file was not named, but found in a folder */
} LoadRequest;

/* A copy whose texts belong to `pool`, and which has no path. It takes no reference. False if out of memory. */
bool load_request_copy(const LoadRequest *request, Pool *pool, LoadRequest *copy);

typedef struct Format {
    const char *name;
    bool (*recognises)(const LoadRequest *request); /* by content, cheaply; a truncated file still counts */
    /* Reads and checks the structure, and lists every unsupported operator in one message. */
    fr_status (*open)(const LoadRequest *request, Source **source, fr_error *error);
    bool gives_way; /* a folder of its own that also holds one exported model stands for that */
} Format;
