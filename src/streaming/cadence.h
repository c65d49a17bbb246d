/* How a pulsed model is to be driven, read from its properties. They may come from a file, so they are checked. */
#pragma once

#include "graph/source.h"

typedef struct Lane {
    int axis; /* of time; -1 if it has none */
    int64_t pulse, delay;
    Dim length;      /* of the whole stream, in the one symbol of `Cadence.symbols` */
    bool is_endless; /* its length is not known */
} Lane;

typedef struct Cadence {
    Lane *inputs, *outputs; /* by port */
    int leader;             /* the first input with a time axis */
    int64_t warm_up, limit;
    const Tensor *row_axes; /* see PULSE_ROW_AXES; NULL unless rows can restart. It belongs to the graph */
    Symbols *symbols;
} Cadence;

/* Call cadence_free afterwards, whether or not this succeeds. */
fr_status cadence_read(const Source *source, const Graph *graph, Cadence *cadence, fr_error *error);
void cadence_free(Cadence *cadence);
