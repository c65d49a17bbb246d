/* The inner loops, compiled once for each instruction set from the templates in simd/. They know nothing of nodes or
 * threads, allocate nothing, and touch no byte outside what they are given. */
#pragma once

#include "ops/map.h"
#include "ops/reduce.h"
#include "runtime/packed_codes.h"

enum { MAX_LANES = 16, MAX_PANEL = 64, TILE_ROWS = 6, UNIT_SIDE = 16 };

/* What happens to a float sum on its way from registers to memory. */
typedef struct Finish {
    const float *addend; /* laid out like the result, or NULL */
    bool clamps;         /* NaN stays */
    float low, high;
} Finish;

/* Rows and columns of values, with steps in bytes. In a plane of lanes, f16 and bf16 are held as f32, and bools and
 * integers of up to 32 bits as i32. Its `step` is 4, or 0 where a row is one value, which is then stored MAX_LANES
 * times over. */
typedef struct Plane {
    void *data;
    ptrdiff_t row_step, step;
} Plane;

typedef void PlaneKernel(const Plane *out, const Plane *in, int64_t rows, int64_t columns);

/* 32-bit values for the columns of a result: one each, or one for all. */
typedef struct Parameter {
    const void *each;
    int32_t all;
} Parameter;

/* Bytes from integer sums: clamp(y + zero, low, high), where y is by the form: */
typedef enum RequantizerForm {
    REQUANTIZE_SCALED,   /* round(((sum + bias) * scale + offset) / divisor), in floats */
    REQUANTIZE_RESCALED, /* MAP_RESCALE(sum, scale, offset) */
    /* The same, where no y below zero passes the clamp, no scale is negative and offsets are from -22 to -1. */
    REQUANTIZE_RECTIFIED
} RequantizerForm;

/* A code before it is rounded can be estimated by one multiply-add, in units of 1 / CODE_UNIT. Rounding the estimate
 * gives the code that the exact steps do, unless it is within a margin of a tie: those few are computed again.
 *
 * An estimate comes with half a code and the margin added. `reach` bounds its terms, in codes, where they may cancel.
 */
enum { CODE_UNIT = 1 << 16, FARTHEST_REACH = 1 << 12 };

/* Between them, the two ways round at most five times at the size of the terms and the quotient, and twice at a code's.
 */
static inline int32_t estimate_margin(double reach, int32_t zero, int32_t low, int32_t high) {
    const double quotient = 1 + (zero - low > high - zero ? zero - low : high - zero);
    return (int32_t)((5 * (reach + quotient) + 2 * 256) * 0x1p-24 * CODE_UNIT) + 2;
}

static inline float estimate_offset(double codes, int32_t margin) {
    return (float)((codes + 0.5) * CODE_UNIT + margin);
}

typedef struct Requantizer Requantizer;
typedef void RequantizeKernel(const Requantizer *how, const Plane *out, const Plane *in, int64_t rows, int64_t column,
                              int64_t columns);

typedef struct Estimator {
    const float *scales, *offsets; /* for each column, and a panel more; NULL if there is no such shortcut */
    int32_t margin;
    RequantizeKernel *exactly;
} Estimator;

struct Requantizer {
    RequantizerForm form;
    Parameter scale, offset, bias;
    float divisor;
    int32_t zero, low, high;
    Estimator estimator; /* of the first form */
};

/* Where integer sums go as bytes, straight from the registers. Only those in doubt are stored as sums first. */
typedef struct Recoding {
    const Requantizer *how; /* with an estimator; NULL to store the sums and no more */
    char *to;
    ptrdiff_t step;
    int64_t column;
} Recoding;

/* Matrix products count in 32-bit words, each of which holds one, two or four steps along the summed axis. */
typedef enum Packing { PACK_F32, PACK_BF16_PAIRS, PACK_I16_PAIRS, PACK_BYTE_QUADS } Packing;

/* c = start + a b for one panel of b: `depth` rows of `columns` words, each padded to whole vectors.
 * A single row of a may also take several whole panels, `panel_step` words apart. */
typedef struct Strip {
    const void *a, *b, *start; /* start may be NULL for zeros, or c itself */
    void *c;
    ptrdiff_t a_step, segment_step; /* in bytes */
    ptrdiff_t panel_step, start_step, c_step;
    int64_t rows, columns, depth;
    int64_t more_segments; /* of a single panel: further stretches of that depth, `segment_step` apart in a */
    Finish finish;
    Recoding recoding; /* of a single panel, for a Multiplier that `recodes` */
    uintptr_t ahead;   /* memory to fetch meanwhile, about as much as the panel: the one that comes next */
} Strip;

