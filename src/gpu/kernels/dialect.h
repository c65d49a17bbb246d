/* The dialect: the C that CUDA C++, OpenCL C 1.2 and the Metal Shading Language share, and the names below.
 * A module is a driver's prelude, this file, the generator's declarations and one kernel:
 *
 *     KERNEL {
 *         BEGIN;
 *         SHARED f32 tile[THREADS];
 *         WAIT_FOR_INPUTS();
 *         ...
 *     }
 *
 * Every pointer names its address space. There are no templates, vector operators, vector literals or atomics, and f64
 * appears only where the device has it. Shared arrays are declared in the kernel's outermost block.
 *
 * A prelude defines:
 *   i8 i16 i32 i64 u8 u16 u32 u64 f32, and f64 if there is one; u32x2 and u32x4, aligned to their size, with x y z w
 *   GLOBAL LOCAL PRIVATE     what a pointer points into; never restrict, since an earlier kernel may still be writing
 *   SHARED                   declares an array that a group shares, aligned to 16 bytes
 *   FUNCTION                 starts an inlined function
 *   KERNEL_HEAD(threads)     all that precedes the kernel's name, `void` included
 *   BUFFER_PARAMETER(i)      declares buffer i, with no comma after it; BUFFER_ADDRESS(i) is then its GLOBAL u8 *
 *   LAST_PARAMETERS          declares `arguments`, an Arguments, and whatever the next line needs
 *   SPILLED_PARAMETERS       the same with `arguments` as a pointer, if the driver sets GpuLimits.parameter_bytes
 *   THREAD_ID GROUP_ID(axis) GROUP_COUNT(axis)   in the kernel itself; the axis is x, y or z
 *   BARRIER()                for the group, ordering its accesses to shared and global memory
 *   WAIT_FOR_INPUTS()        every kernel calls it once, before it reads anything but constants, writes anything global
 *                            or returns: where launches overlap, it waits for the kernels before this one
 *   LANES                    GpuLimits.lanes. If above 1, lane_xor(u32 value, int mask) gives the value of the thread
 *                            whose number differs by the mask; all LANES threads call it together
 *   f32_bits(x) bits_f32(x), and with f64, f64_bits(x) bits_f64(x)
 *   f16_to_f32(u16) f32_to_f16(f32) f32_to_bf16(f32)   to nearest even, as u16
 *   multiply_high(u32, u32)
 *   quick_exp(x) quick_divide(x, y)   on f32, good to about 1e-6: for results that are rounded to halves, and softmax
 *   C's math functions under their plain names (exp, fma, rint, erf, rsqrt ...), overloaded for f32 and f64
 * It may define those functions of map.h that stand under #ifndef there.
 *
 * The generator defines index_t (i32, or i64 for large operands), THREADS, Arguments, Env, PARAMETERS and BEGIN, which
 * declares `env`: the operands, symbolic extents, THREAD and GROUP. A function that needs those takes `Env env`.
 *
 * A file's first comment declares every other macro that it takes, by the names that its writer gives to
 * stage_constant, stage_operand and the rest (codegen.h). One name stands for all that such a call defines, as X does
 * for X_get:
 *
 *     Follows: team.h              files that come earlier in the module, whose definitions and parameters it uses
 *     Parameters:
 *       X, ROWS, OFFSET(i)         names, and after two spaces or more what they mean
 *       [BIAS]                     one that may be absent
 *       STRIDE*                    a family, such as STRIDE0 and STRIDE1
 *
 * tools/lint.py holds the list to the code, and a module that lacks a plain name fails to compile. */

typedef u16 f16;
typedef u16 bf16;
typedef u8 f8e4m3fn;

#define KERNEL KERNEL_HEAD(THREADS) ferrule_kernel(PARAMETERS)
/* Ends every kernel that has a barrier, and all its threads must reach it. In a FOLDED_GRID, where a whole group may
 * leave before the barriers, PoCL 3.1 can otherwise send every thread the way of the first after the last of them. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define REJOIN()                                                                                                       \
    if (FOLDED_GRID)                                                                                                   \
    BARRIER()
#else
#define REJOIN()
#endif
#define THREAD (env.thread_id)
#define GROUP (env.group_id)
#define UNROLL _Pragma("unroll")
#define UNROLL_BY_8 _Pragma("unroll 8")
#define NO_UNROLL _Pragma("unroll 1")
#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define F32_INFINITY bits_f32(0x7f800000u)

/* Between an element as it is stored and as it is computed on. */
#define AS_IS(x) (x)
#define bf16_to_f32(x) bits_f32((u32)(x) << 16)

