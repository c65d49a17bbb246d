/* Classical machine learning: preparing features, and mapping labels. */
#include "formats/layers/containers.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

static Value *as_floats(const OnnxCall *c) {
    return build_cast(c->b, c->in[0], FR_F32);
}

static void array_feature_extractor(OnnxCall *c) {
    Value *x = rank_of(c->in[0]) < 2 ? build_to_rank(c->b, c->in[0], 2) : c->in[0];
    c->out[0] = build_gather(c->b, x, build_flat(c->b, c->in[1]), -1);
}

static void binarizer(OnnxCall *c) {
    Value *above = build_with(c->b, MAP_GREATER, as_floats(c), attr_real(c, "threshold", 0));
    c->out[0] = build_cast(c->b, above, type_of(c->in[0]));
}

static void scaler(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = type_of(c->in[0]) == FR_F64 ? c->in[0] : as_floats(c);
    Value *offset = attr_value(c, "offset"), *scale = attr_value(c, "scale");
    x = offset ? build_sub(b, x, build_cast(b, offset, type_of(x))) : x;
    c->out[0] = build_cast(b, scale ? build_mul(b, x, build_cast(b, scale, type_of(x))) : x, FR_F32);
}

static void normalizer(OnnxCall *c) {
    enum { MAX, L1, L2 };
    Builder *b = c->b;
    int norm = attr_choice(c, "norm", MAX, CHOICES("MAX", "L1", "L2"));
    Value *x = as_floats(c), *terms = norm == MAX ? x : build_unary(b, norm == L1 ? MAP_ABS : MAP_SQUARE, x);
    Value *size = build_reduce_axis(b, norm == MAX ? REDUCE_MAX : REDUCE_SUM, terms, -1);
    size = norm == L2 ? build_unary(b, MAP_SQRT, size) : size;
    c->out[0] = build_select(b, build_with(b, MAP_EQUAL, size, 0), x, build_div(b, x, size));
}

static void imputer(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    bool real = type_is_float(type_of(x));
    Value *replaced = real ? build_like(b, x, attr_real(c, "replaced_value_float", 0))
                           : build_integer(b, type_of(x), attr_int(c, "replaced_value_int64", 0));
    Value *missing = build_binary(b, MAP_EQUAL, x, replaced);
    if (real)
        missing = build_select(b, build_unary(b, MAP_IS_NAN, replaced), build_unary(b, MAP_IS_NAN, x), missing);
    Value *imputed = attr_value(c, real ? "imputed_value_floats" : "imputed_value_int64s");
    c->out[0] = build_select(b, missing, build_cast(b, imputed, type_of(x)), x);
}

static void feature_vectorizer(OnnxCall *c) {
    Builder *b = c->b;
    Integers widths = attr_ints(c, "inputdimensions");
    if (!BUILDER_CHECK(b, widths.count == c->input_count, "%d widths for %d inputs", widths.count, c->input_count))
        return;
    for (int i = 0; i < widths.count; i++) {
        Value *x = build_cast(b, c->in[i], FR_F32);
        x = rank_of(x) < 2 ? build_to_rank(b, x, 2) : build_merge_axes(b, x, 1, rank_of(x) - 1);
        Shape after = {2, {DIM(0), dim_sub(DIM(widths.at[i]), extent_of(x, 1))}};
        c->in[i] = build_pad_or_crop(b, x, SHAPE(DIM(0), DIM(0)), &after, PAD_CONSTANT, NULL);
    }
    c->out[0] = build_concat(b, 1, widths.count, c->in);
}

static void one_hot_encoder(OnnxCall *c) {
    Builder *b = c->b;
    Value *categories = attr_first_value(c, CHOICES("cats_strings", "cats_int64s"));
    Value *found = build_lookup(b, categories, build_cast(b, c->in[0], type_of(categories)));
    /* A gather refuses the position that an unknown category gets. */
    if (!attr_int(c, "zeros", 1))
        found = build_gather(b, build_positions(b, FR_I64, count_of(categories)), found, 0);
    c->out[0] = build_one_hot(b, found, count_of(categories), rank_of(found), build_real(b, FR_F32, 1),
                              build_real(b, FR_F32, 0));
}

static Value *default_label(const OnnxCall *c, fr_type type) {
    if (attr_find(c, "default_tensor"))
        return build_cast(c->b, attr_value(c, "default_tensor"), type);
    if (type == FR_STRING)
        return build_string(c->b, attr_text(c, "default_string", "_Unused"));
    return type_is_float(type) ? build_real(c->b, type, attr_real(c, "default_float", -0.0))
                               : build_integer(c->b, type, attr_int(c, "default_int64", -1));
}

static Value *relabelled(const OnnxCall *c, Value *keys, Value *values) {
    Builder *b = c->b;
    builder_require_equal(b, count_of(keys), count_of(values), "there must be a value for each key");
    Value *table = build_concat(b, 0, VALUE_LIST(values, build_flat(b, default_label(c, type_of(values)))));
    return build_lookup_in(b, build_cast(b, keys, type_of(c->in[0])), table, c->in[0]);
}