/* Bytes from floats: clamp(round(x / scale) + zero, low, high). */
typedef struct Quantizer {
    float scale;
    int32_t zero, low, high;
} Quantizer;

/* Floats from bytes: (x - zero) * scale. */
typedef struct Scaling {
    float zero, scale;
} Scaling;

/* Bytes from the sum of two such floats, which must be too small to overflow. */
typedef struct CodedSum {
    Scaling terms[2];
    bool is_signed; /* the terms' bytes */
    Quantizer result;
} CodedSum;

/* Both kinds of quantiser need one. */
static inline bool is_usual_divisor(float divisor) {
    return divisor >= 0x1p-60f && divisor <= 0x1p60f;
}

/* A run of channels-last pixels that all use the same taps of a window. Steps and offsets count elements. */
typedef struct TapRun {
    const void *in, *weights;
    const void *start; /* for each channel, or NULL */
    void *out;
    ptrdiff_t in_step, out_step;
    const ptrdiff_t *in_offsets, *weight_offsets;
    int64_t taps, pixels, channels;
    float divisor;         /* of TAPS_SUM */
    int32_t zero;          /* of integer inputs, whose weights are i16 in the low halves of words */
    int32_t group;         /* of TAPS_GROUPED: input channels that mix, a power of two below the lanes */
    int32_t spread;        /* and the logarithm of how many results there are for each */
    ptrdiff_t weight_step; /* from one of those to the next */
    int64_t depth;         /* of TAPS_DOTS: the input's channels. Weights are [tap, result, depth] */
    Finish finish;
} TapRun;

typedef enum TapFunction {
    TAPS_WEIGHTED,
    TAPS_GROUPED,
    TAPS_SUM,
    TAPS_MAX,
    TAPS_MAX_U8, /* here a channel is a word of four */
    TAPS_MAX_I8,
    TAPS_U8,
    TAPS_I8,
    TAPS_DOTS,
    TAP_FUNCTION_COUNT
} TapFunction;

/* Along one axis of a Winograd convolution: a tile reads `side` pixels, has as many positions, and gives `size`. The
 * transformed weights have `forms`, of which the last also serves any further positions. */
typedef struct WinogradAxis {
    int taps, stride, size, side, forms;
} WinogradAxis;

enum { MAX_TILE_SIDE = 8, MAX_TILE_TAPS = 25, MAX_POSITIONS = 36 };

/* A transformed tile's positions, and the weights' forms, are `step` floats apart. */
typedef struct WinogradKernels {
    const char *name;
    WinogradAxis axes[2];
    void (*weights)(float *to, ptrdiff_t step, const float *taps, int64_t count); /* a row of `count` for each tap */
    /* It fetches what lies `ahead` of the pixels by so many bytes. */
    void (*input)(float *to, ptrdiff_t step, const void *const *pixels, ptrdiff_t ahead, int64_t channels);
    /* Stores the pixels whose offset, into `out` and the addend, is not negative. False if a sum is not finite. */
    bool (*output)(float *out, const ptrdiff_t *offsets, const float *from, ptrdiff_t step, const float *bias,
                   const Finish *finish, int64_t channels);
    /* The same pixels by the definition of a convolution. `weights` is a panel of `depth` rows: transformed, or the
     * taps. */
    void (*direct)(float *out, const ptrdiff_t *offsets, const void *const *pixels, const float *weights, bool are_taps,
                   int64_t depth, const float *bias, const Finish *finish, int64_t channels);
} WinogradKernels;

/* F(4 x 4, 3 x 3) for bytes, exactly. Tiles and weights are transformed as pairs of i16, and steps count words. */
typedef struct ByteWinogradKernels {
    /* `taps` is 9 rows of `count` pairs of signed bytes. */
    void (*weights)(int32_t *to, ptrdiff_t step, const int8_t *taps, int64_t count);
    /* Of the bytes as signed ones: unsigned ones move by 128. It writes whole vectors. */
    void (*input)(int32_t *to, ptrdiff_t step, const void *const *pixels, bool is_signed, int64_t channels);
    /* Sets 4 lines of 4 pixels, MAX_PANEL apart, to the sums plus `start`, or adds the sums to them if that is NULL. */
    void (*output)(int32_t *out, ptrdiff_t line_step, const int32_t *from, ptrdiff_t step, const int32_t *start,
                   int64_t channels);
} ByteWinogradKernels;

/* The transforms leave 64 times a sum in a word, which has room for that of so many channels. */
enum { MOST_WINOGRAD_BYTE_CHANNELS = (1 << 25) / (9 * 128 * 128) };

