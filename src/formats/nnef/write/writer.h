/* A graph on its way to being a document. A failure sticks, and texts are "" after one. Every text that a function
 * here returns lasts as long as the writer. */
#pragma once

#include "formats/layers/values.h"
#include "formats/nnef/extension.h"
#include "formats/nnef/files/archive.h"
#include "formats/nnef/files/tensor_file.h"

/* What a document must declare for the operations that it uses. */
typedef enum Need {
    NEEDS_CORE,
    NEEDS_TRANSFORMERS,
    NEEDS_EXTENSION,
    NEEDS_GELU, /* these three are fragments, whose bodies let tract run them */
    NEEDS_LAYER_NORM,
    NEEDS_SDPA_OR_ZERO,
    NEED_COUNT
} Need;

typedef struct Variable {
    const char *label;
    Tensor data;   /* with any strides; it belongs to the graph */
    Tensor scales; /* of a Q4_0 matrix, whose codes are `data`; otherwise of FR_NO_TYPE */
} Variable;

typedef struct Writer {
    fr_error *error;
    Pool pool;
    Map taken;   /* identifiers, and labels after a slash, to how many have wished for them */
    Map symbols; /* identifiers by the symbols' own names */
    int generated_symbols;
    Text *late_symbols; /* unless NULL, declares the named symbols that no input has */
    Map stored;         /* Variables by the memory that they hold */
    VECTOR(Variable *) variables;
    Text real_names, subgraphs;
    bool needs[NEED_COUNT];
} Writer;

/* A value is `name`, transposed by `order`. Transposes are only written where an operation needs them, so that those
 * around NNEF's channels-first operations cancel. */
typedef struct Spelled {
    const char *name;
    int order[FR_MAX_RANK];
    bool is_image; /* `name` is the channels-first result of a windowed operation, or computed from one */
} Spelled;

/* The statements of one graph. */
typedef struct Sheet {
    Writer *writer;
    const Graph *graph;
    Text body;
    Spelled *values;  /* by id */
    Map statements;   /* identifiers by the expressions that they hold */
    const char *stem; /* of the identifiers that come next */
} Sheet;

/* names.c */

bool writer_failed(const Writer *writer);
void writer_fail(Writer *writer, fr_status status, const char *format, ...) PRINTF_LIKE(3);
void *writer_allocate(Writer *writer, size_t count, size_t size);
void writer_put(Writer *writer, Map *map, const void *key, size_t size, const void *value);
const char *writer_take(Writer *writer, Text *text); /* frees the text */
const char *writer_printf(Writer *writer, const char *format, ...) PRINTF_LIKE(2);
const char *writer_vprintf(Writer *writer, const char *format, va_list arguments);
void writer_free(Writer *writer);

const char *new_identifier(Writer *writer, const char *wish);
const char *new_label(Writer *writer, const char *wish);
const char *identifier_for(Writer *writer, const char *name); /* a new one, which the reader maps back to the name */
const char *symbol_identifier(Sheet *sheet, int symbol);

const char *text_of_string(Writer *writer, const char *string);
const char *text_of_real(Writer *writer, double real);
const char *text_of_dim(Sheet *sheet, Dim dim);
const char *text_of_dims(Sheet *sheet, int count, const Dim *dims);
const char *text_of_shape(Sheet *sheet, const Shape *shape);
const char *text_of_ints(Sheet *sheet, const Ints *ints);
const char *text_of_type(Sheet *sheet, fr_type type);
const char *text_of_padding(Sheet *sheet, int unpadded_axes, const Shape *before, const Shape *after); /* constants */

static inline const char *text_of_logical(bool logical) {
    return logical ? "true" : "false";
}

/* operands.c */

void sheet_assign(Sheet *sheet, const char *target, const char *expression);

/* Assigns the expression to a new identifier, unless one holds it already, and returns that. */
const char *emit(Sheet *sheet, const char *format, ...) PRINTF_LIKE(2);
const char *emit_transpose(Sheet *sheet, const char *name, int rank, const int *order); /* if it moves anything */
const char *emit_cast(Sheet *sheet, const char *name, fr_type type);
const char *emit_broadcast(Sheet *sheet, const char *name, const Shape *shape);

void spell(Sheet *sheet, const Value *value, const char *name);
void spell_transposed(Sheet *sheet, const Value *value, const char *name, const int *order);

/* Emits the expression as the node's one result. Returns true, for a Spelling to return. */
bool emit_result(Sheet *sheet, const Node *node, const char *format, ...) PRINTF_LIKE(3);

const char *operand(Sheet *sheet, const Value *value);
const char *operand_list(Sheet *sheet, int count, Value *const *values); /* `false` for one that is absent */

/* With leading axes up to `rank`, and then transposed by `order`, which may be NULL. */
const char *operand_as(Sheet *sheet, const Value *value, int rank, const int *order);
bool is_stored_transposed(const Sheet *sheet, const Value *matrix); /* in its last two axes */

/* constants.c */
const char *constant_operand(Sheet *sheet, const Tensor *tensor, const char *wish);
const char *constant_inline(Sheet *sheet, const Tensor *tensor, const char *wish); /* one expression, no statement */
const char *q4_0_operand(Sheet *sheet, const Value *codes, const Value *scales);
fr_status write_variables(const Writer *writer, Archive *archive, fr_error *error);

/* The spellings that other readers know. Each returns false, having written nothing, if the node has none. The order
 * of statements must not depend on the compiler, so no call has two arguments that emit. */
typedef struct Spelling {
    const Op *op; /* NULL ends a table */
    bool (*write)(Sheet *sheet, const Node *node);
} Spelling;

extern const Spelling elementwise_spellings[], movement_spellings[], reduction_spellings[], product_spellings[],
    window_spellings[];

/* generic.c */
void write_generic(Sheet *sheet, const Node *node);
const char *fact_arguments(Sheet *sheet, const Fact *fact);

/* statements.c */
void sheet_open(Sheet *sheet, Writer *writer, const Graph *graph);
void sheet_free(Sheet *sheet);
void write_nodes(Sheet *sheet);
void write_requirements(Sheet *sheet);
const char *write_subgraph(Writer *writer, const Graph *graph, const char *wish); /* gives its fragment's name */
