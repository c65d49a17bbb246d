#include "exif.h"

#include <string.h>

enum { MARKER_EXIF = 0xE1, MARKER_PIXELS = 0xDA, TAG_ORIENTATION = 0x112, ENTRY_SIZE = 12, UPRIGHT = 1 };

/* 0 past the end. */
static size_t read_number(const Bytes *bytes, size_t at, size_t size, bool is_big_endian) {
    size_t number = 0;
    for (size_t i = 0; i < size && at < bytes->size && size <= bytes->size - at; i++)
        number = number << 8 | bytes->at[at + (is_big_endian ? i : size - 1 - i)];
    return number;
}

static int orientation_in_tiff(const Bytes *tiff) {
    bool is_big_endian = bytes_start_with(tiff, "MM");
    size_t directory = read_number(tiff, 4, 4, is_big_endian);
    for (size_t i = 0; i < read_number(tiff, directory, 2, is_big_endian); i++) {
        size_t entry = directory + 2 + i * ENTRY_SIZE, value = read_number(tiff, entry + 8, 2, is_big_endian);
        if (read_number(tiff, entry, 2, is_big_endian) == TAG_ORIENTATION && value >= 1 && value <= 8)
            return (int)value;
    }
    return UPRIGHT;
}

/* A chunk is its length, its name, its contents and a checksum. */
static int orientation_in_png(const Bytes *file) {
    for (size_t at = 8; at + 8 < file->size; at += 12 + read_number(file, at, 4, true))
        if (memcmp(file->at + at + 4, "eXIf", 4) == 0)
            return orientation_in_tiff(&(Bytes){file->at + at + 8, file->size - at - 8});
    return UPRIGHT;
}

int exif_orientation(const Bytes *file) {
    if (bytes_start_with(file, "\x89PNG"))
        return orientation_in_png(file);
    static const char signature[6] = "Exif";
    const size_t head = 4 + sizeof signature; /* after a segment's marker and length */
    for (size_t at = 2; at + head < file->size && file->at[at] == 0xFF && file->at[at + 1] != MARKER_PIXELS;
         at += 2 + read_number(file, at + 2, 2, true))
        if (file->at[at + 1] == MARKER_EXIF && memcmp(file->at + at + 4, signature, sizeof signature) == 0)
            return orientation_in_tiff(&(Bytes){file->at + at + head, file->size - at - head});
    return UPRIGHT;
}
