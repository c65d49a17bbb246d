/* The options that say what to generate: those of fr_generator_generate, and of fr_engine_submit. */
#pragma once

#include "generate/sequence.h"

/* The goal's arrays come from `pool`. */
fr_status read_goal(const char *const *options, bool is_request, int32_t vocabulary, Pool *pool, Goal *goal,
                    fr_error *error);
