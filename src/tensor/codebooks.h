/* GGUF's formats of under four bits that store a run of values as its number in a codebook. Each has few distinct
 * values, so it unpacks to codes of four bits and a table of levels. */
#pragma once

#include "tensor/blocks.h"

typedef void BlockFinisher(const unsigned char *block, int first, BlockChunk *chunk);

BlockFinisher finish_iq1_s, finish_iq1_m, finish_iq2_xxs, finish_iq2_xs, finish_iq2_s, finish_iq3_xxs, finish_iq3_s;

extern const int8_t iq1_levels[BLOCK_LEVELS], iq2_levels[BLOCK_LEVELS];
extern const int8_t iq3_xxs_levels[BLOCK_LEVELS], iq3_s_levels[BLOCK_LEVELS];

/* codebook_entries.c. An entry has the levels of eight values in two bits each, or for IQ3 of four in three bits. */
extern const uint16_t iq1_entries[2048], iq2_xxs_entries[256], iq2_xs_entries[512], iq2_s_entries[1024];
extern const uint16_t iq3_xxs_entries[256], iq3_s_entries[512];
