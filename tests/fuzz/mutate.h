/* Changes that keep a file well formed, and so reach past its parser: mostly, one number becomes an awkward one. */
#pragma once

#include "fuzz/targets.h"

/* Returns the new size, which is at most `capacity`; 0 if it found nothing to change. */
size_t mutate(Grammar grammar, unsigned char *bytes, size_t size, size_t capacity, unsigned seed);
