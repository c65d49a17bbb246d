/* Bounded readers of FlatBuffers and of FlexBuffers, their schemaless kin. They copy nothing.
 *
 * A failure sticks in the file's error, which must start clear. What is absent or damaged reads as zero or empty. */
#pragma once

#include "formats/wire/protobuf.h"

typedef struct FlatFile {
    Bytes bytes;
    fr_error *error;
    int64_t budget; /* of vector elements: tables may share a vector, which must not multiply the work */
} FlatFile;

typedef struct FlatTable {
    FlatFile *file;
    size_t at; /* 0 if absent */
} FlatTable;

typedef struct FlatVector {
    FlatFile *file;
    size_t at, element_size;
    int count;
} FlatVector;

FlatFile flat_open(Bytes bytes, fr_error *error);
FlatTable flat_root(FlatFile *file);

/* Fields are numbered from 0, and a union takes two: its type, then its table. Integers are signed. */
int64_t flat_integer(FlatTable table, int field, size_t size, int64_t fallback);
float flat_float(FlatTable table, int field);
FlatTable flat_table(FlatTable table, int field);
FlatVector flat_vector(FlatTable table, int field, size_t element_size); /* 4 for tables */
Bytes flat_bytes(FlatTable table, int field);                            /* free of the budget */
const char *flat_text(FlatTable table, int field, Pool *pool);           /* a terminated copy; never NULL */
Bytes flat_range(FlatFile *file, uint64_t offset, uint64_t size);

/* An index out of range is damage. */
int64_t flat_integer_at(FlatVector vector, int64_t index);
float flat_float_at(FlatVector vector, int64_t index);
FlatTable flat_table_at(FlatVector vector, int64_t index);

typedef struct FlexValue {
    FlatFile *file;
    size_t at, width; /* of the number, or of the offset to the contents */
    unsigned type;    /* with the contents' width in the low two bits */
} FlexValue;

FlexValue flex_root(FlatFile *file);
int flex_count(FlexValue map_or_vector); /* 0 for anything else */
FlexValue flex_item(FlexValue map_or_vector, int index);
Bytes flex_key(FlexValue map, int index);
double flex_number(FlexValue value); /* of an integer, a float or a bool; 0 for anything else */
Bytes flex_bytes(FlexValue value);   /* of a string or a blob */
