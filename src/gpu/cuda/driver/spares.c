/* The memory of freed results, kept for the next runs: the driver takes microseconds over a small allocation, and
 * hundreds of them over one that it has to map. */
#include "gpu/cuda/driver/device.h"

#include <string.h>

#define MOST_SPARE_BYTES ((size_t)64 << 20)

/* A wait for the whole device spoils a capture on any thread, so the two exclude each other. */
static Mutex gate = MUTEX_INITIALIZER;
static Condition no_waits;
static Once gate_made = ONCE_INITIALIZER;
static int waits, captures;

static void make_gate(void) {
    condition_init(&no_waits);
}

static void lock_gate(void) {
    run_once(&gate_made, make_gate);
    mutex_lock(&gate);
}

void capture_begin(void) {
    lock_gate();
    captures++;
    while (waits)
        condition_wait(&no_waits, &gate);
    mutex_unlock(&gate);
}

void capture_end(void) {
    lock_gate();
    captures--;
    mutex_unlock(&gate);
}

static bool wait_for_device(const CudaApi *api) {
    lock_gate();
    bool may_wait = !captures;
    waits += may_wait;
    mutex_unlock(&gate);
    if (!may_wait)
        return false;
    bool is_idle = api->cuCtxSynchronize() == CUDA_SUCCESS;
    lock_gate();
    if (--waits == 0)
        condition_broadcast(&no_waits);
    mutex_unlock(&gate);
    return is_idle;
}

static CUdeviceptr remove_spare(Spares *spares, int index) {
    Spare spare = spares->at[index];
    memmove(spares->at + index, spares->at + index + 1, (size_t)(--spares->count - index) * sizeof(Spare));
    spares->bytes -= spare.size;
    return spare.address;
}

/* Another library may still be reading it, on any stream. The driver waits likewise before it frees. */
bool spares_keep(CudaDevice *device, CUdeviceptr address, size_t size) {
    Spares *spares = &device->spares;
    if (size > MOST_SPARE_BYTES || !wait_for_device(device->api))
        return false;
    mutex_lock(&spares->lock);
    while (spares->count == MOST_SPARES || spares->bytes + size > MOST_SPARE_BYTES)
        device->api->cuMemFree(remove_spare(spares, 0));
    spares->at[spares->count++] = (Spare){address, size};
    spares->bytes += size;
    mutex_unlock(&spares->lock);
    return true;
}

/* The newest is the likeliest to be where a recording has it already. */
CUdeviceptr spares_take(CudaDevice *device, size_t size) {
    Spares *spares = &device->spares;
    mutex_lock(&spares->lock);
    int index = spares->count - 1;
    while (index >= 0 && spares->at[index].size != size)
        index--;
    CUdeviceptr address = index >= 0 ? remove_spare(spares, index) : 0;
    mutex_unlock(&spares->lock);
    return address;
}

bool spares_free(CudaDevice *device) {
    Spares *spares = &device->spares;
    mutex_lock(&spares->lock);
    bool had_any = spares->count > 0;
    while (spares->count)
        device->api->cuMemFree(remove_spare(spares, spares->count - 1));
    mutex_unlock(&spares->lock);
    return had_any;
}
