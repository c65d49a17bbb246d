#include "ops/decoding.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>
#include <string.h>

enum { MOST_TAPS = 16 };

DeltaSizes delta_sizes(const Node *node) {
    const Value *state = node->inputs[DELTA_STATE], *filter = node->inputs[DELTA_FILTER];
    DeltaSizes z = {.channels = value_extent(filter, 0).value,
                    .taps = value_extent(filter, 1).value,
                    .heads = value_extent(state, 1).value,
                    .key_size = value_extent(state, 2).value,
                    .value_size = value_extent(state, 3).value};
    z.key_heads = z.key_size > 0 ? (z.channels - z.heads * z.value_size) / z.key_size / 2 : 0;
    return z;
}

static bool check_operands(Builder *b, const Node *node) {
    static const int ranks[DELTA_INPUTS] = {2, 3, 4, 2, 2, 2, 1, 1, 1};
    for (int i = 0; i < DELTA_INPUTS; i++)
        if (!check_type(b, node->inputs[i], i < DELTA_POSITIONS ? FR_F32 : FR_I32, "an operand") ||
            !check_ranks(b, node->inputs[i], ranks[i], ranks[i], "an operand"))
            return false;
    Shape cell = node->inputs[DELTA_STATE]->fact.shape;
    cell.at[0] = DIM(1);
    if (!BUILDER_CHECK(b, shape_is_constant(&cell) && shape_is_constant(&node->inputs[DELTA_FILTER]->fact.shape),
                       "the heads must have fixed sizes"))
        return false;
    DeltaSizes z = delta_sizes(node);
    return BUILDER_CHECK(b,
                         z.taps > 1 && z.taps <= MOST_TAPS && z.key_heads > 0 && z.heads > 0 && z.value_size > 0 &&
                             z.heads % z.key_heads == 0 &&
                             2 * z.key_heads * z.key_size + z.heads * z.value_size == z.channels,
                         "the filter does not suit the heads");
}

static void infer_gated_delta(Builder *b, const Node *node) {
    Value *const *in = node->inputs;
    if (!check_operands(b, node))
        return;
    DeltaSizes z = delta_sizes(node);
    Dim tokens = value_extent(in[DELTA_X], 0), cells = value_extent(in[DELTA_STATE], 0);
    require_shape(b, in[DELTA_X], &(Shape){2, {tokens, DIM(z.channels)}}, "each channel must have a filter");
    require_shape(b, in[DELTA_HISTORY], &(Shape){3, {cells, DIM(z.taps - 1), DIM(z.channels)}},
                  "the history must be [cells, taps - 1, channels]");
    for (int i = DELTA_DECAYS; i <= DELTA_RATES; i++)
        require_shape(b, in[i], &(Shape){2, {tokens, DIM(z.heads)}}, "each head must have a decay and a rate");
    require_shape(b, in[DELTA_POSITIONS], &(Shape){1, {tokens}}, "each token must have a position");
    require_shape(b, in[DELTA_STARTS], &(Shape){1, {dim_add(value_extent(in[DELTA_CELLS], 0), DIM(1))}},
                  "each sequence must have a start and an end");
    builder_require_at_most(b, DIM(1), cells, "a recurrent state must have a cell");
    builder_result(b, FR_F32, &(Shape){3, {tokens, DIM(z.heads), DIM(z.value_size)}});
    builder_result_fact(b, &in[DELTA_HISTORY]->fact, NULL);
    builder_result_fact(b, &in[DELTA_STATE]->fact, NULL);
}

fr_status check_delta_step(const Tensor *in, fr_error *error) {
    const int32_t *starts = in[DELTA_STARTS].data, *cells = in[DELTA_CELLS].data;
    int64_t sequences = in[DELTA_CELLS].shape[0];
    bool sound = starts[0] == 0 && starts[sequences] == in[DELTA_X].shape[0];
    for (int64_t s = 0; s < sequences; s++) {
        sound &= starts[s] <= starts[s + 1];
        if (cells[s] < 0 || cells[s] >= in[DELTA_STATE].shape[0])
            return fail_index(cells[s], in[DELTA_STATE].shape[0], error);
    }
    return sound ? FR_OK : fail(error, FR_INVALID_INPUT, "the step's starts do not divide its tokens");
}

