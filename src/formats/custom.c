#include "formats/custom.h"

#include <string.h>

static _Atomic(CustomOperator *) latest;

void custom_register(CustomOperator *op) {
    op->earlier = atomic_load(&latest);
    while (!atomic_compare_exchange_weak(&latest, &op->earlier, op))
        continue;
}

const CustomOperator *custom_find(const char *name) {
    const CustomOperator *op = atomic_load(&latest);
    while (op && strcmp(op->name, name) != 0)
        op = op->earlier;
    return op;
}
