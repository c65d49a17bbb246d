/* A matrix that a file stores in one of the block formats. */
#pragma once

#include "formats/layers/values.h"
#include "tensor/blocks.h"

/* From u8 [rows, blocks, bytes of a block] to f32 [rows, columns]. */
Value *build_from_blocks(Builder *b, const BlockFormat *format, Value *blocks);
