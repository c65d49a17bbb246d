/* The passes, in the order in which they run. Each has a file of its own name. */
#pragma once

#include "passes/passes.h"

typedef fr_status PortablePass(Graph **graph, const PortableOptions *options, fr_error *error);
typedef fr_status DevicePass(Graph **graph, const Capabilities *capabilities, fr_error *error);

PortablePass pass_fold;

DevicePass pass_expand;      /* the ops that the device lacks, apart from the next pass's */
DevicePass pass_expand_rows; /* softmax, norm and rotary */
DevicePass pass_fuse_epilogues;
DevicePass pass_fuse_regions;

static inline bool device_supports(const Capabilities *capabilities, const Node *node) {
    return capabilities->supports(capabilities->device, node);
}
