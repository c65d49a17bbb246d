/* Lays a phase's storages out in one block for each place, reusing what is no longer live. */
#pragma once

#include "runtime/prepare/program.h"

typedef struct ArenaLayout {
    int first_storage;
    int64_t *offsets;         /* by storage, from `first_storage` */
    int64_t *scratch_offsets; /* by instruction, from the phase's first */
    int64_t bytes[PLACE_COUNT];
} ArenaLayout;

/* What an instruction asks for once it is bound. */
typedef struct ArenaNeeds {
    size_t scratch_bytes;
    bool runs_with_next;
} ArenaNeeds;

/* `needs` is by instruction too, or NULL. The layout's arrays come from the pool. */
fr_status arena_lay_out(const Program *program, const Phase *phase, const Devices *devices, const int64_t *symbols,
                        const ArenaNeeds *needs, Pool *pool, ArenaLayout *layout, fr_error *error);
