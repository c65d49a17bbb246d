/* The op that runs a fused region. */
#include "ops/functions.h"
#include "ops/loops.h"
#include "ops/rules.h"

/* One more than the greatest `index` that the step may have, if it uses one. */
static int index_limit(const Region *region, const Step *step) {
    switch (step->kind) {
    case STEP_INPUT:
        return region->input_count;
    case STEP_IOTA:
        return region->shape.rank;
    case STEP_MAP:
        return MAP_FUNCTION_COUNT;
    case STEP_REDUCE:
        return region->shape.rank > 0 ? REDUCE_ARGMIN : 0;
    case STEP_ANCHOR:
        return 0; /* belongs in an epilogue */
    default:
        return -1;
    }
}

static bool check_step(Builder *b, const Node *node, const Region *region, int number) {
    const Step *step = &region->steps[number];
    int limit = index_limit(region, step);
    if (!BUILDER_CHECK(b,
                       type_is_number_or_bool(step->type) && (limit < 0 || (step->index >= 0 && step->index < limit)),
                       "step %d has a wrong kind, type or index", number))
        return false;
    fr_type operands[3] = {0}, type = step->type;
    for (int i = 0; i < step_argument_count(step); i++) {
        if (!BUILDER_CHECK(b, step->args[i] >= 0 && step->args[i] < number, "step %d reads no earlier step", number))
            return false;
        operands[i] = region->steps[step->args[i]].type;
    }
    if (step->kind == STEP_INPUT)
        type = value_type(node->inputs[step->index]);
    else if (step->kind == STEP_MAP)
        type = map_result_type(b, (MapFunction)step->index, operands);
    else if (step->kind == STEP_REDUCE)
        type = operands[0];
    return BUILDER_CHECK(b, type == step->type, "step %d gives %s, not %s", number, type_name(type),
                         type_name(step->type));
}

static void infer_region(Builder *b, const Node *node) {
    const Region *region = ATTRS(node, RegionAttrs)->region;
    if (!BUILDER_CHECK(b,
                       region && region->input_count == node->input_count && region->step_count <= REGION_MAX_STEPS &&
                           region->output_count > 0 && region->output_count <= REGION_MAX_OUTPUTS,
                       "the region has a wrong number of inputs, steps or outputs") ||
        !check_present(b, node, 0, node->input_count))
        return;
    for (int i = 0; i < node->input_count; i++)
        require_shape(b, node->inputs[i], &region->shape, "a region's inputs must have its shape");
    for (int i = 0; i < region->step_count; i++)
        if (!check_step(b, node, region, i))
            return;
    for (int i = 0; i < region->output_count; i++) {
        Shape shape = region->shape;
        if (!BUILDER_CHECK(b,
                           region->outputs[i] >= 0 && region->outputs[i] < region->step_count &&
                               (!region->per_row[i] || shape.rank > 0),
                           "output %d names no step or no row", i))
            return;
        if (region->per_row[i])
            shape.at[shape.rank - 1] = DIM(1);
        builder_result(b, region->steps[region->outputs[i]].type, &shape);
    }
}

/* A piece of one row, and every step's values on it. The piece is the whole row if any step reduces. */
typedef struct Piece {
    const Evaluation *e;
    const Region *region;
    int rank;
    int64_t position[FR_MAX_RANK]; /* of its first element */
    int64_t length, room;
    Scalar *values;
} Piece;

static Scalar *step_values(const Piece *piece, int step) {
    return piece->values + step * piece->room;
}

