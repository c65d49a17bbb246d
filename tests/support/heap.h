/* Counts the heap allocations of the code under test, and makes them fail on request. */
#pragma once

#include <stdbool.h>

long heap_allocations(void); /* so far */
long heap_blocks(void);      /* allocated and not yet freed, give or take a constant */

/* Fails the allocation that is `index` from now, counted from 0, and with `persistently` all after it. -1 ends it. */
void heap_fail_at(long index, bool persistently);
bool heap_failed(void); /* since the last heap_fail_at */
