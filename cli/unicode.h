/* Between the UTF-8 of string tensors and the code points of NumPy's strings, whatever the locale. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Writes one to four bytes, and returns how many. */
size_t unicode_to_utf8(uint32_t code, char *bytes);

/* Returns the number of code points, and stores them unless `codes` is NULL. A stray byte becomes U+FFFD. */
size_t unicode_from_utf8(const char *bytes, size_t size, uint32_t *codes);
