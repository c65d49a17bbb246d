/* A product's epilogue: its head in the kernel's registers, and the rest as a script. */
#pragma once

#include "cpu/interpreter/script.h"

/* Sets the kernel's head and script. False if out of memory. */
bool epilogue_compile(CpuKernel *kernel);

/* Returns the bytes of registers that a thread needs for it. */
size_t epilogue_bind(Call *call);

/* Whether sums can be stored in the result, and finished there. */
static inline bool result_holds_sums(const Node *node) {
    return type_size(value_type(node->outputs[0])) == sizeof(float);
}

/* The head's parts, from this element of a row of the result, or of the whole result. */
static inline const void *head_bias(const Call *call, int64_t column) {
    int bias = cpu_kernel(call)->head.bias;
    return bias < 0 ? NULL : (const float *)call->in[bias].data + column;
}

static inline Finish head_finish(const Call *call, int64_t element) {
    const Head *head = &cpu_kernel(call)->head;
    return (Finish){head->addend < 0 ? NULL : (const float *)call->in[head->addend].data + element, head->clamps,
                    head->low, head->high};
}

/* Whether the multiplier does the whole epilogue itself. */
static inline bool head_recodes(const Call *call, const Multiplier *multiplier) {
    return HAS_ROOM && multiplier->recodes && cpu_kernel(call)->head.requantizer.estimator.scales;
}

static inline Recoding head_recoding(const Call *call, int64_t element, int64_t column, int64_t step) {
    return (Recoding){&cpu_kernel(call)->head.requantizer, (char *)call->out[0].data + element, (ptrdiff_t)step,
                      column};
}

void epilogue_requantize(const Call *call, const Area *area, const Plane *sums);

/* Runs what the registers left undone, on sums whose rows are `step` words apart. */
static inline void epilogue_run(const Call *call, const Area *area, void *sums, ptrdiff_t step, char *registers) {
    if (cpu_kernel(call)->script)
        script_run(call, area, &(Plane){sums, step * 4, 4}, registers);
    else if (cpu_kernel(call)->head.requantizes)
        epilogue_requantize(call, area, &(Plane){sums, step * 4, 4});
}

/* The same for sums that are not in the result, even if nothing is left to do to them. */
void epilogue_store(const Call *call, const Area *area, void *sums, ptrdiff_t step, char *registers);
