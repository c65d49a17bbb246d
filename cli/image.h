/* A PNG or JPEG file as the input of a vision model. */
#pragma once

#include "arguments.h"

bool is_image(const Bytes *head);

/* Resizes, crops and normalises as the flags say, and lays the pixels out as the port takes them. */
fr_status image_read(const char *path, const fr_port *port, const Arguments *arguments, fr_tensor **tensor,
                     fr_error *error);