static Value *mapped_either_way(const OnnxCall *c, Value *strings, Value *numbers) {
    return type_of(c->in[0]) == FR_STRING ? relabelled(c, strings, numbers) : relabelled(c, numbers, strings);
}

static void category_mapper(OnnxCall *c) {
    c->out[0] = mapped_either_way(c, attr_value(c, "cats_strings"), attr_value(c, "cats_int64s"));
}

static void label_encoder(OnnxCall *c) {
    Value *classes = attr_value(c, "classes_strings");
    if (classes)
        c->out[0] = mapped_either_way(c, classes, build_positions(c->b, FR_I64, count_of(classes)));
    else
        c->out[0] = relabelled(
            c, attr_first_value(c, CHOICES("keys_tensor", "keys_strings", "keys_int64s", "keys_floats")),
            attr_first_value(c, CHOICES("values_tensor", "values_strings", "values_int64s", "values_floats")));
}

static void zip_map(OnnxCall *c) {
    Value *keys = attr_first_value(c, CHOICES("classlabels_strings", "classlabels_int64s"));
    c->out[0] = BUILD(c->b, &op_zip_maps, NULL, keys, build_to_rank(c->b, c->in[0], 2));
}

static Value *map_keys(const OnnxCall *c, fr_type type) {
    return BUILD(c->b, &op_item, &(ItemAttrs){type}, c->in[0], build_integer(c->b, FR_I64, 0));
}

static Value *map_values(const OnnxCall *c) {
    const Fact *item = c->in[0]->fact.item;
    return BUILD(c->b, &op_item, &(ItemAttrs){item ? item->type : FR_F32}, c->in[0], build_integer(c->b, FR_I64, 1));
}

/* A row with each value at its position, where `width` stands for nowhere. */
static Value *spread_out(const OnnxCall *c, Value *values, Value *positions, Dim width) {
    Builder *b = c->b;
    Value *blank = type_of(values) == FR_STRING ? build_string(b, "") : build_like(b, values, 0);
    Value *row = BUILD(b, &op_scatter_elements, &(ScatterAttrs){0},
                       build_broadcast(b, blank, SHAPE(dim_add(width, DIM(1)))), positions, values);
    return build_unsqueeze(b, build_slice(b, row, 0, DIM(0), width, 1), 0);
}

static void dict_vectorizer(OnnxCall *c) {
    Value *vocabulary = attr_first_value(c, CHOICES("string_vocabulary", "int64_vocabulary"));
    Value *positions = build_lookup(c->b, vocabulary, map_keys(c, type_of(vocabulary)));
    c->out[0] = spread_out(c, map_values(c), positions, count_of(vocabulary));
}

static void cast_map(OnnxCall *c) {
    static const fr_type types[] = {FR_F32, FR_I64, FR_STRING};
    Builder *b = c->b;
    Value *values =
        build_cast(b, map_values(c), types[attr_choice(c, "cast_to", 0, CHOICES("TO_FLOAT", "TO_INT64", "TO_STRING"))]);
    Value *keys = map_keys(c, FR_I64);
    if (attr_choice(c, "map_form", 0, CHOICES("DENSE", "SPARSE"))) {
        int64_t width = attr_count(c, "max_map", 1);
        c->out[0] = spread_out(c, values, build_with(b, MAP_MIN, keys, (double)width), DIM(width));
    } else {
        Value *order = BUILD(b, &op_unique, &(UniqueAttrs){.sorted = true}, build_unsqueeze(b, keys, 1));
        c->out[0] = build_unsqueeze(b, build_gather(b, values, order, 0), 0);
    }
}

static const OnnxOperator operators[] = {
    {"ArrayFeatureExtractor", array_feature_extractor, 2, 0, ANY_DEVICE, ""},
    {"Binarizer", binarizer, 1, 0, ANY_DEVICE, "threshold"},
    {"CastMap", cast_map, 1, 0, HOST_ONLY, "cast_to map_form max_map"},
    {"CategoryMapper", category_mapper, 1, 0, HOST_ONLY, "cats_int64s cats_strings default_int64 default_string"},
    {"DictVectorizer", dict_vectorizer, 1, 0, HOST_ONLY, "int64_vocabulary string_vocabulary"},
    {"FeatureVectorizer", feature_vectorizer, ALL_INPUTS, 0, ANY_DEVICE, "inputdimensions"},
    {"Imputer", imputer, 1, 0, ANY_DEVICE,
     "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"},
    {"LabelEncoder", label_encoder, 1, 0, HOST_ONLY,
     "classes_strings default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_strings "
     "keys_tensor values_floats values_int64s values_strings values_tensor"},
    {"Normalizer", normalizer, 1, 0, ANY_DEVICE, "norm"},
    {"OneHotEncoder", one_hot_encoder, 1, 0, HOST_ONLY, "cats_int64s cats_strings zeros"},
    {"Scaler", scaler, 1, 0, ANY_DEVICE, "offset scale"},
    {"ZipMap", zip_map, 1, 0, HOST_ONLY, "classlabels_int64s classlabels_strings"},
};

const OnnxOperatorSet onnx_features = OPERATOR_SET(MACHINE_LEARNING, operators);
