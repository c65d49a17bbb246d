#include "gpu/geometry.h"

#include "base/arithmetic.h"

#define SMALL_GROUP 128
#define GROUPS_PER_UNIT 8  /* of GROUP_THREADS, that one multiprocessor holds at a time */
#define BYTES_IN_FLIGHT 32 /* that each thread must be loading for memory to stay busy */
#define MOST_ITEMS 8

bool grid_fold(int64_t count, const GpuLimits *limits, Grid *grid) {
    int64_t planes = max_i64(1, ceil_div(ceil_div(count, limits->groups[0]), limits->groups[1]));
    int64_t per_plane = ceil_div(count, planes);
    int64_t lines = max_i64(1, ceil_div(per_plane, limits->groups[0]));
    *grid = (Grid){{ceil_div(per_plane, lines), lines, planes}};
    return planes <= limits->groups[2];
}

int power_of_two_above(int64_t count, int most) {
    int power = 1;
    while (power < count && power < most)
        power *= 2;
    return power;
}

static int64_t resident_threads(const GpuLimits *limits) {
    return (int64_t)limits->units * GROUPS_PER_UNIT * GROUP_THREADS;
}

/* Work that does not fill the device is bound by latency, and goes to as many threads as there are vectors. */
Cover cover_vectors(Dim count, int64_t likely, int vector_bytes, const GpuLimits *limits) {
    Cover cover = {.threads = SMALL_GROUP, .items = 1, .team = 1};
    if (likely > resident_threads(limits)) {
        cover.threads = GROUP_THREADS;
        cover.items = power_of_two_above(BYTES_IN_FLIGHT / vector_bytes, MOST_ITEMS);
    }
    cover.groups = dim_ceil_div(count, DIM((int64_t)cover.threads * cover.items));
    return cover;
}

Cover cover_each(Dim count, int64_t likely, const GpuLimits *limits) {
    return cover_vectors(count, likely, BYTES_IN_FLIGHT, limits);
}

/* Many rows get small teams, which need fewer barriers and keep more loads in flight. */
Cover cover_rows(Dim rows, int64_t likely_rows, int64_t vectors, const GpuLimits *limits) {
    int team = power_of_two_above(vectors, GROUP_THREADS);
    if (likely_rows > resident_threads(limits) / 2 / team)
        team = power_of_two_above(max_i64(ceil_div(vectors, 4), min_i64(vectors, 8)), GROUP_THREADS);
    Cover cover = {.threads = (int)max_i64(team, SMALL_GROUP), .team = team};
    cover.items = (int)clamp_i64(ceil_div(vectors, team), 1, INT32_MAX);
    cover.groups = dim_ceil_div(rows, DIM(cover.threads / team));
    return cover;
}

Cover cover_tiles(Dim matrices, Dim rows, Dim columns, int tile_rows, int tile_columns) {
    Dim tiles = dim_mul(dim_ceil_div(rows, DIM(tile_rows)), dim_ceil_div(columns, DIM(tile_columns)));
    return (Cover){.groups = dim_mul(matrices, tiles), .threads = GROUP_THREADS, .items = 1, .team = GROUP_THREADS};
}

Dim parts_to_fill(Dim count, Dim length, int64_t shortest, const GpuLimits *limits) {
    Dim wanted = dim_div(DIM((int64_t)limits->units * GROUPS_PER_UNIT), dim_max(count, DIM(1)));
    return dim_max(DIM(1), dim_min(wanted, dim_div(length, DIM(shortest))));
}
