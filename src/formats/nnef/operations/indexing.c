/* Operations that take or make positions. */
#include "formats/layers/indexing.h"
#include "formats/nnef/operations/operations.h"

static Item lower_gather(const Call *call) {
    Value *x = arg_tensor(call, "input"), *indices = arg_indices(call, "indices");
    int axis = arg_axis(call, "axis", rank_of(x));
    const Node *blocks = axis == 0 && rank_of(x) == 2 ? nnef_blocks_of(x) : NULL;
    if (!blocks)
        return item_of_tensor(build_gather(call->b, x, indices, axis));
    BlockAttrs attrs = *ATTRS(blocks, BlockAttrs);
    attrs.type = arg_type(call, "datum_type", type_of(x));
    return item_of_tensor(
        BUILD(call->b, &op_block_gather, &attrs, indices, blocks->inputs[0], node_input(blocks, PART_SCALES)));
}

static Item lower_gather_elements(const Call *call) {
    Value *x = arg_tensor(call, "input"), *indices = arg_indices(call, "indices");
    return item_of_tensor(
        BUILD(call->b, &op_gather_elements, &(AxisAttrs){arg_axis(call, "axis", rank_of(x))}, x, indices));
}

static Item lower_gather_nd(const Call *call) {
    Value *x = arg_tensor(call, "input"), *indices = arg_indices(call, "indices");
    return item_of_tensor(BUILD(call->b, &op_gather_nd, &(GatherNdAttrs){arg_integer(call, "batch_dims")}, x, indices));
}

static Item lower_scatter(const Call *call) {
    static const char *const modes[] = {[SCATTER_REPLACE] = "none", [SCATTER_ADD] = "add", [SCATTER_MUL] = "mul",
                                        [SCATTER_MIN] = "min",      [SCATTER_MAX] = "max", NULL};
    bool along_axis = call->mode;
    Value *x = arg_tensor(call, "input"), *indices = arg_indices(call, "indices");
    Value *updates = arg_as(call, "updates", type_of(x));
    ScatterAttrs attrs = {.mode = (ScatterMode)arg_choice(call, "reduction", modes)};
    attrs.axis = along_axis ? arg_axis(call, "axis", rank_of(x)) : 0;
    return item_of_tensor(
        BUILD(call->b, along_axis ? &op_scatter_elements : &op_scatter_nd, &attrs, x, indices, updates));
}

static Item lower_range(const Call *call) {
    Builder *b = call->b;
    Value *bounds[3];
    items_unify(b, 3, call->arguments, bounds);
    for (int i = 0; i < 3; i++)
        bounds[i] = build_scalar(b, bounds[i]);
    return item_of_tensor(build_range(b, bounds[0], bounds[1], bounds[2]));
}

static Item lower_one_hot(const Call *call) {
    Builder *b = call->b;
    Value *indices = arg_indices(call, "input"), *values[2];
    Dim depth = arg_dim(call, "dim");
    items_unify(b, 2, (Item[]){argument(call, "value_on"), argument(call, "value_off")}, values);
    Value *wrapped = build_add(b, indices, build_dim(b, type_of(indices), depth));
    indices = build_select(b, build_with(b, MAP_LESS, indices, 0), wrapped, indices);
    int axis = arg_axis(call, "axis", rank_of(indices) + 1);
    return item_of_tensor(build_one_hot(b, indices, depth, axis, values[0], values[1]));
}

static Item lower_trilu(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *diagonal = build_scalar(b, arg_as(call, "k", FR_I64));
    check_rank_between(b, x, 2, FR_MAX_RANK, "the input");
    MapFunction kept = arg_integer(call, "upper") ? MAP_GREATER_EQUAL : MAP_LESS_EQUAL;
    Value *mask = build_diagonal_mask(b, kept, extent_of(x, -2), extent_of(x, -1), diagonal);
    return item_of_tensor(build_select(b, mask, x, build_like(b, x, 0)));
}

static Item lower_top_k(const Call *call) {
    Value *x = arg_tensor(call, "input");
    TopKAttrs attrs = {.axis = arg_axis(call, "axis", rank_of(x))};
    attrs.k = arg_dim(call, "k");
    attrs.largest = arg_integer(call, "largest");
    return item_of_tensors(call, ITEM_TUPLE, 2, builder_node(call->b, &op_top_k, &attrs, VALUE_LIST(x)));
}

const Primitive nnef_indexing[] = {
    OPERATION("gather(input, indices, axis = 0, datum_type = '')", lower_gather),
    OPERATION("tract_core_gather(input, indices, axis, datum_type = '')", lower_gather),
    OPERATION("tract_core_gather_elements(input, indices, axis)", lower_gather_elements),
    OPERATION("tract_core_gather_nd(input, indices, batch_dims = 0)", lower_gather_nd),
    WITH_MODE("tract_core_scatter_elements(input, indices, updates, axis, reduction = 'none')", lower_scatter, true),
    WITH_MODE("tract_core_scatter_nd(input, indices, updates, reduction = 'none')", lower_scatter, false),
    OPERATION("tract_core_range(start, end, step = 1)", lower_range),
    OPERATION("tract_core_one_hot(input, axis, dim, value_off = 0.0, value_on = 1.0)", lower_one_hot),
    OPERATION("tract_core_trilu(input, k, upper)", lower_trilu),
    OPERATION("tract_core_topk(input, k, axis, largest)", lower_top_k),
    {0},
};
