/* Tar archives, plain or compressed with gzip. */
#pragma once

#include "formats/bundle.h"

enum { TAR_BLOCK = 512 };

typedef struct TarHeader {
    char name[100], mode[8], owner[8], group[8], size[12], time[12], checksum[8], kind, link[100];
    char magic[8], owner_name[32], group_name[32], device[16], prefix[155], padding[12];
} TarHeader;

_Static_assert(sizeof(TarHeader) == TAR_BLOCK, "a header is one block");

int64_t tar_checksum(const TarHeader *header);
bool tar_recognises(Blob file);                                    /* a plain one */
fr_status tar_is_inside(Blob file, bool *is_tar, fr_error *error); /* plain or compressed */

/* Adds the regular files to `bundle`: views of a plain archive, or else inflated into memory. What is inflated comes
 * off `*budget`, and an entry that would pass it is refused before it is read. */
fr_status tar_read(Blob file, int64_t *budget, Bundle *bundle, fr_error *error);
