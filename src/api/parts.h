/* The formats and back ends that this build holds. */
#pragma once

#include "formats/format.h"
#include "runtime/backend.h"

typedef struct BackendEntry {
    const char *name;        /* NULL ends the list */
    const Backend *backend;  /* NULL if the build left it out */
    const char *needs;       /* what a build needs to hold it */
    const char *device_file; /* in /dev, if any: it shows that the machine has such a GPU */
} BackendEntry;

extern const BackendEntry all_backends[]; /* in the order that "auto" prefers */
bool backend_is_built(const char *name);

extern const Format *const all_formats[]; /* in the order that they are tried; ends with NULL */
