/* Flash attention on tensor cores. See attention.cu. */
#include "gpu/ops/attention.h"
#include "base/arithmetic.h"
#include "gpu/cuda/attention/decoding_attention.h"
#include "gpu/cuda/attention/tile_configs.h"
#include "ops/decoding.h"

extern const char cuda_softmax_cu[], cuda_attention_cu[], cuda_attention_mma_cu[], cuda_attention_wgmma_cu[],
    cuda_attention_copies_cu[], cuda_short_attention_cu[];

enum {
    LARGEST_HEAD = 256,
    PROMPTS_AT_ONCE = 32, /* in a step, past which a group may take several tiles in turn */
    LONG_PROMPT = 2048,
    QUERIES_PER_SIZE = 32 /* so that the size classes, made for rows of products, span the useful range */
};

static fr_type operand_type(const Node *node) {
    return node->op == &op_paged_attention ? paged_operand_type(node) : value_type(node->inputs[ATTENTION_K]);
}

static bool has_plain_scores(const Node *node) {
    const AttentionAttrs *attrs = node->op == &op_attention ? node->attrs : NULL;
    return attrs && !node_input(node, ATTENTION_BIAS) && !node_input(node, ATTENTION_RELATIVE) && attrs->softcap == 0 &&
           (float)attrs->scale > 0;
}

static Attention describe(const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *v = node->inputs[ATTENTION_V];
    Attention attention = {.head_size = (int)value_extent(q, -1).value,
                           .value_size = (int)value_extent(v, -1).value,
                           .element_bytes = (int)type_size(operand_type(node)),
                           .has_plain_scores = has_plain_scores(node),
                           .is_paged = node->op == &op_paged_attention,
                           .is_ragged = node->op == &op_ragged_attention};
    const Value *batch = attention.is_ragged ? node->inputs[RAGGED_TARGETS] : q;
    attention.heads = attention.is_paged ? value_extent(q, 1) : dim_mul(value_extent(batch, 0), value_extent(q, 2));
    attention.queries = value_extent(batch, attention.is_paged ? 0 : 1);
    attention.keys = attention.is_paged ? DIM(INT32_MAX) : value_extent(attention.is_ragged ? batch : v, 1);
    return attention;
}

static void list_attention(const CudaDevice *device, const Node *node, const int64_t *hints, TileConfigs *configs) {
    Attention attention = describe(node);
    int64_t heads = likely_size(attention.heads, hints), queries = likely_size(attention.queries, hints);
    int64_t keys = attention.is_paged ? queries : likely_size(attention.keys, hints);
    attention_list_configs(&device->chip, &attention, heads, queries, keys, configs);
    attention_list_short_configs(&device->chip, &attention, heads, queries, keys, configs);
    if (attention.is_paged || attention.is_ragged)
        configs->count = 1;
}

static bool is_head_size(Dim size) {
    return dim_is_constant(size) && size.value >= 1 && size.value <= LARGEST_HEAD;
}

static bool gains_by_tensor_cores(const Chip *chip, fr_type type) {
    return type == FR_F32 ? chip_has_fast_tf32(chip) : chip_multiplies(chip, type);
}

static bool takes_attention(const CudaDevice *device, const Node *node) {
    bool is_plain =
        (node->op == &op_attention || node->op == &op_biased_attention || node->op == &op_ragged_attention) &&
        gains_by_tensor_cores(&device->chip, value_type(node->inputs[ATTENTION_Q])) &&
        is_head_size(value_extent(node->inputs[ATTENTION_Q], 3)) &&
        is_head_size(value_extent(node->inputs[ATTENTION_V], 3));
    if (node->epilogue ||
        !(is_plain || (node->op == &op_paged_attention && decoding_attention_takes(&device->chip, node))))
        return false;
    Attention attention = describe(node);
    TileConfigs configs = {0};
    attention_list_configs(&device->chip, &attention, 1, 1, 1, &configs);
    return configs.count > 0;
}

typedef struct AttentionChoice {
    Dim size;
    TileConfig configs[SIZE_CLASSES];
    /* The size does not tell one long sequence from many short ones. This is for a long prompt of paged attention, and
     * for more keys than the hinted class's short config takes. */
    TileConfig for_long_sequences;
    bool runs_backward;
} AttentionChoice;

