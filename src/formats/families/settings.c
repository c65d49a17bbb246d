/* The settings that all layers share, and those that are refused. */
#include "base/arithmetic.h"
#include "formats/families/model.h"

#include <math.h>
#include <string.h>

/* A multimodal config.json keeps the language model's under text_config. */
const Tensor *setting_of(const Model *m, const char *in_gguf, const char *in_transformers) {
    for (const char *name = m->is_gguf ? in_gguf : in_transformers; name && *name;) {
        int length = (int)strcspn(name, "|");
        const char *scope = m->is_gguf ? m->family->names[IN_GGUF] : "text_config";
        const Tensor *found = checkpoint_setting(m->checkpoint, label_printf("%s.%.*s", scope, length, name).chars);
        if (found ||
            (!m->is_gguf && (found = checkpoint_setting(m->checkpoint, label_printf("%.*s", length, name).chars))))
            return found;
        name += length + (name[length] == '|');
    }
    return NULL;
}

double setting_number(const Model *m, const char *in_gguf, const char *in_transformers, double otherwise) {
    const Tensor *setting = setting_of(m, in_gguf, in_transformers);
    if (!setting || !tensor_count(setting))
        return otherwise;
    double number =
        setting->type == FR_STRING ? NAN : tensor_real(setting, tensor_count(setting) > m->layer ? m->layer : 0);
    return BUILDER_CHECK(m->b, isfinite(number) && number >= 0, "setting '%s' must be a number from 0 up",
                         m->is_gguf ? in_gguf : in_transformers)
               ? number
               : otherwise;
}

int64_t setting_count(const Model *m, const char *in_gguf, const char *in_transformers, int64_t otherwise) {
    double number = setting_number(m, in_gguf, in_transformers, (double)otherwise);
    return BUILDER_CHECK(m->b, number <= INT32_MAX && number == floor(number),
                         "setting '%s' must be a whole number below 2^31", m->is_gguf ? in_gguf : in_transformers)
               ? (int64_t)number
               : otherwise;
}

static void refuse_what_we_lack(const Model *m) {
    static const struct {
        const char *names[CONTAINER_COUNT];
        double harmless;
    } settings[] = {
        {{"attention.causal", "is_causal"}, 1},
        {{"attention.max_alibi_bias", "alibi"}, 0},
        {{"attention.clamp_kqv", "clip_qkv"}, 0},
        {{"attn_logit_softcapping", "attn_logit_softcapping"}, 0},
        {{"attention.rope_pattern", "no_rope_layers"}, 1},
        {{"expert_gating_func", NULL}, 1},
        {{"expert_weights_scale", "routed_scaling_factor"}, 1},
        {{"embedding_scale", NULL}, 1},
        {{"residual_scale", NULL}, 1},
        {{"logit_scale", NULL}, 1},
        {{NULL, "use_bidirectional_attention"}, 0},
        {{NULL, "add_cross_attention"}, 0},
        {{NULL, "scale_attn_by_inverse_layer_idx"}, 0},
        {{NULL, "scale_attn_weights"}, 1},
    };
    for (int i = 0; i < COUNT_OF(settings); i++) {
        const Tensor *setting = setting_of(m, settings[i].names[IN_GGUF], settings[i].names[IN_TRANSFORMERS]);
        for (int64_t k = 0; setting && k < tensor_count(setting); k++)
            if (setting->type == FR_STRING ? strcmp(setting_text(setting, k), "vision") != 0
                                           : tensor_real(setting, k) != settings[i].harmless)
                builder_fail(m->b, FR_UNSUPPORTED, "its setting of '%s' is not supported",
                             settings[i].names[m->checkpoint->container]);
    }
    static const char *const methods[] = {"fp8", "mxfp4", "awq", "gptq", "compressed-tensors", "fbgemm_fp8"};
    const char *method = setting_text(setting_of(m, NULL, "quantization_config.quant_method"), 0);
    for (int i = 0; method && i < COUNT_OF(methods); i++)
        method = strcmp(method, methods[i]) ? method : NULL;
    if (method)
        builder_fail(m->b, FR_UNSUPPORTED,
                     "weights that were quantised by '%s' are not supported, only FP8, MXFP4, AWQ and GPTQ", method);
}

