/* The angles of rotary embedding, with each way of stretching them over a longer context. */
#include "base/arithmetic.h"
#include "formats/families/model.h"

#include <math.h>
#include <string.h>

#define TURN 6.283185307179586

typedef struct Rope {
    const Model *m;
    bool is_local;
    int64_t pairs;
    double theta, factor, original;         /* the context before stretching */
    double *frequencies, *long_frequencies; /* the second, for a sequence past `original`; or NULL */
    double gain;
} Rope;

/* transformers has kept these in several places. */
static Label names_of(const Rope *r, const char *name) {
    return r->is_local
               ? label_printf("rope_parameters.sliding_attention.%s", name)
               : label_printf("rope_parameters.full_attention.%s|rope_parameters.%s|rope_scaling.%s", name, name, name);
}

static double number(const Rope *r, const char *in_gguf, const char *in_transformers, double otherwise) {
    return setting_number(r->m, r->is_local ? NULL : in_gguf, names_of(r, in_transformers).chars, otherwise);
}

static void stretch_linearly(Rope *r) {
    for (int64_t i = 0; i < r->pairs; i++)
        r->frequencies[i] /= r->factor;
}

/* Only the first pairs turn. */
static void stretch_proportionally(Rope *r) {
    double turned = floor(number(r, NULL, "partial_rotary_factor", 1) * (double)r->pairs);
    for (int64_t i = 0; i < r->pairs; i++)
        r->frequencies[i] = (double)i < turned ? r->frequencies[i] / r->factor : 0;
}

/* From its own frequency, at a share of 0, to the stretched one. */
static void blend(Rope *r, int64_t pair, double share) {
    share = fmin(fmax(share, 0), 1);
    r->frequencies[pair] *= 1 - share + share / r->factor;
}

static void stretch_as_llama3(Rope *r) {
    double low = number(r, NULL, "low_freq_factor", 1), high = number(r, NULL, "high_freq_factor", 4);
    for (int64_t i = 0; i < r->pairs; i++)
        blend(r, i, (high - r->original * r->frequencies[i] / TURN) / (high - low));
}

static double pair_that_turns(const Rope *r, double turns) {
    return (double)r->pairs * log(r->original / (turns * TURN)) / log(r->theta);
}

static double yarn_gain(const Rope *r, double weight) {
    return r->factor > 1 ? 1 + 0.1 * weight * log(r->factor) : 1;
}

static void stretch_as_yarn(Rope *r) {
    double low = pair_that_turns(r, number(r, "rope.scaling.yarn_beta_fast", "beta_fast", 32));
    double high = pair_that_turns(r, number(r, "rope.scaling.yarn_beta_slow", "beta_slow", 1));
    bool truncates =
        number(r, "rope.scaling.yarn_truncate", "truncate", !(r->m->is_gguf && r->m->family->has_sinks)) != 0;
    low = fmax(truncates ? floor(low) : low, 0);
    high = fmin(truncates ? ceil(high) : high, 2 * (double)r->pairs - 1);
    for (int64_t i = 0; i < r->pairs; i++)
        blend(r, i, ((double)i - low) / (high == low ? 1e-3 : high - low));
    double own = number(r, NULL, "mscale", 0), all = number(r, NULL, "mscale_all_dim", 0);
    r->gain = number(r, "rope.scaling.yarn_attn_factor", "attention_factor",
                     own != 0 && all != 0 ? yarn_gain(r, own) / yarn_gain(r, all) : yarn_gain(r, 1));
}

static void divide(const Rope *r, double *frequencies, Role role, const char *in_transformers) {
    const Model *m = r->m;
    const Value *weight = m->is_gguf ? build_parameter(m, role) : NULL;
    const Tensor *divisors = weight ? weight->constant : setting_of(m, NULL, names_of(r, in_transformers).chars);
    if (BUILDER_CHECK(m->b, divisors && divisors->type != FR_STRING && tensor_count(divisors) == r->pairs,
                      "its rope needs %lld factors", (long long)r->pairs))
        for (int64_t i = 0; i < r->pairs; i++)
            frequencies[i] /= tensor_real(divisors, i);
}

static void stretch_as_longrope(Rope *r) {
    double factor = number(r, NULL, "factor", (double)r->m->positions / r->original);
    r->long_frequencies = memcpy(r->frequencies + r->pairs, r->frequencies, (size_t)r->pairs * sizeof(double));
    divide(r, r->frequencies, ROPE_SHORT_DIVISORS, "short_factor");
    divide(r, r->long_frequencies, ROPE_LONG_DIVISORS, "long_factor");
    r->gain = r->m->is_gguf
                  ? 1
                  : number(r, NULL, "attention_factor", factor > 1 ? sqrt(1 + log(factor) / log(r->original)) : 1);
}

