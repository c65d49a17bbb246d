/* A family is data: how it differs from Llama, and what each container calls its weights. */
#pragma once

#include "formats/families/checkpoint.h"
#include "ops/map.h"

typedef enum Role {
    ROLE_NONE,
    /* Of the model. */
    TOKEN_TABLE,
    POSITION_TABLE,
    FINAL_NORM,
    LOGITS,
    ROPE_DIVISORS,
    ROPE_SHORT_DIVISORS,
    ROPE_LONG_DIVISORS,
    LAYER_INPUT_TABLE,
    LAYER_INPUT_PROJECTION,
    LAYER_INPUT_NORM,
    /* Of each layer. */
    ATTENTION_NORM,
    QUERIES,
    KEYS,
    VALUES,
    QUERIES_KEYS_VALUES,
    QUERY_NORM,
    KEY_NORM,
    SINKS,
    ATTENTION_OUTPUT,
    AFTER_ATTENTION_NORM,
    DELTA_INPUT,
    DELTA_GATE,
    DELTA_INPUT_GATE,
    DELTA_RATE,
    DELTA_STEP,
    DELTA_RATE_STEP,
    DELTA_STEP_BIAS,
    DELTA_DECAY,
    DELTA_CONVOLUTION,
    DELTA_NORM,
    DELTA_OUTPUT,
    MLP_NORM,
    GATE,
    UP,
    DOWN,
    AFTER_MLP_NORM,
    ROUTER,
    ROUTER_GAINS,
    EXPERT_GAINS,
    EXPERT_GATES,
    EXPERT_UPS,
    EXPERT_GATES_UPS,
    EXPERT_DOWNS,
    EXPERTS_NORM, /* these three, where experts stand beside an MLP */
    AFTER_EXPERTS_NORM,
    AFTER_SHARED_NORM,
    LAYER_INPUT_GATE,
    LAYER_INPUT_OUTPUT,
    AFTER_LAYER_INPUT_NORM,
    LAYER_GAIN,
    ROLE_COUNT
} Role;

/* A name lacks its layer's prefix and its ".weight". A '#' stands for an expert's number, where each has a tensor. */
typedef struct RoleName {
    Role role;
    const char *names[CONTAINER_COUNT];
} RoleName;

typedef enum Windows {
    WINDOWS_NONE,
    WINDOWS_ALL,
    WINDOWS_PERIODIC,  /* all but each `window_period`th layer, unless the file lists them */
    WINDOWS_ON_REQUEST /* with use_sliding_window, from max_window_layers on */
} Windows;

/* What transformers takes where a config.json leaves a setting out. */
typedef struct Defaults {
    double epsilon, theta;
    int heads, window, positions;
} Defaults;

typedef struct Family {
    const char *names[CONTAINER_COUNT]; /* general.architecture; model_type, with or without "_text" */
    Defaults defaults;
    RoleName renamed[10];
    MapFunction activation;
    Windows windows;
    int window_period;
    double local_theta;    /* if the layers with a window have a rope of their own */
    double turned_share;   /* of a head, if not all */
    double score_scale;    /* if it is not the inverse root of a head's size */
    bool ties_logits;      /* by default, to the token table */
    bool is_gpt2;          /* layer norms, a table of positions, and an MLP without a gate */
    bool pairs_neighbours; /* in rope, in GGUF */
    bool norms_heads, norms_values, norms_results;
    bool adds_one;        /* to a norm's gains, in transformers */
    bool scales_tokens;   /* by the root of the width */
    bool gates_attention; /* by the sigmoid of a second half of each query head */
    bool has_sinks;
    bool clamps_gate; /* gpt-oss's activation; in transformers, gate and up alternate */
    bool transposes;  /* transformers keeps its matrices, or its experts', as [in, out] */
} Family;

const Family *family_named(Container container, const char *name); /* NULL if there is none */
Label family_listing(Container container);
const char *role_name(const Family *family, Container container, Role role); /* NULL if it has none there */