FUNCTION f32 e4m3_to_f32(u32 code) {
    return 256 * f16_to_f32((u16)((code & 127) == 127 ? 0x7e00 : (code & 128) << 8 | (code & 127) << 7));
}

/* To the nearest, saturating. Adding 2^14 rounds to the step of the subnormal codes. */
FUNCTION u8 f32_to_e4m3(f32 x) {
    const f32 size = fmin(fabs(x), 448.0f);
    const u32 bits = f32_bits(size), normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (120 << 3);
    return (u8)(x != x ? 0x7f
                       : (size < 0.015625f ? f32_bits(size + 16384.0f) & 0xf : normal) | (f32_bits(x) >> 24 & 0x80));
}

/* x / divisor for x below 2^31, by the multiplier and shift that the host has worked out and packed into `magic`. */
#define QUICK_QUOTIENT(x, magic) ((index_t)((multiply_high((u32)(x), (u32)(magic)) + (u32)(x)) >> (u32)((magic) >> 32)))

/* `count` elements that move in accesses of the type `Bits`. `place(i)` is the offset of element i.
 * A pack that `repeats` is one element throughout. */
#define DEFINE_PACK_OF(Pack, Stored, count, Bits)                                                                      \
    typedef union {                                                                                                    \
        Bits bits[count * sizeof(Stored) / sizeof(Bits)];                                                              \
        Stored at[count];                                                                                              \
    } Pack
#define EACH_ACCESS(pack) EACH(i_, (int)(sizeof(pack) / sizeof(pack.bits[0])))
#define ACCESS(base, Bits, place) (*(GLOBAL Bits *)(base + place(i_ * (int)(sizeof(Bits) / sizeof(*base)))))
#define READ_PACK(pack, wanted, base, Bits, place, repeats)                                                            \
    EACH_ACCESS(pack) {                                                                                                \
        const union {                                                                                                  \
            u64 words[2];                                                                                              \
            Bits bits;                                                                                                 \
        } none = {{0, 0}};                                                                                             \
        Bits bits = none.bits;                                                                                         \
        if (repeats && i_ > 0)                                                                                         \
            bits = pack.bits[0];                                                                                       \
        else if (wanted)                                                                                               \
            bits = ACCESS(base, Bits, place);                                                                          \
        pack.bits[i_] = bits;                                                                                          \
    }

#define DEFINE_VECTORS(name, Bits)                                                                                     \
    DEFINE_PACK_OF(name##_vector, name##_type, name##_WIDTH, Bits);                                                    \
    FUNCTION name##_vector name##_read(bool wanted, GLOBAL name##_type *from) {                                        \
        name##_vector pack;                                                                                            \
        READ_PACK(pack, wanted, from, Bits, AS_IS, false)                                                              \
        return pack;                                                                                                   \
    }                                                                                                                  \
    FUNCTION void name##_load_from(bool wanted, GLOBAL name##_type *from, PRIVATE name##_value *values) {              \
        const name##_vector pack = name##_read(wanted, from);                                                          \
        EACH(i, name##_WIDTH)                                                                                          \
            values[i] = name##_widen(pack.at[i]);                                                                      \
    }                                                                                                                  \
    FUNCTION void name##_store_to(GLOBAL name##_type *to, PRIVATE const name##_value *values) {                        \
        name##_vector pack;                                                                                            \
        EACH(i, name##_WIDTH)                                                                                          \
            pack.at[i] = name##_narrow(values[i]);                                                                     \
        EACH_ACCESS(pack)                                                                                              \
            ACCESS(to, Bits, AS_IS) = pack.bits[i_];                                                                   \
    }

#define DEFINE_PACKS(name, count, Bits, repeats)                                                                       \
    DEFINE_PACK_OF(name##_pack, name##_type, count, Bits);                                                             \
    FUNCTION name##_pack name##_fetch(Env env, index_t row, index_t column, bool wanted) {                             \
        name##_pack pack;                                                                                              \
        READ_PACK(pack, wanted, name, Bits, name##_place, repeats)                                                     \
        return pack;                                                                                                   \
    }                                                                                                                  \
    FUNCTION void name##_put(Env env, index_t row, index_t column, name##_pack pack) {                                 \
        EACH_ACCESS(pack)                                                                                              \
            ACCESS(name, Bits, name##_place) = pack.bits[i_];                                                          \
    }
