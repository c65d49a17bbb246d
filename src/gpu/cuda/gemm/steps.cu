/* Packed 4-bit weights are [strip][step], where a step is 16 columns by 64 of depth: two blocks of 32.
 *
 * Each lane has 16 bytes of codes: eight adjacent depths of each block, for its quad's column and the one 8 on. A word
 * is its part of one tensor-core operand, with four of those depths: register j of the four is in bits 4 j and
 * 4 j + 16. The scales follow, four for each quad (by block, and then by column), and then any zero points alike.
 *
 * Parameters:
 *   PARAMETER_TYPE  of scales and zero points: f16, bf16 or f32
 *   HAS_ZEROS       whether zero points are stored; otherwise they are 8 */

#define CODE_BYTES 512
#define f32_to_f32(x) (x)
#define widen_parameter(x) JOIN(PARAMETER_TYPE, _to_f32)(x)

struct __align__(4 * sizeof(PARAMETER_TYPE)) Parameters {
    PARAMETER_TYPE at[4];
};

struct Blocks {
    f32 scales[4], zeros[4];
};

FUNCTION Blocks load_blocks(const u8 *step, int quad) {
    const Parameters *parameters = (const Parameters *)(step + CODE_BYTES) + quad;
    Parameters scales = parameters[0], zeros = parameters[HAS_ZEROS ? 8 : 0];
    Blocks blocks;
    EACH(i, 4) {
        blocks.scales[i] = widen_parameter(scales.at[i]);
        blocks.zeros[i] = HAS_ZEROS ? widen_parameter(zeros.at[i]) : 8;
    }
    return blocks;
}
