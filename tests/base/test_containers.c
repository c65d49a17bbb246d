#include "support/test.h"

#include "base/map.h"
#include "base/text.h"

#include <string.h>

TEST(map_keeps_every_key_as_it_grows) {
    static int values[1000];
    Map map = {0};
    for (int i = 0; i < COUNT_OF(values); i++)
        assert_true(map_put(&map, &i, sizeof i, &values[i]));
    for (int i = 0; i < COUNT_OF(values); i++)
        assert_ptr_equal(map_get(&map, &i, sizeof i), &values[i]);
    assert_null(map_get_text(&map, "absent"));
    map_free(&map);
}

TEST(pool_blocks_are_aligned_zeroed_and_apart) {
    Pool pool = {0};
    Random random = random_seeded(1);
    for (int i = 0; i < 200; i++) {
        size_t size = (size_t)random_between(&random, 1, i % 20 ? 300 : 400000);
        unsigned char *block = pool_zeroed(&pool, 1, size);
        assert_int_equal((uintptr_t)block % 16, 0);
        assert_int_equal(block[0] | block[size - 1], 0);
        memset(block, 0xff, size);
    }
    assert_null(pool_zeroed(&pool, SIZE_MAX / 2, 4));
    pool_free(&pool);
}

TEST(json_strings_are_escaped_and_valid) {
    Text text = {0};
    text_add_json(&text, "a\"\\\n\xc3\xa9\xff\xed\xa0");
    assert_string_equal(text_view(&text), "\"a\\\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\"");
    text_free(&text);
}

TEST(reals_read_back_exactly) {
    Random random = random_seeded(2);
    for (int i = 0; i < 100; i++) {
        Text text = {0};
        double value = random_real(&random, -1e9, 1e9);
        text_add_real(&text, value);
        assert_true(parse_real(text_view(&text), NULL) == value);
        text_free(&text);
    }
}

TEST(a_count_past_32_bits_does_not_wrap) {
    Pool pool = {0};
    const int64_t count = (INT64_C(1) << 62) + 1;
    assert_null(NEW_ARRAY(int16_t, count));
    assert_null(POOL_ARRAY(&pool, int16_t, count));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(map_keeps_every_key_as_it_grows),
        cmocka_unit_test(pool_blocks_are_aligned_zeroed_and_apart),
        cmocka_unit_test(json_strings_are_escaped_and_valid),
        cmocka_unit_test(a_count_past_32_bits_does_not_wrap),
        cmocka_unit_test(reals_read_back_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
