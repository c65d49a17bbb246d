/* From what the caller names to the model in it: through archives, and into a folder that holds one model. */
#pragma once

#include "formats/format.h"

/* Moves the request's `path` and `bytes`, whose reference it owns, on until a format recognises them. If none will,
 * they are left at the file that is no model. */
fr_status locate_model(LoadRequest *request, fr_error *error);
