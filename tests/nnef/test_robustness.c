/* Loading and saving with damaged files and with allocations that fail: an error, and never a crash or a leak. */
#include "base/os/file.h"
#include "base/os/native.h"
#include "support/heap.h"
#include "support/test.h"

#if defined(FERRULE_HAS_NNEF) && defined(FERRULE_HAS_ZLIB)
#include "formats/archives/tar.h"
#include "formats/nnef/files/archive.h"

#include <stdlib.h>
#include <string.h>

static const char many_operations[] =
    "version 1.0; extension tract_registry tract_core; extension tract_symbol S; extension tract_assert S>=2;\n"
    "fragment step(a: tensor<scalar>, h: tensor<scalar>) -> (o: tensor<scalar>) { o = tanh(a + h); }\n"
    "fragment f(x: tensor<scalar>, n: integer[] = [1, 2]) -> (y: tensor<scalar>, z: tensor<scalar>) {\n"
    "  y, z = (x * [for i in n if i > 1 yield i][0], x if length_of(n[1:]) == 1 else -x); }\n"
    "graph g(x, s) -> (y, r, u) {\n"
    "  x = external<scalar>(shape = [1, 2, 4, 4]); s = tract_core_external(shape = [S, 2], datum_type = 'f32');\n"
    "  w = constant(shape = [2, 2, 3, 3], value = [0.5]); (a, b) = f(conv(x, w, 1.0, padding = [(1, 1), (1, 1)]));\n"
    "  c = deconv(avg_pool(a, size = [1, 1, 2, 2], stride = [1, 1, 2, 2]), w, stride = [2, 2], output_shape = [4, "
    "4]);\n"
    "  d = desample(b, argmax_pool(b, size = [1, 1, 1, 2]), size = [1, 1, 1, 2]) + debox(c, size = [1, 2, 1, 1]);\n"
    "  e = tract_transformers_sdpa(d, d, d, d > 0.5, scale = 0.5) + tract_core_einsum([c, d], 'abij,abjk->abik', "
    "'f32');\n"
    "  g = tract_core_resize(pad(e, [(0, 0), (0, 0), (1, 0), (0, 1)], 'reflect'), scales = [1.0, 1.0, 2.0, 1.5]);\n"
    "  y = slice(tract_core_cast(g, to = 'QU8(Z:3 S:0.5)'), axes = [2], begin = [1], end = [-1], stride = [2]);\n"
    "  r = tract_core_scan(body = 'step', scan = [('a', s, 0, 1)], state = [('h', [[0.0, 1.0]], 'o')],\n"
    "                      output = [('o', 'full', 0, 1)], skip = 1);\n"
    "  u = tract_pulse_pulse_pad(tract_pulse_delay(x, 2, 1, 2), 2, 1, 1, 2, 9, 'replicated', overlap = 2);\n"
    "}\n";

typedef struct Scratch {
    Label folder, path;
    Bundle fixture;
} Scratch;

static int open_scratch(void **state) {
    static Scratch scratch;
    fr_error error;
    Buffer *file;
    int64_t budget = INT32_MAX;
    scratch.folder = scratch_path("nnef");
    assert_true(native_make_folder(scratch.folder.chars, true));
    scratch.path = label_printf("%s/model.nnef.tar", scratch.folder.chars);
    ASSERT_OK(buffer_map_file(FIXTURE, &file, &error));
    ASSERT_OK(tar_read(blob_of(file), &budget, &scratch.fixture, &error));
    buffer_release(file);
    *state = &scratch;
    return 0;
}

/* The folder is empty unless a failed save left something behind. */
static int close_scratch(void **state) {
    Scratch *scratch = *state;
    bundle_free(&scratch->fixture);
    native_remove(scratch->path.chars);
    native_remove(scratch->folder.chars);
    return file_is_folder(scratch->folder.chars);
}

static fr_status load_and_save(const char *from, const char *to) {
    fr_model *model;
    fr_status status = fr_model_load(from, NULL, &model, NULL);
    if (status == FR_OK)
        status = fr_model_save(model, to, NULL, NULL);
    fr_model_free(model);
    return status;
}

