#include "base/parts.h"
#include "passes/stages.h"

fr_status passes_portable(Graph **graph, const PortableOptions *options, fr_error *error) {
    /* The rules expose constants, and what folding makes of those lets more rules match. */
    static PortablePass *const passes[] = {pass_rules,
                                           pass_constant_folding,
                                           pass_rules,
                                           pass_dynamic_quantization,
                                           pass_attention,
                                           pass_affine,
                                           pass_quantize_weights,
                                           pass_int8,
                                           pass_precision,
                                           pass_constant_folding};
    for (int i = 0; i < COUNT_OF(passes); i++)
        TRY(passes[i](graph, options, error));
    return FR_OK;
}

static fr_status fold_for_device(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    return pass_constant_folding(graph, &(PortableOptions){.keep_constants = capabilities->keep_constants}, error);
}

fr_status passes_device(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    static DevicePass *const passes[] = {pass_widen,
                                         pass_narrow_caches,
                                         pass_spill,
                                         FOR_GPUS(pass_unsigned_codes),
                                         pass_integer_products,
                                         FOR_GPUS(pass_zero_points),
                                         pass_expand,
                                         pass_transposed_conv,
                                         fold_for_device,
                                         pass_upsampling,
                                         FOR_GPUS(pass_attention_biases),
                                         pass_layout,
                                         pass_siblings,
                                         FOR_GPUS(pass_joined_convs),
                                         fold_for_device,
                                         FOR_GPUS(pass_projections),
                                         pass_fuse_epilogues,
                                         FOR_GPUS(pass_fuse_norms),
                                         FOR_GPUS(pass_fp8_links),
                                         pass_expand_rows,
                                         pass_fuse_regions};
    for (int i = 0; i < COUNT_OF(passes); i++)
        if (passes[i])
            TRY(passes[i](graph, capabilities, error));
    return FR_OK;
}
