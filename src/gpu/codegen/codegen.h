/* The source generator. A Writer describes how to run one node, as a Codegen: a list of stages, each a module in the
 * dialect (kernels/dialect.h) with its buffers, arguments and grid.
 *
 * A writer works on symbolic extents. Constant ones become constants in the source and the rest become arguments, so
 * one specialization serves every shape for which the answers to its questions (below) hold. For any other shape the
 * writer runs again, and the kernel keeps that specialization too. Modules with equal text are compiled once for the
 * device.
 *
 * A failure sticks, so that a writer checks nothing. */
#pragma once

#include "gpu/codegen/operand.h"
#include "gpu/driver.h"
#include "runtime/packed_codes.h"

typedef struct Codegen Codegen;
typedef void (*Writer)(Codegen *gen, const Node *node, const void *choice);

/* A kernel that runs `writer`'s recipes. `name` is static, and `choice` (a tile size, say) is copied. Its modules are
 * only queued: they are compiled together by gpu_build_queued, which gpu_compile calls last, or else by the first bind.
 * It gets the specialization for `hints` and, if `other_sizes`, one for each size class, so that no later shape
 * compiles. A kernel for no node takes no hints, and gets its specializations at bind. */
typedef struct KernelOrder {
    const char *name;
    Writer writer;
    const void *choice;
    size_t choice_size;
    bool other_sizes;
} KernelOrder;

fr_status gpu_kernel_new(GpuDevice *device, const Node *node, const KernelOrder *order, const int64_t *hints,
                         Kernel **kernel, fr_error *error);

/* On several threads. A module that fails to compile fails the bind of the kernels that need it, and no others. */
void gpu_build_queued(GpuDevice *device);

/* Compiles the specializations that a kernel from gpu_kernel_new has so far. Does nothing to any other kernel. */
fr_status gpu_kernel_build(Kernel *kernel, fr_error *error);

/* The portable writer, for any node that gpu_supports. It ignores `choice`. Other writers may fall back on it. */
void write_portable(Codegen *gen, const Node *node, const void *choice);

const GpuDevice *codegen_device(const Codegen *gen);
void codegen_fail(Codegen *gen, const char *why);
void codegen_name(Codegen *gen, const char *name); /* of the specialization, for profiles; static */

/* Questions about the shape at hand. */

/* A size class. Either answer is a condition of the specialization, so ask few and coarse ones. */
bool codegen_at_most(Codegen *gen, Dim dim, int64_t limit);
/* True if it always is. The specialization for the hints may also assume it where it holds at the hints. */
bool codegen_multiple_of(Codegen *gen, Dim dim, int64_t factor);
bool codegen_assumes_at_most(Codegen *gen, Dim dim, int64_t limit); /* likewise */
/* The value now, and no promise: for choices that are right at any size. */
int64_t codegen_likely(const Codegen *gen, Dim dim);
/* The largest power of two, up to `most`, of elements that one aligned access can take along `axis`: it divides that
 * extent, the start and every other stride. 1 unless the axis has a stride of 1. */
int codegen_vector_width(Codegen *gen, const Operand *operand, int axis, int most);
/* The same along the columns of stage_packs. */
int codegen_pack_width(Codegen *gen, const Operand *operand, int split, int most);

/* Dense memory that lasts from one stage to the next, with arbitrary contents. */
Operand codegen_scratch(Codegen *gen, fr_type type, const Shape *shape);
/* The constant input `index` with axis `from` moved to `to` in memory, still seen with the input's axes. Where the
 * input is not a constant, or the constant is gone, that is the input itself. */
Operand codegen_repacked(Codegen *gen, const Node *node, int index, int from, int to);
/* A block op's matrix, with a band for each row. */
const PackedCodes *codegen_packed_codes(Codegen *gen, const Node *node, Operand *buffer);

/* Declarations for the stage being written. Each name becomes a macro, which needs `env` in scope. */

void stage_constant(Codegen *gen, const char *name, int64_t value); /* usable in #if */
void stage_real(Codegen *gen, const char *name, double value);      /* an f32 */
void stage_dim(Codegen *gen, const char *name, Dim dim);            /* an index_t */
/* As stage_dim, and NAME_div(x) and NAME_mod(x) for x >= 0, which use no division instruction. */
void stage_divisor(Codegen *gen, const char *name, Dim dim);

/* NAME or NAME_address, a GLOBAL pointer to its first element; the types NAME_type (as stored) and NAME_value (f32 for
 * halves); and NAME_get(offset) and NAME_set(offset, value), which convert between the two. */
