/* The operations that are written in C. fragments/library.nnef composes the rest from them. */
#pragma once

#include "formats/nnef/read/model.h"

typedef struct Call {
    Builder *b;
    Model *model;
    const Scope *scope; /* of the caller */
    const char *generic;
    int mode;
    const Expr *parameters;
    const Item *arguments; /* one for each parameter */
} Call;

typedef struct Primitive {
    const char *signature; /* a call in NNEF's syntax, whose named arguments are the defaults; NULL ends a table */
    Item (*lower)(const Call *call);
    int mode;           /* tells apart the operations that share `lower` */
    bool opens_symbols; /* its arguments may bring in symbols that no extension declares */
} Primitive;

#define OPERATION(text, function)                                                                                      \
    { .signature = (text), .lower = (function) }
#define WITH_MODE(text, function, which)                                                                               \
    { .signature = (text), .lower = (function), .mode = (which) }
#define WITH_SYMBOLS(text, function)                                                                                   \
    { .signature = (text), .lower = (function), .opens_symbols = true }

extern const Primitive nnef_sources[], nnef_elementwise[], nnef_shapes[], nnef_indexing[], nnef_reductions[],
    nnef_products[], nnef_convolutions[], nnef_pools[], nnef_resampling[], nnef_scans[], nnef_streaming[],
    nnef_transformers[], nnef_onnx[], nnef_builtins[], nnef_extension[];

/* arguments.c. Each takes the name of a parameter, which a failure's message gets too. */
Item argument(const Call *call, const char *name);
Value *arg_tensor(const Call *call, const char *name);
Value *arg_optional(const Call *call, const char *name);             /* NULL if absent */
Value *arg_as(const Call *call, const char *name, fr_type type);     /* cast to it */
Value *arg_stored(const Call *call, const char *name, fr_type type); /* likewise, but of a quantised one's integers */
Value *arg_indices(const Call *call, const char *name);
Value **arg_tensors(const Call *call, const char *name, int *count); /* of one type */
Dim arg_dim(const Call *call, const char *name);
int64_t arg_integer(const Call *call, const char *name);
double arg_real(const Call *call, const char *name);
const char *arg_text(const Call *call, const char *name);
Shape arg_shape(const Call *call, const char *name);
Ints arg_ints(const Call *call, const char *name);
int arg_axis(const Call *call, const char *name, int rank);
int64_t arg_axis_bits(const Call *call, const char *name, int rank);
int arg_choice(const Call *call, const char *name, const char *const *choices); /* which end with NULL */
fr_type arg_type(const Call *call, const char *name, fr_type if_empty);

/* Pairs of amounts. Their number is the rank of both shapes. */
void arg_padding(const Call *call, const char *name, Shape *before, Shape *after);

typedef int Border; /* a PadMode, or else: */
enum { BORDER_IGNORE = -1 };
Border arg_border(const Call *call);

Item item_of_tensors(const Call *call, ItemKind kind, int count, Value *const *tensors);

/* Shared by the operations. */

Value *nnef_map(Builder *b, MapFunction function, Value *x, Value *y); /* broadcast by NNEF's rule */

Value *nnef_repeat(Builder *b, Value *x, int axis, Dim times); /* each element, in place */

/* Along any axis, without gain or bias. */
Value *nnef_norm(Builder *b, Value *x, int axis, double epsilon, bool rms);

#define WINDOW_PARAMETERS "border = 'constant', padding = [], stride = [], dilation = []"

/* A window's strides, dilations and padding from the arguments of those names. Padding that is left out is computed
 * so that `extents` shrink by the strides alone. False after a failure. */
bool nnef_window(const Call *call, const Ints *size, const Shape *extents, Window *window);
Dim nnef_window_span(const Window *window, const Ints *size, int axis, Dim places); /* that so many places cover */

/* The window of an operation that is the transpose of one which takes `*result` to `extents`. Unless `*result` has
 * their rank it is computed. */
bool nnef_transposed_window(const Call *call, const Ints *size, const Shape *extents, Shape *result, Window *window);

/* Pads x as the window says, on the axes from `first_axis`, and takes the padding out of the window. */
Value *nnef_pad_for_window(Builder *b, Value *x, int first_axis, Window *window, Border border, Value *fill);

/* The block_dequantize node whose matrix this is, apart from casts and leading axes of extent 1; or NULL. */
const Node *nnef_blocks_of(const Value *x);

/* The input that the statement in progress declares, or the next one of a subgraph. */
Value *nnef_input(const Call *call, const Fact *fact);

/* State that lasts from run to run; `initial` may be NULL for zeros. A name that is taken gets a number. The second
 * names it by the statement in progress and its role there. */
Value *nnef_named_state(const Call *call, const char *name, fr_type type, const Shape *shape, Value *initial);
Value *nnef_state(const Call *call, const char *role, fr_type type, const Shape *shape, Value *initial);

/* The i64 positions in the stream of `count` frames, which start `advance` later on each run. */
Value *nnef_stream_positions(const Call *call, Dim count, Dim advance);

/* One trip: from the carried values and a row of each scanned one, to the next carried values and rows to stack. */
typedef void (*ScanStep)(Builder *b, void *context, Value *const *inputs, Value **results);

typedef struct Scan {
    int carried, scanned, stacked;
    Value *const *inputs; /* the initial carried values, then the tensors that are read along their first axis */
    ScanStep step;
    void *context;
    bool persistent; /* a run starts from the carried values that the last one ended with */
    int64_t skip;    /* trips at the start of the stream that leave the carried values alone */
} Scan;

Value *const *nnef_scan(const Call *call, const Scan *scan); /* the last carried values, then the stacks; or NULL */

/* The quantised or integer result of a product, for tract's operations that take a0, a_scale, ... c_scale. */
typedef struct Requantization {
    fr_type type, working; /* of the result; and f32, or i32 if the result is the plain sum */
    Quantization marked;   /* what the type's name says, if anything */
} Requantization;

#define REQUANTIZATION_PARAMETERS "a0 = 0, a_scale = 1.0, b0 = 0, b_scale = 1.0, c0 = 0, c_scale = 1.0"

Requantization requantization_open(const Call *call, const char *type_name, fr_type if_empty);
Value *requantization_operand(Builder *b, const Requantization *r, Value *x, Value *zero, Value *scale);

/* `scales` are those of both operands and of the result. All broadcast to the sum by NumPy's rule. */
Item requantization_result(const Call *call, const Requantization *r, Value *sum, Value *bias, Value *const *scales,
                           Value *zero);

/* extension.c: a core op by its own name. `arguments` has an item for each of the call's parts. */
Item nnef_core_op(const Scope *scope, const Op *op, const Expr *call, const Item *arguments);
