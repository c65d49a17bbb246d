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

size_t program_weight_bytes(const Program *program) {
    size_t bytes = 0;
    for (int i = 0; program && i < program->storages.count; i++) {
        const Storage *storage = &program->storages.at[i];
        int64_t first, end;
        if (storage->kind == STORAGE_CONSTANT && tensor_span(storage->value->constant, &first, &end))
            bytes += (size_t)(end - first);
    }
    for (int i = 0; program && i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.at[i];
        bytes += program_weight_bytes(instruction->bodies[0]) + program_weight_bytes(instruction->bodies[1]);
    }
    return bytes;
}
