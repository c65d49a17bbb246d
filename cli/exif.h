/* Cameras store pixels as the sensor saw them, and note in the file which way is up. */
#pragma once

#include "support.h"

/* A JPEG file's Exif orientation, from 1 (upright, and the answer if there is none) to 8. */
int exif_orientation(const Bytes *file);
