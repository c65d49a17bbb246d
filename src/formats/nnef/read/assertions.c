/* tract's assertions on symbols, as requirements that each run's shapes must meet. */
#include "formats/nnef/read/model.h"

#include <string.h>

static Dim resolve(void *model, const char *name) {
    return model_symbol(model, name);
}

static bool parse_side(Model *model, const char *text, size_t length, Dim *dim) {
    char *copy = reader_allocate(model->reader, length + 1, 1);
    return copy && dim_parse(memcpy(copy, text, length), resolve, model, dim);
}

/* An assertion only narrows what the model takes, so one that cannot be read, or holds in one scenario alone, or
 * speaks of a symbol that no input gives, is passed over. */
static void require_assertion(Model *model, const char *text) {
    static const char what[] = "the model asserts a relation between its extents";
    Builder *b = model->reader->b;
    const char *sign = strpbrk(text, "<>=");
    if (!sign || strchr(text, ':'))
        return;
    const char *right = sign + 1 + (sign[1] == '=');
    Dim x, y, margin = DIM(sign[1] != '=');
    if (!parse_side(model, text, (size_t)(sign - text), &x) || !parse_side(model, right, strlen(right), &y) ||
        !model_binds(model, x) || !model_binds(model, y))
        return;
    b->name = text;
    if (*sign == '=')
        builder_require_equal(b, x, y, what);
    else
        builder_require_at_most(b, dim_add(*sign == '<' ? x : y, margin), *sign == '<' ? y : x, what);
}

void model_require_assertions(Model *model) {
    for (int i = 0; i < model->document.extension_count; i++)
        if (strcmp(model->document.extensions[i].name, "tract_assert") == 0)
            require_assertion(model, model->document.extensions[i].argument);
}
