/* What the tests of the public API share. They call nothing of the library but ferrule.h. */
#pragma once

#include "support/test.h"

#include <string.h>

#define SHAPE(...) COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Calls `check` with each device that this machine has. */
static inline void on_every_device(void (*check)(fr_device *device)) {
    for (const char *const *name = OPTIONS("cpu", "opencl", "cuda", "metal"); *name; name++) {
        fr_device *device;
        fr_error error;
        fr_status status = fr_device_open(*name, &device, &error);
        if (status == FR_DEVICE_UNAVAILABLE)
            continue;
        ASSERT_OK(status);
        check(device);
        fr_device_free(device);
    }
}

/* An f32 tensor on `device` that holds 0, 1, 2... */
static inline fr_tensor *counting(fr_device *device, int rank, const int64_t *shape) {
    fr_error error;
    fr_tensor *host, *tensor;
    ASSERT_OK(fr_tensor_new(NULL, FR_F32, rank, shape, 0, &host, &error));
    for (int64_t i = 0; i < fr_tensor_count(host); i++)
        ((float *)fr_tensor_data(host))[i] = (float)i;
    ASSERT_OK(fr_tensor_clone(host, device, &tensor, &error));
    fr_tensor_free(host);
    return tensor;
}

/* `expected` is what the tensor prints after its device. Frees the tensor. */
static inline void expect_and_free(fr_tensor *tensor, const char *expected) {
    fr_error error;
    char *text;
    ASSERT_OK(fr_tensor_print(tensor, &text, &error));
    const char *device = fr_device_name(fr_tensor_device(tensor));
    assert_memory_equal(text, device, strlen(device));
    assert_string_equal(text + strlen(device) + 1, expected);
    fr_text_free(text);
    fr_tensor_free(tensor);
}