/* A block op's matrix, in bands of CODE_VECTORS vectors. */
typedef struct CodeMatrix {
    PackedCodes packed;
    uint8_t levels[4 * MAX_LANES]; /* the layout's plus `zero`, repeated to fill a vector */
    int32_t zero;                  /* what is taken from a code, or from its level */
    int run;                       /* quads whose products with bytes can be added in 16 bits: 8, 4, 2 or 1 */
    int group_size;                /* 16 or 32 */
    int64_t groups;                /* in a row of the first factor */
} CodeMatrix;

enum { CODE_VECTORS = 2 };

/* A few steps of one row of the first factor: they are `scale` times their values, and add up to `sum`. */
typedef struct Group {
    float scale, sum;
    int32_t offset; /* of bytes: minus their sum times the matrix's zero */
} Group;

/* c = start + a b for `columns` from `bands` on. Rows of a are padded with zeros to whole units. */
typedef struct CodeStrip {
    const CodeMatrix *b;
    const char *bands, *a;
    const Group *groups;
    const float *start; /* for each column, or NULL */
    float *c;
    const int64_t *targets;               /* the row of c for each of a, or NULL for the same */
    ptrdiff_t a_step, group_step, c_step; /* the first in bytes */
    int64_t rows, columns;
    Finish finish;
    void *panel; /* room for a band as bytes */
} CodeStrip;

typedef void CodeKernel(const CodeStrip *strip);

typedef struct CodeKernels {
    int most_float_rows;              /* for by_floats: more are quicker by decoded weights */
    CodeKernel *by_floats, *by_bytes; /* the second takes integers and levels only */
    /* Each cuts a row of `count` floats into the matrix's groups, of floats or of signed bytes. */
    void (*group_floats)(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *matrix);
    void (*group_bytes)(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *matrix);
    /* Writes floats for one vector of the columns, and for whole runs of SMALLEST_GROUP steps of depth. */
    void (*decode)(float *to, ptrdiff_t step, const CodeMatrix *matrix, const char *bands, int64_t vector,
                   int64_t first, int64_t depth);
} CodeKernels;

enum { MAX_SLIDE_SIDE = 9, MOST_RECODED_PIXELS = 64 };

/* Neighbouring places of a square convolution in groups, from the one whose window begins at column `first`. */
typedef struct SlideRun {
    const uint8_t *rows[MAX_SLIDE_SIDE], *padding; /* the last is a pixel of zero points */
    ptrdiff_t steps[MAX_SLIDE_SIDE];               /* in bytes */
    const int32_t *weights, *start;                /* words, as are the results. Floats may have no start */
    int32_t *out;
    Finish finish;     /* of floats */
    Recoding recoding; /* of bytes, as in a Strip */
    fr_type type;
    int64_t first, width, stride, pixels, channels; /* the stride is 1 or 2 */
    int side, group;                                /* the second is the channels of one, a power of two */
} SlideRun;

/* Lines of the result that follow each other, with the same places of each. A kernel takes one vector of channels
 * through all of them, so that the rows which they share stay in the first-level cache. */
typedef void SlideKernel(const SlideRun *lines, int count);

/* A unit that multiplies whole matrices of UNIT_SIDE by UNIT_SIDE words. Its strips have one panel, and a depth that is
 * a multiple of that side. It reads rows of the first factor up to such a multiple too, but stores none for them. */
typedef struct TileUnit {
    bool (*allow)(void);                 /* asks the system, which may refuse */
    void (*enter)(void), (*leave)(void); /* around a thread's strips */
} TileUnit;

typedef struct Multiplier {
    Packing packing;
    int lanes, panel;
    fr_type byte_type; /* PACK_BYTE_QUADS: of a's bytes. Those of b are signed */
    void (*multiply)(const Strip *strip);
    /* Turns a row of a into words, less the zero point for pairs, and pads the last word with zeros. */
    void (*convert)(void *to, const void *from, fr_type type, int32_t zero, int64_t count);
    /* The other uses of its instruction, or NULL. */
    SlideKernel *slide;
    CodeKernel *multiply_codes;
    const TileUnit *unit; /* or NULL */
    bool recodes;
    bool pairs_words; /* its strips have one panel and an even depth, with each column's words two together */
} Multiplier;