/* `axes` names the strides, in the operand's order. */
static Operand declare_operand(Codegen *gen, Operand operand, const char *name, const char *const axes[4]) {
    stage_operand(gen, name, &operand);
    for (int axis = 0; axis < 4; axis++)
        stage_dim(gen, label_printf("%s_%s", name, axes[axis]).chars,
                  dim_is(operand.shape.at[axis], 1) ? DIM(0) : operand.strides[axis]);
    return operand;
}

static void declare_sequences(Codegen *gen, const Node *node) {
    static const char *const names[] = {"Q", "K", "V"}, *const axes[] = {"BATCH", "ROW", "HEAD", "COLUMN"};
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        Operand operand = declare_operand(gen, operand_input(node, i), names[i], axes);
        int chunk = 16 / (int)type_size(operand.type);
        stage_constant(gen, label_printf("%s_IS_ALIGNED", names[i]).chars,
                       codegen_vector_width(gen, &operand, 3, chunk) == chunk);
    }
    Operand out = operand_output(node, 0);
    stage_operand(gen, "OUT", &out);
    Dim heads = value_extent(node->inputs[ATTENTION_Q], 2);
    stage_divisor(gen, "HEADS", heads);
    stage_divisor(gen, "SHARING", dim_div(heads, value_extent(node->inputs[ATTENTION_K], 2)));
}

static void declare_scores(Codegen *gen, const AttentionAttrs *attrs, const Value *bias, bool has_relative,
                           bool has_lengths) {
    stage_real(gen, "SCALE", attrs->scale);
    stage_real(gen, "SOFTCAP", attrs->softcap);
    stage_constant(gen, "SCALE_IS_POSITIVE", (float)attrs->scale > 0);
    stage_constant(gen, "HAS_SOFTCAP", attrs->softcap != 0);
    stage_real(gen, "HIDDEN_SCORE", attrs->hidden_score);
    stage_constant(gen, "FILLS_HIDDEN", attrs->hidden_score != 0);
    stage_constant(gen, "DROPS_HIDDEN", attrs->hidden_score != 0 && attrs->zero_hidden_rows);
    stage_constant(gen, "CAUSAL", attrs->causal || attrs->window);
    stage_constant(gen, "WINDOW", min_i64(attrs->window, 1 << 30));
    stage_constant(gen, "HAS_BIAS", bias != NULL);
    stage_constant(gen, "BIAS_IS_MASK", bias && value_type(bias) == FR_BOOL);
    stage_constant(gen, "HAS_RELATIVE", has_relative);
    stage_constant(gen, "HAS_LENGTHS", has_lengths);
}

static void declare_pages(Codegen *gen, const Node *node, const Operand *queries) {
    const PagedAttrs *attrs = node->attrs;
    Operand out = operand_output(node, 0);
    stage_pages(gen, node);
    stage_operand(gen, "Q", queries);
    stage_operand(gen, "OUT", &out);
    for (const char *name = "QKV"; *name; name++)
        stage_constant(gen, label_printf("%c_IS_ALIGNED", *name).chars, true);
    stage_divisor(gen, "HEADS", out.shape.at[1]);
    stage_divisor(gen, "SHARING", dim_div(out.shape.at[1], value_extent(node->inputs[PAGED_KEYS], 1)));
    AttentionAttrs scores = {.scale = attrs->scale, .softcap = attrs->softcap, .window = attrs->window, .causal = true};
    declare_scores(gen, &scores, NULL, false, false);
}

static void declare_spans(Codegen *gen, const Node *node) {
    static const char *const fields[] = {
        [SPAN_FIRST] = "SPAN_FIRST", [SPAN_COUNT] = "SPAN_COUNT", [SPAN_START] = "SPAN_START"};
    Operand spans = operand_input(node, RAGGED_SPANS);
    stage_operand(gen, "SPANS", &spans);
    stage_dim(gen, "SPAN_STRIDE", spans.strides[0]);
    for (int i = 0; i < SPAN_FIELDS; i++)
        stage_dim(gen, fields[i], dim_mul(spans.strides[1], DIM(i)));
}

static const char *const term_axes[] = {"BATCH", "HEAD", "ROW", "COLUMN"};

static void declare_bias(Codegen *gen, const Node *node, int input, const char *name) {
    Dim items = declare_operand(gen, operand_input(node, input), name, term_axes).shape.at[0];
    bool repeats = node->op == &op_biased_attention && !dim_same(items, value_extent(node->outputs[0], 0));
    stage_dim(gen, label_printf("%s_PERIOD", name).chars, repeats ? items : DIM(0));
}

