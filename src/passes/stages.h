/* The passes, in the order in which they run. */
#pragma once

#include "passes/passes.h"

typedef fr_status PortablePass(Graph **graph, const PortableOptions *options, fr_error *error);
typedef fr_status DevicePass(Graph **graph, const Capabilities *capabilities, fr_error *error);

PortablePass pass_constant_folding;
PortablePass pass_rules;
PortablePass pass_dynamic_quantization;
PortablePass pass_attention;
PortablePass pass_affine;
PortablePass pass_quantize_weights;
PortablePass pass_int8;
PortablePass pass_precision;

DevicePass pass_widen; /* these two are in precision.c */
DevicePass pass_narrow_caches;
DevicePass pass_spill;
DevicePass pass_unsigned_codes; /* in zero_points.c */
DevicePass pass_integer_products;
DevicePass pass_zero_points;
DevicePass pass_expand; /* the ops that the device lacks, apart from pass_expand_rows's */
DevicePass pass_transposed_conv;
DevicePass pass_upsampling;
DevicePass pass_attention_biases;
DevicePass pass_layout;
DevicePass pass_siblings;
DevicePass pass_joined_convs;
DevicePass pass_projections;
DevicePass pass_fuse_epilogues;
DevicePass pass_fuse_norms;
DevicePass pass_fp8_links;
DevicePass pass_expand_rows; /* softmax, norm and rotary; in expand.c */
DevicePass pass_fuse_regions;

bool options_keep_f32(const PortableOptions *options, const Node *node);

static inline bool device_supports(const Capabilities *capabilities, const Node *node) {
    return capabilities->supports(capabilities->device, node);
}
