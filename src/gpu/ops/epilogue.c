/* What follows a product: in its kernel, or as a stage of its own. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#include <stdio.h>

fr_type anchor_type(const Node *node) {
    for (int i = 0; node->epilogue && i < node->epilogue->step_count; i++)
        if (node->epilogue->steps[i].kind == STEP_ANCHOR)
            return node->epilogue->steps[i].type;
    return value_type(node->outputs[0]);
}

/* The node's epilogue, or one that does nothing. */
typedef struct Epilogue {
    Step anchor;
    Region plain;
    Fused fused;
} Epilogue;

static void epilogue_begin(Epilogue *epilogue, const Node *node) {
    Operand result = operand_output(node, 0);
    epilogue->anchor = (Step){.kind = STEP_ANCHOR, .type = result.type};
    epilogue->plain = (Region){.shape = result.shape, .step_count = 1, .output_count = 1, .steps = &epilogue->anchor};
    epilogue->fused = (Fused){.region = node->epilogue ? node->epilogue : &epilogue->plain, .outputs = {result}};
    for (int i = 0; i < epilogue->fused.region->input_count; i++)
        epilogue->fused.inputs[i] = operand_input(node, node_own_input_count(node) + i);
}

void write_epilogue(Codegen *gen, const Node *node, const Operand *anchor) {
    Epilogue epilogue;
    epilogue_begin(&epilogue, node);
    epilogue.fused.inputs[FUSED_ANCHOR] = *anchor;
    write_fused_elements(gen, &epilogue.fused);
}

static Fused *epilogue_by_rows(Epilogue *epilogue, const Node *node, int width) {
    epilogue_begin(epilogue, node);
    Fused *fused = &epilogue->fused;
    fused->split = (int)max_i64(fused->region->shape.rank - 1, 0);
    fused->width = width;
    (void)snprintf(fused->suffix, sizeof fused->suffix, "_%d", width);
    return fused;
}

void stage_epilogue(Codegen *gen, const Node *node, int width) {
    Epilogue epilogue;
    const Fused *fused = epilogue_by_rows(&epilogue, node, width);
    stage_operand(gen, "RESULT", &fused->outputs[0]);
    stage_printf(gen, "#define anchor_t %s\n", dialect_value(anchor_type(node)));
    stage_fused_operands(gen, fused);
    stage_source(gen, gpu_epilogue_h);
    stage_printf(gen, "EPILOGUE_HEAD(%d) {\n    EACH(i, %d) {\n", width, width);
    stage_steps(gen, fused, (Steps)1 << fused->region->outputs[0]);
    stage_printf(gen, "        results[i] = s%d;\n    }\n}\nDEFINE_EPILOGUE(%d)\n", fused->region->outputs[0], width);
}

static bool is_same_in_each_row(const Operand *operand) {
    for (int axis = 0; axis < operand->shape.rank - 1; axis++)
        if (!dim_is(operand->strides[axis], 0) && !dim_is(operand->shape.at[axis], 1))
            return false;
    return true;
}

void stage_epilogue_by_axis(Codegen *gen, const Node *node, int width) {
    Epilogue epilogue;
    const Fused *fused = epilogue_by_rows(&epilogue, node, width);
    uint32_t per_column = 0;
    int64_t bytes[2] = {0};
    for (int i = 0; i < fused->region->input_count; i++) {
        const Operand *input = &fused->inputs[i];
        bool is_shared = is_same_in_each_row(input);
        per_column |= (uint32_t)is_shared << i;
        bytes[is_shared] += dim_is(operand_stride(input, -1), 0) ? 0 : (int64_t)type_size(input->type);
    }
    stage_fetch(gen, fused, "fetch_per_column", per_column);
    stage_fetch(gen, fused, "fetch_per_row", ~per_column);
    stage_constant(gen, "PER_COLUMN_BYTES", bytes[true]);
    stage_constant(gen, "PER_ROW_BYTES", bytes[false]);
}
