#include "gpu/cuda/projection/steps.h"

#include "base/arithmetic.h"
#include "gpu/cuda/gemm/gemm.h"
#include "gpu/ops/factor.h"
#include "gpu/pieces.h"
#include "ops/decoding.h"

#include <math.h>
#include <string.h>

extern const char cuda_steps_cu[];

enum { QUADS = 8, LANE_DEPTH = 32, FRAGMENTS = 8, FACTOR_BYTES = 128, LEVEL_BIAS = 128 };

#define EACH_BYTE 0x01010101U
#define LARGEST_SCALE 0x1p15F
#define LARGEST_MINIMUM 0x1p4F

static int entries(int size) {
    return (int)ceil_div(STEP_DEPTH, size);
}

Steps steps_describe(const Node *node, fr_type operand_type) {
    const ProjectionAttrs *attrs = node->attrs;
    Steps s = {.layout = block_matrix_layout(node),
               .steps = ceil_div(attrs->blocks.columns, STEP_DEPTH),
               .experts = max_i64(attrs->blocks.experts, 1)};
    BlockLayout *layout = &s.layout;
    s.strips =
        round_up(value_extent(node->outputs[0], -1).value * (attrs->gates ? 2 : 1), BAND_COLUMNS) / STRIP_COLUMNS;
    if (layout->bits > 8)
        *layout = block_formats[operand_type == FR_F16 ? BLOCKS_F16 : BLOCKS_BF16].layout;
    layout->scales = layout->scales == SCALE_F32 ? SCALE_F16 : layout->scales;
    layout->minima = layout->minima ? SCALE_F16 : SCALE_NONE;
    int subscales = layout->has_subscales ? STRIP_COLUMNS * entries(layout->group) : 0;
    s.scales_at = STRIP_COLUMNS * STEP_DEPTH * layout->bits / 8;
    s.minima_at = s.scales_at + STRIP_COLUMNS * entries(layout->span) * scale_bytes(layout->scales);
    s.subscales_at = s.minima_at + STRIP_COLUMNS * entries(layout->span) * scale_bytes(layout->minima);
    s.subminima_at = s.subscales_at + subscales;
    s.step_bytes = s.subminima_at + (layout->minima ? subscales : 0);
    s.strip_bytes = round_up(s.steps * s.step_bytes, FACTOR_BYTES) + FACTOR_BYTES;
    s.bytes = s.experts * s.strips * s.strip_bytes + FACTOR_BYTES;
    return s;
}

void stage_steps_layout(Codegen *gen, const Steps *s) {
    stage_block_layout(gen, &s->layout, LEVEL_BIAS);
    stage_constant(gen, "SCALES_AT", s->scales_at);
    stage_constant(gen, "MINIMA_AT", s->minima_at);
    stage_constant(gen, "SUBSCALES_AT", s->subscales_at);
    stage_constant(gen, "SUBMINIMA_AT", s->subminima_at);
    stage_constant(gen, "STRIP_BYTES", s->strip_bytes);
    stage_constant(gen, "EXPERT_COUNT", s->experts);
    stage_source(gen, cuda_steps_cu);
}

typedef struct Packing {
    const Steps *steps;
    BlockMatrix matrix;
    bool gates;
    CodeKind halves;
    atomic_int *highest; /* the exponent of the largest factor */
} Packing;

/* A gate's column and the one that it multiplies lie side by side. */
static BlockRow packed_row(const Packing *p, int64_t expert, int64_t column) {
    return block_matrix_row(&p->matrix, expert, p->gates ? column / 2 + column % 2 * (p->matrix.columns / 2) : column);
}

/* Floats come out in the product's type. */
static void read_chunk(const Packing *p, const BlockRow *row, int64_t first, BlockChunk *chunk) {
    const BlockLayout *given = &p->matrix.layout;
    block_row_read(row, first, chunk);
    for (int i = 0; given->bits > 8 && given->kind != p->halves && i < BLOCK_CHUNK; i++) {
        float number = code_number(given, chunk->codes, i), most = (float)type_highest(FR_F16);
        uint16_t bits = p->halves == CODE_BF16
                            ? f32_to_bf16(number)
                            : f32_to_f16(isfinite(number) ? fmaxf(-most, fminf(number, most)) : number);
        memcpy(chunk->codes + 2 * i, &bits, sizeof bits);
    }
}

/* What the kernel's f16 for a code must be multiplied by to give the code's number. */
static float code_unit(const BlockLayout *layout) {
    return layout->kind == CODE_E4M3 ? 0x1p8F : 0x1p24F;
}

