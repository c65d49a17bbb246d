/* Rounds floats to a block format, with a search for the scales that lose the least. */
#pragma once

#include "tensor/blocks.h"

/* The format is Q4_0, Q5_0, Q8_0, Q4_K or Q6_K. False if a value is not finite, or a scale would overflow a half. */
bool round_block(const BlockFormat *format, const float *values, unsigned char *block);

/* To the nearest E4M3 codes of the values over `scale`, saturating. They are finite. */
void round_to_e4m3(const float *values, int count, float scale, uint8_t *codes);
