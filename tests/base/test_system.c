/* What base/os promises on every system. */
#include "base/os/file.h"
#include "base/os/locales.h"
#include "base/os/native.h"
#include "base/os/private_folder.h"
#include "base/os/system.h"
#include "support/test.h"

#include <string.h>

#define FOREIGN "mod\xc3\xa8le \xe6\xa8\xa1\xe5\x9e\x8b \xf0\x9f\x98\x80"

TEST(a_search_finds_the_first_match) {
    Random random = random_seeded(1);
    for (int i = 0; i < 20000; i++) {
        char text[48], wanted[10];
        size_t size = (size_t)random_between(&random, 0, sizeof text),
               length = (size_t)random_between(&random, 1, sizeof wanted);
        int64_t letters = random_between(&random, 1, 2);
        for (size_t at = 0; at < sizeof text; at++)
            text[at] = wanted[at % sizeof wanted] = (char)(random_between(&random, 0, letters) * 100);
        for (size_t at = 0; i % 2 && at < sizeof wanted; at++)
            wanted[at] = (char)(random_between(&random, 0, letters) * 100);
        size_t first = 0;
        while (first + length <= size && memcmp(text + first, wanted, length) != 0)
            first++;
        assert_ptr_equal(system_find_bytes(text, size, wanted, length), first + length <= size ? text + first : NULL);
    }
}

static void expect_contents(const char *path, const char *contents) {
    fr_error error;
    MappedFile file;
    ASSERT_OK(file_map(path, &file, &error));
    assert_int_equal(file.size, strlen(contents));
    assert_true(memcmp(file.bytes, contents, file.size) == 0);
    assert_false(file_has_changed(&file));
    file_unmap(&file);
}

static bool count_foreign(void *count, const char *name) {
    assert_string_equal(name, FOREIGN);
    ++*(int *)count;
    return true;
}

/* Windows' usual limit is 260 characters. */
TEST(a_long_path_in_any_script_is_written_listed_and_read) {
    enum { DEPTH = 24 };
    fr_error error;
    Text path = {0};
    text_add(&path, scratch_path("paths").chars);
    for (int depth = 0; depth < DEPTH; depth++) {
        assert_true(native_make_folder(path.chars, false));
        text_add(&path, "/" FOREIGN);
    }
    ASSERT_OK(file_write(path.chars, "old", 3, &error));
    ASSERT_OK(file_write(path.chars, "a\r\n\x1a\n", 5, &error));
    expect_contents(path.chars, "a\r\n\x1a\n");
    for (int depth = 0; depth < DEPTH; depth++) {
        Pool pool = {0};
        const char *folder = path_folder(&pool, path.chars);
        int count = 0;
        assert_true(file_is_folder(folder) && folder_has(folder, FOREIGN) &&
                    folder_visit(folder, count_foreign, &count));
        assert_int_equal(count, 1);
        native_remove(path.chars);
        assert_false(folder_has(folder, FOREIGN));
        path.chars[strlen(folder)] = '\0';
        pool_free(&pool);
    }
    native_remove(path.chars);
    text_free(&path);
}

static fr_status write_folder(const char *path, const char *contents, fr_error *error) {
    PendingFolder folder;
    FILE *stream;
    fr_status status = folder_begin(path, &folder, error);
    if (status == FR_OK && (status = folder_add(&folder, "file", &stream, error)) == FR_OK)
        fputs(contents, stream);
    return folder_finish(&folder, status, error);
}

TEST(a_folder_replaces_only_an_empty_one) {
    fr_error error;
    MappedFile mapped;
    Label folder = scratch_path("folder"), file = label_printf("%s/file", folder.chars);
    assert_true(native_make_folder(folder.chars, false));
    ASSERT_OK(write_folder(folder.chars, "", &error));
    ASSERT_FAILS(write_folder(folder.chars, "second", &error), FR_FILE_ERROR, "cannot write");
    expect_contents(file.chars, "");
    ASSERT_FAILS(file_map(folder.chars, &mapped, &error), FR_FILE_ERROR, "not a regular file");
    native_remove(file.chars);
    ASSERT_FAILS(file_map(file.chars, &mapped, &error), FR_FILE_ERROR, "No such file");
    native_remove(folder.chars);
}

TEST(a_private_folder_keeps_and_trims_files) {
#ifdef __EMSCRIPTEN__
    SKIP("WebAssembly has no users, and caches nothing");
#endif
    Label folder = scratch_path("cache/"), file = label_printf("%s" FOREIGN, folder.chars);
    assert_false(private_folder_open(folder.chars, false));
    assert_true(private_folder_open(folder.chars, true));
    assert_true(private_file_write(file.chars, 2, (const void *[]){"ab", "c"}, (size_t[]){2, 1}));
    size_t size;
    assert_null(private_file_read(file.chars, 2, false, &size));
    private_folder_trim(folder.chars, FILE_BLOCK_BYTES);
    unsigned char *bytes = private_file_read(file.chars, 3, true, &size);
    assert_true(bytes && size == 3 && memcmp(bytes, "abc", 3) == 0);
    memory_free(bytes);
    private_folder_trim(folder.chars, FILE_BLOCK_BYTES - 1);
    assert_false(folder_has(folder.chars, FOREIGN));
    native_remove(folder.chars);
}

TEST(letters_change_case_beyond_ascii) {
    static const uint32_t pairs[][2] = {{'i', 'I'},     {0xe9, 0xc9},     {0x436, 0x416},
                                        {0x3b1, 0x391}, {0x4e2d, 0x4e2d}, {0x1f600, 0x1f600}};
    Locale *locale = unicode_locale_new();
    if (!locale)
        SKIP("this system has no locale C.UTF-8");
    for (int i = 0; i < COUNT_OF(pairs); i++)
        for (int upper = 0; upper < 2; upper++)
            assert_int_equal(unicode_change_case(locale, pairs[i][!upper], upper), pairs[i][upper]);
    unicode_locale_free(locale);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_search_finds_the_first_match),
        cmocka_unit_test(a_long_path_in_any_script_is_written_listed_and_read),
        cmocka_unit_test(a_folder_replaces_only_an_empty_one),
        cmocka_unit_test(a_private_folder_keeps_and_trims_files),
        cmocka_unit_test(letters_change_case_beyond_ascii),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
