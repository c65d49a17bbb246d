/* A model's inputs, from the files on the command line or made up. */
#pragma once

#include "arguments.h"

/* -1 if there is none. */
int input_named(const fr_model *model, const char *name, size_t length);

/* Fills `inputs`, by port, in the ports' types. Those that were not given stay NULL. */
fr_status inputs_read(const fr_model *model, const Arguments *arguments, fr_tensor **inputs, fr_error *error);

/* Seeded noise, or ones for an integer input, in the shape that the other inputs, `shape` and `set` imply. */
fr_status input_invent(const fr_model *model, int index, const Strings *plan_options, fr_tensor **inputs,
                       fr_error *error);

/* Adds what the model takes to the message, and fails with FR_INVALID_INPUT. */
fr_status inputs_refuse(const fr_model *model, fr_error *error);

char *port_text(const fr_port *port); /* "f32[batch,3]" */
