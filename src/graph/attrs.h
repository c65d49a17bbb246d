/* What the builder and the rewriter do to attributes, by their fields. Private to src/graph. */
#pragma once

#include "graph/region.h"

#define FOR_EACH_FIELD(field, op) for (const Field *field = (op)->fields; (field) && (field)->name; (field)++)
#define FIELD_AT(attrs, field, type) (*(type *)((char *)(attrs) + (field)->offset))

/* Counts, enumerations and Dims are sound, so that the functions here and a shape rule may read them. */
fr_status attrs_check(const Op *op, const void *attrs, fr_error *error);
fr_status region_check(const Region *region, fr_error *error);
fr_status shape_check(const Shape *shape, fr_error *error);

uint64_t attrs_hash(const Op *op, const void *attrs, uint64_t seed);
bool region_equal(const Region *a, const Region *b); /* takes NULL */

/* Each returns NULL if out of memory. Regions are copied and graphs are not retained. NULL attributes give zeros. */
void *attrs_copy(Pool *pool, const Op *op, const void *attrs);
Region *region_copy(Pool *pool, const Region *region);

/* For a node that is in no graph yet, and has its own copies of the attributes and the epilogue. */
void node_edit_dims(const Node *node, void (*edit)(void *context, Dim *dim), void *context);
