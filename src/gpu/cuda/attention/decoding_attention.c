#include "gpu/cuda/attention/decoding_attention.h"

#include "base/arithmetic.h"
#include "gpu/ops/attention.h"
#include "ops/decoding.h"

extern const char cuda_decoding_attention_cu[];

enum { CROWD = 12 };                 /* groups for each multiprocessor */
enum { PAGE, HEAD, PLACE, FEATURE }; /* of a cache */
enum { TEAM_HEADS = 8, LARGEST_HEAD = 256 };

bool decoding_attention_takes(const Chip *chip, const Node *node) {
    const Value *keys = node->inputs[PAGED_KEYS];
    int64_t size = value_extent(keys, FEATURE).value;
    return type_is_half(paged_operand_type(node)) && chip_multiplies(chip, paged_operand_type(node)) &&
           value_type(node->inputs[PAGED_QUERIES]) != FR_F64 && size % 8 == 0 && size <= LARGEST_HEAD &&
           dim_is(value_extent(node->inputs[PAGED_VALUES], FEATURE), size);
}

/* No kernel of the step writes these, or the keys of earlier steps. */
static bool can_read_early(const Node *node) {
    for (int i = PAGED_POSITIONS; i <= PAGED_PAGES; i++)
        if (node->inputs[i]->kind != VALUE_INPUT)
            return false;
    return node->inputs[PAGED_NEW_KEYS] && node->inputs[PAGED_KEYS]->kind == VALUE_SLOT &&
           node->inputs[PAGED_VALUES]->kind == VALUE_SLOT;
}

void write_decoding_attention(Codegen *gen, const Node *node, bool is_alone) {
    const Chip *chip = &((const CudaDevice *)codegen_device(gen))->chip;
    const PagedAttrs *attrs = node->attrs;
    const Value *keys = node->inputs[PAGED_KEYS];
    Operand out = operand_output(node, 0);
    int64_t key_heads = value_extent(keys, HEAD).value, sharing = out.shape.at[1].value / key_heads;
    int64_t teams = ceil_div(sharing, TEAM_HEADS);
    Dim tasks = dim_mul(value_extent(node->inputs[PAGED_PAGES], 0), DIM(key_heads * teams));
    /* The fewer the heads, the more warps share the keys of each. Four warps leave enough registers for a projection
     * beside them. */
    bool is_few = is_alone && codegen_at_most(gen, tasks, chip->units);
    int cluster = is_few && chip->has_wgmma ? codegen_at_most(gen, tasks, chip->units / 4) ? 8 : 2 : 1;
    /* A crowd fills the chip anyway, and small groups overlap each other's waits at their start and end. */
    bool is_crowd = !codegen_at_most(gen, tasks, chip->units * CROWD);
    int warps = is_crowd ? 2 : is_few && cluster == 1 ? 8 : 4, runs = (int)ceil_div(out.shape.at[2].value, 64);
    stage_new_entries(gen, node);
    stage_operand(gen, "OUT", &out);
    stage_constant(gen, "CLUSTER", cluster);
    stage_constant(gen, "SHARING", sharing);
    stage_constant(gen, "TEAMS", teams);
    stage_constant(gen, "RUNS", runs);
    stage_constant(gen, "IS_ALONE", is_alone);
    stage_constant(gen, "READS_EARLY", can_read_early(node));
    stage_constant(gen, "WINDOW", min_i64(attrs->window, 1 << 30));
    stage_constant(gen, "HAS_SOFTCAP", attrs->softcap > 0);
    stage_real(gen, "SCALE", attrs->scale);
    stage_real(gen, "SOFTCAP", attrs->softcap);
    stage_warp_functions(gen, arithmetic_in(paged_operand_type(node)), cluster > 1 ? ENGINE_WGMMA : ENGINE_MMA);
    stage_fp8_functions(gen);
    stage_source(gen, cuda_decoding_attention_cu);
    if (is_alone)
        codegen_name(gen, "decoding attention");
    int lines = TEAM_HEADS * warps * (runs * 64 + 4) * 4, fresh = (TEAM_HEADS + 2) * runs * 64 * 2;
    stage_end_native(gen, &(NativeStage){.groups = {dim_mul(tasks, DIM(cluster))},
                                         .threads = warps * 32,
                                         .shared_bytes = lines + fresh + 16});
}
