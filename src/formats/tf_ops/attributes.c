#include "formats/tf_ops/attributes.h"

#include "base/arithmetic.h"

#include <string.h>

enum { NODE_ATTR = 5, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { VALUE_LIST = 1, VALUE_TEXT, VALUE_INT, VALUE_FLOAT, VALUE_BOOL, VALUE_TYPE, VALUE_SHAPE, VALUE_TENSOR };
enum { VALUE_FUNCTION = 10, FUNCTION_NAME = 1, LIST_INTS = 3, LIST_FLOATS };
enum { SHAPE_DIM = 2, SHAPE_UNKNOWN_RANK = 3, DIM_SIZE = 1 };

Bytes tf_field(Bytes message, uint32_t number, fr_error *error) {
    Bytes found = {0};
    for (ProtoReader r = proto_open(message, error); proto_find(&r, number);)
        found = proto_bytes(&r);
    return found;
}

const char *tf_text_field(Bytes message, uint32_t number, Pool *pool, fr_error *error) {
    ProtoReader r = proto_open(message, error);
    return proto_find(&r, number) ? proto_text(&r, pool) : "";
}

int64_t tf_integer_field(Bytes message, uint32_t number, fr_error *error) {
    ProtoReader r = proto_open(message, error);
    return proto_find(&r, number) ? proto_integer(&r) : 0;
}

void *tf_pool_array(Pool *pool, int64_t count, size_t size, fr_error *error) {
    void *array = error->status == FR_OK ? pool_zeroed(pool, (size_t)count + 1, size) : NULL;
    if (!array && error->status == FR_OK)
        (void)fail_memory(error);
    return array;
}

TfIntegers tf_parse_shape(Bytes shape_proto, Pool *pool, fr_error *error) {
    if (tf_integer_field(shape_proto, SHAPE_UNKNOWN_RANK, error))
        return (TfIntegers){.count = -1};
    int64_t *extents = tf_pool_array(pool, proto_count(shape_proto, SHAPE_DIM, error), sizeof(int64_t), error);
    int rank = 0;
    for (ProtoReader r = proto_open(shape_proto, error); extents && proto_find(&r, SHAPE_DIM);)
        extents[rank++] = tf_integer_field(proto_bytes(&r), DIM_SIZE, error);
    return (TfIntegers){rank, extents};
}

static TfIntegers parse_integers(Bytes list, Pool *pool, fr_error *error) {
    int64_t count = proto_repeated(list, LIST_INTS, WIRE_VARINT, sizeof(int64_t), NULL, error);
    int64_t *numbers = count ? tf_pool_array(pool, count, sizeof(int64_t), error) : NULL;
    if (!numbers)
        return (TfIntegers){0};
    proto_repeated(list, LIST_INTS, WIRE_VARINT, sizeof(int64_t), numbers, error);
    return (TfIntegers){(int)min_i64(count, INT32_MAX), numbers};
}

static TfReals parse_reals(Bytes list, Pool *pool, fr_error *error) {
    int64_t count = proto_repeated(list, LIST_FLOATS, WIRE_FIXED32, sizeof(float), NULL, error);
    float *numbers = count ? tf_pool_array(pool, count, sizeof(float), error) : NULL;
    return (TfReals){numbers ? proto_repeated(list, LIST_FLOATS, WIRE_FIXED32, sizeof(float), numbers, error) : 0,
                     numbers};
}

static void parse_value(Bytes value, TfAttr *attr, Pool *pool, fr_error *error) {
    for (ProtoReader r = proto_open(value, error); proto_next(&r);) {
        if (r.number == VALUE_LIST) {
            attr->list = proto_bytes(&r);
            attr->integers = parse_integers(attr->list, pool, error);
            attr->reals = parse_reals(attr->list, pool, error);
        } else if (r.number == VALUE_TEXT) {
            attr->text = proto_text(&r, pool);
        } else if (r.number == VALUE_INT || r.number == VALUE_BOOL || r.number == VALUE_TYPE) {
            attr->integer = proto_integer(&r);
        } else if (r.number == VALUE_FLOAT) {
            attr->real = proto_float(&r);
        } else if (r.number == VALUE_SHAPE) {
            attr->integers = tf_parse_shape(proto_bytes(&r), pool, error);
        } else if (r.number == VALUE_TENSOR) {
            attr->tensor = proto_bytes(&r);
        } else if (r.number == VALUE_FUNCTION) {
            attr->text = tf_text_field(proto_bytes(&r), FUNCTION_NAME, pool, error);
        }
    }
}

TfAttrs tf_parse_attrs(Bytes node_def, Pool *pool, fr_error *error) {
    TfAttr *attrs = tf_pool_array(pool, proto_count(node_def, NODE_ATTR, error), sizeof(TfAttr), error);
    int count = 0;
    for (ProtoReader r = proto_open(node_def, error); attrs && proto_find(&r, NODE_ATTR);) {
        Bytes entry = proto_bytes(&r);
        const char *name = tf_text_field(entry, ENTRY_KEY, pool, error);
        if (*name == '_') /* notes for TensorFlow's own placer and optimiser */
            continue;
        attrs[count].name = name;
        parse_value(tf_field(entry, ENTRY_VALUE, error), &attrs[count++], pool, error);
    }
    return (TfAttrs){count, attrs};
}

const TfAttr *tf_attr(TfAttrs attrs, const char *name) {
    static const TfAttr absent = {0};
    for (int i = 0; i < attrs.count; i++)
        if (strcmp(attrs.at[i].name, name) == 0)
            return &attrs.at[i];
    return &absent;
}

fr_type tf_data_type(int64_t number) {
    enum { REFERENCE_OFFSET = 100 };
    static const fr_type types[] = {
        [1] = FR_F32, [2] = FR_F64,   [3] = FR_I32,   [4] = FR_U8,   [5] = FR_I16,  [6] = FR_I8,   [7] = FR_STRING,
        [9] = FR_I64, [10] = FR_BOOL, [14] = FR_BF16, [17] = FR_U16, [19] = FR_F16, [22] = FR_U32, [23] = FR_U64};
    number -= number > REFERENCE_OFFSET ? REFERENCE_OFFSET : 0;
    return number >= 0 && number < COUNT_OF(types) ? types[number] : FR_NO_TYPE;
}
