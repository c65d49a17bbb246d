/* Warp-wide tensor-core instructions (mma.sync, ldmatrix) and asynchronous copies (cp.async). Turing, which has only
 * f16, gets the same functions from older instructions.
 *
 * Parameters:
 *   PTX_TYPES, MMA_SHAPE    as mma.sync names them, for a product that is 32 bytes deep
 *   ELEMENT_BYTES, IS_BF16  an operand's size, and which kind of half it is
 *   SUMS_INTEGERS           whether the operands are integer bytes
 *   ROUNDS_TO_TF32          whether float32 operands are rounded for the tensor cores
 *   TF32X3                  or split for them, by tf32x3.cu */

#define CHUNK (16 / ELEMENT_BYTES) /* elements in 16 bytes */

#if SUMS_INTEGERS
typedef i32 sum_t;
#define sum_bits(x) ((u32)(x))
#define bits_sum(x) ((i32)(x))
#else
typedef f32 sum_t;
#define sum_bits(x) f32_bits(x)
#define bits_sum(x) bits_f32(x)
#endif

extern __shared__ __align__(1024) u8 shared_memory[];

FUNCTION u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

/* An accumulator gives each thread two adjacent columns out of every eight. Operands are laid out with this exchange,
 * its own inverse, in each run of 32, so that the thread's eight sums belong to eight adjacent columns. */
FUNCTION int interleaved(int position) {
    return (position & ~0x1e) | (position >> 2 & 0x6) | (position << 2 & 0x18);
}

/* Copies 16 bytes, or writes zeros without reading `from`. */
FUNCTION void copy_chunk(u32 to, const void *from, bool present) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0)
                 : "memory");
#else
    *(u32x4 *)__cvta_shared_to_generic(to) = present ? *(const u32x4 *)from : u32x4{0, 0, 0, 0};
#endif
}

FUNCTION void commit_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int PENDING> FUNCTION void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}

/* Four matrices of 8 rows of 16 bytes. Lane i gives the address of row i % 8 of matrix i / 8. */
FUNCTION void load_matrices(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

FUNCTION void load_matrices_transposed(u32 (&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address)
                 : "memory");
}

#define MMA                                                                                                            \
    "mma.sync.aligned." MMA_SHAPE ".row.col." PTX_TYPES                                                                \
    " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"

/* Adds the product of 16 rows and 8 columns, 32 bytes deep, to four sums. */
FUNCTION void multiply_add(sum_t *sums, const u32 (&a)[4], u32 b0, u32 b1) {
#if SUMS_INTEGERS
    asm(MMA
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#elif __CUDA_ARCH__ >= 800
    asm(MMA
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};\n"
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

#if !TF32X3
/* Other operands need none of the corrections that tf32x3.cu keeps. */
#define multiply_add_fully(sums, corrections, a, b0, b1) multiply_add(sums, a, b0, b1)
template <typename Sums> FUNCTION void apply_corrections(Sums &, const Sums &) {}
#endif

#if ROUNDS_TO_TF32
/* The tensor cores would truncate, which biases every product. */
FUNCTION u32 round_to_tf32(u32 bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bits_f32(bits)));
    return bits;
}
#endif

template <bool TO_BF16 = IS_BF16> FUNCTION u32 narrow_pair(f32 low, f32 high) {
#if __CUDA_ARCH__ >= 800
    u32 bits;
    if (TO_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
#else
    return TO_BF16 ? f32_to_bf16(low) | (u32)f32_to_bf16(high) << 16 : f32_to_f16(low) | (u32)f32_to_f16(high) << 16;
#endif
}

template <bool TO_BF16 = IS_BF16> FUNCTION u32x4 narrow_eight(const f32 *values) {
    return {narrow_pair<TO_BF16>(values[0], values[1]), narrow_pair<TO_BF16>(values[2], values[3]),
            narrow_pair<TO_BF16>(values[4], values[5]), narrow_pair<TO_BF16>(values[6], values[7])};
}
