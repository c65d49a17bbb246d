/* What the runtime needs of the reference back end beyond its table. */
#pragma once

#include "runtime/backend.h"

/* Holds the strings and sequences that a run makes, until the run ends. */
Pool *reference_objects(Stream *stream);
