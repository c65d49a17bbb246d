/* AMX as a tile unit. The instructions are written out, since GCC's intrinsics do not say that they touch memory. */
#include "cpu/avx512/vector.h"

#include "base/os/processor.h"

#define TILE_READ(instruction, tile, from, step)                                                                       \
    __asm__ volatile(instruction " (%0,%1,1), %%tmm" #tile : : "r"(from), "r"((ptrdiff_t)(step)) : "memory")
#define TILE_LOAD(tile, from, step) TILE_READ("tileloadd", tile, from, step)
#define TILE_STREAM(tile, from, step) TILE_READ("tileloaddt1", tile, from, step)
#define TILE_STORE(tile, to, step)                                                                                     \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" : : "r"(to), "r"((ptrdiff_t)(step)) : "memory")
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_ADD_QUADS(sums, a, b) __asm__ volatile("tdpbusd %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)
#define TILE_ADD_BF16(sums, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

#include "cpu/simd/tile_unit.h"

typedef struct TileShapes {
    uint8_t palette, reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} TileShapes;

#define EIGHT(x) x, x, x, x, x, x, x, x

/* For each task anew, since another library may have given the caller's registers other shapes. */
static void enter(void) {
    static const TileShapes shapes = {.palette = 1, .row_bytes = {EIGHT(UNIT_ROW_BYTES)}, .rows = {EIGHT(UNIT_SIDE)}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

/* Registers in use make each switch of threads save 8 KB more, and keep an idle core from sleeping deeply. */
static void leave(void) {
    __asm__ volatile("tilerelease" : :);
}

static void convert_to_bf16(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)type, (void)zero;
    const float *in = from;
    Floats *out = to;
    for (; count >= 2 * LANES; count -= 2 * LANES, in += 2 * LANES)
        *out++ = (Floats)_mm512_cvtne2ps_pbh(load(in + LANES), load(in));
    if (count > 0)
        *out = (Floats)_mm512_cvtne2ps_pbh(count > LANES ? load_part(in + LANES, count - LANES) : splat(0),
                                           load_part(in, min_i64(count, LANES)));
}

static const TileUnit amx = {processor_allow_tiles, enter, leave};
const Multiplier amx_quads = UNIT_QUADS(&amx), amx_bf16 = UNIT_BF16(&amx, convert_to_bf16);
