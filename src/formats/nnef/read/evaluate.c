/* Expressions and assignments. */
#include "formats/layers/indexing.h"
#include "formats/nnef/read/model.h"

#include <math.h>
#include <string.h>

bool reader_spend(Reader *reader, int64_t steps) {
    if (steps > reader->steps)
        builder_fail(reader->b, FR_LIMIT_EXCEEDED,
                     "a document may take at most %d steps to evaluate, and %d more for each of its characters",
                     (int)LIMIT_STEPS, LIMIT_STEPS_PER_CHARACTER);
    else
        reader->steps -= steps;
    return !builder_failed(reader->b);
}

Item *reader_list(Reader *reader, ItemKind kind, int64_t count, Item *list) {
    Item *items = reader_spend(reader, count > INT32_MAX ? INT64_MAX : count)
                      ? reader_allocate(reader, (size_t)count, sizeof(Item))
                      : NULL;
    *list = items ? (Item){.kind = kind, .count = (int)count, .at = items} : (Item){0};
    return items;
}

void scope_set(Scope *scope, const char *name, Item item) {
    Item *kept = reader_allocate(scope->model->reader, 1, sizeof item);
    if (kept) {
        *kept = item;
        reader_put(scope->model->reader, &scope->names, name, kept);
    }
}

Item scope_get(const Scope *scope, const char *name) {
    Model *model = scope->model;
    for (; scope; scope = scope->parent) {
        const Item *item = map_get_text(&scope->names, name);
        if (item)
            return *item;
    }
    if (strcmp(name, "inf") == 0)
        return item_of_real(INFINITY);
    if (strcmp(name, "NaN") == 0 || strcmp(name, "nan") == 0)
        return item_of_real(NAN);
    bool is_symbol = model->symbols_open || map_get_text(&model->symbols, name);
    return BUILDER_CHECK(model->reader->b, is_symbol, "'%s' is not defined", name)
               ? item_of_dim(model_symbol(model, name))
               : (Item){0};
}

static Item evaluate_list(const Scope *scope, const Expr *expr) {
    Item list;
    Item *items =
        reader_list(scope->model->reader, expr->kind == EXPR_ARRAY ? ITEM_ARRAY : ITEM_TUPLE, expr->count, &list);
    for (int i = 0; items && i < expr->count; i++)
        items[i] = evaluate(scope, expr->parts[i]);
    return list;
}

static Item evaluate_operator(const Scope *scope, const Expr *expr) {
    Item operands[2] = {0};
    for (int i = 0; i < expr->count; i++)
        operands[i] = evaluate(scope, expr->parts[i]);
    Item result = compute_attribute(scope, expr->text, expr->count, operands);
    return result.kind ? result : invoke_builtin(scope, expr->text, expr->count, operands);
}

static Item part_of(Reader *reader, Item sequence, int64_t first, int64_t end) {
    Builder *b = reader->b;
    if (sequence.kind == ITEM_TENSOR)
        return item_of_tensor(build_python_slice(b, sequence.tensor, 0, DIM(first), DIM(end), 1));
    int64_t length = sequence.kind == ITEM_STRING ? (int64_t)strlen(sequence.text) : item_list(b, sequence).count;
    end = end == INT64_MAX ? length : end;
    if (!BUILDER_CHECK(b, first >= 0 && first <= length && end >= 0 && end <= length,
                       "the range %lld:%lld is outside %s of %lld", (long long)first, (long long)end,
                       item_kind_name(sequence), (long long)length))
        return (Item){0};
    size_t count = end > first ? (size_t)(end - first) : 0;
    if (sequence.kind != ITEM_STRING)
        return (Item){.kind = sequence.kind, .count = (int)count, .at = sequence.at + first};
    char *text = reader_spend(reader, (int64_t)count) ? reader_allocate(reader, count + 1, 1) : NULL;
    return text ? item_of_text(memcpy(text, sequence.text + first, count)) : (Item){0};
}

static int64_t evaluate_integer(const Scope *scope, const Expr *expr, int64_t if_absent) {
    return expr->kind == EXPR_ABSENT ? if_absent : item_integer(scope->model->reader->b, evaluate(scope, expr));
}

static Item evaluate_subscript(const Scope *scope, const Expr *expr) {
    Reader *reader = scope->model->reader;
    Item sequence = evaluate(scope, expr->parts[0]);
    int64_t first = evaluate_integer(scope, expr->parts[1], 0);
    if (expr->kind == EXPR_RANGE)
        return part_of(reader, sequence, first, evaluate_integer(scope, expr->parts[2], INT64_MAX));
    if (sequence.kind == ITEM_STRING)
        return part_of(reader, sequence, first, first + (first < INT64_MAX));
    Item part = item_part(reader->b, sequence, first);
    bool is_extent = part.kind == ITEM_TENSOR && sequence.kind == ITEM_TENSOR && !rank_of(part.tensor) &&
                     part.tensor->dims && type_of(part.tensor) == FR_I64;
    return is_extent ? item_of_dim(part.tensor->dims[0]) : part;
}