static void declare_terms(Codegen *gen, const Node *node) {
    const AttentionAttrs *attrs = ATTRS(node, AttentionAttrs);
    bool is_ragged = node->op == &op_ragged_attention;
    const Value *bias = node_input(node, ATTENTION_BIAS);
    const Value *relative = is_ragged ? NULL : node_input(node, ATTENTION_RELATIVE);
    const Value *lengths = is_ragged ? NULL : node_input(node, ATTENTION_LENGTHS);
    if (is_ragged)
        declare_spans(gen, node);
    declare_scores(gen, attrs, bias, relative, lengths);
    if (bias)
        declare_bias(gen, node, ATTENTION_BIAS, "BIAS");
    if (node->op == &op_biased_attention && node_input(node, ATTENTION_SECOND_BIAS))
        declare_bias(gen, node, ATTENTION_SECOND_BIAS, "SECOND");
    if (relative) {
        declare_operand(gen, operand_input(node, ATTENTION_RELATIVE), "RELATIVE", term_axes);
        stage_real(gen, "RELATIVE_SCALE", attrs->relative_scale);
        stage_dim(gen, "RELATIVE_OFFSET", attrs->relative_offset);
        stage_dim(gen, "RELATIVE_LENGTH", value_extent(relative, 3));
    }
    if (lengths) {
        Operand operand = operand_input(node, ATTENTION_LENGTHS);
        stage_operand(gen, "LENGTHS", &operand);
        stage_dim(gen, "LENGTHS_STRIDE", operand.strides[0]);
        stage_status(gen, node);
    }
}

static fr_status launch_attention(Stream *stream, const Call *call, const Launch *launch, const void *context,
                                  fr_error *error) {
    const AttentionChoice *choice = context;
    return launch_with_config(stream, &choice->configs[size_class(dim_evaluate(choice->size, call->symbols))], launch,
                              0, NULL, error);
}

static void add_source(Codegen *gen, const Attention *attention, const TileConfig *config, Arithmetic arithmetic) {
    AttentionResources resources = attention_resources(attention, config);
    stage_constant(gen, "HEAD_SIZE", attention->head_size);
    stage_constant(gen, "VALUE_SIZE", attention->value_size);
    stage_constant(gen, "DEPTH", padded_head(attention->head_size));
    stage_constant(gen, "VALUE_DEPTH", padded_head(attention->value_size));
    stage_constant(gen, "TILE_QUERIES", config->rows);
    stage_constant(gen, "WARP_KEYS", config->columns);
    stage_constant(gen, "STRIPS", resources.strips);
    stage_constant(gen, "SPLIT", config->split);
    stage_constant(gen, "RESIDENT", config->resident);
    stage_constant(gen, "TEAMS", config->teams);
    stage_constant(gen, "FEEDERS", config->feeders);
    if (config->feeders) {
        stage_constant(gen, "STAGES", config->stages);
        stage_constant(gen, "BARRIERS_AT", resources.barriers_at);
        stage_constant(gen, "WORKER_REGISTERS", resources.worker_registers);
    }
    stage_constant(gen, "VALUES_AT", resources.values_at);
    stage_constant(gen, "STAGE_BYTES", resources.stage_bytes);
    stage_constant(gen, "QUERIES_AT", resources.queries_at);
    stage_warp_functions(gen, arithmetic, config->engine);
    stage_fp8_functions(gen);
    stage_source(gen, cuda_softmax_cu);
    if (config->engine == ENGINE_WGMMA) {
        stage_constant(gen, "KEYS_AT_ONCE", resources.keys_at_once);
        stage_wgmma(gen, "multiply_keys", arithmetic, resources.keys_at_once, WGMMA_REGISTERS);
        stage_wgmma(gen, "multiply_values", arithmetic, padded_head(attention->value_size), WGMMA_TRANSPOSED);
    }
    stage_source(gen, config->engine == ENGINE_WGMMA ? cuda_attention_wgmma_cu : cuda_attention_mma_cu);
    stage_source(gen, cuda_attention_copies_cu);
    stage_source(gen, attention_is_short(config) ? cuda_short_attention_cu : cuda_attention_cu);
}

/* For each head: see each_tile. */
static Dim paged_groups(Dim tokens, Dim sequences, const TileConfig *config) {
    Dim spare = dim_max(dim_min(sequences, DIM(PROMPTS_AT_ONCE)), dim_ceil_div(sequences, DIM(32)));
    return dim_add(dim_div(tokens, DIM(config->rows)), spare);
}

