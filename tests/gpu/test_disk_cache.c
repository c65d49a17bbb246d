/* The disk cache, and compiled programs going through it. */
#include "gpu/null_driver.h"

#include "base/os/file.h"
#include "gpu/codegen/modules.h"
#include "gpu/disk_cache.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIMIT (1 << 20)
#define RECORD_BYTES 20000

static Label root;

static int make_root(void **cmocka_state) {
    (void)cmocka_state;
    root = label_printf("%s/ferrule-cache-XXXXXX", P_tmpdir);
    return mkdtemp(root.chars) == NULL;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static int remove_root(void **cmocka_state) {
    (void)cmocka_state;
    return nftw(root.chars, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static DiskCache *open_cache(bool read_only) {
    return disk_cache_open(root.chars, read_only, "chip", LIMIT);
}

static glob_t records(void) {
    glob_t found = {0};
    (void)glob(label_printf("%s/*/*", root.chars).chars, 0, NULL, &found);
    return found;
}

static Label only_record(void) {
    glob_t found = records();
    assert_int_equal(found.gl_pathc, 1);
    Label path = label_printf("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

/* Record n is full of the byte n. */
static void put_numbered(DiskCache *cache, int number) {
    unsigned char bytes[RECORD_BYTES];
    memset(bytes, number, sizeof bytes);
    disk_cache_put(cache, label_printf("key %d", number).chars, bytes, sizeof bytes);
}

typedef enum Finding { ABSENT, INTACT, WRONG } Finding;

static Finding find_numbered(DiskCache *cache, int number) {
    Binary record;
    if (!disk_cache_get(cache, label_printf("key %d", number).chars, &record))
        return ABSENT;
    bool intact = record.size == RECORD_BYTES;
    for (size_t i = 0; i < record.size; i++)
        intact = intact && record.bytes[i] == (unsigned char)number;
    memory_free(record.bytes);
    return intact ? INTACT : WRONG;
}

TEST(records_are_private_and_belong_to_one_identity) {
    mode_t mask = umask(0);
    DiskCache *cache = open_cache(false), *other = disk_cache_open(root.chars, false, "another chip", LIMIT);
    put_numbered(cache, 1);
    umask(mask);
    assert_int_equal(find_numbered(cache, 1), INTACT);
    assert_int_equal(find_numbered(cache, 2), ABSENT);
    assert_int_equal(find_numbered(other, 1), ABSENT);

    struct stat facts;
    Label path = only_record();
    assert_true(stat(path.chars, &facts) == 0 && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0);
    assert_int_equal(chmod(path.chars, 0666), 0);
    assert_int_equal(find_numbered(cache, 1), ABSENT);
    *strrchr(path.chars, '/') = '\0';
    assert_true(stat(path.chars, &facts) == 0 && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0);
    assert_int_equal(chmod(path.chars, 0777), 0);
    assert_null(open_cache(false));
    disk_cache_close(cache);
    disk_cache_close(other);
}

TEST(a_damaged_record_is_a_miss_and_is_replaced) {
    DiskCache *cache = open_cache(false);
    for (off_t place = 0; place < RECORD_BYTES; place += 1 + place / 8) {
        put_numbered(cache, 1);
        assert_int_equal(find_numbered(cache, 1), INTACT);
        int file = open(only_record().chars, O_RDWR);
        unsigned char byte = 0;
        assert_int_equal(pread(file, &byte, 1, place), 1);
        byte ^= 1;
        assert_int_equal(pwrite(file, &byte, 1, place), 1);
        assert_int_equal(find_numbered(cache, 1), ABSENT);
        close(file);

        put_numbered(cache, 1);
        assert_int_equal(truncate(only_record().chars, place), 0);
        assert_int_equal(find_numbered(cache, 1), ABSENT);
    }
    disk_cache_close(cache);
}

TEST(the_cache_stays_within_its_limit_and_keeps_what_is_used) {
    DiskCache *cache = open_cache(false);
    for (int number = 0; number < 200; number++) {
        put_numbered(cache, number);
        glob_t found = records();
        assert_true(found.gl_pathc * RECORD_BYTES <= LIMIT);
        for (size_t i = 0; i < found.gl_pathc; i++) /* time passes */
            assert_int_equal(utimensat(AT_FDCWD, found.gl_pathv[i], (struct timespec[2]){{0}}, 0), 0);
        globfree(&found);
        assert_int_equal(find_numbered(cache, 0), INTACT);
    }
    assert_int_equal(find_numbered(cache, 199), INTACT);
    disk_cache_close(cache);
}

TEST(a_read_only_cache_reads_and_leaves_no_trace) {
    assert_null(open_cache(true));
    DiskCache *writer = open_cache(false), *reader = open_cache(true);
    put_numbered(writer, 1);
    put_numbered(reader, 2);
    assert_int_equal(find_numbered(reader, 1), INTACT);
    (void)only_record();
    disk_cache_close(writer);
    disk_cache_close(reader);
}

static pid_t in_child(bool (*work)(DiskCache *cache)) {
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0)
        _exit(!work(open_cache(false)));
    return child;
}

static void assert_succeeds(pid_t child) {
    int status = -1;
    assert_true(waitpid(child, &status, 0) == child && status == 0);
}

static bool write_to_a_full_disk(DiskCache *cache) {
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    put_numbered(cache, 1);
    return find_numbered(cache, 1) == ABSENT && records().gl_pathc == 0;
}

TEST(a_disk_that_takes_nothing_only_causes_misses) {
    fr_error error;
    assert_succeeds(in_child(write_to_a_full_disk));
    Label file = label_printf("%s/file", root.chars);
    ASSERT_OK(file_write(file.chars, "x", 1, &error));
    DiskCache *cache = disk_cache_open(file.chars, false, "chip", LIMIT);
    put_numbered(cache, 1);
    assert_int_equal(find_numbered(cache, 1), ABSENT);
}

static bool race(DiskCache *cache) {
    int hits = 0;
    for (int i = 0; i < 300; i++) {
        put_numbered(cache, i % 70);
        Finding finding = find_numbered(cache, i % 70);
        if (finding == WRONG)
            return false;
        hits += finding == INTACT;
    }
    return hits > 0;
}

TEST(racing_processes_see_whole_records) {
    pid_t children[] = {in_child(race), in_child(race), in_child(race)};
    for (int i = 0; i < COUNT_OF(children); i++)
        assert_succeeds(children[i]);
}

static fr_status compile_in_new_device(NullDevice *device, const char *text, fr_error *error) {
    Module *module;
    void *handle;
    null_device_begin(device, &cuda_limits, &(DeviceOptions){.cache_folder = root.chars});
    fr_status status = module_find(&device->gpu, text, &module, error);
    if (status == FR_OK)
        status = module_build(&device->gpu, module, &handle, error);
    gpu_device_end(&device->gpu.base);
    return status;
}

TEST(a_module_is_built_once_and_again_if_its_record_is_lost) {
    fr_error error;
    NullDevice device;
    ASSERT_OK(compile_in_new_device(&device, "kernel", &error));
    assert_true(device.builds == 1 && device.loads == 0);
    ASSERT_OK(compile_in_new_device(&device, "kernel", &error));
    assert_true(device.builds == 0 && device.loads == 1);
    ASSERT_OK(file_write(only_record().chars, "rubbish", 7, &error));
    ASSERT_OK(compile_in_new_device(&device, "kernel", &error));
    assert_true(device.builds == 1 && device.loads == 0);
    ASSERT_FAILS(compile_in_new_device(&device, "#error planted", &error), FR_DEVICE_FAILURE, "refused");
    (void)only_record();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(records_are_private_and_belong_to_one_identity, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_damaged_record_is_a_miss_and_is_replaced, make_root, remove_root),
        cmocka_unit_test_setup_teardown(the_cache_stays_within_its_limit_and_keeps_what_is_used, make_root,
                                        remove_root),
        cmocka_unit_test_setup_teardown(a_read_only_cache_reads_and_leaves_no_trace, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_disk_that_takes_nothing_only_causes_misses, make_root, remove_root),
        cmocka_unit_test_setup_teardown(racing_processes_see_whole_records, make_root, remove_root),
        cmocka_unit_test_setup_teardown(a_module_is_built_once_and_again_if_its_record_is_lost, make_root, remove_root),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