/* "dynamic" changes nothing within the model's own positions. */
static void stretch(Rope *r, const char *kind) {
    static const struct {
        const char *name;
        void (*stretch)(Rope *r);
    } kinds[] = {{"default", NULL},
                 {"none", NULL},
                 {"dynamic", NULL},
                 {"linear", stretch_linearly},
                 {"proportional", stretch_proportionally},
                 {"llama3", stretch_as_llama3},
                 {"yarn", stretch_as_yarn},
                 {"longrope", stretch_as_longrope},
                 {"su", stretch_as_longrope}};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kind, kinds[i].name) != 0)
            continue;
        if (kinds[i].stretch)
            kinds[i].stretch(r);
        return;
    }
    builder_fail(r->m->b, FR_UNSUPPORTED, "the rope scaling '%s' is not supported", kind);
}

static const char *kind_of(const Rope *r) {
    const Model *m = r->m;
    const char *kind =
        setting_text(setting_of(m, r->is_local ? NULL : "rope.scaling.type", names_of(r, "rope_type").chars), 0);
    kind = kind ? kind : setting_text(setting_of(m, NULL, names_of(r, "type").chars), 0);
    if (has_weight(m, ROPE_LONG_DIVISORS) || (kind && setting_of(m, NULL, names_of(r, "long_factor").chars)))
        return "longrope"; /* early Phi-3 files call it yarn */
    return kind ? kind : m->is_gguf && r->factor != 1 ? "linear" : "default";
}

/* f32 [2 pairs], in the order of a head's features. */
static Value *build_frequencies(const Rope *r, const double *frequencies) {
    Builder *b = r->m->b;
    for (int64_t i = 0; i < r->pairs; i++)
        BUILDER_CHECK(b, fabs(frequencies[i]) < 1e30 && isfinite(r->gain), "the settings of its rope give no angles");
    Tensor pairs = tensor_over(FR_F64, 1, &r->pairs, (void *)frequencies);
    Value *half = build_cast(b, builder_tensor(b, &pairs), FR_F32);
    int axis = r->m->is_gguf && r->m->family->pairs_neighbours;
    half = build_unsqueeze(b, half, axis);
    return build_merge_axes(b, build_concat(b, axis, 2, (Value *[]){half, half}), 0, 2);
}

static Angles build_turns(const Rope *r) {
    Builder *b = r->m->b;
    Value *const *inputs = r->m->step.inputs;
    Value *frequencies = build_frequencies(r, r->frequencies);
    if (r->long_frequencies &&
        BUILDER_CHECK(b, r->original >= 1 && r->original <= INT32_MAX, "its original context is out of range")) {
        Value *lengths = build_unsqueeze(b, build_gather(b, inputs[DECODER_LENGTHS], inputs[DECODER_OWNERS], 0), 1);
        frequencies = build_select(b, build_with(b, MAP_GREATER, lengths, floor(r->original)),
                                   build_frequencies(r, r->long_frequencies), frequencies);
        decoder_set_property(b, DECODER_SWITCH, (int64_t)r->original);
    }
    Value *angles = build_mul(b, build_unsqueeze(b, build_cast(b, inputs[DECODER_POSITIONS], FR_F32), 1), frequencies);
    return (Angles){build_with(b, MAP_MUL, build_unary(b, MAP_COS, angles), r->gain),
                    build_with(b, MAP_MUL, build_unary(b, MAP_SIN, angles), r->gain), 0};
}

Angles build_angles(const Model *m, int64_t head_size, bool has_window) {
    const Family *family = m->family;
    Rope r = {m, has_window && family->local_theta != 0, .gain = 1};
    r.theta = r.is_local ? setting_number(m, "rope.freq_base_swa", "rope_local_base_freq", family->local_theta)
                         : setting_number(m, "rope.freq_base", "rope_theta", family->defaults.theta);
    r.theta = number(&r, NULL, "rope_theta", r.theta);
    r.factor = number(&r, "rope.scaling.factor|rope.scale_linear", "factor", 1);
    r.factor = r.factor != 0 ? r.factor : 1;
    r.original = setting_number(
        m, NULL, "original_max_position_embeddings",
        number(&r, "rope.scaling.original_context_length", "original_max_position_embeddings", (double)m->positions));
    const char *kind = kind_of(&r);
    double share =
        setting_number(m, NULL, "partial_rotary_factor", family->turned_share != 0 ? family->turned_share : 1);
    share = strcmp(kind, "proportional") ? fmin(number(&r, NULL, "partial_rotary_factor", share), 2) : 1;
    int64_t turned = setting_count(m, r.is_local ? "rope.dimension_count_swa" : "rope.dimension_count", NULL,
                                   (int64_t)(share * (double)head_size));
    r.pairs = (turned + 1) / 2;
    if (!BUILDER_CHECK(m->b, r.pairs > 0 && 2 * r.pairs <= head_size, "its rope turns %lld features of a head's %lld",
                       (long long)turned, (long long)head_size) ||
        !(r.frequencies = builder_allocate(m->b, 2 * (size_t)r.pairs, sizeof(double))))
        return (Angles){0};
    for (int64_t i = 0; i < r.pairs; i++)
        r.frequencies[i] = pow(r.theta, -2 * (double)i / (double)turned);
    stretch(&r, kind);
    if (!r.is_local && has_weight(m, ROPE_DIVISORS))
        divide(&r, r.frequencies, ROPE_DIVISORS, "");
    r.gain *= setting_number(m, "rope.scaling.attn_factor", NULL, 1);
    return build_turns(&r);
}