static const TileConfig *choose_config(Codegen *gen, const AttentionChoice *choice, const Attention *attention,
                                       Dim sequences) {
    Dim past_short_prompts = dim_sub(attention->queries, dim_mul(sequences, DIM(LONG_PROMPT / 2)));
    if (attention->is_paged && !codegen_at_most(gen, past_short_prompts, 0))
        return &choice->for_long_sequences;
    const TileConfig *config = &choice->configs[codegen_size_class(gen, choice->size)];
    bool fits = !attention_is_short(config) || codegen_assumes_at_most(gen, attention->keys, config->columns);
    return fits ? config : &choice->for_long_sequences;
}

static void write_attention(Codegen *gen, const Node *node, const void *context) {
    const AttentionChoice *choice = context;
    Attention attention = describe(node);
    Dim sequences = attention.is_paged ? value_extent(node->inputs[PAGED_PAGES], 0) : DIM(0);
    if (attention.is_paged && codegen_at_most(gen, dim_sub(attention.queries, sequences), 0)) {
        write_decoding_attention(gen, node, true);
        return;
    }
    const TileConfig *config = choose_config(gen, choice, &attention, sequences);
    Dim query_tiles = attention.is_paged ? paged_groups(attention.queries, sequences, config)
                                         : dim_ceil_div(attention.queries, DIM(config->rows));
    if (attention.is_paged) {
        Operand queries = write_appended_entries(gen, node);
        declare_pages(gen, node, &queries);
    } else {
        declare_sequences(gen, node);
        declare_terms(gen, node);
        stage_dim(gen, "QUERIES", attention.queries);
        stage_dim(gen, "KEYS", attention.keys);
        stage_divisor(gen, "TILES", query_tiles);
    }
    stage_constant(gen, "IS_PAGED", attention.is_paged);
    stage_constant(gen, "IS_RAGGED", attention.is_ragged);
    Dim groups = dim_mul(attention.heads, query_tiles);
    if (attention_is_short(config)) {
        stage_dim(gen, "ALL_TILES", groups);
        stage_constant(gen, "RUNS_BACKWARD", choice->runs_backward);
        groups = dim_min(groups, DIM(codegen_device(gen)->limits.units));
    }
    add_source(gen, &attention, config, arithmetic_in(operand_type(node)));
    codegen_name(gen, config->name);
    AttentionResources resources = attention_resources(&attention, config);
    stage_end_native(gen, &(NativeStage){.groups = {groups, DIM(1), DIM(1)},
                                         .threads = resources.threads,
                                         .shared_bytes = resources.shared_bytes,
                                         .launch = launch_attention});
    if (attention.is_paged)
        write_decoding_attention(gen, node, false);
}

static TileConfig guess_config(const Chip *chip, const Attention *attention, int number) {
    int64_t all_queries = size_class_typical(number) * QUERIES_PER_SIZE, length = number ? 256 : 128;
    int64_t queries = dim_is_constant(attention->queries) ? max_i64(attention->queries.value, 1) : length;
    int64_t keys =
        dim_is_constant(attention->keys) && !attention->is_paged ? max_i64(attention->keys.value, 1) : length;
    TileConfigs configs = {0};
    attention_list_configs(chip, attention, ceil_div(all_queries, queries), queries, keys, &configs);
    if (dim_is_constant(attention->keys))
        attention_list_short_configs(chip, attention, ceil_div(all_queries, queries), queries, keys, &configs);
    return configs.at[0];
}

static fr_status make_attention(CudaDevice *device, const Job *job, const int64_t *hints, bool every_size,
                                Kernel **kernel, fr_error *error) {
    Attention attention = describe(job->node);
    AttentionChoice choice = {.size = dim_div(dim_mul(attention.heads, attention.queries), DIM(QUERIES_PER_SIZE)),
                              .runs_backward = job->runs_backward};
    int hinted = size_class(likely_size(choice.size, hints));
    for (int i = 0; i < SIZE_CLASSES; i++)
        choice.configs[i] = !attention.is_paged && (i == hinted || !every_size)
                                ? job->config
                                : guess_config(&device->chip, &attention, i);
    if (attention.is_paged) {
        TileConfigs configs = {0};
        attention_list_configs(&device->chip, &attention, attention.heads.value, LONG_PROMPT, LONG_PROMPT, &configs);
        choice.for_long_sequences = configs.at[0];
    } else {
        choice.for_long_sequences = guess_config(&device->chip, &attention, hinted);
    }
    KernelOrder order = {"attention", write_attention, &choice, sizeof choice, every_size};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

const TunedOp tuned_attention = {takes_attention, list_attention, make_attention};
