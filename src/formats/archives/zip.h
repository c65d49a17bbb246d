/* Zip archives, read through minizip. */
#pragma once

#include "formats/bundle.h"

bool zip_recognises(Blob file);

/* As tar_read, but every file is copied, since a zip does not align them. */
fr_status zip_read(Blob file, int64_t *budget, Bundle *bundle, fr_error *error);