/* A power of two that brings the column's scales and minima into f16's range; NaN if a weight is not finite. */
static float column_factor(const Packing *p, const BlockRow *row) {
    const BlockLayout *layout = &p->matrix.layout;
    float scale = 0, minimum = 0, poison = 0;
    for (int64_t first = 0; layout->scales && first < p->matrix.depth; first += BLOCK_CHUNK) {
        BlockChunk chunk;
        (layout->kind == CODE_E4M3 ? block_row_read : block_row_read_scales)(row, first, &chunk);
        for (int at = 0, group = 0; at < BLOCK_CHUNK; at += layout->group, group++) {
            int span = layout->has_subscales ? 0 : group;
            float own = fabsf(chunk.scales[span]), least = fabsf(chunk.minima[span]);
            own *= layout->has_subscales && chunk.subscales[group] ? fabsf((float)chunk.subscales[group]) : 1;
            least *= layout->has_subscales && chunk.subminima[group] ? fabsf((float)chunk.subminima[group]) : 1;
            scale = own > scale ? own : scale;
            minimum = least > minimum ? least : minimum;
            poison += (own + least) * 0;
        }
        if (layout->kind == CODE_E4M3 &&
            (memchr(chunk.codes, 0x7f, BLOCK_CHUNK) || memchr(chunk.codes, 0xff, BLOCK_CHUNK)))
            poison = NAN;
    }
    float needed = fmaxf(scale * (code_unit(layout) / LARGEST_SCALE), minimum / LARGEST_MINIMUM);
    return !layout->scales ? 1 : poison + ldexpf(1, needed > 0x1p-100F ? (int)min_i64(ilogbf(needed), 126) + 1 : -100);
}

