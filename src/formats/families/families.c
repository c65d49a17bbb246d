#include "formats/families/families.h"

#include "base/arithmetic.h"

#include <string.h>

static const char *const usual_names[ROLE_COUNT][CONTAINER_COUNT] = {
    [TOKEN_TABLE] = {"token_embd", "embed_tokens"},
    [FINAL_NORM] = {"output_norm", "norm"},
    [LOGITS] = {"output", "lm_head"},
    [ROPE_DIVISORS] = {"rope_freqs", NULL},
    [ROPE_SHORT_DIVISORS] = {"rope_factors_short", NULL},
    [ROPE_LONG_DIVISORS] = {"rope_factors_long", NULL},
    [LAYER_INPUT_TABLE] = {"per_layer_token_embd", "embed_tokens_per_layer"},
    [LAYER_INPUT_PROJECTION] = {"per_layer_model_proj", "per_layer_model_projection"},
    [LAYER_INPUT_NORM] = {"per_layer_proj_norm", "per_layer_projection_norm"},
    [ATTENTION_NORM] = {"attn_norm", "input_layernorm"},
    [QUERIES] = {"attn_q", "self_attn.q_proj"},
    [KEYS] = {"attn_k", "self_attn.k_proj"},
    [VALUES] = {"attn_v", "self_attn.v_proj"},
    [QUERIES_KEYS_VALUES] = {"attn_qkv", "self_attn.qkv_proj"},
    [QUERY_NORM] = {"attn_q_norm", "self_attn.q_norm"},
    [KEY_NORM] = {"attn_k_norm", "self_attn.k_norm"},
    [SINKS] = {"attn_sinks", "self_attn.sinks"},
    [ATTENTION_OUTPUT] = {"attn_output", "self_attn.o_proj"},
    [AFTER_ATTENTION_NORM] = {"post_attention_norm", "post_attention_layernorm"},
    [DELTA_INPUT] = {"attn_qkv", "linear_attn.in_proj_qkv"},
    [DELTA_GATE] = {"attn_gate", "linear_attn.in_proj_z"},
    [DELTA_INPUT_GATE] = {"attn_qkv_gate", NULL},
    [DELTA_RATE] = {"ssm_beta", "linear_attn.in_proj_b"},
    [DELTA_STEP] = {"ssm_alpha", "linear_attn.in_proj_a"},
    [DELTA_RATE_STEP] = {"ssm_beta_alpha", NULL},
    [DELTA_STEP_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias"},
    [DELTA_DECAY] = {"ssm_a", "linear_attn.A_log"},
    [DELTA_CONVOLUTION] = {"ssm_conv1d", "linear_attn.conv1d"},
    [DELTA_NORM] = {"ssm_norm", "linear_attn.norm"},
    [DELTA_OUTPUT] = {"ssm_out", "linear_attn.out_proj"},
    [MLP_NORM] = {"ffn_norm", "post_attention_layernorm"},
    [GATE] = {"ffn_gate", "mlp.gate_proj"},
    [UP] = {"ffn_up", "mlp.up_proj"},
    [DOWN] = {"ffn_down", "mlp.down_proj"},
    [AFTER_MLP_NORM] = {"post_ffw_norm", "post_feedforward_layernorm"},
    [ROUTER] = {"ffn_gate_inp", "mlp.gate"},
    [ROUTER_GAINS] = {"ffn_gate_inp.scale", "router.scale"},
    [EXPERT_GAINS] = {"ffn_down_exps.scale", "router.per_expert_scale"},
    [EXPERT_GATES] = {"ffn_gate_exps", "mlp.experts.#.gate_proj"},
    [EXPERT_UPS] = {"ffn_up_exps", "mlp.experts.#.up_proj"},
    [EXPERT_GATES_UPS] = {"ffn_gate_up_exps", "mlp.experts.gate_up_proj"},
    [EXPERT_DOWNS] = {"ffn_down_exps", "mlp.experts.#.down_proj"},
    [EXPERTS_NORM] = {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    [AFTER_EXPERTS_NORM] = {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    [AFTER_SHARED_NORM] = {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    [LAYER_INPUT_GATE] = {"inp_gate", "per_layer_input_gate"},
    [LAYER_INPUT_OUTPUT] = {"proj", "per_layer_projection"},
    [AFTER_LAYER_INPUT_NORM] = {"post_norm", "post_per_layer_input_norm"},
    [LAYER_GAIN] = {"layer_output_scale", "layer_scalar"},
};

#define GEMMA                                                                                                          \
    .activation = MAP_GELU_TANH, .windows = WINDOWS_PERIODIC, .window_period = 6, .local_theta = 1e4,                  \
    .ties_logits = true, .norms_heads = true, .norms_results = true, .scales_tokens = true

static const Family families[] = {
    {{"llama", "llama"}, {1e-6, 1e4, 32, 0, 2048}, .activation = MAP_SILU, .pairs_neighbours = true},
    {{NULL, "mistral"}, {1e-6, 1e4, 32, 4096, 131072}, .activation = MAP_SILU, .windows = WINDOWS_ALL},
    {{"qwen2", "qwen2"}, {1e-6, 1e4, 32, 4096, 32768}, .activation = MAP_SILU, .windows = WINDOWS_ON_REQUEST},
    {{"qwen3", "qwen3"},
     {1e-6, 1e4, 32, 4096, 32768},
     .activation = MAP_SILU,
     .windows = WINDOWS_ON_REQUEST,
     .norms_heads = true},
    {{"qwen3moe", "qwen3_moe"},
     {1e-6, 1e4, 32, 4096, 32768},
     .activation = MAP_SILU,
     .windows = WINDOWS_ON_REQUEST,
     .norms_heads = true},
    {{"phi3", "phi3"},
     {1e-5, 1e4, 32, 0, 4096},
     {{UP, {NULL, "mlp.gate_up_proj"}}},
     .activation = MAP_SILU,
     .windows = WINDOWS_ALL},
    {{"gemma3", "gemma3"},
     {1e-6, 1e6, 8, 4096, 131072},
     {{MLP_NORM, {NULL, "pre_feedforward_layernorm"}}},
     GEMMA,
     .adds_one = true},
    {{"gemma4", "gemma4"},
     {1e-6, 1e6, 8, 512, 131072},
     {{MLP_NORM, {NULL, "pre_feedforward_layernorm"}},
      {ROUTER, {NULL, "router.proj"}},
      {EXPERT_GATES, {NULL, "experts.#.gate_proj"}},
      {EXPERT_UPS, {NULL, "experts.#.up_proj"}},
      {EXPERT_GATES_UPS, {NULL, "experts.gate_up_proj"}},
      {EXPERT_DOWNS, {NULL, "experts.#.down_proj"}}},
     GEMMA,
     .score_scale = 1,
     .norms_values = true},
    {{"gpt-oss", "gpt_oss"},
     {1e-5, 1.5e5, 64, 128, 131072},
     {{MLP_NORM, {"post_attention_norm", NULL}}, {ROUTER, {NULL, "mlp.router"}}},
     .activation = MAP_SILU,
     .windows = WINDOWS_PERIODIC,
     .window_period = 2,
     .has_sinks = true,
     .clamps_gate = true,
     .transposes = true},
    {{"qwen35", "qwen3_5"},
     {1e-6, 1e4, 16, 0, 32768},
     {{MLP_NORM, {"post_attention_norm", NULL}}},
     .activation = MAP_SILU,
     .turned_share = 0.25,
     .norms_heads = true,
     .adds_one = true,
     .gates_attention = true},
    {{"gpt2", "gpt2"},
     {1e-5, 0, 12, 0, 1024},
     {{TOKEN_TABLE, {NULL, "wte"}},
      {POSITION_TABLE, {"position_embd", "wpe"}},
      {FINAL_NORM, {NULL, "ln_f"}},
      {ATTENTION_NORM, {NULL, "ln_1"}},
      {QUERIES_KEYS_VALUES, {NULL, "attn.c_attn"}},
      {ATTENTION_OUTPUT, {NULL, "attn.c_proj"}},
      {MLP_NORM, {NULL, "ln_2"}},
      {UP, {NULL, "mlp.c_fc"}},
      {DOWN, {NULL, "mlp.c_proj"}}},
     .activation = MAP_GELU_TANH,
     .ties_logits = true,
     .is_gpt2 = true,
     .transposes = true},
};

const Family *family_named(Container container, const char *name) {
    for (const Family *family = families; family < families + COUNT_OF(families); family++) {
        const char *own = family->names[container];
        if (own && !strncmp(name, own, strlen(own)) && (!name[strlen(own)] || !strcmp(name + strlen(own), "_text")))
            return family;
    }
    return NULL;
}

Label family_listing(Container container) {
    Text names = {0};
    for (int i = 0; i < COUNT_OF(families); i++)
        if (families[i].names[container])
            text_printf(&names, "%s%s", i ? ", " : "", families[i].names[container]);
    return label_take(&names);
}

const char *role_name(const Family *family, Container container, Role role) {
    for (int i = 0; i < COUNT_OF(family->renamed); i++)
        if (family->renamed[i].role == role && family->renamed[i].names[container])
            return family->renamed[i].names[container];
    return usual_names[role][container];
}
