/* The strided copy between device tensors, and the device's buffers. */
#include "gpu/cases.h"

#include <string.h>

/* Turns the dense `tensor`, which is at least as large once permuted, into a random view of `shape`. */
static void take_view(Random *random, Tensor *tensor, const int *order, const int64_t *shape, bool may_broadcast) {
    static const int steps[] = {1, 1, 1, 1, 2, -1};
    fr_error error;
    ASSERT_OK(tensor_permute(tensor, order, &error));
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t step = steps[random_between(random, 0, COUNT_OF(steps) - 1)],
                margin = tensor->shape[axis] - shape[axis];
        step = step == 2 && margin < shape[axis] ? 1 : step;
        int64_t start = step == 2 || random_between(random, 0, 1) ? 0 : margin;
        start += step < 0 && shape[axis] ? shape[axis] - 1 : 0;
        ASSERT_OK(tensor_slice(tensor, axis, shape[axis] ? start : 0, shape[axis], step, &error));
        if (may_broadcast && random_between(random, 0, 9) == 0)
            tensor->strides[axis] = 0;
    }
}

/* One side of a copy: a view of the same elements of a buffer on the host and of its twin on the device. */
typedef struct Side {
    Tensor host, device, host_view, device_view;
} Side;

static Side random_side(Random *random, fr_type type, int rank, const int64_t *shape, bool is_source) {
    fr_error error;
    int order[FR_MAX_RANK];
    int64_t stored[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int other = random_between(random, 0, 2) ? axis : (int)random_between(random, 0, axis);
        order[axis] = axis == other ? axis : order[other];
        order[other] = axis;
    }
    for (int axis = 0; axis < rank; axis++) {
        const int64_t margins[] = {0, 0, 1, 4, shape[axis]};
        stored[order[axis]] = shape[axis] + margins[random_between(random, 0, rank > 4 ? 2 : 4)];
    }
    Side side;
    ASSERT_OK(tensor_allocate(type, rank, stored, &side.host, &error));
    for (size_t i = 0; i < tensor_bytes(&side.host); i++)
        ((unsigned char *)side.host.data)[i] = (unsigned char)random_bits(random);
    side.device = guarded_copy(&side.host);
    side.host_view = side.host;
    take_view(random, &side.host_view, order, shape, is_source);
    side.device_view = side.host_view;
    tensor_place(&side.device_view, side.device.buffer, side.device.offset + side.host_view.offset);
    return side;
}

static void check_copy(Random *random, fr_type type, int rank, const int64_t *shape) {
    fr_error error;
    Side to = random_side(random, type, rank, shape, false), from = random_side(random, type, rank, shape, true);
    tensor_copy(&to.host_view, &from.host_view);
    ASSERT_OK(device_copy(test_stream(), &to.device_view, &from.device_view, &error));
    Tensor found = downloaded(&to.device);
    if (!tensor_equal(&found, &to.host) || !guards_are_intact(&to.device))
        FAIL("wrong copy of %s from strides %s to %s", tensor_label(&to.host_view).chars,
             extents_label(rank, from.host_view.strides).chars, extents_label(rank, to.host_view.strides).chars);
    release_tensors((Tensor[]){found, to.host, to.device, from.host, from.device}, 5);
}

TEST(copies_take_any_strides_on_both_sides) {
    static const fr_type types[] = {FR_U8, FR_F16, FR_F32, FR_I64, FR_Q4_0};
    static const int64_t longest[FR_MAX_RANK + 1] = {1, 5000, 150, 40, 12, 6, 4, 3, 3};
    int count = test_cases(18, test_gpu()->base.is_real_gpu ? 450 : test_share(450));
    Random random = random_seeded(1);
    for (int i = 0; i < count; i++) {
        int rank = i % (FR_MAX_RANK + 1);
        int64_t shape[FR_MAX_RANK];
        for (int axis = 0; axis < rank; axis++)
            shape[axis] = draw_extent(&random, i % 7 == 6 ? 0 : rank == FR_MAX_RANK ? 2 : 1, longest[rank]);
        check_copy(&random, types[i % COUNT_OF(types)], rank, shape);
    }
}

TEST(copies_of_one_form_share_a_module) {
    fr_error error;
    int compiles = 0;
    for (int64_t rows = 9; rows < 40; rows += 2) {
        Tensor to = guarded_tensor(FR_F32, EXTENTS(rows, rows + 2)), from = guarded_tensor(FR_F32, EXTENTS(rows, rows));
        ASSERT_OK(tensor_slice(&to, 1, 0, rows, 1, &error));
        ASSERT_OK(device_copy(test_stream(), &to, &from, &error));
        compiles = rows == 9 ? test_gpu()->base.compiles : compiles;
        release_tensors((Tensor[]){to, from}, 2);
    }
    assert_int_equal(test_gpu()->base.compiles, compiles);
}

TEST(both_sides_address_host_visible_memory) {
    fr_error error;
    Device *gpu = &test_gpu()->base;
    Tensor visible;
    if (device_tensor(gpu, MEMORY_HOST_VISIBLE, FR_I32, EXTENTS(2, 3), &visible, &error) == FR_UNSUPPORTED)
        SKIP(error.message);
    memcpy(visible.data, (int32_t[]){1, 2, 3, 0, 0, 0}, tensor_bytes(&visible));
    Tensor to = visible, from = visible;
    ASSERT_OK(tensor_slice(&from, 0, 0, 1, 1, &error));
    ASSERT_OK(tensor_slice(&from, 1, 2, 3, -1, &error));
    ASSERT_OK(tensor_slice(&to, 0, 1, 1, 1, &error));
    ASSERT_OK(gpu->backend->copy(test_stream(), &to, &from, &error));
    ASSERT_OK(gpu->backend->finish(test_stream(), &error));
    ASSERT_NUMBERS(&visible, 1, 2, 3, 3, 2, 1);
    tensor_release(&visible);
}

TEST(an_allocation_too_large_is_refused_and_the_device_goes_on) {
    fr_error error;
    Buffer *buffer;
    ASSERT_FAILS(device_buffer(&test_gpu()->base, MEMORY_DEVICE, (size_t)1 << 40, &buffer, &error), FR_OUT_OF_MEMORY,
                 "");
    Random random = random_seeded(2);
    check_copy(&random, FR_F32, EXTENTS(64));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_take_any_strides_on_both_sides),
        cmocka_unit_test(copies_of_one_form_share_a_module),
        cmocka_unit_test(both_sides_address_host_visible_memory),
        cmocka_unit_test(an_allocation_too_large_is_refused_and_the_device_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
