/* An operator's options as TensorFlow attributes. */
#include "formats/tflite/model.h"

#include <math.h>
#include <string.h>

static const char *own_text(LiteReader *r, const void *chars, size_t length) {
    const char *text = pool_text(&r->model->pool, chars, length);
    if (!text)
        reader_fail(r, FR_OUT_OF_MEMORY, "out of host memory");
    return text ? text : "";
}

static TfIntegers read_list(LiteReader *r, FlatVector list) {
    int64_t *numbers = READER_ARRAY(r, int64_t, list.count);
    for (int i = 0; numbers && i < list.count; i++)
        numbers[i] = flat_integer_at(list, i);
    return (TfIntegers){numbers ? list.count : 0, numbers};
}

static TfReals read_reals(LiteReader *r, FlatVector list) {
    float *numbers = READER_ARRAY(r, float, list.count);
    for (int i = 0; numbers && i < list.count; i++)
        numbers[i] = flat_float_at(list, i);
    return (TfReals){numbers ? list.count : 0, numbers};
}

static void read_field(LiteReader *r, FlatTable options, int field, char kind, TfAttr *attr) {
    if (kind == 'f')
        attr->real = flat_float(options, field);
    else if (kind == 'l')
        attr->integers = read_list(r, flat_vector(options, field, 4));
    else if (kind == 'r')
        attr->reals = read_reals(r, flat_vector(options, field, 4));
    else if (kind == 's')
        attr->text = flat_text(options, field, &r->model->pool);
    else
        attr->integer = flat_integer(options, field,
                                     kind == 'b' || kind == 'B' ? 1
                                     : kind == 'q'              ? 8
                                                                : 4,
                                     kind == 'B' || kind == 'I');
}

TfAttrs lite_builtin_options(LiteReader *r, FlatTable options, const char *layout) {
    int count = 0;
    for (const char *at = layout; at && *at; at++)
        count += *at == ':';
    TfAttr *attrs = READER_ARRAY(r, TfAttr, count);
    for (int field = 0; attrs && field < count; field++) {
        size_t length = strcspn(layout, " ");
        attrs[field].name = own_text(r, layout + 2, length - 2);
        read_field(r, options, field, *layout, &attrs[field]);
        layout += length + 1;
    }
    return (TfAttrs){attrs ? count : 0, attrs};
}

/* A map of numbers; or for a "Flex" operator, which is one of TensorFlow's, its name and its NodeDef. */
TfAttrs lite_custom_options(LiteReader *r, const char *op_name, Bytes options) {
    if (!options.size)
        return (TfAttrs){0};
    FlatFile file = flat_open(options, r->file.error);
    FlexValue root = flex_root(&file);
    if (strncmp(op_name, "Flex", 4) == 0)
        return tf_parse_attrs(flex_bytes(flex_item(root, 1)), &r->model->pool, file.error);
    int count = flex_count(root);
    TfAttr *attrs = READER_ARRAY(r, TfAttr, count);
    for (int i = 0; attrs && i < count; i++) {
        Bytes key = flex_key(root, i);
        double number = flex_number(flex_item(root, i));
        attrs[i] = (TfAttr){.name = own_text(r, key.at, key.size),
                            .integer = fabs(number) < 0x1p53 ? (int64_t)number : 0,
                            .real = number};
    }
    return (TfAttrs){attrs ? count : 0, attrs};
}
