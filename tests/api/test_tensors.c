/* Tensors, views and copies, on every device. */
#include "api/checks.h"

static void check_views(fr_device *device) {
    fr_error error;
    fr_tensor *parent = counting(device, SHAPE(2, 3)), *turned, *reversed, *flat, *wide, *carved;
    ASSERT_OK(fr_tensor_permute(parent, (int[]){1, 0}, &turned, &error));
    ASSERT_OK(fr_tensor_slice(turned, 0, 2, 2, -2, &reversed, &error));
    ASSERT_OK(fr_tensor_reshape(parent, SHAPE(6), &flat, &error));
    ASSERT_OK(fr_tensor_restride(parent, 5 * sizeof(float), FR_F32, SHAPE(3), (int64_t[]){-2}, &carved, &error));
    ASSERT_OK(fr_tensor_broadcast(carved, SHAPE(2, 3), &wide, &error));
    fr_tensor_free(parent);
    expect_and_free(turned, "f32[3,2] [[0, 3], [1, 4], [2, 5]]");
    expect_and_free(reversed, "f32[2,2] [[2, 5], [0, 3]]");
    expect_and_free(carved, "f32[3] [5, 3, 1]");
    expect_and_free(flat, "f32[6] [0, 1, 2, 3, 4, 5]");
    expect_and_free(wide, "f32[2,3] [[5, 3, 1], [5, 3, 1]]");
}

TEST(views_outlive_their_parent) {
    on_every_device(check_views);
}

static void check_refusals(fr_device *device) {
    fr_error error;
    fr_tensor *parent = counting(device, SHAPE(2, 3)), *turned, *view = parent;
    ASSERT_OK(fr_tensor_permute(parent, (int[]){1, 0}, &turned, &error));
    ASSERT_FAILS(fr_tensor_reshape(parent, SHAPE(7), &view, &error), FR_INVALID_ARGUMENT, "[7]");
    assert_null(view);
    ASSERT_FAILS(fr_tensor_reshape(turned, SHAPE(6), &view, &error), FR_INVALID_ARGUMENT, "[6]");
    ASSERT_FAILS(fr_tensor_permute(parent, (int[]){1, 1}, &view, &error), FR_INVALID_ARGUMENT, "");
    ASSERT_FAILS(fr_tensor_slice(parent, 1, 1, 2, 2, &view, &error), FR_INVALID_ARGUMENT, "");
    ASSERT_FAILS(fr_tensor_restride(parent, 4, FR_F32, SHAPE(6), NULL, &view, &error), FR_INVALID_ARGUMENT, "outside");
    ASSERT_FAILS(fr_tensor_restride(parent, 0, FR_F32, SHAPE(2), (int64_t[]){-1}, &view, &error), FR_INVALID_ARGUMENT,
                 "outside");
    ASSERT_FAILS(fr_tensor_restride(parent, 2, FR_F32, SHAPE(1), NULL, &view, &error), FR_INVALID_ARGUMENT,
                 "multiple of 4");
    ASSERT_FAILS(fr_tensor_copy(parent, turned, &error), FR_INVALID_ARGUMENT, "f32[3,2] into f32[2,3]");
    ASSERT_FAILS(fr_tensor_new(device, FR_F32, SHAPE(1LL << 40, 1LL << 40), 0, &view, &error), FR_LIMIT_EXCEEDED, "");

    fr_tensor *source = counting(NULL, SHAPE(2, 3));
    ASSERT_OK(fr_tensor_restride(parent, 0, FR_F32, SHAPE(2, 3), (int64_t[]){1, 1}, &view, &error));
    ASSERT_FAILS(fr_tensor_copy(view, source, &error), FR_INVALID_ARGUMENT, "overlap");
    fr_tensor_free(view);
    fr_tensor_free(source);
    fr_tensor_free(turned);
    expect_and_free(parent, "f32[2,3] [[0, 1, 2], [3, 4, 5]]");
}

TEST(impossible_views_and_copies_are_refused) {
    on_every_device(check_refusals);
}

/* A view with every axis sliced by a step from -2 to 2, within a counting tensor. `places` gets each element's value.
 */