/* A digit becomes another, so that the file often still parses; anything else becomes a byte from elsewhere in it. */
static void damage(Random *random, unsigned char *bytes, size_t size) {
    for (int64_t left = random_between(random, 1, 3); left > 0; left--) {
        size_t at = (size_t)random_between(random, 0, (int64_t)size - 1);
        for (bool seeks_digit = random_between(random, 0, 3); seeks_digit && at + 1 < size; at++)
            if (bytes[at] >= '0' && bytes[at] <= '9')
                break;
        bool is_digit = bytes[at] >= '0' && bytes[at] <= '9';
        bytes[at] = is_digit ? (unsigned char)"0123456789-"[random_between(random, 0, 10)]
                             : bytes[random_between(random, 0, (int64_t)size - 1)];
    }
}

/* The fixture's files, with `document` for its own unless that is NULL, and one of them damaged if there is `random`.
 */
static void write_model(Scratch *scratch, const char *document, Random *random) {
    fr_error error;
    Archive *archive;
    const NameList *names = &scratch->fixture.names;
    int64_t victim = !random                                    ? -1
                     : document || random_between(random, 0, 3) ? 0
                                                                : random_between(random, 0, names->count - 1);
    ASSERT_OK(archive_begin(scratch->path.chars, &archive, &error));
    for (int i = 0; i < names->count; i++) {
        Blob file;
        ASSERT_OK(bundle_find(&scratch->fixture, names->at[i], &file, &error));
        Piece piece = document && i == 0 ? (Piece){document, strlen(document)} : (Piece){blob_bytes(file), file.size};
        unsigned char *bytes = memcpy(test_malloc(piece.size), piece.bytes, piece.size);
        if (i == victim)
            damage(random, bytes, piece.size);
        ASSERT_OK(archive_add(archive, names->at[i], (Piece){0}, (Piece){bytes, piece.size}, false, &error));
        test_free(bytes);
    }
    ASSERT_OK(archive_finish(archive, FR_OK, &error));
}

static void damaged_models_are_refused_or_saved(void **state) {
    Scratch *scratch = *state;
    Random random = random_seeded(1);
    int accepted = 0, cases = test_cases(600, 20000);
    for (int i = 0; i < cases; i++) {
        write_model(scratch, i % 2 ? many_operations : NULL, &random);
        if (load_and_save(scratch->path.chars, scratch->path.chars) != FR_OK)
            continue;
        fr_error error;
        fr_model *model;
        ASSERT_OK(fr_model_load(scratch->path.chars, NULL, &model, &error));
        fr_model_free(model);
        accepted++;
    }
    ASSERT_BETWEEN(accepted, cases / 50, cases - cases / 50);
}

static void sweep_allocations(const char *from, const char *to) {
    long before = heap_allocations();
    assert_int_equal(load_and_save(from, to), FR_OK);
    long total = heap_allocations() - before, step = total / test_cases(150, 100000) + 1;
    for (long index = 0; index < total; index += step) {
        heap_fail_at(index, index / step % 2);
        fr_status status = load_and_save(from, to);
        heap_fail_at(-1, false);
        if (status != FR_OK && status != FR_OUT_OF_MEMORY)
            FAIL("allocation %ld of %ld gave status %d", index, total, status);
    }
}

static void any_allocation_may_fail(void **state) {
    Scratch *scratch = *state;
    Label compressed = label_printf("%s.gz", scratch->path.chars);
    write_model(scratch, many_operations, NULL);
    sweep_allocations(scratch->path.chars, compressed.chars);
    sweep_allocations(FIXTURE, compressed.chars);
    native_remove(compressed.chars);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(damaged_models_are_refused_or_saved),
                                       cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, open_scratch, close_scratch);
}
#else
int main(void) {
    print_message("skipped: this build leaves NNEF or zlib out\n");
    return 0;
}
#endif
