/* Models whose operations depend on the values or ranks of their inputs (graph/source.h). They have no graph until
 * they run, so an NNEF archive holds them in their first format, with the options that they were loaded with. */
#pragma once

#include "formats/format.h"
#include "formats/nnef/read/model.h"

#define DEFERRED_OPERATION EXTENSION_PREFIX "deferred"

typedef struct Deferred {
    LoadRequest request; /* without a path */
    const SymbolValue *fixed;
    int fixed_count;
} Deferred;

bool deferred_describes(const Model *model);
void deferred_open(Model *model, const LoadRequest *outer, Source **source); /* fails through the model's builder */

const Deferred *deferred_of(const Source *source); /* NULL unless it came from deferred_open */

/* Opens the bytes of the request in any format but NNEF. */
fr_status deferred_open_bytes(const LoadRequest *request, Source **source, fr_error *error);
