/* The dialect in OpenCL C 1.2. */
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;
typedef uint2 u32x2;
typedef uint4 u32x4;

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#define f64_bits(x) as_ulong((f64)(x))
#define bits_f64(x) as_double((u64)(x))
#endif

#define GLOBAL __global
#define LOCAL __local
#define PRIVATE __private
#define SHARED __local __attribute__((aligned(16)))
#define FUNCTION static inline __attribute__((always_inline))

#define KERNEL_HEAD(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define BUFFER_PARAMETER(i) __global u8 *buffer##i, i64 offset##i
#define BUFFER_ADDRESS(i) (buffer##i + offset##i)
#define LAST_PARAMETERS const Arguments arguments
#define SPILLED_PARAMETERS __global const Arguments *arguments

#define AXIS_x 0
#define AXIS_y 1
#define AXIS_z 2
#define THREAD_ID get_local_id(0)
#define GROUP_ID(axis) get_group_id(AXIS_##axis)
#define GROUP_COUNT(axis) get_num_groups(AXIS_##axis)
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define WAIT_FOR_INPUTS()
#define LANES 1

#define f32_bits(x) as_uint((f32)(x))
#define bits_f32(x) as_float((u32)(x))
#define multiply_high(a, b) mul_hi((u32)(a), (u32)(b))
#define quick_exp(x) exp(x)
#define quick_divide(x, y) ((x) / (y))

/* Without cl_khr_fp16, a half can only be loaded and stored. */
FUNCTION f32 f16_to_f32(u16 bits) {
    return vload_half(0, (PRIVATE const half *)&bits);
}

FUNCTION u16 f32_to_f16(f32 value) {
    u16 bits;
    vstore_half_rte(value, 0, (PRIVATE half *)&bits);
    return bits;
}

FUNCTION u16 f32_to_bf16(f32 value) {
    u32 bits = f32_bits(value);
    return (u16)(value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}