void stage_operand(Codegen *gen, const char *name, const Operand *operand);
/* As stage_operand, and NAME_WIDTH, NAME_load(offset, values), NAME_load_if(wanted, offset, values) (else zeros) and
 * NAME_store(offset, values), for `width` adjacent elements at an offset that is a multiple of it (or of 16 bytes).
 * `values` is a PRIVATE array of NAME_value. */
void stage_vectors(Codegen *gen, const char *name, const Operand *operand, int width);
/* NAME(position): the offset of the element at a row-major position among the axes [first_axis, end_axis). */
void stage_offsets(Codegen *gen, const char *name, const Operand *operand, int first_axis, int end_axis);
/* As stage_operand, for any strides, seeing the axes before `split` as rows and the rest as columns. NAME_pack holds
 * `width` adjacent columns as stored, in `at`, from a column that is a multiple of it:
 * NAME_fetch(env, row, column, wanted) gives one (zeros unless wanted), and NAME_put(env, row, column, pack) stores. */
void stage_packs(Codegen *gen, const char *name, const Operand *operand, int split, int width);
/* The part of that which needs no memory: NAME_place(i), the offset of column + i, where `row` and `column` are. */
void stage_places(Codegen *gen, const char *name, const Operand *operand, int split, int width);
Label stage_integer(Codegen *gen, Dim dim); /* an i64 expression */
/* An f32 expression whose value is not in the source, so that layers which differ in it alone share a module. */
Label stage_real_argument(Codegen *gen, double value);
/* Launches the stage `times` times, and declares NAME as the count of those before. */
void stage_repeat(Codegen *gen, const char *name, Dim times);

/* Adds kernels/status.h, through which the kernel refuses an index or a length of this node's. */
void stage_status(Codegen *gen, const Node *node);

/* Source, which follows the declarations made so far. */
void stage_source(Codegen *gen, const char *source); /* static text; adding the same again does nothing */
void stage_printf(Codegen *gen, const char *format, ...) PRINTF_LIKE(2);

/* The node's result, seen as [row, column] with its last axis as columns, through its epilogue if it has one. Declares
 * the dense operand RESULT, `anchor_t` (f32 for floats up to f32, else the op's own result type), and for W = `width`
 * adjacent columns, all inside the result, from a `column` that is a multiple of W:
 *
 *     void finish_W(Env env, index_t row, index_t column, PRIVATE const anchor_t *sums);
 *
 * That is these three in turn, for a kernel that wants to load early or to store by its own means:
 *
 *     Fetched_W fetch_W(Env env, index_t row, index_t column);
 *     void apply_W(Env env, Fetched_W fetched, index_t row, index_t column, PRIVATE const anchor_t *sums,
 *                  PRIVATE RESULT_value *results);
 *     void store_W(Env env, index_t row, index_t column, PRIVATE const RESULT_value *results);
 *
 * W is a power of two up to 16, and accesses are as wide as each operand's alignment allows. Call it once for each
 * width needed. */
void stage_epilogue(Codegen *gen, const Node *node, int width);
/* After that, fetch_W in two parts: fetch_per_column_W(env, row, column, true, Fetched_W *) for the operands that all
 * rows share, and fetch_per_row_W for the rest. PER_COLUMN_BYTES and PER_ROW_BYTES are what each reads for a column. */
void stage_epilogue_by_axis(Codegen *gen, const Node *node, int width);

/* Ends the stage: `groups` groups of THREADS = `threads`, which know themselves by GROUP. */
void stage_end(Codegen *gen, Dim groups, int threads);

/* Ends a stage of a driver's own. `launch` may be NULL; otherwise it is called instead of the driver's, with the
 * kernel's `choice`. With no stage_source in the stage there is no module, and `launch` may call a vendor's library on
 * the declared buffers and arguments. */
typedef struct NativeStage {
    Dim groups[3]; /* not folded: the writer keeps them within the limits. y and z may be left unset */
    int threads, shared_bytes;
    fr_status (*launch)(Stream *stream, const Call *call, const Launch *launch, const void *choice, fr_error *error);
} NativeStage;

void stage_end_native(Codegen *gen, const NativeStage *native);

/* Whole stages. */

void write_copy(Codegen *gen, const Operand *to, const Operand *from); /* one shape and type, any strides */
/* Stores the node's result from the op's own, `anchor`, which has the result's shape, through any epilogue. */
void write_epilogue(Codegen *gen, const Node *node, const Operand *anchor);
