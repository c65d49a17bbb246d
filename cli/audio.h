/* A sound file as a model's input. */
#pragma once

#include "support.h"

bool is_audio(const Bytes *head);

/* The samples at the file's own rate, from -1 to 1, or whole for an i16 input, in the shape that the port asks for. */
fr_status audio_read(const char *path, const fr_port *port, fr_tensor **tensor, fr_error *error);
