/* Finds, in a region, the runs of steps on quantised values that one kernel can stand for. */
#pragma once

#include "cpu/kernel_set.h"
#include "graph/region.h"

enum { TABLE_SIZE = 256, NO_STEP = -1 };

static inline bool type_is_byte(fr_type type) {
    return type == FR_I8 || type == FR_U8;
}

/* Each returns the step that the run reads, or NO_STEP if step `index` does not end such a run. */

/* Bytes that depend on one earlier byte alone. The table gives their bits for its bits. */
int match_table(const Region *region, int index, uint8_t table[TABLE_SIZE]);

int match_quantizing(const Region *region, int index, Quantizer *how);

/* (bytes - zero) * scale. The last two are steps, and `*zero` is NO_STEP if there is none. */
int match_dequantizing(const Region *region, int index, int *zero, int *scale);

/* Whether the step quantises the sum, perhaps rectified, of two dequantised bytes of one type. It sets their steps. */
bool match_coded_sum(const Region *region, int index, CodedSum *sum, int terms[2]);
