#include "gpu/cuda/tuning/tuned_op.h"

#include "base/arithmetic.h"

#include <string.h>

extern const char cuda_warp_cu[], cuda_hopper_cu[], cuda_tf32x3_cu[], cuda_fp8_cu[];

static void name_config(TileConfig *config) {
    static const char *const engines[] = {[ENGINE_WGMMA] = "wgmma",
                                          [ENGINE_MMA] = "mma",
                                          [ENGINE_FMA] = "fma",
                                          [ENGINE_CUBLAS] = "cublaslt",
                                          [ENGINE_CUDNN] = "cudnn"};
    const struct {
        const char *name;
        int value;
    } settings[] = {{"teams", config->teams},
                    {"pair", config->pair},
                    {"feeders", config->feeders},
                    {"split", config->split},
                    {"resident", config->resident}};
    Label name = label_printf("%s", engines[config->engine]);
    if (!config_is_vendor(config))
        name = label_printf("%s %dx%d/%dx%d", name.chars, config->rows, config->columns, config->row_parts,
                            config->column_parts);
    for (int i = 0; i < COUNT_OF(settings); i++)
        if (settings[i].value > 1)
            name = label_printf("%s %s=%d", name.chars, settings[i].name, settings[i].value);
    memcpy(config->name, name.chars, sizeof config->name - 1);
}

void configs_add(TileConfigs *configs, const TileConfig *config) {
    int at = configs->count;
    if (configs->count < MAX_TILE_CONFIGS)
        configs->count++;
    for (; at > 0 && configs->at[at - 1].cost > config->cost; at--)
        if (at < MAX_TILE_CONFIGS)
            configs->at[at] = configs->at[at - 1];
    if (at < MAX_TILE_CONFIGS) {
        configs->at[at] = *config;
        name_config(&configs->at[at]);
    }
}

/* Groups that start while the kernel before still runs crowd into the multiprocessors that are free first. For a long
 * kernel that costs more than the early start saves, so it asks for enough shared memory to be spread evenly. */
fr_status launch_with_config(Stream *stream, const TileConfig *config, const Launch *launch, int count,
                             void *const *extras, fr_error *error) {
    enum { LONG_CYCLES = 4000, MOST_TURNS = 3 };
    const Chip *chip = &stream_device(stream)->chip;
    int64_t turns = ceil_div(launch->grid.groups[0], chip->units);
    if (!chip_overlaps_launches(chip) || config->cost < LONG_CYCLES || turns > MOST_TURNS)
        return cuda_launch_with(stream, launch, count, extras, error);
    Launch spread = *launch;
    spread.shared_bytes = (int)max_i64(launch->shared_bytes, chip_shared_bytes(chip, (int)turns + 1) + 1024);
    return cuda_launch_with(stream, &spread, count, extras, error);
}

/* Each class ends at four times the one before. */
static int64_t class_end(int number) {
    return INT64_C(64) << 2 * number;
}

int size_class(int64_t size) {
    int number = 0;
    while (number < SIZE_CLASSES - 1 && size > class_end(number))
        number++;
    return number;
}

int64_t size_class_typical(int number) {
    return class_end(number) * 3 / 4;
}

int codegen_size_class(Codegen *gen, Dim size) {
    int low = 0, high = SIZE_CLASSES - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (codegen_at_most(gen, size, class_end(middle)))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

int64_t likely_size(Dim dim, const int64_t *hints) {
    int64_t value;
    return dim_try_evaluate(dim, hints, &value) ? clamp_i64(value, 1, INT32_MAX) : 1;
}

static const char *ptx_type(fr_type type) {
    return type == FR_F32 ? "tf32" : type == FR_I8 ? "s8" : type == FR_F8E4M3FN ? "e4m3" : type_name(type);
}

static Label ptx_types(Arithmetic arithmetic) {
    return label_printf("%s.%s.%s", type_is_integer(arithmetic.a) ? "s32" : "f32", ptx_type(arithmetic.a),
                        ptx_type(arithmetic.b));
}

void stage_warp_functions(Codegen *gen, Arithmetic arithmetic, Engine engine) {
    int size = (int)type_size(arithmetic.a);
    bool splits = arithmetic.exact && engine != ENGINE_FMA;
    stage_constant(gen, "ELEMENT_BYTES", size);
    stage_constant(gen, "IS_BF16", arithmetic.a == FR_BF16);
    stage_constant(gen, "SUMS_INTEGERS", type_is_integer(arithmetic.a));
    stage_constant(gen, "ROUNDS_TO_TF32", arithmetic.a == FR_F32 && !arithmetic.exact);
    stage_constant(gen, "TF32X3", splits);
    stage_printf(gen, "#define PTX_TYPES \"%s%s\"\n#define MMA_SHAPE \"m16n8k%d\"\n", ptx_types(arithmetic).chars,
                 type_is_integer(arithmetic.a) ? ".s32" : ".f32", 32 / size);
    stage_source(gen, cuda_warp_cu);
    if (engine == ENGINE_WGMMA)
        stage_source(gen, cuda_hopper_cu);
    if (splits)
        stage_source(gen, cuda_tf32x3_cu);
}

void stage_fp8_functions(Codegen *gen) {
    stage_source(gen, cuda_fp8_cu);
}

/* Floats have a sign for each operand, and halves a layout too. */
static const char *wgmma_settings(fr_type type, WgmmaForm form) {
    static const char *const of_halves[] = {
        [WGMMA_SHARED] = ", 1, 1, 0, 0", [WGMMA_REGISTERS] = ", 1, 1, 0", [WGMMA_TRANSPOSED] = ", 1, 1, 1"};
    return type_is_integer(type) ? "" : type_size(type) == 2 ? of_halves[form] : ", 1, 1";
}

/* Written out here because an asm statement cannot take an array. */
void stage_wgmma(Codegen *gen, const char *name, Arithmetic arithmetic, int columns, WgmmaForm form) {
    bool is_shared = form == WGMMA_SHARED;
    int sums = columns / 2, b = sums + (is_shared ? 1 : 4);
    stage_printf(gen, "FUNCTION void %s(sum_t (&d)[%d], %s, u64 b, int accumulates) {\n", name, sums,
                 is_shared ? "u64 a" : "const u32 (&a)[4]");
    stage_printf(gen, "    asm volatile(\"{\\n.reg .pred p;\\nsetp.ne.b32 p, %%%d, 0;\\n", b + 1);
    stage_printf(gen, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s {", columns, 32 / (int)type_size(arithmetic.a),
                 ptx_types(arithmetic).chars);
    for (int i = 0; i < b; i++)
        stage_printf(gen, "%s%%%d", i == 0 ? "" : i != sums ? ", " : is_shared ? "}, " : "}, {", i);
    stage_printf(gen, "%s, %%%d, p%s;\\n}\" : ", is_shared ? "" : "}", b, wgmma_settings(arithmetic.a, form));
    for (int i = 0; i < sums; i++)
        stage_printf(gen, "%s\"+%c\"(d[%d])", i ? ", " : "", type_is_integer(arithmetic.a) ? 'r' : 'f', i);
    stage_printf(gen, " : %s, \"l\"(b), \"r\"(accumulates));\n}\n",
                 is_shared ? "\"l\"(a)" : "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])");
}
