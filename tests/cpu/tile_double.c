#include "cpu/tile_double.h"

#include "cpu/kernel.h"
#include "cpu/portable/vector.h"

#include <stdlib.h>

typedef union Tile {
    uint8_t bytes[UNIT_SIDE][4 * UNIT_SIDE];
    uint16_t halves[UNIT_SIDE][2 * UNIT_SIDE];
    uint32_t words[UNIT_SIDE][UNIT_SIDE];
    float floats[UNIT_SIDE][UNIT_SIDE];
} Tile;

static _Thread_local Tile tiles[8];
static _Thread_local bool entered;

static Tile *tile_at(int number) {
    if (!entered) /* as the processor faults */
        abort();
    return &tiles[number];
}

static void load_tile(Tile *tile, const void *from, ptrdiff_t step) {
    for (int r = 0; r < UNIT_SIDE; r++)
        memcpy(tile->bytes[r], (const char *)from + r * step, sizeof tile->bytes[r]);
}

static void store_tile(const Tile *tile, void *to, ptrdiff_t step) {
    for (int r = 0; r < UNIT_SIDE; r++)
        memcpy((char *)to + r * step, tile->bytes[r], sizeof tile->bytes[r]);
}

static void add_quads(Tile *restrict sums, const Tile *a, const Tile *b) {
    for (int r = 0; r < UNIT_SIDE; r++)
        for (int k = 0; k < 4 * UNIT_SIDE; k++)
            for (int c = 0; c < UNIT_SIDE; c++)
                sums->words[r][c] += (uint32_t)(a->bytes[r][k] * (int8_t)(b->words[k / 4][c] >> k % 4 * 8));
}

static void add_bf16(Tile *restrict sums, const Tile *a, const Tile *b) {
    for (int r = 0; r < UNIT_SIDE; r++)
        for (int k = 0; k < 2 * UNIT_SIDE; k++)
            for (int c = 0; c < UNIT_SIDE; c++)
                sums->floats[r][c] += bf16_to_f32(a->halves[r][k]) * bf16_to_f32(b->halves[k / 2][2 * c + k % 2]);
}

#define TILE_ZERO(tile) memset(tile_at(tile), 0, sizeof(Tile))
#define TILE_LOAD(tile, from, step) load_tile(tile_at(tile), from, step)
#define TILE_STREAM TILE_LOAD
#define TILE_STORE(tile, to, step) store_tile(tile_at(tile), to, step)
#define TILE_ADD_QUADS(sums, a, b) add_quads(tile_at(sums), tile_at(a), tile_at(b))
#define TILE_ADD_BF16(sums, a, b) add_bf16(tile_at(sums), tile_at(a), tile_at(b))

#include "cpu/simd/tile_unit.h"

static void convert_to_bf16(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)type, (void)zero;
    for (int64_t i = 0; i < round_up(count, UNIT_ROW_BYTES / 2); i++)
        ((uint16_t *)to)[i] = i < count ? f32_to_bf16(((const float *)from)[i]) : 0;
}

static bool allow(void) {
    return true;
}

static void enter(void) {
    entered = true;
}

static void leave(void) {
    entered = false;
}

void use_tile_double(Device *cpu) {
    static const TileUnit unit = {allow, enter, leave};
    static const Multiplier quads = UNIT_QUADS(&unit), bf16 = UNIT_BF16(&unit, convert_to_bf16);
    static KernelSet set;
    set = *((CpuDevice *)cpu)->set;
    set.matrix_quads = &quads;
    set.matrix_bf16 = &bf16;
    ((CpuDevice *)cpu)->set = &set;
}
