#include "formats/wire/protobuf.h"

#include <limits.h>
#include <string.h>

static bool damaged(ProtoReader *r, const char *how) {
    if (r->error->status == FR_OK)
        error_format(r->error, FR_INVALID_MODEL, "the file is truncated or damaged: %s", how);
    return false;
}

static bool take(ProtoReader *r, uint64_t size, Bytes *taken) {
    if (size > r->rest.size)
        return damaged(r, "a field runs past the end of its message");
    *taken = (Bytes){r->rest.at, (size_t)size};
    r->rest = (Bytes){r->rest.at + size, r->rest.size - (size_t)size};
    return true;
}

static bool read_varint(ProtoReader *r, uint64_t *bits) {
    *bits = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        Bytes byte;
        if (!take(r, 1, &byte))
            return false;
        *bits |= (uint64_t)(*byte.at & 0x7f) << shift;
        if (*byte.at < 0x80)
            return true;
    }
    return damaged(r, "a number is longer than ten bytes");
}

static bool read_number(ProtoReader *r, WireType wire) {
    if (wire == WIRE_VARINT)
        return read_varint(r, &r->bits);
    Bytes bytes;
    if (!take(r, wire == WIRE_FIXED32 ? 4 : 8, &bytes))
        return false;
    r->bits = 0;
    for (size_t i = 0; i < bytes.size; i++)
        r->bits |= (uint64_t)bytes.at[i] << (8 * i);
    return true;
}

ProtoReader proto_open(Bytes message, fr_error *error) {
    return (ProtoReader){.rest = message, .error = error};
}

bool proto_next(ProtoReader *r) {
    uint64_t key;
    if (r->error->status != FR_OK || r->rest.size == 0 || !read_varint(r, &key))
        return false;
    if (key < 8 || key > UINT32_MAX)
        return damaged(r, "a field has an impossible number");
    r->number = (uint32_t)(key >> 3);
    r->wire = (WireType)(key & 7);
    if (r->wire == WIRE_BYTES)
        return read_varint(r, &r->bits) && take(r, r->bits, &r->bytes);
    if (r->wire == WIRE_VARINT || r->wire == WIRE_FIXED32 || r->wire == WIRE_FIXED64)
        return read_number(r, r->wire);
    return damaged(r, "a field has an unknown wire type");
}

bool proto_find(ProtoReader *r, uint32_t number) {
    while (proto_next(r))
        if (r->number == number)
            return true;
    return false;
}

static bool has_wire(ProtoReader *r, WireType wire) {
    return r->wire == wire || damaged(r, "a field has the wrong wire type");
}

int64_t proto_integer(ProtoReader *r) {
    return has_wire(r, WIRE_VARINT) ? (int64_t)r->bits : 0;
}

float proto_float(ProtoReader *r) {
    uint32_t bits = has_wire(r, WIRE_FIXED32) ? (uint32_t)r->bits : 0;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

Bytes proto_bytes(ProtoReader *r) {
    return has_wire(r, WIRE_BYTES) ? r->bytes : (Bytes){(const unsigned char *)"", 0};
}

const char *proto_text(ProtoReader *r, Pool *pool) {
    Bytes bytes = proto_bytes(r);
    const char *text = pool_text(pool, (const char *)bytes.at, bytes.size);
    if (!text)
        (void)fail_memory(r->error);
    return text ? text : "";
}

int proto_count(Bytes message, uint32_t number, fr_error *error) {
    int count = 0;
    for (ProtoReader r = proto_open(message, error); proto_find(&r, number);)
        if (++count == INT_MAX)
            damaged(&r, "a field repeats too often");
    return error->status == FR_OK ? count : 0;
}

static void store(void *elements, int64_t index, size_t size, uint64_t bits) {
    if (!elements)
        return;
    if (size == 1)
        ((uint8_t *)elements)[index] = (uint8_t)bits;
    else if (size == 2)
        ((uint16_t *)elements)[index] = (uint16_t)bits;
    else if (size == 4)
        memcpy((char *)elements + index * 4, &(uint32_t){(uint32_t)bits}, 4);
    else
        memcpy((char *)elements + index * 8, &bits, 8);
}

int64_t proto_repeated(Bytes message, uint32_t number, WireType wire, size_t size, void *elements, fr_error *error) {
    int64_t count = 0;
    for (ProtoReader r = proto_open(message, error); proto_find(&r, number);) {
        if (r.wire == wire) {
            store(elements, count++, size, r.bits);
            continue;
        }
        for (ProtoReader packed = proto_open(proto_bytes(&r), error); packed.rest.size && read_number(&packed, wire);)
            store(elements, count++, size, packed.bits);
    }
    return error->status == FR_OK ? count : 0;
}

bool bytes_are(Bytes bytes, const char *text) {
    return bytes.size == strlen(text) && (bytes.size == 0 || memcmp(bytes.at, text, bytes.size) == 0);
}
