/* Ops on sequences, optionals, maps and strings. They run on the host. A negative position counts from the end. */
#pragma once

#include "graph/op.h"

/* Inputs: the items of a new sequence or optional. */
typedef struct PackAttrs {
    fr_type type;
} PackAttrs;
extern const Op op_pack;

/* Inputs: a container, and an integer position with one element. `type` is FR_NO_TYPE for the items' own; a map's keys
 * and values have no common one, so there it names the vector's. */
typedef struct ItemAttrs {
    fr_type type;
} ItemAttrs;
extern const Op op_item;

extern const Op op_item_count; /* an i64 scalar */

/* Inputs: a sequence, a position (optional: the end), and an item to insert there. Without an item, it erases one. */
extern const Op op_splice;

/* Inputs: x, and an i64 vector of lengths. Gives the sequence of those parts of an axis, which `squeeze` drops. */
typedef struct PartsAttrs {
    int64_t axis;
    bool squeeze;
} PartsAttrs;
extern const Op op_split_items;
extern const Op op_join_items; /* the inverse, from a sequence alone: with `squeeze` it stacks */

/* Inputs: keys [C] and values [N, C]. Gives a sequence of N maps. */
extern const Op op_zip_maps;

/* What holds of the items of two sequences. Either may be NULL, for unknown. Symbolic extents become -1, since a
 * container may outlive their values. */
const Fact *join_items(Builder *b, const Fact *x, const Fact *y);

extern const Op op_concat_strings; /* element by element; the two inputs have one shape */

extern const Op op_match_strings; /* strings, and a scalar pattern (regex.h): whether each matches as a whole */

/* Inputs: strings, and a vector of patterns, each of which cuts up what those before it left. The tokens are the
 * longest matches, or with `separators` what lies between those. Results as for op_split_strings. */
typedef struct TokenizeAttrs {
    bool separators;
    int64_t shortest; /* tokens of fewer characters are dropped */
} TokenizeAttrs;
extern const Op op_tokenize;

/* By Unicode's one-to-one mappings. */
typedef struct CaseAttrs {
    bool upper;
} CaseAttrs;
extern const Op op_change_case;

/* Inputs: strings, and a scalar delimiter, which if empty stands for any run of white space. Results: the parts along
 * a new last axis, padded with empty strings, and how many each string has (i64). */
typedef struct SplitStringsAttrs {
    int64_t most_splits; /* negative for no limit */
} SplitStringsAttrs;
extern const Op op_split_strings;
