/* Random expressions, simplified as Dims, against the same arithmetic done directly on integers. */
#include "base/arithmetic.h"
#include "graph/dim.h"
#include "support/test.h"

enum { SYMBOLS = 3, POINTS = 12, DEPTH = 4 };

/* An expression, and what it must come to at each point. */
typedef struct Sample {
    Dim dim;
    int64_t at[POINTS];
} Sample;

typedef struct World {
    Random random;
    Symbols *symbols;
    int64_t points[POINTS][SYMBOLS];
} World;

static int64_t floored(int64_t a, int64_t b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}

static int64_t directly(int operation, int64_t a, int64_t b) {
    int64_t results[] = {a + b,         a - b,         a * b, floored(a, b), a - floored(a, b) * b,
                         min_i64(a, b), max_i64(a, b), a < b, a == b};
    return results[operation];
}

static Dim (*const operations[])(Dim, Dim) = {dim_add, dim_sub, dim_mul,  dim_div,  dim_mod,
                                              dim_min, dim_max, dim_less, dim_equal};

static World world_new(uint64_t seed) {
    static const char *const names[SYMBOLS] = {"batch", "S", "past length"};
    World world = {random_seeded(seed), symbols_new(), {{0}}};
    for (int symbol = 0; symbol < SYMBOLS; symbol++) {
        symbols_named(world.symbols, names[symbol]);
        for (int point = 0; point < POINTS; point++)
            world.points[point][symbol] = random_between(&world.random, 0, point < POINTS / 2 ? 3 : 12);
    }
    return world;
}

static Sample leaf(World *world, int64_t least) {
    int symbol = (int)random_between(&world->random, least > 0 ? SYMBOLS : 0, SYMBOLS + 1);
    int64_t number = random_between(&world->random, least, 8);
    Sample sample = {symbol < SYMBOLS ? symbols_dim(world->symbols, symbol) : DIM(number), {0}};
    for (int point = 0; point < POINTS; point++)
        sample.at[point] = symbol < SYMBOLS ? world->points[point][symbol] : number;
    return sample;
}

static Sample grown(World *world, int depth) {
    if (!depth || !random_between(&world->random, 0, 5))
        return leaf(world, -4);
    int operation = (int)random_between(&world->random, 0, COUNT_OF(operations) - 1);
    bool divides = operations[operation] == dim_div || operations[operation] == dim_mod;
    Sample a = grown(world, depth - 1), b = divides ? leaf(world, 1) : grown(world, depth - 1);
    a.dim = operations[operation](a.dim, b.dim);
    for (int point = 0; point < POINTS; point++)
        a.at[point] = directly(operation, a.at[point], b.at[point]);
    return a;
}

static void assert_comes_to(const World *world, Dim dim, const Sample *sample) {
    for (int point = 0; point < POINTS; point++) {
        int64_t found = INT64_MIN;
        if (!dim_try_evaluate(dim, world->points[point], &found) || found != sample->at[point])
            FAIL("%s is %lld, expected %lld", dim_label(dim).chars, (long long)found, (long long)sample->at[point]);
    }
}

static Dim resolve(void *symbols, const char *name) {
    return symbols_named(symbols, name);
}

static void check_facts(const Sample *sample) {
    int64_t factor = dim_known_factor(sample->dim);
    for (int point = 0; point < POINTS; point++)
        if (sample->at[point] < dim_lowest(sample->dim) || sample->at[point] > dim_highest(sample->dim) ||
            (factor ? sample->at[point] % factor : sample->at[point]))
            FAIL("%s is %lld, outside its bounds or factor", dim_label(sample->dim).chars,
                 (long long)sample->at[point]);
}

static void check_text(const World *world, const Sample *sample) {
    Text text = {0};
    Dim parsed;
    dim_print(sample->dim, &text);
    assert_true(dim_parse(text_view(&text), resolve, world->symbols, &parsed));
    assert_comes_to(world, parsed, sample);
    text_free(&text);
}

static void check_substitution(const World *world, const Sample *sample) {
    Dim dim = sample->dim;
    for (int symbol = 0; symbol < SYMBOLS; symbol++)
        dim = dim_substitute(dim, symbol, DIM(world->points[0][symbol]));
    assert_true(dim_is(dim, sample->at[0]));
}

TEST(simplifying_bounding_printing_and_substituting_keep_the_value) {
    for (int i = 0; i < test_cases(3000, 200000); i++) {
        World world = world_new((uint64_t)i);
        Sample sample = grown(&world, DEPTH);
        assert_comes_to(&world, sample.dim, &sample);
        check_facts(&sample);
        check_text(&world, &sample);
        check_substitution(&world, &sample);
        symbols_release(world.symbols);
    }
}

static Dim parsed(Symbols *symbols, const char *text) {
    Dim dim;
    assert_true(dim_parse(text, resolve, symbols, &dim));
    return dim;
}

TEST(what_exporters_write_simplifies) {
    static const char *const pairs[][2] = {
        {"(B*S*64)/(B*S)", "64"}, {"(S+2-3)/1+1", "S"}, {"min(S,9223372036854775807)", "S"},
        {"(2*S+1)/2", "S"},       {"max(S,0)", "S"},    {"((S-1)/2)/2", "(S-1)/4"}};
    Symbols *symbols = symbols_new();
    for (int i = 0; i < COUNT_OF(pairs); i++)
        if (!dim_same(parsed(symbols, pairs[i][0]), parsed(symbols, pairs[i][1])))
            FAIL("%s became %s", pairs[i][0], dim_label(parsed(symbols, pairs[i][0])).chars);
    symbols_release(symbols);
}

TEST(a_symbol_is_solved_from_an_extent) {
    Symbols *symbols = symbols_new();
    int64_t value = SYMBOL_UNBOUND;
    assert_int_equal(dim_solve(parsed(symbols, "2*S+1"), 8, &value), DIM_CONFLICTS);
    value = SYMBOL_UNBOUND;
    assert_int_equal(dim_solve(parsed(symbols, "2*S+1"), 9, &value), DIM_SOLVED);
    assert_int_equal(value, 4);
    assert_int_equal(dim_solve(parsed(symbols, "S"), 5, &value), DIM_CONFLICTS);
    value = SYMBOL_UNBOUND;
    assert_int_equal(dim_solve(parsed(symbols, "S/3"), 5, &value), DIM_SOLVED);
    assert_int_equal(value, 15);
    symbols_release(symbols);
}

TEST(overflow_and_division_by_zero_are_errors) {
    fr_error error;
    assert_false(dim_is_valid(dim_add(dim_mul(DIM(INT64_MAX), DIM(2)), DIM(1))));
    assert_int_not_equal(dim_status(dim_div(DIM(1), DIM(0)), &error), FR_OK);
    assert_false(dim_is_valid(dim_div(DIM(INT64_MIN), DIM(-1))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simplifying_bounding_printing_and_substituting_keep_the_value),
        cmocka_unit_test(what_exporters_write_simplifies),
        cmocka_unit_test(a_symbol_is_solved_from_an_extent),
        cmocka_unit_test(overflow_and_division_by_zero_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