static MapFunction read_activation(const Model *m) {
    static const struct {
        const char *name;
        MapFunction function;
    } known[] = {{"silu", MAP_SILU},
                 {"swish", MAP_SILU},
                 {"gelu", MAP_GELU},
                 {"gelu_new", MAP_GELU_TANH},
                 {"gelu_pytorch_tanh", MAP_GELU_TANH},
                 {"gelu_fast", MAP_GELU_TANH},
                 {"relu", MAP_RELU}};
    const char *key = m->family->is_gpt2         ? "activation_function"
                      : m->family->scales_tokens ? "hidden_activation"
                                                 : "hidden_act";
    const char *name = setting_text(setting_of(m, NULL, key), 0);
    for (int i = 0; name && i < COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].function;
    if (name)
        builder_fail(m->b, FR_UNSUPPORTED, "the activation '%s' is not supported", name);
    return m->family->activation;
}

static const Family *read_family(const Model *m) {
    const Checkpoint *c = m->checkpoint;
    const char *key = m->is_gguf ? "general.architecture" : "model_type",
               *name = setting_text(checkpoint_setting(c, key), 0);
    const char *inner = m->is_gguf ? NULL : setting_text(checkpoint_setting(c, "text_config.model_type"), 0);
    const char *kind = setting_text(checkpoint_setting(c, "general.type"), 0);
    if (!name)
        return builder_fail(m->b, FR_INVALID_MODEL, "it does not state its %s", key);
    if (kind && strcmp(kind, "model") != 0)
        return builder_fail(m->b, FR_UNSUPPORTED, "it holds no model but a part for one, of type '%s'", kind);
    const Family *family = family_named(c->container, inner ? inner : name);
    return family
               ? family
               : builder_fail(m->b, FR_UNSUPPORTED, "the family '%s' is not supported, only %s%s", inner ? inner : name,
                              family_listing(c->container).chars, m->is_gguf ? "" : ". Export other models to ONNX");
}

/* Where transformers has put the language model. */
static void find_root(Model *m) {
    static const char *const roots[] = {"model.",          "model.language_model.", "language_model.model.",
                                        "language_model.", "transformer.",          ""};
    m->layers_name = m->is_gguf ? "blk" : m->family->is_gpt2 ? "h" : "layers";
    for (int i = m->is_gguf ? COUNT_OF(roots) - 1 : 0; i < COUNT_OF(roots); i++) {
        m->root = roots[i];
        if (has_weight(m, TOKEN_TABLE))
            return;
    }
}

void read_architecture(Model *m) {
    m->is_gguf = m->checkpoint->container == IN_GGUF;
    if (!(m->family = read_family(m)))
        return;
    const Defaults *defaults = &m->family->defaults;
    refuse_what_we_lack(m);
    find_root(m);
    int64_t layers = setting_count(m, "block_count", "num_hidden_layers|n_layer", 0) -
                     setting_count(m, "nextn_predict_layers", NULL, 0);
    if (layers < 1 || layers > MOST_LAYERS)
        builder_fail(m->b, layers < 1 ? FR_INVALID_MODEL : FR_LIMIT_EXCEEDED,
                     "it must state that it has 1 to %d layers", MOST_LAYERS);
    m->layers = (int)layers;
    m->positions =
        min_i64(setting_count(m, "context_length", "max_position_embeddings|n_positions", defaults->positions),
                LONGEST_CONTEXT);
    m->epsilon = setting_number(m, "attention.layer_norm_rms_epsilon|attention.layer_norm_epsilon",
                                "rms_norm_eps|layer_norm_epsilon", defaults->epsilon);
    m->activation = read_activation(m);
    BUILDER_CHECK(m->b, m->positions > 0, "its context must not be empty");
}

static bool layer_has_window(const Model *m) {
    const Family *family = m->family;
    const char *kind = setting_text(setting_of(m, NULL, "layer_types"), m->layer);
    const Tensor *pattern = setting_of(m, "attention.sliding_window_pattern", NULL);
    if (family->windows == WINDOWS_NONE || family->windows == WINDOWS_ALL)
        return family->windows == WINDOWS_ALL;
    if (family->windows == WINDOWS_ON_REQUEST && !setting_count(m, NULL, "use_sliding_window", 0))
        return false;
    if (kind)
        return strcmp(kind, "sliding_attention") == 0;
    if (family->windows == WINDOWS_ON_REQUEST)
        return has_weight(m, ROUTER) || m->layer >= setting_count(m, NULL, "max_window_layers", 28);
    int64_t period =
        setting_count(m, "attention.sliding_window_pattern", "sliding_window_pattern", family->window_period);
    return pattern && pattern->rank ? period != 0 : !period || (m->layer + 1) % period != 0;
}

int64_t layer_window(const Model *m) {
    bool is_left_out = !m->is_gguf && !setting_of(m, NULL, "sliding_window");
    return !layer_has_window(m) ? 0
           : is_left_out        ? m->family->defaults.window
                                : setting_count(m, "attention.sliding_window", "sliding_window", 0);
}
