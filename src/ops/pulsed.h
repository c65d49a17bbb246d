/* How a pulsed model tells a stream to drive it. docs/streaming.md has the same for users. */
#pragma once

/* Properties. The first four are those of tract's pulsed models. */
#define PULSE_SYMBOL "pulse.streaming_symbol"
#define PULSE_INPUT_AXES "pulse.input_axes"         /* -1 for a port with no time axis */
#define PULSE_OUTPUT_AXES "pulse.output_axes"       /* likewise */
#define PULSE_DELAY "pulse.delay"                   /* in frames; for an output with no time axis, in runs */
#define PULSE_INPUT_LENGTHS "pulse.input_lengths"   /* of the whole stream, as expressions of PULSE_TIME */
#define PULSE_OUTPUT_LENGTHS "pulse.output_lengths" /* likewise */
#define PULSE_WARM_UP "pulse.warm_up"               /* runs before the first, whose inputs do not matter */
#define PULSE_LIMIT "pulse.limit"                   /* on the first timed input's frames; 0 for none */
#define PULSE_ROW_AXES "pulse.row_axes" /* if rows can restart: the batch's axis in that input, then in each slot */
#define PULSE_TIME "S"
#define PULSE_UNKNOWN_LENGTH "?" /* of an output, where the file does not tell: its stream cannot be flushed */

/* Slots that the caller of a pulsed model may set. A model has those that it needs. */
#define PULSE_END_SLOT "pulse.end"     /* u8 [PULSE_TIME + 1, 0] once the stream's end is known */
#define PULSE_BEGIN_SLOT "pulse.begin" /* i64 [rows]: the run in which each row's stream began */
