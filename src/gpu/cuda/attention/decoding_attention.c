/* One step of op_cached_attention in one launch. See decoding_attention.cu. */
#include "base/arithmetic.h"
#include "gpu/cuda/gemm/projection.h"
#include "gpu/ops/kv_cache.h"
#include "ops/decoding.h"

extern const char cuda_decoding_attention_cu[];

enum { BATCH, POSITION, HEAD, FEATURE };
enum { CLUSTER = 8, WARPS = 8, LARGEST_HEAD = 256 };

bool cached_attention_is_supported(const CudaDevice *device, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *keys = node->inputs[ATTENTION_K], *values = node->inputs[ATTENTION_V];
    Dim size = value_extent(q, FEATURE);
    return device->chip.has_wgmma && chip_multiplies(&device->chip, value_type(q)) && !node->epilogue &&
           dim_is_constant(size) && size.value > 0 && size.value % 8 == 0 && size.value <= LARGEST_HEAD &&
           dim_same(size, value_extent(values, FEATURE)) && dim_is_constant(value_extent(q, HEAD)) &&
           dim_is_constant(value_extent(keys, HEAD)) && keys->kind == VALUE_SLOT && values->kind == VALUE_SLOT;
}

void write_decoding_attention(Codegen *gen, const Node *node) {
    const AttentionAttrs *attrs = node->attrs;
    Operand out = operand_output(node, 0);
    int64_t key_heads = value_extent(node->inputs[ATTENTION_K], HEAD).value;
    int64_t sharing = out.shape.at[HEAD].value / key_heads, teams = ceil_div(sharing, CLUSTER);
    int runs = (int)ceil_div(out.shape.at[FEATURE].value, 64);
    stage_cache_entries(gen, node);
    stage_operand(gen, "OUT", &out);
    stage_constant(gen, "CLUSTER", CLUSTER);
    stage_constant(gen, "SHARING", sharing);
    stage_constant(gen, "TEAMS", teams);
    stage_constant(gen, "RUNS", runs);
    stage_constant(gen, "WINDOW", min_i64(attrs->window, 1 << 30));
    stage_constant(gen, "HAS_SOFTCAP", attrs->softcap > 0);
    stage_real(gen, "SCALE", attrs->scale);
    stage_real(gen, "SOFTCAP", attrs->softcap);
    stage_warp_functions(gen, out.type, ENGINE_WGMMA);
    stage_source(gen, cuda_decoding_attention_cu);
    codegen_name(gen, "decoding attention");
    int lines = CLUSTER * WARPS * (runs * 64 + 4) * 4, fresh = (CLUSTER + 2) * runs * 64 * 2;
    stage_end_native(gen, &(NativeStage){.groups = {dim_mul(out.shape.at[BATCH], DIM(key_heads * teams * CLUSTER))},
                                         .threads = WARPS * 32,
                                         .shared_bytes = lines + fresh + 16});
}
