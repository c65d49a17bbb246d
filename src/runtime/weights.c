#include "runtime/weights.h"

#include "graph/op.h"
#include "tensor/mapped_files.h"

#include <string.h>

typedef struct Form {
    Digest key;
    Buffer *buffer;
} Form;

/* A buffer under the constants of the graph that is being compiled. */
typedef struct Loan {
    Buffer *buffer;
    int values;         /* the graph's references to it */
    bool is_kept;       /* something reads it through the graph after compiling */
    atomic_int readers; /* the operands over it that no kernel has absorbed yet */
} Loan;

typedef struct Span {
    const unsigned char *start;
    size_t size;
} Span;

Digest weights_key(const char *layout) {
    Digest key = {0};
    digest_add(&key, layout, strlen(layout));
    return key;
}

/* Bytes in a mapped file are known by their address, since the plan keeps the mapping: that spares reading them. */
Digest weights_identity(WeightStore *store, const Tensor *constant) {
    int64_t first, end;
    if (!tensor_span(constant, &first, &end) || first == end)
        return (Digest){0};
    Span span = {(const unsigned char *)constant->data + first, (size_t)(end - first)};
    const Digest *known = map_get(&store->digests, &span, sizeof span);
    if (known)
        return *known;
    bool is_mapped = buffer_is_mapped(constant->buffer);
    Digest digest = weights_key(is_mapped ? "address" : "contents");
    digest_add(&digest, is_mapped ? (const void *)&span : span.start, is_mapped ? sizeof span : span.size);
    known = pool_copy(&store->scratch, &digest, sizeof digest);
    if (known) /* if this fails, it is only hashed again */
        (void)map_put(&store->digests, &span, sizeof span, known);
    return digest;
}

void weights_key_add(WeightStore *store, Digest *key, const Tensor *constant) {
    Digest identity = weights_identity(store, constant);
    digest_add(key, &identity, sizeof identity);
    digest_add_number(key, constant->type);
    digest_add(key, constant->shape, (size_t)constant->rank * sizeof *constant->shape);
    digest_add(key, constant->strides, (size_t)constant->rank * sizeof *constant->strides);
}

Buffer *weights_find(const WeightStore *store, const Digest *key) {
    const Form *form = map_get(&store->forms, key, sizeof *key);
    return form ? buffer_retain(form->buffer) : NULL;
}

bool weights_keep(WeightStore *store, const Digest *key, Buffer *buffer) {
    Form *form = NEW(Form);
    if (!form || !map_put(&store->forms, key, sizeof *key, form)) {
        memory_free(form);
        return false;
    }
    *form = (Form){*key, buffer_retain(buffer)};
    return true;
}

static Loan *loan_of(const WeightStore *store, const Tensor *constant) {
    return map_get(&store->loans, (const void *)&constant->buffer, sizeof(Buffer *));
}

static bool add_loan(WeightStore *store, const Tensor *constant) {
    Loan *loan = loan_of(store, constant);
    if (!loan && !((loan = POOL_NEW(&store->scratch, Loan)) &&
                   map_put(&store->loans, (const void *)&constant->buffer, sizeof(Buffer *), loan)))
        return false;
    loan->buffer = constant->buffer;
    loan->values++;
    loan->is_kept |= tensor_count(constant) <= MAX_SYMBOLIC_ELEMENTS;
    return true;
}

bool weights_begin(WeightStore *store, const Graph *graph) {
    for (int i = 0; i < graph->values.count; i++)
        if (graph->values.at[i]->constant && !add_loan(store, graph->values.at[i]->constant))
            return false;
    for (int i = 0; i < graph->slots.count; i++)
        if (graph->slots.at[i].initial)
            loan_of(store, graph->slots.at[i].initial->constant)->is_kept = true;
    for (int n = 0; n < graph->nodes.count; n++) {
        const Node *node = graph->nodes.at[n];
        for (int i = 0; i < node->input_count; i++) {
            if (node->inputs[i] && node->inputs[i]->constant) {
                loan_of(store, node->inputs[i]->constant)->readers++;
                store->bytes += (int64_t)tensor_bytes(node->inputs[i]->constant);
            }
        }
        for (int k = 0; node_subgraph(node, k); k++)
            if (!weights_begin(store, node_subgraph(node, k)))
                return false;
    }
    return true;
}

/* The source, another graph or a kernel may hold the buffer too, and then it stays. */
static void return_loan(const Loan *loan) {
    if (loan->buffer && !loan->is_kept && loan->buffer->references == loan->values)
        buffer_discard(loan->buffer);
}

void weights_packed(WeightStore *store, const Tensor *constant) {
    tensor_drop_pages(constant);
    store->packed += (int64_t)tensor_bytes(constant);
    progress_report(store->progress, "loading", (double)store->packed / (double)store->bytes);
    Loan *loan = loan_of(store, constant);
    if (loan && atomic_fetch_sub(&loan->readers, 1) == 1)
        return_loan(loan);
}

void weights_end(WeightStore *store) {
    const Loan *loan;
    for (size_t at = 0; (loan = map_next(&store->loans, &at));)
        return_loan(loan);
    store->packed = store->bytes = 0;
    map_free(&store->digests);
    map_free(&store->loans);
    pool_free(&store->scratch);
}

static void drop_form(Form *form) {
    buffer_release(form->buffer);
    memory_free(form);
}

/* A Map cannot forget a key, so those that stay move to a new one. Without memory for that, all stay. */
void weights_sweep(WeightStore *store) {
    Map held = {0};
    Form *form;
    for (size_t at = 0; (form = map_next(&store->forms, &at));) {
        if (form->buffer->references > 1 && !map_put(&held, &form->key, sizeof form->key, form)) {
            map_free(&held);
            return;
        }
    }
    for (size_t at = 0; (form = map_next(&store->forms, &at));)
        if (!map_get(&held, &form->key, sizeof form->key))
            drop_form(form);
    map_free(&store->forms);
    store->forms = held;
}

void weights_free(WeightStore *store) {
    Form *form;
    for (size_t at = 0; (form = map_next(&store->forms, &at));)
        drop_form(form);
    map_free(&store->forms);
}
