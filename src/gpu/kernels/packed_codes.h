/* Reads a matrix that is packed as runtime/packed_codes.h says, with a band for each row. A read takes CODE_RUN values
 * of one group.
 *
 * Parameters:
 *   PACKED, ROW_BYTES, CHUNK_BYTES                     the matrix, and the sizes of its parts
 *   MINIMA_AT, SUBSCALES_AT, SUBMINIMA_AT, UNITS_AT    in a chunk
 *   CODE_RUN                                           8, 16 or 32
 *   KIND, LOW_BITS, HIGH_BITS, ZERO, LEVELS_*          the codes; the levels are bytes of four words
 *   SCALES, MINIMA, HAS_SUBSCALES, SPAN_SIZE, GROUP_SIZE  the rest of the BlockLayout
 *   CODE_*, SCALE_*                                    the values of CodeKind and ScaleKind */
#define LOW_WORDS CEIL_DIV(CODE_RUN *LOW_BITS, 32)
#define HIGH_WORDS CEIL_DIV(CODE_RUN *MAX(HIGH_BITS, 1), 32)

typedef struct {
    u32 low[LOW_WORDS], high[HIGH_WORDS];
    f32 scale, minimum;
} Codes;

FUNCTION f32 scale_at(int kind, GLOBAL const u8 *entries, int at) {
    if (kind == SCALE_F32)
        return ((GLOBAL const f32 *)entries)[at / SPAN_SIZE];
    if (kind == SCALE_F16)
        return f16_to_f32(((GLOBAL const u16 *)entries)[at / SPAN_SIZE]);
    const u32 exponent = entries[at / SPAN_SIZE];
    return bits_f32(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
}

/* From the word of the run's first quad, which is shifted to the bottom of its bytes. */
FUNCTION void read_plane(PRIVATE u32 *to, int count, GLOBAL const u32 *plane, int bits, int at) {
    const int bit = at % 32 / 4 * bits;
    EACH(i, count)
        to[i] = plane[bit / 8 + i] >> (CODE_RUN * bits < 32 ? bit % 8 : 0);
}

FUNCTION Codes read_codes(Env env, index_t row, index_t k) {
    GLOBAL const u8 *chunk = PACKED + row * ROW_BYTES + k / 256 * CHUNK_BYTES;
    const int at = (int)(k % 256);
    GLOBAL const u32 *unit = (GLOBAL const u32 *)(chunk + UNITS_AT) + at / 32 * (LOW_BITS + HIGH_BITS);
    Codes codes;
    read_plane(codes.low, LOW_WORDS, unit, LOW_BITS, at);
    if (HIGH_BITS)
        read_plane(codes.high, HIGH_WORDS, unit + LOW_BITS, HIGH_BITS, at);
    codes.scale = SCALES ? scale_at(SCALES, chunk, at) : 1;
    codes.minimum = MINIMA ? scale_at(MINIMA, chunk + MINIMA_AT, at) : 0;
    if (HAS_SUBSCALES) {
        codes.scale *= (i8)chunk[SUBSCALES_AT + at / GROUP_SIZE];
        codes.minimum *= MINIMA ? (i8)chunk[SUBMINIMA_AT + at / GROUP_SIZE] : 0;
    }
    return codes;
}

#define PLANE_CODE(words, bits, i)                                                                                     \
    ((words)[(i) / 4 * (bits) / 8] >> ((i) % 4 * 8 + (i) / 4 * (bits) % 8) & ((1u << (bits)) - 1))

FUNCTION f32 code_value(Codes codes, int i) {
#if KIND == CODE_F32
    return bits_f32(codes.low[i]);
#elif KIND == CODE_F16
    return f16_to_f32((u16)(codes.low[i / 2] >> i % 2 * 16));
#elif KIND == CODE_BF16
    return bf16_to_f32((u16)(codes.low[i / 2] >> i % 2 * 16));
#else
    u32 code = PLANE_CODE(codes.low, LOW_BITS, i);
#if HIGH_BITS
    code |= PLANE_CODE(codes.high, HIGH_BITS, i) << LOW_BITS;
#endif
#if KIND == CODE_LEVEL
    const u32 four = code < 8 ? code < 4 ? LEVELS_0 : LEVELS_1 : code < 12 ? LEVELS_2 : LEVELS_3;
    const f32 number = (i8)(four >> code % 4 * 8);
#elif KIND == CODE_E4M3
    const f32 number = e4m3_to_f32(code);
#else
    const f32 number = (f32)((i32)code - ZERO);
#endif
    return fma(number, codes.scale, codes.minimum);
#endif
}
