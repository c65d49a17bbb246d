#include "runtime/prepare/budget.h"

fr_status budget_take(Budget *budget, size_t bytes, fr_error *error) {
    size_t taken = atomic_load(&budget->taken), limit = budget->limit;
    do
        if (limit && bytes > limit - taken)
            return fail(error, FR_OUT_OF_MEMORY,
                        "%zu more bytes would take the plan past its cap of %zu, with %zu in use", bytes, limit, taken);
    while (!atomic_compare_exchange_weak(&budget->taken, &taken, taken + bytes));
    return FR_OK;
}

void budget_give_back(Budget *budget, size_t bytes) {
    atomic_fetch_sub(&budget->taken, bytes);
}

bool charges_list(const Program *program, WeightStore *weights, Charges *charges) {
    bool room = true;
    for (int i = 0; program && room && i < program->storages.count; i++) {
        const Storage *storage = &program->storages.at[i];
        int64_t first, end;
        if (storage->kind == STORAGE_CONSTANT && tensor_span(storage->value->constant, &first, &end))
            room = VECTOR_PUSH(charges,
                               (Charge){weights_identity(weights, storage->value->constant), (size_t)(end - first)});
    }
    for (int i = 0; program && room && i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.at[i];
        room = charges_list(instruction->bodies[0], weights, charges) &&
               charges_list(instruction->bodies[1], weights, charges);
    }
    return room;
}

bool charges_count(const Charges *charges, Map *seen, size_t *bytes) {
    for (int i = 0; i < charges->count; i++) {
        const Charge *charge = &charges->at[i];
        if (map_get(seen, &charge->identity, sizeof charge->identity))
            continue;
        if (!map_put(seen, &charge->identity, sizeof charge->identity, charge))
            return false;
        *bytes += charge->bytes;
    }
    return true;
}
