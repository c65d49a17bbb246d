/* A bounded reader of the protocol-buffer wire format. It copies nothing and does not recurse.
 *
 * A failure sticks in `error`, which must start clear: from then on no reader over it yields a field.
 *
 *     for (ProtoReader r = proto_open(message, error); proto_next(&r);)
 *         if (r.number == 1)
 *             version = proto_integer(&r);
 */
#pragma once

#include "base/error.h"
#include "base/memory.h"

typedef struct Bytes {
    const unsigned char *at;
    size_t size;
} Bytes;

typedef enum WireType { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

typedef struct ProtoReader {
    Bytes rest;
    fr_error *error;
    /* The current field. */
    uint32_t number;
    WireType wire;
    uint64_t bits; /* of a number */
    Bytes bytes;   /* with WIRE_BYTES */
} ProtoReader;

ProtoReader proto_open(Bytes message, fr_error *error);
bool proto_next(ProtoReader *r);
bool proto_find(ProtoReader *r, uint32_t number); /* moves to the next field of that number */

/* The current field's value. Each fails, and gives zero or an empty value, if the field has another wire type. */
int64_t proto_integer(ProtoReader *r);
float proto_float(ProtoReader *r);
Bytes proto_bytes(ProtoReader *r);
const char *proto_text(ProtoReader *r, Pool *pool); /* a terminated copy; never NULL */

int proto_count(Bytes message, uint32_t number, fr_error *error); /* how often a field occurs */

/* Counts the elements of a repeated numeric field, packed or not. Unless `elements` is NULL, it also stores the low
 * `size` bytes (1, 2, 4 or 8) of each there. */
int64_t proto_repeated(Bytes message, uint32_t number, WireType wire, size_t size, void *elements, fr_error *error);

bool bytes_are(Bytes bytes, const char *text);
