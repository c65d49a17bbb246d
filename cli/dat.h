/* NNEF's tensor files, in which tract keeps inputs and outputs. */
#pragma once

#include "support.h"

#define DAT_MAGIC "\x4E\xEF\x01"

fr_status dat_decode(const Bytes *file, fr_tensor **tensor, fr_error *error);