static fr_tensor *random_view(Random *random, fr_tensor *whole, const int64_t *shape, int *places) {
    const int64_t *outer = fr_tensor_strides(whole);
    int64_t strides[3], first = 0;
    int turn = (int)random_between(random, 0, 2);
    for (int axis = 0; axis < 3; axis++) {
        int64_t step = random_between(random, 1, 2) * outer[(axis + turn) % 3];
        strides[axis] = random_bits(random) & 1 ? step : -step;
        first += strides[axis] < 0 ? step * (shape[axis] - 1) : 0;
    }
    for (int64_t i = 0; i < shape[0] * shape[1] * shape[2]; i++)
        places[i] = (int)(first + i / shape[2] / shape[1] * strides[0] + i / shape[2] % shape[1] * strides[1] +
                          i % shape[2] * strides[2]);
    fr_error error;
    fr_tensor *view;
    ASSERT_OK(fr_tensor_restride(whole, first * (int64_t)sizeof(float), FR_F32, 3, shape, strides, &view, &error));
    return view;
}

static void check_one_copy(Random *random, fr_device *to_device, fr_device *from_device) {
    enum { MOST = 4, SIDE = 2 * MOST, COUNT = SIDE * SIDE * SIDE };
    int64_t shape[3];
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = random_between(random, 1, MOST);
    int to_places[COUNT], from_places[COUNT];
    fr_tensor *target = counting(to_device, SHAPE(SIDE, SIDE, SIDE)),
              *to = random_view(random, target, shape, to_places);
    fr_tensor *source = counting(from_device, SHAPE(SIDE, SIDE, SIDE)),
              *from = random_view(random, source, shape, from_places);
    float expected[COUNT];
    for (int i = 0; i < COUNT; i++)
        expected[i] = (float)i;
    for (int64_t i = 0; i < fr_tensor_count(to); i++)
        expected[to_places[i]] = (float)from_places[i];
    fr_error error;
    fr_tensor *found;
    ASSERT_OK(fr_tensor_copy(to, from, &error));
    ASSERT_OK(fr_tensor_clone(target, NULL, &found, &error));
    assert_memory_equal(fr_tensor_data(found), expected, sizeof expected);
    fr_tensor *made[] = {found, to, from, target, source};
    for (int i = 0; i < COUNT_OF(made); i++)
        fr_tensor_free(made[i]);
}

static void check_copies(fr_device *device) {
    Random random = random_seeded(1);
    for (int i = 0; i < test_cases(3, 100); i++) {
        check_one_copy(&random, device, NULL);
        check_one_copy(&random, NULL, device);
        check_one_copy(&random, device, device);
    }
}

TEST(a_copy_follows_both_sides_strides_and_touches_nothing_else) {
    on_every_device(check_copies);
}

static void check_host_visible(fr_device *device) {
    fr_error error;
    fr_tensor *shared, *copy;
    fr_status status = fr_tensor_new(device, FR_F32, SHAPE(3), FR_HOST_VISIBLE, &shared, &error);
    if (status == FR_UNSUPPORTED && strstr(fr_device_name(device), "opencl")) {
        print_message("left out: %s\n", error.message);
        return;
    }
    ASSERT_OK(status);
    fr_tensor *source = counting(device, SHAPE(3));
    ASSERT_OK(fr_tensor_copy(shared, source, &error));
    ((float *)fr_tensor_data(shared))[2] *= 10;
    ASSERT_OK(fr_tensor_clone(shared, device, &copy, &error));
    expect_and_free(copy, "f32[3] [0, 1, 20]");
    fr_tensor_free(shared);
    fr_tensor_free(source);
}

TEST(both_sides_address_host_visible_memory) {
    on_every_device(check_host_visible);
}

static void check_blocks(fr_device *device) {
    _Alignas(2) unsigned char blocks[3][18];
    for (size_t i = 0; i < sizeof blocks; i++)
        blocks[i / 18][i % 18] = (unsigned char)i;
    fr_error error;
    fr_tensor *host, *resident, *ends, *back;
    ASSERT_OK(fr_tensor_wrap(NULL, blocks, FR_Q4_0, SHAPE(3), NULL, NULL, NULL, &host, &error));
    ASSERT_OK(fr_tensor_clone(host, device, &resident, &error));
    ASSERT_OK(fr_tensor_slice(resident, 0, 2, 2, -2, &ends, &error));
    ASSERT_OK(fr_tensor_clone(ends, NULL, &back, &error));
    assert_memory_equal(fr_tensor_data(back), blocks[2], 18);
    assert_memory_equal((char *)fr_tensor_data(back) + 18, blocks[0], 18);
    fr_tensor *made[] = {host, resident, ends, back};
    for (int i = 0; i < COUNT_OF(made); i++)
        fr_tensor_free(made[i]);
}