static void fill(Scalar *values, int64_t count, Scalar value) {
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

static Scalar from_integer(int64_t number, fr_type type) {
    return scalar_cast((Scalar){.integer = number}, FR_I64, type);
}

static void compute_step(const Piece *piece, const Step *step, Scalar *values) {
    const Scalar *operands[3] = {values, values, values};
    fr_type from = step->type;
    for (int i = 0; i < step_argument_count(step); i++) {
        operands[i] = step_values(piece, step->args[i]);
        from = piece->region->steps[step->args[i]].type;
    }
    /* An empty row still has the one place that its reductions are stored from. */
    int64_t count = max_i64(piece->length, 1);
    int last = piece->rank - 1;
    if (step->kind == STEP_INPUT) {
        const Tensor *x = &piece->e->in[step->index];
        load_run(x, offset_of(x, x->rank, piece->position), x->rank ? x->strides[last] : 0, piece->length, values);
    } else if (step->kind == STEP_CONSTANT) {
        fill(values, count, step->constant);
    } else if (step->kind == STEP_DIM) {
        fill(values, count, from_integer(dim_evaluate(step->dim, piece->e->symbols), step->type));
    } else if (step->kind == STEP_IOTA) {
        for (int64_t i = 0; i < count; i++)
            values[i] = from_integer(piece->position[step->index] + (step->index == last ? i : 0), step->type);
    } else if (step->kind == STEP_CAST) {
        for (int64_t i = 0; i < count; i++)
            values[i] = scalar_cast(operands[0][i], from, step->type);
    } else if (step->kind == STEP_MAP) {
        map_apply_run((MapFunction)step->index, from, operands, values, count);
    } else {
        Reducer reducer = reducer_begin((ReduceFunction)step->index, from);
        reducer_add(&reducer, operands[0], piece->length);
        fill(values, count,
             scalar_cast(reducer_result(&reducer), reducer.real ? FR_F64 : FR_I64, reducer.real ? FR_F64 : from));
    }
    for (int64_t i = 0; type_is_float(step->type) && step->type != FR_F64 && i < count; i++)
        values[i].real = (float)values[i].real; /* halves are held in f32, as on the devices */
}

static void run_piece(const Piece *piece) {
    const Region *region = piece->region;
    for (int i = 0; i < region->step_count; i++)
        compute_step(piece, &region->steps[i], step_values(piece, i));
    for (int i = 0; i < region->output_count; i++) {
        const Tensor *y = &piece->e->out[i];
        int64_t offset = offset_of(y, y->rank - region->per_row[i], piece->position);
        store_run(y, offset, 1, region->per_row[i] ? 1 : piece->length, step_values(piece, region->outputs[i]));
    }
}

static fr_status evaluate_region(Evaluation *e) {
    const Region *region = ATTRS(e->node, RegionAttrs)->region;
    Piece piece = {.e = e, .region = region, .rank = region->shape.rank ? region->shape.rank : 1};
    int64_t shape[FR_MAX_RANK] = {1}, results = 0;
    for (int axis = 0; axis < region->shape.rank; axis++)
        shape[axis] = dim_evaluate(region->shape.at[axis], e->symbols);
    for (int i = 0; i < region->output_count; i++)
        results += tensor_count(&e->out[i]);
    if (results == 0)
        return FR_OK;
    int64_t width = shape[piece.rank - 1], *column = &piece.position[piece.rank - 1];
    piece.room = region_has_reduction(region) ? max_i64(width, 1) : RUN_LENGTH;
    piece.values = scalars_new(piece.room * region->step_count);
    if (!piece.values)
        return fail_memory(e->error);
    do {
        for (*column = 0; *column < max_i64(width, 1); *column += piece.room) {
            piece.length = min_i64(piece.room, width - *column);
            run_piece(&piece);
        }
    } while (next_position(piece.rank - 1, shape, piece.position));
    memory_free(piece.values);
    return FR_OK;
}

static Dim region_flops(const Node *node) {
    const Region *region = ATTRS(node, RegionAttrs)->region;
    int computing = 0;
    for (int i = 0; i < region->step_count; i++)
        computing += step_argument_count(&region->steps[i]) > 0;
    return dim_mul(DIM(computing), shape_count(&region->shape));
}

const Op op_region = {
    .name = "region",
    .flags = OP_ANY_STRIDES,
    .max_inputs = REGION_MAX_INPUTS,
    OP_ATTRS(RegionAttrs, FIELD(RegionAttrs, region, FIELD_REGION)),
    .infer = infer_region,
    .evaluate = evaluate_region,
    .flops = region_flops,
};
