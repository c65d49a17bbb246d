/* Sparse tensors: a tree with a level for each axis and then for each axis of a block. A level lists either every
 * position or, as in the CSR format, those that hold something. */
#include "formats/tflite/model.h"

#include <string.h>

enum { SPARSITY_ORDER, SPARSITY_BLOCK_AXES, SPARSITY_LEVELS };
enum { LEVEL_IS_SPARSE, LEVEL_SIZE, LEVEL_SEGMENTS_TYPE, LEVEL_INDICES_TYPE = 4 };
enum { LIST_OF_I32 = 1, LIST_OF_U16, MOST_LEVELS = 2 * FR_MAX_RANK };

typedef struct Level {
    bool is_sparse;
    int axis;
    int64_t size, step; /* along that axis */
    FlatVector segments, indices;
} Level;

typedef struct Tree {
    LiteReader *r;
    const Tensor *dense;
    Bytes stored;
    int depth;
    Level levels[MOST_LEVELS];
    int64_t budget;
} Tree;

static FlatVector index_list(FlatTable level, int type_field) {
    int64_t type = flat_integer(level, type_field, 1, 0);
    return flat_vector(flat_table(level, type_field + 1), 0, type == LIST_OF_I32 ? 4 : type == LIST_OF_U16 ? 2 : 1);
}

static int64_t unsigned_at(FlatVector list, int64_t index) {
    return flat_integer_at(list, index) & ((INT64_C(1) << (8 * list.element_size)) - 1);
}

static bool damaged(const Tree *tree) {
    return reader_fail(tree->r, FR_INVALID_MODEL, "its sparse layout is damaged");
}

/* From the innermost level, whose steps are the smallest. */
static bool read_levels(Tree *tree, FlatTable sparsity) {
    FlatVector order = flat_vector(sparsity, SPARSITY_ORDER, 4),
               block_axes = flat_vector(sparsity, SPARSITY_BLOCK_AXES, 4);
    FlatVector levels = flat_vector(sparsity, SPARSITY_LEVELS, 4);
    int64_t covered[FR_MAX_RANK] = {0};
    int rank = tree->dense->rank;
    if ((tree->depth = levels.count) > MOST_LEVELS)
        return damaged(tree);
    for (int i = levels.count - 1; i >= 0; i--) {
        FlatTable table = flat_table_at(levels, i);
        int64_t position = flat_integer_at(order, i);
        int64_t axis = position < rank ? position : flat_integer_at(block_axes, position - rank);
        if (axis < 0 || axis >= rank)
            return damaged(tree);
        int64_t step = covered[axis] ? covered[axis] : 1, room = tree->dense->shape[axis] / step;
        int64_t size = position < rank ? room : flat_integer(table, LEVEL_SIZE, 4, 0);
        if (size <= 0 || size > room)
            return damaged(tree);
        covered[axis] = step * size;
        tree->levels[i] = (Level){
            flat_integer(table, LEVEL_IS_SPARSE, 1, 0), (int)axis, size, step, index_list(table, LEVEL_SEGMENTS_TYPE),
            index_list(table, LEVEL_INDICES_TYPE)};
    }
    return !reader_failed(tree->r);
}

/* `parent` counts the nodes of the level above, and `target` the elements of the dense tensor. */
static bool spread(Tree *tree, int depth, int64_t parent, int64_t target) {
    size_t size = type_size(tree->dense->type);
    if (--tree->budget < 0 || parent > INT32_MAX)
        return damaged(tree);
    if (depth == tree->depth) {
        if ((size_t)parent >= tree->stored.size / size)
            return damaged(tree);
        memcpy((char *)tree->dense->data + (size_t)target * size, tree->stored.at + (size_t)parent * size, size);
        return true;
    }
    const Level *level = &tree->levels[depth];
    int64_t first = level->is_sparse ? unsigned_at(level->segments, parent) : parent * level->size;
    int64_t end = level->is_sparse ? unsigned_at(level->segments, parent + 1) : first + level->size;
    for (int64_t child = first; child < end; child++) {
        int64_t index = level->is_sparse ? unsigned_at(level->indices, child) : child - first;
        if (index >= level->size || reader_failed(tree->r) ||
            !spread(tree, depth + 1, child, target + index * level->step * tree->dense->strides[level->axis]))
            return damaged(tree);
    }
    return true;
}

void lite_densify(LiteReader *r, FlatTable sparsity, Bytes stored, const Tensor *dense) {
    Tree tree = {.r = r, .dense = dense, .stored = stored, .budget = tensor_count(dense) * (MOST_LEVELS + 1)};
    if (tensor_count(dense) && read_levels(&tree, sparsity))
        spread(&tree, 0, 0, 0);
}
