/* Saving a model as NNEF. files/archive.h says what the path's ending chooses. */
#pragma once

#include "formats/format.h"

/* The graph has been through the portable passes at most. */
fr_status nnef_save(const Graph *graph, const char *path, fr_error *error);

/* For a source that has no graph until it runs. `request` is what loaded it. */
fr_status nnef_save_deferred(const Source *source, const LoadRequest *request, const SymbolValue *fixed,
                             int fixed_count, const char *path, fr_error *error);
