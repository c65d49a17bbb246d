/* A region under construction, from nodes of the graph that a pass is reading. */
#pragma once

#include "passes/passes.h"

typedef struct RegionDraft {
    Region region;
    Step steps[REGION_MAX_STEPS];
    const Value *sources[REGION_MAX_STEPS]; /* the value that each step stands for, or NULL */
    const Value *inputs[REGION_MAX_INPUTS];
    const Value *outputs[REGION_MAX_OUTPUTS];
    bool overflowed; /* past a REGION_MAX_ limit; nothing else then means anything */
} RegionDraft;

bool draft_computes(const Value *value); /* a number, an extent or a position, which needs no input */

void draft_begin(RegionDraft *draft, const Shape *shape);
void draft_anchor(RegionDraft *draft, const Value *result);
void draft_add(RegionDraft *draft, const Node *node); /* after those that it reads from */
bool draft_has(const RegionDraft *draft, const Value *value);
void draft_output(RegionDraft *draft, const Value *value);

/* `anchor` is the node whose epilogue it is, or NULL for an op_region. */
bool draft_is_supported(const RegionDraft *draft, const Node *anchor, const Capabilities *capabilities);
void draft_emit(Rewrite *r, const RegionDraft *draft, const Node *anchor); /* and maps its outputs */
