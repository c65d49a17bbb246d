#include "cuda/devices.h"

#include "gpu/cuda/backend.h"
#include "support/test.h"

#include <string.h>

Device *open_cuda(DeviceOptions options) {
    fr_error error;
    Device *device;
    options.cache_folder = options.cache_folder ? options.cache_folder : "";
    if (device_open(&cuda_backend, &options, &device, &error) == FR_DEVICE_UNAVAILABLE)
        SKIP(error.message);
    ASSERT_OK(device ? FR_OK : error.status);
    return device;
}

bool is_simulated(const Device *device) {
    return strstr(device->description, "Simulated") != NULL;
}

static const char *wanted_word;

static int *uses_of(const char *name) {
    static struct {
        Label name;
        int uses;
    } configs[4 * MAX_TILE_CONFIGS];
    int i = 0;
    while (configs[i].name.chars[0] && strcmp(configs[i].name.chars, name) != 0)
        i++;
    configs[i].name = label_printf("%s", name);
    return &configs[i].uses;
}

static bool has_word(const char *name, const char *word) {
    return strstr(label_printf(" %s", name).chars, label_printf(" %s", word).chars) != NULL;
}

static int least_used(const TileConfigs *configs) {
    static Random random;
    if (!random.state)
        random = random_seeded(1);
    int start = (int)random_between(&random, 0, configs->count - 1), best = -1;
    for (int i = 0; i < configs->count; i++) {
        int at = (start + i) % configs->count;
        if (has_word(configs->at[at].name, wanted_word) &&
            (best < 0 || *uses_of(configs->at[at].name) < *uses_of(configs->at[best].name)))
            best = at;
    }
    best = best < 0 ? 0 : best;
    ++*uses_of(configs->at[best].name);
    print_message("    by %s\n", configs->at[best].name);
    return best;
}

void force_configs(Device *device, const char *word) {
    wanted_word = word;
    ((CudaDevice *)device)->force_config = least_used;
}
