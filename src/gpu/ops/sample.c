/* See kernels/sample.h. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"
#include "ops/sampling.h"

enum { CHUNK = 1024 };

typedef struct Summaries {
    Operand peaks, winners, masses;
} Summaries;

static void write_stage(Codegen *gen, const Node *node, const Summaries *summaries, bool summarises) {
    Operand logits = operand_input(node, SAMPLE_LOGITS), settings = operand_input(node, SAMPLE_SETTINGS);
    Operand keys = operand_input(node, SAMPLE_KEYS), drawn = operand_output(node, 0);
    stage_operand(gen, "LOGITS", &logits);
    stage_offsets(gen, "LOGIT_ROW", &logits, 0, 1);
    stage_dim(gen, "LOGIT_PITCH", logits.strides[1]);
    stage_operand(gen, "SETTINGS", &settings);
    stage_offsets(gen, "SETTING", &settings, 0, 2);
    stage_operand(gen, "KEYS", &keys);
    stage_offsets(gen, "KEY", &keys, 0, 2);
    stage_operand(gen, "PEAKS", &summaries->peaks);
    stage_operand(gen, "WINNERS", &summaries->winners);
    stage_operand(gen, "MASSES", &summaries->masses);
    if (!summarises)
        stage_operand(gen, "DRAWN", &drawn);
    STAGE_ENUM(gen, SAMPLE_TEMPERATURE);
    STAGE_ENUM(gen, SAMPLE_TOP_K);
    STAGE_ENUM(gen, SAMPLE_TOP_P);
    STAGE_ENUM(gen, SAMPLE_MIN_P);
    STAGE_ENUM(gen, SAMPLE_SETTING_COUNT);
    STAGE_ENUM(gen, SAMPLE_NO_TOKEN);
    STAGE_ENUM(gen, CHUNK);
    stage_constant(gen, "TOKENS", logits.shape.at[1].value);
    stage_constant(gen, "CHUNKS", summaries->peaks.shape.at[1].value);
    stage_constant(gen, "SUMMARISES", summarises);
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_sample_h);
    const GpuLimits *limits = &codegen_device(gen)->limits;
    bool is_wide = !summarises && limits->lanes > 1 && limits->threads >= 4 * GROUP_THREADS;
    stage_end(gen, summarises ? shape_count(&summaries->peaks.shape) : logits.shape.at[0],
              is_wide ? 2 * GROUP_THREADS : GROUP_THREADS);
}

void write_sample(Codegen *gen, const Node *node) {
    Shape chunks = node->inputs[SAMPLE_LOGITS]->fact.shape;
    chunks.at[1] = DIM(ceil_div(chunks.at[1].value, CHUNK));
    Summaries summaries;
    summaries.peaks = codegen_scratch(gen, FR_U64, &chunks);
    summaries.winners = codegen_scratch(gen, FR_U64, &chunks);
    summaries.masses = codegen_scratch(gen, FR_F32, &chunks);
    write_stage(gen, node, &summaries, true);
    write_stage(gen, node, &summaries, false);
}