/* The next row of x after its convolution. The history moves on by it. */
static void convolve(const DeltaSizes *z, const float *filter, const float *x, float *history, Scalar *mixed) {
    for (int64_t c = 0; c < z->channels; c++) {
        double sum = (double)x[c] * filter[c * z->taps + z->taps - 1];
        for (int64_t tap = 0; tap < z->taps - 1; tap++) {
            sum += (double)history[tap * z->channels + c] * filter[c * z->taps + tap];
            history[tap * z->channels + c] = tap + 2 < z->taps ? history[(tap + 1) * z->channels + c] : x[c];
        }
        mixed[c].real = sum / (1 + exp(-sum));
    }
    for (Scalar *head = mixed; head < mixed + 2 * z->key_heads * z->key_size; head += z->key_size) {
        double factor = 1 / sqrt(dot_reals(head, head, z->key_size) + DELTA_EPSILON);
        for (int64_t i = 0; i < z->key_size; i++)
            head[i].real *= factor;
    }
}

static void advance_head(const Evaluation *e, const DeltaSizes *z, int64_t token, int64_t head, const Scalar *mixed,
                         float *state) {
    const Scalar *q = mixed + delta_key_head(e->node, z, head) * z->key_size, *k = q + z->key_heads * z->key_size;
    const Scalar *v = mixed + 2 * z->key_heads * z->key_size + head * z->value_size;
    int64_t line = token * z->heads + head;
    double decay = exp(tensor_real(&e->in[DELTA_DECAYS], line)), rate = tensor_real(&e->in[DELTA_RATES], line);
    for (int64_t j = 0; j < z->value_size; j++) {
        double recalled = 0, y = 0;
        for (int64_t i = 0; i < z->key_size; i++)
            recalled += decay * state[i * z->value_size + j] * k[i].real;
        for (int64_t i = 0; i < z->key_size; i++) {
            float *element = &state[i * z->value_size + j];
            *element = (float)(decay * *element + k[i].real * rate * (v[j].real - recalled));
            y += *element * q[i].real;
        }
        ((float *)e->out[0].data)[line * z->value_size + j] = (float)(y / sqrt((double)z->key_size));
    }
}

static fr_status evaluate_gated_delta(Evaluation *e) {
    TRY(check_delta_step(e->in, e->error));
    DeltaSizes z = delta_sizes(e->node);
    const int32_t *starts = e->in[DELTA_STARTS].data, *cells = e->in[DELTA_CELLS].data;
    int64_t remembered = (z.taps - 1) * z.channels, each = z.key_size * z.value_size;
    Scalar *mixed = scalars_new(z.channels);
    if (!mixed)
        return fail_memory(e->error);
    for (int64_t s = 0; s < e->in[DELTA_CELLS].shape[0]; s++) {
        float *history = (float *)e->out[DELTA_HISTORY].data + cells[s] * remembered;
        float *state = (float *)e->out[DELTA_STATE].data + cells[s] * z.heads * each;
        if (starts[s] < starts[s + 1] && tensor_integer(&e->in[DELTA_POSITIONS], starts[s]) == 0) {
            memset(history, 0, (size_t)remembered * sizeof *history);
            memset(state, 0, (size_t)(z.heads * each) * sizeof *state);
        }
        for (int64_t token = starts[s]; token < starts[s + 1]; token++) {
            convolve(&z, e->in[DELTA_FILTER].data, (const float *)e->in[DELTA_X].data + token * z.channels, history,
                     mixed);
            for (int64_t head = 0; head < z.heads; head++)
                advance_head(e, &z, token, head, mixed, state + head * each);
        }
    }
    memory_free(mixed);
    return FR_OK;
}

const Op op_gated_delta = {
    .name = "gated_delta",
    .min_inputs = DELTA_INPUTS,
    .max_inputs = DELTA_INPUTS,
    OP_ATTRS(DeltaAttrs, FIELD(DeltaAttrs, tiled, FIELD_BOOL)),
    .infer = infer_gated_delta,
    .evaluate = evaluate_gated_delta,
    .in_place = overwrites_own_input,
};
