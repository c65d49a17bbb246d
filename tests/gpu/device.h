/* The GPU under test, and tensors on it that show a stray access. */
#pragma once

#include "support/test.h" /* first: it takes the name `fail` back from cmocka */

#include "gpu/driver.h"
#include "runtime/runtime.h"
#include "support/graphs.h"

/* The back end that FERRULE_TEST_DEVICE names, or OpenCL, with the kernel set that FERRULE_TEST_KERNELS names. The test
 * is skipped if the default is absent, and fails if one that was asked for is. */
GpuDevice *test_gpu(void);
Stream *test_stream(void);
int close_test_gpu(void **cmocka_state); /* a group's teardown */

#define POISON 0xff /* NaN in every float type */

/* A dense device tensor full of poison, with more of it on both sides. */
Tensor guarded_tensor(fr_type type, int rank, const int64_t *shape);
Tensor guarded_copy(const Tensor *host);
bool guards_are_intact(const Tensor *guarded);
Tensor downloaded(const Tensor *tensor);