/* Rows of floats. */
typedef struct RowKernels {
    void (*scale)(float *to, const float *from, float factor, int64_t count);
    void (*add_scaled)(float *to, const float *from, float factor, int64_t count);
    void (*hide)(float *row, const uint8_t *visible, int64_t count); /* with minus infinity */
    int64_t (*fill_hidden)(float *row, float filler, int64_t count); /* replaces and counts minus infinities */
    /* Takes rows of scores into their running maxima and totals, and leaves the exponentials of their distances from
     * the former. `shrinks` gets what each row's earlier sums must be multiplied by. */
    void (*weigh)(float *scores, ptrdiff_t step, int64_t rows, int64_t count, float *tops, float *totals,
                  float *shrinks);
    /* to[i] = x . rows[i], and to += the sum of weights[i] * rows[i]. */
    void (*dots)(float *to, const float *x, const float *rows, ptrdiff_t step, int64_t count, int64_t length);
    void (*mix)(float *to, const float *weights, const float *rows, ptrdiff_t step, int64_t count, int64_t length);
    /* to += the sum of the rows or of their squares, which is made first, and in their order. NULL in a small set. */
    void (*add_up)(float *to, const float *rows, ptrdiff_t step, int64_t count, int64_t length, bool squares);
    /* Of any 32-bit words: to[r][c] = from[c][r]. */
    void (*transpose)(void *to, ptrdiff_t to_step, const void *from, ptrdiff_t from_step, int64_t rows,
                      int64_t columns);
    /* For each column, the first row where `sign` times it is largest or NaN. There are under 2^31 rows. */
    void (*search)(int64_t *to, const float *from, ptrdiff_t step, int64_t rows, int64_t columns, float sign);
    /* One step of an LSTM from its gates i, o, f and c, which are `step` apart. */
    void (*lstm)(float *hidden, float *cell, const float *gates, ptrdiff_t step, int64_t count);
    /* Words of two bfloat16, from a row each. `high` may be NULL for zeros. NULL in a build that is made small. */
    void (*round_pairs)(void *to, const float *low, const float *high, int64_t count);
} RowKernels;

/* An entry of a table is NULL where only the scalar loops serve. */
typedef struct Kernels {
    int lanes;
    Multiplier floats, pairs;
    PlaneKernel *const *float_maps, *const *integer_maps; /* by MapFunction */
    PlaneKernel *const *reductions;                       /* of floats, by ReduceFunction */
    PlaneKernel *const *from_float, *const *from_integer; /* casts of lanes, by the fr_type that they give */
    PlaneKernel *const *widen, *const *narrow;            /* dense rows of an fr_type to lanes, and back */
    PlaneKernel *copy;                                    /* of dense rows of words */
    PlaneKernel *exp_of_difference;                       /* of floats, as in a softmax */
    PlaneKernel *normalize, *normalize_rms;               /* of dense rows of floats, and an epsilon */
    PlaneKernel *affines[2];                              /* x * y + z, rounded twice; and the same under a ReLU */
    PlaneKernel *dequantize;                              /* of bytes in lanes, their zero points and their scales */
    /* These give dense bytes, and the last two take them. The data of one more plane is a Quantizer, 256 bytes, or a
     * CodedSum. */
    PlaneKernel *quantize, *look_up, *add_codes;
    RequantizeKernel *requantize, *requantize_exactly; /* the second is NULL in a set that never estimates */
    void (*const *taps)(const TapRun *run);            /* by TapFunction */
    /* Depthwise with a side of 5, 7 or 9, or in larger groups with a side of 3, for at least a vector of channels. The
     * weights are [vector, row, channel of the group, column, lane]. A Multiplier has the depthwise side of 3. */
    SlideKernel *slide_square;
    const WinogradKernels *winograd;          /* up to one without a name */
    const ByteWinogradKernels *byte_winograd; /* NULL in a small set */
    const RowKernels *rows;
    const CodeKernels *codes;
    /* sums[TILE_ROWS][lanes] = rows, whose elements are `step` apart, by panel[depth][lanes]. */
    void (*multiply_doubles)(double *sums, const double *const rows[TILE_ROWS], ptrdiff_t step, const double *panel,
                             int64_t depth);
} Kernels;

typedef struct KernelSet {
    const char *name;
    unsigned needs; /* ProcessorFeatures */
    const Kernels *kernels;
    const Multiplier *quads, *bf16;               /* NULL without the instructions */
    const Multiplier *matrix_quads, *matrix_bf16; /* the same, of those that multiply small matrices */
    const Multiplier *pairs;                      /* NULL if it has none quicker than the kernels' own */
} KernelSet;

/* Those that this processor runs, best first; NULL past the last. */
const KernelSet *kernel_set_at(int index);

extern const Kernels portable_kernels, avx2_kernels, avx512_kernels, neon_kernels, simd128_kernels;
extern const Multiplier avx512_quads, avx512_pairs, avx512_bf16, amx_quads, amx_bf16, neon_quads, neon_matrix_quads,
    neon_matrix_bf16;
