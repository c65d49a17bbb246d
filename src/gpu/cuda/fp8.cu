/* Eight E4M3 codes at a time, to and from what the kernels compute on. Before Ada, no instruction converts them.
 *
 * Follows: warp.cu */

FUNCTION u32 narrow_pair_to_fp8(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 890
    u16 codes;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
    return codes;
#else
    return f32_to_e4m3(low) | (u32)f32_to_e4m3(high) << 8;
#endif
}

FUNCTION u32x2 narrow_eight_to_fp8(const f32 (&v)[8]) {
    return {narrow_pair_to_fp8(v[0], v[1]) | narrow_pair_to_fp8(v[2], v[3]) << 16,
            narrow_pair_to_fp8(v[4], v[5]) | narrow_pair_to_fp8(v[6], v[7]) << 16};
}

/* The bits of a code, moved, are an f16 of a 256th of its number. The sum carries only from a NaN's. */
FUNCTION u32 widen_fp8_pair(u16 codes) {
    u32 pair;
#if __CUDA_ARCH__ >= 890
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
#else
    u32 spread = __byte_perm(codes, 0, 0x1404), sizes = spread >> 1 & 0x3f803f80;
    pair = spread & 0x80008000 | sizes | sizes + 0x00800080 & 0x40004000;
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(0x5c005c00));
#endif
    return pair;
}

/* As f16. */
FUNCTION u32x4 widened(u32x2 codes) {
    return {widen_fp8_pair(codes.x), widen_fp8_pair(codes.x >> 16), widen_fp8_pair(codes.y),
            widen_fp8_pair(codes.y >> 16)};
}

FUNCTION u32x4 widened(u32x4 halves) {
    return halves;
}
