/* Runs a depthwise convolution and its neighbours together, a band of lines at a time, so that what passes between them
 * stays in a core's cache. */
#pragma once

#include "cpu/kernel.h"

/* As in Backend. */
void bands_join(const Device *device, int count, Call *calls);
fr_status bands_launch(Stream *stream, const Call *calls, fr_error *error);

/* What it needs of conv_slide.c. Lines are counted through the batch. Unless `ring` is 0, line n of the input lies
 * where line n % ring would. */
bool slide_has_all_rooms(const Call *call);
void slide_begin(const Call *call);
void slide_run_lines(const Call *call, int64_t line, int64_t end, int64_t ring, int thread);
