/* Finds a checkpoint's weights by role, and reads the small ones. */
#include "base/arithmetic.h"
#include "formats/families/model.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLES = 4, SAMPLE_BYTES = 32 };

Label weight_stem(const Model *m, Role role, int64_t expert) {
    const char *name = role_name(m->family, m->checkpoint->container, role), *sign = name ? strchr(name, '#') : NULL;
    if (!name)
        return (Label){0};
    if (role == LOGITS)
        return label_printf(
            "%s%s", strncmp(m->root, "language_model.", strlen("language_model.")) ? "" : "language_model.", name);
    if (role < ATTENTION_NORM)
        return label_printf("%s%s", m->root, name);
    Label number = sign && expert >= 0 ? label_printf("%lld.", (long long)expert) : (Label){0};
    return label_printf("%s%s.%d.%.*s%s%s", m->root, m->layers_name, m->layer, sign ? (int)(sign - name) : 0, name,
                        number.chars, sign ? sign + 2 : name);
}

static Weight *find(const Model *m, Label stem, const char *suffix) {
    return *stem.chars ? map_get_text(&m->checkpoint->weights_by_name, label_printf("%s%s", stem.chars, suffix).chars)
                       : NULL;
}

Weight *weight_at(const Model *m, Label stem, const char *suffix) {
    Weight *weight = find(m, stem, suffix);
    if (weight)
        weight->is_used = true;
    return weight;
}

bool has_weight(const Model *m, Role role) {
    static const char *const suffixes[] = {".weight", "", ".qweight", ".weight_packed", "_blocks"};
    for (int i = 0; i < 2 * COUNT_OF(suffixes); i++)
        if (find(m, weight_stem(m, role, i % 2 - 1), suffixes[i / 2]))
            return true;
    return false;
}

void ignore_weight(const Model *m, Role role) {
    static const char *const suffixes[] = {".weight",           ".bias",          ".weight_scale",
                                           ".weight_scale_inv", ".weight_packed", ".qweight",
                                           ".qzeros",           ".scales",        ".g_idx"};
    for (int i = 0; i < COUNT_OF(suffixes); i++)
        (void)weight_at(m, weight_stem(m, role, -1), suffixes[i]);
}

/* Tables that old versions of transformers saved, and scales for arithmetic coarser than ours. */
static bool changes_nothing(const char *name) {
    static const char *const endings[] = {".inv_freq",         ".attn.bias",      ".attn.masked_bias", ".input_scale",
                                          ".activation_scale", ".input_scale_ub", ".k_scale",          ".v_scale",
                                          ".kv_scale",         ".weight_shape"};
    for (int i = 0; i < COUNT_OF(endings); i++)
        if (name_ends_with(name, endings[i]))
            return true;
    return false;
}

/* A tensor that nothing reads stands for arithmetic that we lack. But transformers keeps other models beside the
 * text's, and GGUF keeps layers for speculation after the last. */
void check_all_used(const Model *m) {
    Label prefix = label_printf("%s%s.", m->root, m->layers_name);
    int64_t stated = setting_count(m, "block_count", NULL, 0);
    for (int i = 0; i < m->checkpoint->weights.count && !builder_failed(m->b); i++) {
        const Weight *weight = m->checkpoint->weights.at[i];
        bool is_of_layer = strncmp(weight->name, prefix.chars, strlen(prefix.chars)) == 0;
        long layer = is_of_layer ? strtol(weight->name + strlen(prefix.chars), NULL, 10) : -1;
        if (!weight->is_used && (is_of_layer || m->is_gguf) && !(layer >= m->layers && layer < stated) &&
            !changes_nothing(weight->name))
            builder_fail(m->b, FR_UNSUPPORTED, "tensor '%s' has no place in a %s model of %d layers", weight->name,
                         m->family->names[m->checkpoint->container], m->layers);
    }
}

/* Saved states hold it, so it must not change. It is a sum, and so the same however the files are split. */
int64_t weights_fingerprint(const Checkpoint *c) {
    uint64_t sum = 0;
    for (int i = 0; i < c->weights.count; i++) {
        Blob bytes = c->weights.at[i]->bytes;
        uint64_t hash = 0;
        for (size_t k = 0; bytes.size && k < (size_t)SAMPLES * SAMPLE_BYTES; k++)
            hash = (hash ^
                    blob_bytes(bytes)[(k / SAMPLE_BYTES * (bytes.size / SAMPLES) + k % SAMPLE_BYTES) % bytes.size]) *
                   UINT64_C(0x100000001b3);
        sum += hash;
    }
    return (int64_t)(sum >> 1) | 1;
}

Tensor weight_view(const Weight *weight, int64_t first_byte, int64_t rows, int64_t blocks, int64_t bytes) {
    Tensor view = tensor_over(FR_U8, 3, (int64_t[]){rows, blocks, bytes}, NULL);
    tensor_place(&view, weight->bytes.buffer, (int64_t)weight->bytes.offset + first_byte);
    return view;
}

bool weight_floats(const Model *m, const Weight *weight, Tensor *floats) {
    const BlockFormat *format = &block_formats[weight->format];
    *floats = (Tensor){0};
    if (!BUILDER_CHECK(m->b, weight->format, "tensor '%s' must hold floats", weight->name) ||
        tensor_allocate(FR_F32, weight->rank, weight->shape, floats, m->b->error) != FR_OK)
        return false;
    for (int64_t first = 0, total = tensor_count(floats); first < total; first += BLOCK_CHUNK) {
        BlockChunk chunk;
        int count = (int)min_i64(BLOCK_CHUNK, total - first);
        blocks_unpack(format, blob_bytes(weight->bytes) + first / format->values * format->bytes, count, &chunk);
        chunk_decode(&format->layout, &chunk, count, (float *)floats->data + first);
    }
    return true;
}

Value *build_weight_floats(const Model *m, const Weight *weight) {
    Tensor floats;
    if (!weight || !weight_floats(m, weight, &floats))
        return NULL;
    Value *value = builder_tensor(m->b, &floats);
    tensor_release(&floats);
    return value;
}

Value *build_parameter(const Model *m, Role role) {
    Label stem = weight_stem(m, role, -1);
    const Weight *weight = weight_at(m, stem, ".weight");
    weight = weight ? weight : weight_at(m, stem, "");
    return weight ? build_weight_floats(m, weight)
                  : builder_fail(m->b, FR_INVALID_MODEL, "tensor '%s.weight' is missing", stem.chars);
}

Value *build_bias(const Model *m, Role role) {
    const Weight *weight = weight_at(m, weight_stem(m, role, -1), ".bias");
    return build_weight_floats(m, weight ? weight : weight_at(m, weight_stem(m, role, -1), "_bias"));
}

Value *build_gains(const Model *m, Role role) {
    Value *gains = build_parameter(m, role);
    return m->family->adds_one && !m->is_gguf ? build_with(m->b, MAP_ADD, gains, 1) : gains;
}

Value *build_normed(const Model *m, Role role, Value *x) {
    Value *gains = build_reshape(m->b, build_gains(m, role), &(Shape){1, {DIM(column_count(x))}});
    Value *y = build_mul(m->b, build_norm(m->b, x, -1, m->epsilon, !m->family->is_gpt2), gains);
    Value *bias = m->family->is_gpt2 ? build_bias(m, role) : NULL;
    return bias ? build_add(m->b, y, bias) : y;
}
