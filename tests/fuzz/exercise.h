/* Does with an unknown model or tensor what a program would. Any error is a fair answer. */
#pragma once

#include "ferrule.h"

#include <stdbool.h>

/* Prepares it on `cpu` and `reference` and runs it twice on made-up inputs. */
bool is_decoder(const fr_model *model);
fr_status exercise_generator(const fr_plan *plan, int32_t *token, fr_error *error); /* gives the last that it draws */
fr_status exercise_model(const fr_model *model, fr_error *error);

/* Makes a generator of a language model, restores the state at `path`, and generates a few tokens. */
fr_status exercise_saved_state(const fr_model *model, const char *path, fr_error *error);

/* Reads its elements, so that a sanitizer sees one that lies outside its memory. */
fr_status exercise_tensor(const fr_tensor *tensor, fr_error *error);

/* Inputs of small values for each of the model's ports, with `extent` wherever a port leaves one open. */
fr_status inputs_make_up(const fr_model *model, int64_t extent, fr_tensor **inputs, fr_error *error);

enum { MOST_PORTS = 32 };

void ports_free(fr_tensor **tensors); /* MOST_PORTS of them, which it sets to NULL */