TEST(quantised_blocks_live_on_a_device) {
    on_every_device(check_blocks);
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(borrowed_memory_is_released_after_its_last_view) {
    int32_t numbers[] = {1, 2, 3};
    int releases = 0;
    fr_error error;
    fr_tensor *wrapped, *view;
    ASSERT_FAILS(
        fr_tensor_wrap(NULL, (char *)numbers + 1, FR_I32, SHAPE(1), NULL, count_release, &releases, &wrapped, &error),
        FR_INVALID_ARGUMENT, "multiple of 4");
    ASSERT_OK(fr_tensor_wrap(NULL, numbers + 2, FR_I32, SHAPE(3), (int64_t[]){-1}, count_release, &releases, &wrapped,
                             &error));
    ASSERT_OK(fr_tensor_slice(wrapped, 0, 1, 2, 1, &view, &error));
    fr_tensor_free(wrapped);
    numbers[0] = 7;
    assert_int_equal(releases, 0);
    expect_and_free(view, "i32[2] [2, 7]");
    assert_int_equal(releases, 1);
}

TEST(conversion_never_changes_an_integer) {
    static const struct {
        double value;
        fr_type type;
        bool fits;
    } cases[] = {{255, FR_U8, true},      {256, FR_U8, false},    {-1, FR_U64, false},  {-0x1p63, FR_I64, true},
                 {0x1p63, FR_I64, false}, {0x1p63, FR_U64, true}, {0.5, FR_I32, false}, {1, FR_BOOL, true},
                 {2, FR_BOOL, false},     {-8, FR_I4, true},      {8, FR_I4, false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        fr_error error;
        fr_tensor *real, *narrow, *back;
        ASSERT_OK(fr_tensor_wrap(NULL, (void *)&cases[i].value, FR_F64, 0, NULL, NULL, NULL, NULL, &real, &error));
        assert_int_equal(fr_tensor_convert(real, cases[i].type, &narrow, NULL),
                         cases[i].fits ? FR_OK : FR_INVALID_INPUT);
        if (cases[i].fits) {
            ASSERT_OK(fr_tensor_convert(narrow, FR_F64, &back, &error));
            assert_memory_equal(fr_tensor_data(back), &cases[i].value, sizeof(double));
            fr_tensor_free(back);
        }
        fr_tensor_free(narrow);
        fr_tensor_free(real);
    }
}

TEST(containers_keep_copies_of_their_items) {
    fr_error error;
    fr_tensor *keys, *values = counting(NULL, SHAPE(2)), *map, *item;
    ASSERT_OK(fr_tensor_new_strings(SHAPE(2), OPTIONS("a", "bc"), NULL, &keys, &error));
    const fr_tensor *items[] = {keys, values};
    ASSERT_FAILS(fr_tensor_new_container(FR_SEQUENCE, 2, items, &map, &error), FR_INVALID_INPUT, "one type");
    ASSERT_OK(fr_tensor_new_container(FR_MAP, 2, items, &map, &error));
    fr_tensor_free(keys);
    fr_tensor_free(values);
    ASSERT_FAILS(fr_tensor_item(map, 2, &item, &error), FR_INVALID_ARGUMENT, "index");
    ASSERT_OK(fr_tensor_item(map, 0, &item, &error));
    fr_tensor_free(map);
    assert_string_equal(fr_tensor_string(item, 1, NULL), "bc");
    assert_null(fr_tensor_string(item, 2, NULL));
    fr_tensor_free(item);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_outlive_their_parent),
        cmocka_unit_test(impossible_views_and_copies_are_refused),
        cmocka_unit_test(a_copy_follows_both_sides_strides_and_touches_nothing_else),
        cmocka_unit_test(both_sides_address_host_visible_memory),
        cmocka_unit_test(quantised_blocks_live_on_a_device),
        cmocka_unit_test(borrowed_memory_is_released_after_its_last_view),
        cmocka_unit_test(conversion_never_changes_an_integer),
        cmocka_unit_test(containers_keep_copies_of_their_items),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