static uint32_t word_at(const uint8_t *bytes) {
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static uint32_t as_nibbles(uint32_t quad) {
    quad = (quad | quad >> 4) & 0x00ff00ff;
    return (quad | quad >> 8) & 0xffff;
}

/* `codes` are the lane's 32 of each of its two columns. */
static inline void pack_planes(const uint8_t *const codes[2], int low, int high, uint32_t *words) {
    for (int f = 0; f < FRAGMENTS; f++) {
        for (int r = 0; r < 2; r++) {
            uint32_t quad = word_at(codes[r] + 4 * f);
            words[f / (4 / low)] |= (quad & ((1U << low) - 1) * EACH_BYTE) << (f % (4 / low) * 2 + r) * low;
            int own = high ? f % (4 / high) : 0, per_field = high ? low / high : 1;
            if (high)
                words[2 * low + f / (4 / high)] |= (quad >> low & ((1U << high) - 1) * EACH_BYTE)
                                                   << ((own / per_field * 2 + r) * low + own % per_field * high);
        }
    }
}

static void pack_lane(const BlockLayout *layout, const uint8_t *const codes[2], uint32_t *words) {
    if (layout->bits < 8)
        memset(words, 0, sizeof *words * 2 * (size_t)layout->bits);
    for (int i = 0; layout->bits == 16 && i < 4 * FRAGMENTS; i++) {
        const uint8_t *pair = codes[i % 2] + i / 4 * 8 + i / 2 % 2 * 2;
        words[i] = (word_at(pair) & 0xffff) | (word_at(pair + 2) & 0xffff0000);
    }
    for (int i = 0; layout->bits == 8 && i < 2 * FRAGMENTS; i++)
        words[i] = word_at(codes[i % 2] + i / 2 * 4);
    for (int f = 0; layout->levels && f < FRAGMENTS; f++)
        words[f] = as_nibbles(word_at(codes[0] + 4 * f)) | as_nibbles(word_at(codes[1] + 4 * f)) << 16;
    switch (layout->levels ? 0 : layout->bits) { /* each with constants, so that its loops unroll */
    case 2:
        pack_planes(codes, 2, 0, words);
        break;
    case 3:
        pack_planes(codes, 2, 1, words);
        break;
    case 4:
        pack_planes(codes, 4, 0, words);
        break;
    case 5:
        pack_planes(codes, 4, 1, words);
        break;
    case 6:
        pack_planes(codes, 4, 2, words);
        break;
    default:
        break;
    }
}

static void put_codes(const Steps *s, const BlockChunk chunks[2], int first, int quad, char *step) {
    const int bits = s->layout.bits, low = low_code_bits(bits), high = bits - low, size = bits > 8 ? 2 : 1;
    for (int part = 0, lane = 4 * quad; part < 4; part++, lane++) {
        uint32_t words[4 * FRAGMENTS];
        int at = (first + part * LANE_DEPTH) * size;
        pack_lane(&s->layout, (const uint8_t *const[]){chunks[0].codes + at, chunks[1].codes + at}, words);
        for (int i = 0; i < low / 2; i++)
            memcpy(step + (i * 32 + lane) * 16, words + 4 * i, 16);
        memcpy(step + low * 256 + lane * 8 * high, words + 2 * low, 8 * (size_t)high);
    }
}

static void put_scales(const Steps *s, const BlockChunk *chunk, int first, int place, float factor, char *step) {
    const BlockLayout *layout = &s->layout;
    const int quad = place % QUADS, r = place / QUADS, spans = entries(layout->span), groups = entries(layout->group);
    for (int i = 0; layout->scales && i < spans; i++) {
        int from = first / layout->span + i, to = (quad * spans + i) * 2 + r;
        uint16_t scale = f32_to_f16(chunk->scales[from] / factor * code_unit(layout));
        if (layout->scales == SCALE_POWER)
            ((uint8_t *)step)[s->scales_at + to] = (uint8_t)(scale >> 8);
        else
            ((uint16_t *)(step + s->scales_at))[to] = scale;
        if (layout->minima)
            ((uint16_t *)(step + s->minima_at))[to] = f32_to_f16(chunk->minima[from] / factor);
    }
    for (int i = 0; layout->has_subscales && i < groups; i++) {
        int from = first / layout->group + i, to = (quad * groups + i) * 2 + r;
        ((uint8_t *)step)[s->subscales_at + to] = (uint8_t)(chunk->subscales[from] + 128);
        if (layout->minima)
            ((uint8_t *)step)[s->subminima_at + to] = (uint8_t)(chunk->subminima[from] + 128);
    }
}

static void note_factor(const Packing *p, float factor) {
    int exponent = isfinite(factor) ? ilogbf(factor) : -100, known = atomic_load(p->highest);
    while (exponent > known && !atomic_compare_exchange_weak(p->highest, &known, exponent)) {
    }
}

static void write_quad(const Packing *p, int64_t number, int quad, char *strip) {
    const Steps *s = p->steps;
    float *factors = (float *)(strip + s->strip_bytes - FACTOR_BYTES);
    BlockRow rows[2] = {{0}};
    BlockChunk chunks[2] = {{.codes = {0}}};
    for (int r = 0; r < 2; r++) {
        int64_t column = number % s->strips * STRIP_COLUMNS + quad + r * QUADS;
        if (column < p->matrix.columns)
            rows[r] = packed_row(p, number / s->strips, column);
        note_factor(p, factors[quad + r * QUADS] = rows[r].matrix ? column_factor(p, &rows[r]) : 0x1p-100F);
    }
    for (int64_t step = 0; step < s->steps; step++) {
        int first = (int)(step * STEP_DEPTH % BLOCK_CHUNK);
        for (int r = 0; r < 2; r++) {
            if (!first && rows[r].matrix)
                read_chunk(p, &rows[r], step * STEP_DEPTH, &chunks[r]);
            put_scales(s, &chunks[r], first, quad + r * QUADS, factors[quad + r * QUADS], strip + step * s->step_bytes);
        }
        put_codes(s, chunks, first, quad, strip + step * s->step_bytes);
    }
}

static void write_strip(const void *context, int64_t number, void *to) {
    for (int quad = 0; quad < QUADS; quad++)
        write_quad(context, number, quad, to);
}

static Packing packing_of(const Node *node, CodeKind halves) {
    return (Packing){
        .matrix = block_matrix_of(node, NULL), .gates = ATTRS(node, ProjectionAttrs)->gates, .halves = halves};
}

static void write_highest(const void *context, int64_t number, void *to) {
    (void)number;
    *(float *)to = ldexpf(1, atomic_load(((const Packing *)context)->highest));
}

fr_status steps_upload(Uploader *uploader, const Node *node, const Steps *s, Buffer *to, fr_error *error) {
    atomic_int highest = -100;
    Packing packing = packing_of(node, s->layout.kind);
    packing.steps = s;
    packing.highest = &highest;
    Pieces strips = {s->experts * s->strips, (size_t)s->strip_bytes, write_strip, &packing, 0};
    TRY(upload_pieces(uploader, &strips, to, error));
    return upload_pieces(
        uploader, &(Pieces){1, sizeof(float), write_highest, &packing, (size_t)s->bytes - FACTOR_BYTES}, to, error);
}

static void write_row(const void *context, int64_t column, void *to) {
    const Packing *p = context;
    const size_t size = p->matrix.layout.kind == CODE_E4M3 ? 1 : 2;
    BlockRow row = packed_row(p, 0, column);
    for (int64_t first = 0; first < p->matrix.depth; first += BLOCK_CHUNK) {
        BlockChunk chunk;
        read_chunk(p, &row, first, &chunk);
        memcpy((char *)to + (size_t)first * size, chunk.codes,
               size * (size_t)min_i64(BLOCK_CHUNK, p->matrix.depth - first));
    }
}

fr_status rows_upload(Uploader *uploader, const Node *node, fr_type type, Buffer *to, fr_error *error) {
    Packing packing = packing_of(node, type == FR_F16 ? CODE_F16 : CODE_BF16);
    Pieces rows = {packing.matrix.columns, type_size(type) * (size_t)packing.matrix.depth, write_row, &packing, 0};
    return upload_pieces(uploader, &rows, to, error);
}

static void write_factor(const void *context, int64_t column, void *to) {
    const Packing *p = context;
    BlockChunk chunk;
    BlockRow row = packed_row(p, 0, min_i64(column, p->matrix.columns - 1));
    block_row_read_scales(&row, 0, &chunk);
    *(float *)to = chunk.scales[0];
}

fr_status factors_upload(Uploader *uploader, const Node *node, const Operand *to, fr_error *error) {
    Packing packing = packing_of(node, CODE_E4M3);
    Pieces factors = {to->shape.at[0].value, sizeof(float), write_factor, &packing, (size_t)to->shift.value};
    return upload_pieces(uploader, &factors, to->buffer, error);
}
