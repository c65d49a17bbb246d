/* A plan's weights: one copy of each form that a constant is packed or uploaded in, shared by every kernel that reads
 * it so, in every variant, branch and unrolled trip.
 *
 * A form is found by a Digest of all that decides its bytes: the constants that go into it, and how they are laid out.
 * Only weights_packed may be called by several threads. */
#pragma once

#include "base/digest.h"
#include "base/map.h"
#include "base/progress.h"
#include "graph/graph.h"

typedef struct WeightStore {
    Map forms; /* a Digest to its Form */
    /* These two describe the constants of the program that is being compiled. */
    Map digests; /* a span of memory to the Digest of its bytes */
    Map loans;   /* a Buffer to its Loan */
    Pool scratch;
    Progress *progress;     /* or NULL */
    int64_t bytes;          /* of the operands that are constants, */
    _Atomic int64_t packed; /* and of those that have been absorbed */
} WeightStore;

/* Starts a key with the name of a layout, which must be unique among the back ends. */
Digest weights_key(const char *layout);
void weights_key_add(WeightStore *store, Digest *key, const Tensor *constant); /* its type, shape, strides and bytes */
Digest weights_identity(WeightStore *store, const Tensor *constant);           /* of the bytes that it spans, alone */

Buffer *weights_find(const WeightStore *store, const Digest *key);        /* a new reference, or NULL */
bool weights_keep(WeightStore *store, const Digest *key, Buffer *buffer); /* retains it; false if out of memory */

/* A kernel has absorbed this input and will not read it again. Once every reader has said so, its memory is given back,
 * which keeps the peak near one copy of the model. */
void weights_packed(WeightStore *store, const Tensor *constant);

/* For the runtime, around compiling a program. */

bool weights_begin(WeightStore *store, const Graph *graph); /* false if out of memory */
void weights_end(WeightStore *store);                       /* frees the constants that nothing has retained */

void weights_sweep(WeightStore *store); /* drops the forms that no kernel or program holds */
void weights_free(WeightStore *store);
