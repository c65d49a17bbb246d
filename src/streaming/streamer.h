/* Drives a pulsed plan: gathers frames into pulses, runs them, and gives back results with the delay removed. */
#pragma once

#include "runtime/runtime.h"

typedef struct Streamer Streamer;

/* It resets and uses `state`, which is one of the plan's, and must outlive it. */
fr_status streamer_open(Plan *plan, State *state, Streamer **streamer, fr_error *error);
fr_status streamer_copy(Streamer *to, const Streamer *from, fr_error *error); /* into a new one of the same plan */
void streamer_close(Streamer *streamer);                                      /* takes NULL */

/* Each is as the fr_stream function of its name. An input may be NULL, and `frames` may have FR_NO_TYPE. */
fr_status streamer_push(Streamer *streamer, const Tensor *const *inputs, fr_error *error);
fr_status streamer_flush(Streamer *streamer, fr_error *error);
fr_status streamer_pull(Streamer *streamer, int output, Tensor *frames, int64_t *count, fr_error *error);
fr_status streamer_restart(Streamer *streamer, int64_t row, fr_error *error);
void streamer_reset(Streamer *streamer);
int64_t streamer_delay(const Streamer *streamer, int output);
int streamer_axis(const Streamer *streamer, int output);
