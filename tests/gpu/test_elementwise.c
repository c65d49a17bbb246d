/* Element-wise functions, casts, broadcasting and quantisation. */
#include "gpu/cases.h"

#define COMMON_TYPES (FR_F64 - FR_BOOL + 1)
#define SAMPLES 4096

static fr_type type_in_turn(const Case *c) {
    fr_type type = (fr_type)(FR_BOOL + c->number * 5 % COMMON_TYPES);
    return type == FR_F64 && !test_gpu()->limits.has_f64 ? FR_F32 : type;
}

/* Each element takes one alternative at random, so that a few kernels hold them all. */
static Value *sometimes(Case *c, Value *which, int alternative, Value *value, Value *otherwise) {
    return otherwise ? build_select(c->b, build_with(c->b, MAP_EQUAL, which, alternative), value, otherwise) : value;
}

static bool takes_type(MapFunction function, fr_type type) {
    unsigned kind = type_is_float(type) ? MAP_ON_FLOATS : type == FR_BOOL ? MAP_ON_BOOLS : MAP_ON_INTEGERS;
    return map_info(function)->types & kind && (function != MAP_RESCALE || type == FR_I32);
}

static void make_functions(Case *c, fr_type type) {
    c->keep_dense = true;
    Shape shape = SHAPE(DIM((int64_t)SAMPLES * 8 + 1));
    Value *which = case_input(c, FR_I32, shape, (Contents){.high = MAP_FUNCTION_COUNT}), *operands[3], *result = NULL;
    for (int i = 0; i < 3; i++)
        operands[i] = case_input(c, type, shape, (Contents){-9, 9, .awkward = 30});
    for (MapFunction function = 0; function < MAP_FUNCTION_COUNT; function++) {
        if (function == MAP_SELECT || !takes_type(function, type))
            continue;
        Value *value = builder_op(c->b, &op_map, &(MapAttrs){function}, map_info(function)->arity, operands);
        result = sometimes(c, which, (int)function, build_cast(c->b, value, type), result);
    }
    case_output(c, result);
}

PROPERTY(every_function_in_f32, 1, 1) {
    make_functions(c, FR_F32);
}

PROPERTY(every_function_in_each_type, 3, COMMON_TYPES) {
    make_functions(c, type_in_turn(c));
}

PROPERTY(casts_between_all_types, 3, COMMON_TYPES) {
    c->keep_dense = true;
    Shape shape = SHAPE(DIM(SAMPLES + 1));
    Value *which = case_input(c, FR_I32, shape, (Contents){.high = FR_F64});
    Value *x = case_input(c, type_in_turn(c), shape, (Contents){-300, 300, .awkward = 50}), *results[2] = {0};
    fr_type widest[] = {FR_I64, test_gpu()->limits.has_f64 ? FR_F64 : FR_F32};
    for (fr_type type = FR_BOOL; type <= widest[1]; type++) {
        int kind = type_is_float(type);
        Value *cast = build_cast(c->b, build_cast(c->b, x, type), widest[kind]);
        results[kind] = sometimes(c, which, (int)type, cast, results[kind]);
    }
    c->looseness = 0;
    case_output(c, results[0]);
    case_output(c, results[1]);
}

static Value *broadcast_operand(Case *c, fr_type type, const Shape *shape) {
    Shape own = {0};
    for (int axis = (int)pick(c, 0, chance(c, 30) ? shape->rank : 0); axis < shape->rank; axis++)
        own.at[own.rank++] = chance(c, 30) ? DIM(1) : shape->at[axis];
    return case_operand(c, type, own);
}

PROPERTY(binary_ops_broadcast_over_any_strides, 6, 200) {
    fr_type type = number_type(c);
    Shape shape = case_shape(c, (int)pick(c, 0, FR_MAX_RANK), 0, 60000);
    Value *x = case_input(c, type, shape, (Contents){0});
    MapFunction function = (MapFunction)PICK(c, MAP_ADD, MAP_SUB, MAP_MUL, MAP_MIN, MAP_MAX);
    Value *y = build_binary(c->b, function, x, broadcast_operand(c, type, &shape));
    case_output(c, y);
    if (chance(c, 50))
        case_output(c,
                    build_select(c->b, broadcast_operand(c, FR_BOOL, &shape), y, broadcast_operand(c, type, &shape)));
}

PROPERTY(transposed_operands_go_through_tiles, 3, 60) {
    c->keep_dense = true;
    Dim outer = case_extent(c, 1, 3), rows = case_extent(c, 8, 150), between = fixed_extent(c, 1, 3);
    Dim columns = case_extent(c, 8, 150);
    fr_type type = number_type(c);
    Value *sum = case_input(c, type, SHAPE(outer, rows, between, columns), (Contents){0});
    for (int i = (int)pick(c, 1, 3); i > 0; i--) {
        Value *turned = case_input(c, type, SHAPE(outer, columns, between, rows), (Contents){0});
        sum = build_binary(c->b, MAP_MAX, sum, build_swap_axes(c->b, turned, 1, 3));
    }
    case_output(c, sum);
}

PROPERTY(positions_and_extents_are_computed_in_place, 1, 20) {
    Shape shape = case_shape(c, (int)pick(c, 1, 4), 1, 5000);
    fr_type type = (fr_type)PICK(c, FR_I32, FR_I64, FR_F32);
    Value *positions = build_iota(c->b, type, &shape, (int)pick(c, 0, shape.rank - 1));
    Value *extent = build_cast(c->b, build_dim(c->b, FR_I64, shape.at[0]), type);
    case_output(c, build_add(c->b, build_mul(c->b, case_input(c, type, shape, (Contents){0}), positions), extent));
}

PROPERTY(quantising_rounds_and_saturates, 2, 20) {
    Shape shape = case_shape(c, 2, 1, 5000), channels = SHAPE(shape.at[1]);
    QuantizeAttrs attrs = {(fr_type)PICK(c, FR_I8, FR_U8, FR_I16, FR_U16), chance(c, 50)};
    Value *x = case_input(c, FR_F32, shape, (Contents){-200, 200, .awkward = 5});
    Value *scale = case_input(c, FR_F32, channels, (Contents){.low = 0.25, .high = 2});
    Value *zero = case_operand(c, attrs.type, channels), *codes = BUILD(c->b, &op_quantize, &attrs, x, scale, zero);
    case_output(c, codes);
    case_output(c, BUILD(c->b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, scale, zero));
}

PROPERTY(rotary_embedding_turns_pairs, 1, 20) {
    fr_type type = float_type(c);
    Dim positions = case_extent(c, 1, 20), depth = DIM(2 * pick(c, 1, 40));
    Value *x = case_input(c, type, SHAPE(case_extent(c, 1, 3), positions, fixed_extent(c, 1, 4), depth), (Contents){0});
    Shape table = SHAPE(positions, DIM(1), depth);
    Value *cosines = case_operand(c, type, table), *sines = case_operand(c, type, table);
    case_output(c, BUILD(c->b, &op_rotary, &(RotaryAttrs){chance(c, 50)}, x, cosines, sines));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_function_in_f32),
        cmocka_unit_test(every_function_in_each_type),
        cmocka_unit_test(casts_between_all_types),
        cmocka_unit_test(binary_ops_broadcast_over_any_strides),
        cmocka_unit_test(transposed_operands_go_through_tiles),
        cmocka_unit_test(positions_and_extents_are_computed_in_place),
        cmocka_unit_test(quantising_rounds_and_saturates),
        cmocka_unit_test(rotary_embedding_turns_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
