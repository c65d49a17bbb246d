/* What the files that build a checkpoint's decoder share. Failures stick in the builder. Sizes come from the weights,
 * since files leave settings out, and the ops' shape rules check that they agree. */
#pragma once

#include "formats/families/families.h"
#include "ops/build.h"
#include "ops/decoder.h"

void build_language_model(Builder *b, Checkpoint *c);

typedef struct Angles {
    Value *cosines, *sines;
    int64_t head_size;
} Angles;

typedef struct Model {
    Builder *b;
    Checkpoint *checkpoint;
    const Family *family;
    bool is_gguf;
    const char *root, *layers_name; /* "model." and "layers" */
    int layer, layers;
    int64_t heads, positions;
    double epsilon;
    MapFunction activation;
    bool has_narrow_weights; /* in this layer: anything but float32 */
    DecoderStep step;
    /* For the layers without a window, and for those with one. */
    Angles angles[2];
    Value *caches[2][2]; /* the latest keys and values */
} Model;

/* ---- settings.c. A setting has a name in each container, or NULL; a '|' parts names that mean the same. ---- */

void read_architecture(Model *m);
const Tensor *setting_of(const Model *m, const char *in_gguf, const char *in_transformers);
double setting_number(const Model *m, const char *in_gguf, const char *in_transformers, double otherwise);
int64_t setting_count(const Model *m, const char *in_gguf, const char *in_transformers, int64_t otherwise);
int64_t layer_window(const Model *m); /* 0 for none */

/* ---- weights.c: those of the current layer, by role ---- */

Label weight_stem(const Model *m, Role role, int64_t expert);      /* with -1, that of all experts together */
Weight *weight_at(const Model *m, Label stem, const char *suffix); /* NULL if there is none; marks it as used */
bool has_weight(const Model *m, Role role);
void ignore_weight(const Model *m, Role role);
void check_all_used(const Model *m);
int64_t weights_fingerprint(const Checkpoint *c);

bool weight_floats(const Model *m, const Weight *weight, Tensor *floats); /* dense f32, for the caller to release */
Value *build_weight_floats(const Model *m, const Weight *weight);         /* takes NULL, and gives it back */
Value *build_parameter(const Model *m, Role role);                        /* f32, and required */
Value *build_gains(const Model *m, Role role);                            /* of a norm */
Value *build_normed(const Model *m, Role role, Value *x);
Value *build_bias(const Model *m, Role role); /* NULL if there is none */

/* u8 [rows, blocks, bytes] over some of a weight's own. */
Tensor weight_view(const Weight *weight, int64_t first_byte, int64_t rows, int64_t blocks, int64_t bytes);

/* ---- matrices.c ---- */

/* One part of a block op's matrix. */
typedef struct Part {
    BlockAttrs attrs;
    int64_t rows;
    Value *operands[PART_OPERANDS];
    Value *order; /* of the columns, if they are not in their own; or NULL */
} Part;

Part read_part(const Model *m, Role role, int64_t expert);
Value *build_product(const Model *m, Role role, const Part *part, Value *x); /* with its bias, if it has one */
Value *build_projected(const Model *m, Role role, Value *x);                 /* both of those */
Value *build_rows(const Model *m, Role role, Value *indices);

/* As op_routed_matmul, with biases. With a second role, their results lie side by side. */
Value *build_routed(const Model *m, Role role, Role second, int64_t count, Value *x, Value *experts);

/* quantized.c: false if nothing with that stem has one of the forms that checkpoints are published in. */
bool read_quantized_part(const Model *m, Label stem, Part *part);

/* ---- The layers ---- */

Angles build_angles(const Model *m, int64_t head_size, bool has_window); /* rope.c */

/* mixing.c. Both give what goes into the layer's output projection. */
Value *build_attended(Model *m, Value *x, const Part *output);
Value *build_recurrence(Model *m, Value *x);

Value *build_feed_forward(const Model *m, Value *x); /* feed_forward.c, from the residual and up to its last norm */

static inline Value *build_columns(Builder *b, Value *x, int64_t first, int64_t count) {
    return build_slice(b, x, -1, DIM(first), DIM(count), 1);
}

static inline int64_t column_count(const Value *x) {
    return x ? value_extent(x, -1).value : 0;
}
