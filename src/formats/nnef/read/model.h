/* An NNEF model while it is read. Its document is interpreted once, straight into a Builder, whose failure sticks. */
#pragma once

#include "formats/nnef/extension.h"
#include "formats/nnef/files/tensor_file.h"
#include "formats/nnef/limits.h"
#include "formats/nnef/read/items.h"
#include "formats/nnef/syntax/syntax.h"

/* What a model shares with those nested in it. */
typedef struct Reader {
    Builder *b; /* of the innermost graph being built */
    Pool pool;
    Map operations;          /* the built-in ones, by name */
    int64_t steps, unpacked; /* what is left of each budget */
    int depth, fragment_depth, model_depth;
    const char *statement;  /* the first name that the outermost statement in progress assigns */
    bool located;           /* the failure's message has its place in the document */
    Map state_names, texts; /* that were met so far */
    const Graph *widened;   /* see pulsed.c: the pulsed model that this reading widens to a whole stream */
    Dim stream_end;         /* the first extent of PULSE_END_SLOT, once there is one */
} Reader;

typedef struct Model {
    Reader *reader;
    Bundle *bundle;
    const char *prefix; /* of its files' names: "" or a folder with its slash */
    const char *file;   /* the document's name, for messages */
    Document document;
    Map fragments, quantization; /* to Fragments and to calls */
    Map real_names;              /* of the identifiers that stand for other names */
    Map symbols;                 /* to Dims */
    Map safetensors, resources;
    const Builder *caller; /* the parent of the builder that its graph is read into */
    bool is_tract;         /* written for tract, which departs from the specification in places */
    bool safetensors_listed;
    bool symbols_open; /* an unknown name is a new symbol */
    /* While a statement assigns one of the graph's parameters. */
    const char *input_name;
    Value *input_given; /* by the model that calls this one */
    const Expr *input_quantization;
} Model;

typedef struct Scope {
    Model *model;
    const struct Scope *parent; /* of a comprehension */
    Map names;                  /* to Items */
    bool is_library;
} Scope;

/* model.c */

/* Parses graph.nnef and graph.quant under `prefix`, and checks the extensions. Always follow with model_close. */
void model_open(Model *model, Reader *reader, Bundle *bundle, const char *prefix);
void model_close(Model *model);
const char *model_find_prefix(Builder *b, Bundle *bundle); /* of the shallowest graph.nnef; fails if there is none */
Blob model_file(Model *model, const char *stem, const char *suffix);
const char *model_real_name(const Model *model, const char *identifier);

Dim model_symbol(Model *model, const char *identifier); /* found or made */
void model_define_symbol(Model *model, const char *identifier, Dim value);
bool model_binds(const Model *model, Dim dim); /* whether the inputs so far give all of its symbols */

/* Makes a bare symbol that no input gives stand for `actual` from now on. */
void model_alias_symbol(Model *model, Dim declared, Dim actual);

void *reader_allocate(Reader *reader, size_t count, size_t size); /* zeroed; lasts as long as the reader */
void reader_put(Reader *reader, Map *map, const char *key, const void *value);
const char *reader_join(Reader *reader, const char *first, const char *second); /* "" after a failure */

/* graph.c */

typedef struct GraphRequest {
    const char *const *select, *const *feed; /* as in a LoadRequest */
    int select_count, feed_count;
    const Graph *fed;            /* whose outputs have the facts of the fed tensors */
    const Graph *pulsed, *whole; /* see pulsed.c: the first reading, and the widened one unless that failed */
    bool widens;
} GraphRequest;

void model_build(Model *model, const GraphRequest *request); /* inputs, outputs and properties included */
Item model_call(Model *model, Item inputs);                  /* as part of another model; gives a tuple */

/* pulsed.c */
bool pulsed_lacks_lengths(const Graph *graph);
void pulsed_widen_input(Model *model, const char *name, Fact *fact);
void pulsed_add_lengths(Reader *reader, const Graph *pulsed, const Graph *whole);

/* A position in a stream may be written with the symbol for its length, which is endless until the stream is flushed.
 */
Dim pulsed_position(Model *model, Dim position);

/* assertions.c */
void model_require_assertions(Model *model);

/* evaluate.c */
bool reader_spend(Reader *reader, int64_t steps);
Item *reader_list(Reader *reader, ItemKind kind, int64_t count, Item *list); /* its items, to fill in; or NULL */
Item evaluate(const Scope *scope, const Expr *expr);
void scope_set(Scope *scope, const char *name, Item item);
Item scope_get(const Scope *scope, const char *name); /* fails if it has none */
void scope_execute(Scope *scope, const Assignment *assignment);

/* invoke.c */
void reader_load_library(Reader *reader);
Item invoke(const Scope *scope, const Expr *call, const Item *first); /* `first`, unless NULL, leads the arguments */
Item invoke_builtin(const Scope *scope, const char *name, int count, const Item *arguments);
const Fragment *model_fragment(Model *model, const char *name); /* one with a body, or a failure */
void fragment_execute(Scope *scope, const Fragment *fragment);  /* whose parameters are in the scope */

/* arithmetic.c: the operation on numbers, strings and arrays, or ITEM_NONE if it takes tensors. */
Item compute_attribute(const Scope *scope, const char *operation, int count, const Item *operands);

/* quantization.c */
bool quantization_read(const Scope *scope, const Expr *entry, Quantization *quantization); /* false unless linear */
Item quantization_apply(const Scope *scope, const Expr *entry, Item item);
Item item_quantized(Reader *reader, Item item, const Quantization *quantization);

/* Reads tract's name of a type. `quantization` gets a type too if it is a quantised one. */
fr_type type_from_text(Builder *b, const char *text, Quantization *quantization);
