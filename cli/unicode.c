#include "unicode.h"

enum { REPLACEMENT = 0xFFFD, HIGHEST_CODE = 0x10FFFF };

size_t unicode_to_utf8(uint32_t code, char *bytes) {
    static const unsigned char leads[] = {0, 0x00, 0xC0, 0xE0, 0xF0};
    code = code > HIGHEST_CODE ? REPLACEMENT : code;
    size_t size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t at = size - 1; at > 0; at--, code >>= 6)
        bytes[at] = (char)(0x80 | (code & 0x3F));
    bytes[0] = (char)(leads[size] | code);
    return size;
}

static uint32_t next_code(const unsigned char **at, const unsigned char *end) {
    uint32_t code = *(*at)++;
    if (code < 0x80)
        return code;
    if (code < 0xC0 || code >= 0xF8)
        return REPLACEMENT;
    int following = 1 + (code >= 0xE0) + (code >= 0xF0);
    for (code &= 0x3FU >> following; following; following--, ++*at) {
        if (*at == end || (**at & 0xC0) != 0x80)
            return REPLACEMENT;
        code = code << 6 | (**at & 0x3F);
    }
    return code > HIGHEST_CODE ? REPLACEMENT : code;
}

size_t unicode_from_utf8(const char *bytes, size_t size, uint32_t *codes) {
    size_t count = 0;
    for (const unsigned char *at = (const unsigned char *)bytes, *end = at + size; at < end; count++) {
        uint32_t code = next_code(&at, end);
        if (codes)
            codes[count] = code;
    }
    return count;
}