static void assign(Scope *scope, const Expr *target, Item item) {
    Builder *b = scope->model->reader->b;
    if (target->kind == EXPR_NAME) {
        scope_set(scope, target->text, item.kind == ITEM_TUPLE && item.count == 1 ? item.at[0] : item);
        return;
    }
    Item list = item_list(b, item);
    if (BUILDER_CHECK(b, list.count == target->count, "%d values are assigned to %d names", list.count, target->count))
        for (int i = 0; i < list.count; i++)
            assign(scope, target->parts[i], list.at[i]);
}

/* The loops of a comprehension run in step. */
static Item evaluate_comprehension(const Scope *outer, const Expr *expr) {
    Reader *reader = outer->model->reader;
    Item sources, result;
    Item *arrays = reader_list(reader, ITEM_TUPLE, expr->count / 2 - 1, &sources);
    for (int k = 0; arrays && k < sources.count; k++) {
        arrays[k] = item_list(reader->b, evaluate(outer, expr->parts[3 + 2 * k]));
        ExprKind iterator = expr->parts[2 + 2 * k]->kind;
        BUILDER_CHECK(reader->b, iterator == EXPR_NAME, "a loop's iterator must be a name");
        BUILDER_CHECK(reader->b, arrays[k].count == arrays[0].count, "the arrays of a loop must have one length");
    }
    Item *items = reader_list(reader, ITEM_ARRAY, arrays ? arrays[0].count : 0, &result);
    Scope scope = {.model = outer->model, .parent = outer, .is_library = outer->is_library};
    result.count = 0;
    for (int i = 0; items && arrays && i < arrays[0].count && reader_spend(reader, sources.count); i++) {
        for (int k = 0; k < sources.count; k++)
            assign(&scope, expr->parts[2 + 2 * k], arrays[k].at[i]);
        if (evaluate_integer(&scope, expr->parts[0], true))
            items[result.count++] = evaluate(&scope, expr->parts[1]);
    }
    map_free(&scope.names);
    return result;
}

static Item evaluate_by_kind(const Scope *scope, const Expr *expr) {
    switch (expr->kind) {
    case EXPR_INTEGER:
        return item_of_dim(DIM(expr->integer));
    case EXPR_REAL:
        return item_of_real(expr->real);
    case EXPR_LOGICAL:
        return item_of_logical(expr->integer);
    case EXPR_STRING:
        return item_of_text(expr->text);
    case EXPR_NAME:
        return scope_get(scope, expr->text);
    case EXPR_ARRAY:
    case EXPR_TUPLE:
        return evaluate_list(scope, expr);
    case EXPR_OPERATOR:
        return evaluate_operator(scope, expr);
    case EXPR_CALL:
        return invoke(scope, expr, NULL);
    case EXPR_INDEX:
    case EXPR_RANGE:
        return evaluate_subscript(scope, expr);
    case EXPR_IF:
        return evaluate(scope, expr->parts[evaluate_integer(scope, expr->parts[0], true) ? 1 : 2]);
    case EXPR_FOR:
        return evaluate_comprehension(scope, expr);
    default:
        builder_fail(scope->model->reader->b, FR_INVALID_MODEL, "a JSON object or null is no NNEF value");
        return (Item){0};
    }
}

/* The innermost expression of the document that fails gives the message its place. */
static void locate_failure(const Scope *scope, const Expr *expr) {
    Reader *reader = scope->model->reader;
    if (!builder_failed(reader->b) || reader->located || scope->is_library)
        return;
    reader->located = true;
    if (expr->kind == EXPR_CALL)
        error_context(reader->b->error, "%s", expr->text);
    error_context(reader->b->error, "%s:%d:%d", scope->model->file, expr->position.line, expr->position.column);
}

Item evaluate(const Scope *scope, const Expr *expr) {
    Reader *reader = scope->model->reader;
    if (builder_failed(reader->b))
        return (Item){0};
    if (++reader->depth > LIMIT_EVALUATION_DEPTH)
        builder_fail(reader->b, FR_LIMIT_EXCEEDED, "operations are nested more than %d deep", LIMIT_EVALUATION_DEPTH);
    Item item = reader_spend(reader, 1) ? evaluate_by_kind(scope, expr) : (Item){0};
    reader->depth--;
    if (item.kind == ITEM_INTEGER && !builder_failed(reader->b))
        dim_status(item.integer, reader->b->error);
    locate_failure(scope, expr);
    return builder_failed(reader->b) ? (Item){0} : item;
}

void scope_execute(Scope *scope, const Assignment *assignment) {
    if (builder_failed(scope->model->reader->b))
        return;
    assign(scope, assignment->target, evaluate(scope, assignment->value));
    locate_failure(scope, assignment->target);
}
