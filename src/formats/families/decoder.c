/* The one decoder that every family is a case of. Its residuals are float32, whatever the weights are. */
#include "base/arithmetic.h"
#include "formats/families/model.h"

#include <math.h>

static Value *build_tokens(Model *m) {
    Value *x = build_rows(m, TOKEN_TABLE, m->step.inputs[DECODER_TOKENS]);
    int64_t width = setting_count(m, "embedding_length", "hidden_size|n_embd", column_count(x));
    BUILDER_CHECK(m->b, width == column_count(x), "it states a width of %lld, but its tokens have %lld features",
                  (long long)width, (long long)column_count(x));
    if (m->family->scales_tokens)
        return build_with(m->b, MAP_MUL, x, sqrt((double)width));
    if (!m->family->is_gpt2)
        return x;
    m->positions = min_i64(m->positions, read_part(m, POSITION_TABLE, -1).rows);
    return build_add(m->b, x, build_rows(m, POSITION_TABLE, m->step.inputs[DECODER_POSITIONS]));
}

/* Gemma 4's further input to each layer, [T, layers, features]; or NULL. */
static Value *build_layer_inputs(const Model *m, Value *x) {
    Builder *b = m->b;
    if (!m->family->norms_values || !has_weight(m, LAYER_INPUT_TABLE))
        return NULL;
    Value *rows = build_rows(m, LAYER_INPUT_TABLE, m->step.inputs[DECODER_TOKENS]);
    Shape shape = {3, {m->step.tokens, DIM(m->layers), DIM(column_count(rows) / m->layers)}};
    Value *mixed =
        build_with(b, MAP_MUL, build_projected(m, LAYER_INPUT_PROJECTION, x), 1 / sqrt((double)column_count(x)));
    rows = build_with(b, MAP_MUL, build_reshape(b, rows, &shape), sqrt((double)shape.at[2].value));
    return build_with(
        b, MAP_MUL, build_add(b, build_normed(m, LAYER_INPUT_NORM, build_reshape(b, mixed, &shape)), rows), sqrt(0.5));
}

static Value *add_result(const Model *m, Value *x, Role norm, Value *y) {
    BUILDER_CHECK(m->b, column_count(y) == column_count(x), "layer %d gives %lld features, and not %lld", m->layer,
                  (long long)column_count(y), (long long)column_count(x));
    return build_add(m->b, x, m->family->norms_results ? build_normed(m, norm, y) : y);
}

/* After the last layer's attention, only the tokens that want logits matter. */
static Value *picked(const Model *m, Value *rows) {
    return rows && m->layer == m->layers - 1 ? build_gather(m->b, rows, m->step.inputs[DECODER_PICKS], 0) : rows;
}

static Value *build_layer(Model *m, Value *x, Value *layer_inputs) {
    Builder *b = m->b;
    bool recurs = m->family->gates_attention && has_weight(m, DELTA_CONVOLUTION);
    Part output = read_part(m, recurs ? DELTA_OUTPUT : ATTENTION_OUTPUT, -1);
    m->has_narrow_weights = output.attrs.half_activations;
    Value *y = build_normed(m, ATTENTION_NORM, x);
    y = recurs ? build_recurrence(m, y) : build_attended(m, y, &output);
    y = build_product(m, recurs ? DELTA_OUTPUT : ATTENTION_OUTPUT, &output, picked(m, y));
    x = add_result(m, picked(m, x), AFTER_ATTENTION_NORM, y);
    x = add_result(m, x, AFTER_MLP_NORM, build_feed_forward(m, x));
    if (layer_inputs) {
        Value *gate = build_unary(b, m->activation, build_projected(m, LAYER_INPUT_GATE, x));
        y = build_mul(b, gate, picked(m, build_index(b, layer_inputs, 1, DIM(m->layer))));
        x = add_result(m, x, AFTER_LAYER_INPUT_NORM, build_projected(m, LAYER_INPUT_OUTPUT, y));
    }
    return m->family->norms_values && has_weight(m, LAYER_GAIN) ? build_mul(b, x, build_parameter(m, LAYER_GAIN)) : x;
}

static Value *build_logits(const Model *m, Value *x) {
    Builder *b = m->b;
    double cap = setting_number(m, "final_logit_softcapping", "final_logit_softcapping", 0);
    Value *logits = build_projected(m, LOGITS, build_normed(m, FINAL_NORM, x));
    return cap != 0 ? build_with(b, MAP_MUL, build_unary(b, MAP_TANH, build_with(b, MAP_DIV, logits, cap)), cap)
                    : logits;
}

void build_language_model(Builder *b, Checkpoint *c) {
    Model m = {.b = b, .checkpoint = c};
    read_architecture(&m);
    if (builder_failed(b))
        return;
    m.step = decoder_begin(b, DEFAULT_CONTEXT);
    b->name = "tokens";
    Value *x = build_tokens(&m), *layer_inputs = build_layer_inputs(&m, x);
    for (; m.layer < m.layers && !builder_failed(b); m.layer++) {
        Label name = label_printf("layer.%d", m.layer);
        b->name = name.chars;
        x = build_layer(&m, x, layer_inputs);
        b->name = "logits";
    }
    m.layer = 0;
    decoder_end(b, build_logits(&m, x));
    check_all_used(&m);
    decoder_set_property(b, DECODER_CONTEXT, min_i64(m.positions, DEFAULT_CONTEXT));
    decoder_set_property(b, DECODER_LONGEST, m.positions);
    decoder_set_property(b, DECODER_FINGERPRINT, builder_failed(b) ? 0 : weights_fingerprint(c));
}
