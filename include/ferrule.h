/* Ferrule: a neural-network inference engine. This header is the whole C API. */
#ifndef FERRULE_H
#define FERRULE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FR_API __attribute__((visibility("default")))

/* The most axes that a tensor can have. */
#define FR_MAX_RANK 8

/* What a call that can fail returns. Later releases may add values. */
typedef enum fr_status {
    FR_OK = 0,
    FR_INVALID_ARGUMENT = 1,   /* the call itself is wrong: a null handle, an unknown option */
    FR_FILE_ERROR = 2,         /* a file could not be read or written */
    FR_INVALID_MODEL = 3,      /* the model is damaged, foreign or inconsistent */
    FR_UNSUPPORTED = 4,        /* the model is valid, but needs something that Ferrule or the device lacks */
    FR_INVALID_INPUT = 5,      /* an input is missing, or has the wrong type, shape or values */
    FR_LIMIT_EXCEEDED = 6,     /* past one of the stated limits */
    FR_OUT_OF_MEMORY = 7,      /* on the host or the device, or past the memory cap */
    FR_DEVICE_UNAVAILABLE = 8, /* no such device, or its driver is missing */
    FR_DEVICE_FAILURE = 9,     /* a compile, copy or launch failed; the device is still usable */
    FR_DEVICE_LOST = 10,       /* the device is unusable for the rest of the process */
    FR_CANCELLED = 11
} fr_status;

/* Filled by a call that fails. It belongs to the caller, who may pass NULL instead. */
typedef struct fr_error {
    fr_status status;
    char message[2044];
} fr_error;

/* Element types. Types narrower than a byte take one byte for each element, in its low bits. */
typedef enum fr_type {
    FR_NO_TYPE = 0,
    FR_BOOL = 1,
    FR_I8 = 2,
    FR_I16 = 3,
    FR_I32 = 4,
    FR_I64 = 5,
    FR_U8 = 6,
    FR_U16 = 7,
    FR_U32 = 8,
    FR_U64 = 9,
    FR_F16 = 10,
    FR_BF16 = 11,
    FR_F32 = 12,
    FR_F64 = 13,
    FR_I4 = 14,
    FR_U4 = 15,
    FR_I2 = 16,
    FR_U2 = 17,
    FR_F8E4M3FN = 18,
    FR_F8E4M3FNUZ = 19,
    FR_F8E5M2 = 20,
    FR_F8E5M2FNUZ = 21,
    FR_F8E8M0 = 22,
    FR_F4E2M1 = 23,
    FR_Q4_0 = 24,     /* one element is a block of 18 bytes: an f16 scale and 32 four-bit values */
    FR_STRING = 25,   /* host only, as are the kinds below */
    FR_SEQUENCE = 26, /* a list of tensors */
    FR_OPTIONAL = 27, /* one item or none */
    FR_MAP = 28       /* two items of one length: the keys and the values */
} fr_type;

#ifdef __cplusplus
}
#endif

#endif
