/* A model as its loader keeps it: something that can be lowered to a graph, more than once.
 *
 * Where axes, a rank or the like come from an input, the loader demands them. Lowering then stops, the inputs at the
 * root of the demand are pinned, and the runtime lowers the model again for each value (or shape) that they take.
 *
 * Where a rank follows from what the model computes, there is nothing to pin. The loader then guesses, the graph checks
 * the guess as it runs, and a run that disproves it starts again on a graph with the other answer. */
#pragma once

#include "graph/builder.h"
#include "tensor/mapped_files.h"

typedef struct Port {
    const char *name;
    fr_type type;                     /* FR_NO_TYPE if the file does not say */
    int rank;                         /* -1 if the file does not say */
    int64_t extents[FR_MAX_RANK];     /* -1 where it varies */
    const char *symbols[FR_MAX_RANK]; /* the name or expression of an extent that varies, or NULL */
    bool optional;                    /* an input with a default in the file */
    bool is_redeclared;
} Port;

bool port_set_shape(Port *port, Symbols *symbols, const Shape *shape, Pool *pool); /* false if out of memory */

#define HIDDEN_PROPERTY "onnx:" /* such a one is given by name, but not listed or saved */

/* A loader extends this struct. It is immutable once opened, and may be lowered by several threads at once. */
typedef struct Source {
    atomic_int references;
    const char *format; /* "onnx" */
    const char *origin; /* the path, for messages */
    int input_count, output_count;
    const Port *inputs, *outputs;
    /* Declares inputs through lowering_input, and one output for each port, in order. */
    void (*lower)(const struct Source *source, Builder *b);
    /* Optional: declares the properties alone, and more of them under names that begin with HIDDEN_PROPERTY. */
    void (*describe)(const struct Source *source, Builder *b);
    void (*destroy)(struct Source *source);
    Symbols *symbols;  /* NULL, so that each lowering has its own, unless it is made of Dims */
    MappedFiles files; /* that a lowering or its constants may read; a loader leaves this empty */
    Pool pool;         /* of what source_declare makes */
} Source;

Source *source_retain(Source *source);
void source_release(Source *source); /* takes NULL */

/* Gives a new source the files that it was loaded from, unless it is a graph's: that has found those that it reads. */
void source_take_files(Source *source, MappedFiles *files);

/* Changes the shapes of a new source's inputs, each by a text "INPUT=N,SYMBOL,...". It is an error if the model then
 * makes no sense, or leaves one of the symbols a single value. */
fr_status source_declare(Source *source, int count, const char *const *declarations, fr_error *error);

/* A source for a finished graph, which it retains: built through the API, or by a test. */
fr_status source_of_graph(Graph *graph, Source **source, fr_error *error);

typedef enum Pin { PIN_NONE, PIN_SHAPE, PIN_VALUE } Pin;

typedef struct SymbolValue {
    const char *name;
    int64_t value;
} SymbolValue;

/* The answers to a lowering's guesses, a bit each in the order in which they are made. The first `settled` are known to
 * be right for the run at hand. */
typedef struct Guesses {
    uint64_t answers;
    int settled;
} Guesses;

enum { MAX_GUESSES = 63 };

/* Once guess number `index` has proved wrong. Those after it may be of other things now. */
static inline Guesses guesses_corrected(uint64_t answers, int index) {
    uint64_t bit = UINT64_C(1) << index;
    return (Guesses){(answers & (bit - 1)) | (~answers & bit), index + 1};
}

int requirement_guess(const Requirement *requirement); /* the number of the guess that it checks, or -1 */

struct Lowering {
    const Source *source;
    const Tensor *const *inputs; /* by port, NULL where not given; on the host if pinned by value. NULL before a run */
    unsigned char *pins;         /* a Pin for each port; a demand raises them */
    const SymbolValue *fixed;    /* symbols that the user set */
    int fixed_count;
    bool keep_constants;
    Guesses *guesses; /* NULL if the graph must serve every run. Lowering changes those that the model rules out */
    int guess_count;
    Map aligned;   /* where misaligned constants lie, to the Buffers of their copies; source_lower frees it */
    bool demanded; /* set with the failure that a demand causes, when it raised a pin */
    /* An extent's name such as "2*S" is read as a formula, unless the model then contradicts it. */
    bool read_formula, plain_names;
};

/* Lowers with the pins as they stand. With `inputs`, it tries again for as long as a demand raises a pin. Without
 * them such a demand gives FR_OK and a NULL graph: the model waits for its first run. So does an input that is newly
 * pinned by value but is not on the host: the caller fetches it and calls again. */
fr_status source_lower(Lowering *lowering, Graph **graph, fr_error *error);

/* For loaders. */

/* The value of an input port: a constant if pinned by value, with concrete extents if pinned by shape, and otherwise
 * as `declared`, or as the port says if that is NULL. An unknown rank or type demands the shape. */
Value *lowering_input(Builder *b, int port, const Fact *declared);
bool lowering_is_given(const Builder *b, int port); /* whether the caller overrides an optional input */
Dim lowering_symbol(Builder *b, const char *name);  /* the symbol, or the constant that the user set for it */

/* The dense contents of a value, or an extent, now. `what` names the need in the message if it cannot be met, as when
 * it depends on a large input or a loop's counter. Each fails the builder when it has no answer. */
const Tensor *lowering_demand(Builder *b, Value *value, const char *what);
int64_t lowering_demand_dim(Builder *b, Dim dim, const char *what);

/* Whether a condition holds. It is demanded where that can be done, and else guessed, with `read` to make it a Dim. */
bool lowering_decide(Builder *b, Value *condition, Dim (*read)(Builder *, Value *), const char *what);
bool lowering_decide_dim(Builder *b, Dim condition, const char *what);

bool lowering_can_demand(Builder *b, const Value *value);  /* whether pinning small inputs would make it static */
void lowering_demand_shapes(Builder *b, const char *what); /* of every input; does nothing if all are pinned */
