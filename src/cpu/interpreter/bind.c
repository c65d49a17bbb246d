/* Lays a script over its operands' shapes and strides. */
#include "cpu/interpreter/script.h"

#include <stdlib.h>

enum { PIECE_ELEMENTS = 2048, UNLIMITED_ELEMENTS = 1 << 24, TRANSPOSED_PIECE_COLUMNS = 128, LONGEST_JOINED_ROW = 7 };

static int64_t stride_of(const Call *call, const Script *script, int operand, int axis) {
    const Region *region = script->region;
    int output = operand - region->input_count;
    const Tensor *tensor = output < 0 ? &call->in[script->first_input + operand] : &call->out[output];
    return tensor->shape[axis] == 1 ? 0 : tensor->strides[axis] * (int64_t)type_size(tensor->type);
}

/* Axis 0 is an extra one of extent 1, so that there is always an axis of rows. */
static void read_axes(const Call *call, const Script *script, Walk *walk) {
    const Region *region = script->region;
    walk->rank = (int)max_i64(region->shape.rank + 1, 2);
    walk->shape[0] = walk->shape[1] = 1;
    for (int axis = 0; axis < region->shape.rank; axis++) {
        walk->shape[axis + 1] = dim_evaluate(region->shape.at[axis], call->symbols);
        for (int operand = 0; operand < region->input_count + region->output_count; operand++)
            walk->strides[operand][axis + 1] = (ptrdiff_t)stride_of(call, script, operand, axis);
    }
    for (const Command *command = script->commands; command < script->commands + script->count; command++)
        if (command->kind == DO_COUNT && command->step->kind == STEP_IOTA)
            walk->strides[command->operand][command->step->index + 1] = 1;
}

static void copy_axis(const Script *script, Walk *walk, int to, int from) {
    walk->shape[to] = walk->shape[from];
    for (int operand = 0; operand < script->operand_count; operand++)
        walk->strides[operand][to] = walk->strides[operand][from];
}

static bool continues(const Script *script, const Walk *walk, int outer, int inner) {
    for (int operand = 0; operand < script->operand_count; operand++)
        if (walk->strides[operand][outer] != walk->strides[operand][inner] * walk->shape[inner])
            return false;
    return true;
}

static void merge_axes(const Script *script, Walk *walk, bool keeps_columns) {
    int kept = 0;
    for (int axis = 1; axis < walk->rank; axis++) {
        bool fixed = keeps_columns && axis == walk->rank - 1;
        if (!fixed && walk->shape[axis] == 1)
            continue;
        bool merges = !fixed && kept > 0 && continues(script, walk, kept, axis);
        int64_t outer = merges ? walk->shape[kept] : 1;
        copy_axis(script, walk, kept += !merges, axis);
        walk->shape[kept] *= outer;
    }
    if (kept == 0)
        copy_axis(script, walk, ++kept, 0);
    walk->rank = kept + 1;
}

/* The axis along which an input is dense, if the columns cut across it; else 0. */
static int transposed_axis(const Call *call, const Script *script, const Walk *walk) {
    for (int input = 0; input < script->region->input_count; input++) {
        ptrdiff_t size = (ptrdiff_t)type_size(call->in[script->first_input + input].type);
        for (int axis = 1; axis < walk->rank - 1 && llabs(walk->strides[input][walk->rank - 1]) > size; axis++)
            if (walk->strides[input][axis] == size)
                return axis;
    }
    return 0;
}

/* A piece's rows lie along the last axis but one: so that one should be long enough to fill it. */
static void choose_row_axis(const Script *script, Walk *walk, int transposed) {
    int rows = walk->rank - 2, best = transposed ? transposed : rows;
    for (int axis = rows - 1; !transposed && axis > 0; axis--)
        if (walk->shape[best] * walk->columns < PIECE_ELEMENTS / 4 && walk->shape[axis] > walk->shape[best])
            best = axis;
    if (best == rows)
        return;
    int64_t extent = walk->shape[best];
    walk->shape[best] = walk->shape[rows];
    walk->shape[rows] = extent;
    for (int operand = 0; operand < script->operand_count; operand++) {
        ptrdiff_t *strides = walk->strides[operand], stride = strides[best];
        strides[best] = strides[rows];
        strides[rows] = stride;
    }
}

/* What does not vary along an axis of a piece is computed once for it. An input without columns is not read. */
static void find_variation(const Script *script, Walk *walk) {
    for (int i = 0; i < script->count; i++) {
        const Command *command = &script->commands[i];
        int varies = command->kind == DO_ANCHOR ? VARIES_BY_ROW | VARIES_BY_COLUMN : 0;
        if (command->kind == DO_LOAD || command->kind == DO_COUNT) {
            const ptrdiff_t *strides = &walk->strides[command->operand][walk->rank - 2];
            varies = (strides[0] ? VARIES_BY_ROW : 0) | (strides[1] || !walk->columns ? VARIES_BY_COLUMN : 0);
        }
        for (int a = 0; a < command->arity; a++)
            varies |= walk->varies[command->args[a]];
        varies = (command->reduces ? varies & VARIES_BY_ROW : varies) | command->spread;
        walk->varies[i] = (unsigned char)(varies && walk->joins_rows ? VARIES_BY_ROW | VARIES_BY_COLUMN : varies);
    }
}

static bool has_row_outputs(const Region *region) {
    for (int i = 0; i < region->output_count; i++)
        if (region->per_row[i])
            return true;
    return false;
}

/* As the three colours of a picture are, when it is brought to channels-last. */
static bool has_short_dense_rows(const Call *call, const Script *script, const Walk *walk) {
    const Region *region = script->region;
    for (int i = 0; i < region->output_count; i++)
        if (walk->strides[region->input_count + i][walk->rank - 2] !=
            walk->columns * (ptrdiff_t)type_size(call->out[i].type))
            return false;
    return walk->columns > 0 && walk->columns <= LONGEST_JOINED_ROW;
}

const Walk *script_bind(Call *call) {
    const Script *script = cpu_kernel(call)->script;
    Walk *walk = walk_of(call);
    bool is_epilogue = call->node->epilogue, whole_rows = script->reduces || has_row_outputs(script->region);
    read_axes(call, script, walk);
    merge_axes(script, walk, is_epilogue || whole_rows);
    walk->columns = walk->shape[walk->rank - 1];
    walk->rows = 1;
    for (int axis = 0; axis < walk->rank - 1; axis++)
        walk->rows *= walk->shape[axis];
    int transposed = transposed_axis(call, script, walk);
    if (!is_epilogue)
        choose_row_axis(script, walk, transposed);
    walk->joins_rows = !is_epilogue && !whole_rows && has_short_dense_rows(call, script, walk);
    find_variation(script, walk);

    int64_t widest = transposed ? TRANSPOSED_PIECE_COLUMNS : PIECE_ELEMENTS;
    walk->piece_columns = max_i64(1, whole_rows ? walk->columns : min_i64(walk->columns, widest));
    int64_t pitch = round_up(walk->piece_columns, MAX_LANES);
    walk->capacity = max_i64(min_i64(PIECE_ELEMENTS, pitch * walk->rows), transposed ? pitch * MAX_LANES : pitch);
    if (is_epilogue && script->register_count == 0) /* one activation, in place: nothing has to fit the cache */
        walk->capacity = UNLIMITED_ELEMENTS;
    room_take(&walk->register_bytes, walk->capacity, (size_t)script->register_count * (size_t)script->element_size);
    return walk;
}
