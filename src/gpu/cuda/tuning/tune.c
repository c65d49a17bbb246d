/* Picks each job's tile config. Equal layers are timed once, and the result is kept on disk as text: the pick's name on
 * the first line, then the layer and every candidate's time. */
#include "base/arithmetic.h"
#include "base/map.h"
#include "base/os/clock.h"
#include "base/os/threads.h"
#include "gpu/cuda/tuning/tuned_op.h"
#include "gpu/disk_cache.h"

#include <math.h>
#include <string.h>

/* Compiling is what takes the time, so the candidates are as many as the processors can compile in some seconds. */
enum { COMPILES_PER_PROCESSOR = 16, MOST_CANDIDATES = 12, TIMING_MS = 4000 };

/* Another library's kernel overlaps neither the launch before it nor the one after, so it can win only a long layer. */
enum { SHORTEST_FOREIGN_CYCLES = 12000, FOREIGN_HANDICAP_US = 2 };

/* The clock falls as a long layer's candidates run, so those that come close are timed again. */
enum { CLOSE_ROUNDS = 3 };
#define CLOSE_TO_BEST 1.06

/* Raise it when kernels change enough to make the old picks poor. */
#define TUNING_VERSION 4

typedef struct Layer {
    Text key;
    Job job; /* the first such, with the tile config that is picked so far */
    TileConfigs configs;
    bool is_settled;
    Kernel *candidates[MAX_TILE_CONFIGS];
} Layer;

typedef struct Tuner {
    CudaDevice *device;
    Stream *stream;
    const int64_t *hints;
    Map by_key;
    VECTOR(Layer *) layers;
    Buffer *memory;
} Tuner;

static void describe_value(const Value *value, const int64_t *hints, Text *key) {
    text_printf(key, " %s%s", value->kind == VALUE_CONSTANT ? "constant:" : "", type_name(value_type(value)));
    for (int axis = 0; axis < value_rank(value); axis++)
        text_printf(key, "%c%lld", axis ? 'x' : '[', (long long)likely_size(value_extent(value, axis), hints));
    text_add(key, value_is_dense(value) ? "]" : "]'");
}

static void describe_layer(const CudaDevice *device, const Node *node, const int64_t *hints, Text *key) {
    const DeviceOptions *options = &device->gpu.base.options;
    text_printf(key, "tuning %d wgmma=%d tf32=%d vendors=%d: %s ", TUNING_VERSION, device->chip.has_wgmma,
                options->tf32, options->vendor_libraries, node->op->name);
    attrs_print(node->op, node->attrs, key);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i])
            describe_value(node->inputs[i], hints, key);
    for (int i = 0; node->epilogue && i < node->epilogue->step_count; i++)
        text_printf(key, " %d.%d", (int)node->epilogue->steps[i].kind, node->epilogue->steps[i].index);
    describe_value(node->outputs[0], hints, key);
}

static bool pick_named(const TileConfigs *configs, const char *name, size_t length, TileConfig *pick) {
    for (int i = 0; i < configs->count; i++) {
        if (strlen(configs->at[i].name) == length && memcmp(configs->at[i].name, name, length) == 0) {
            *pick = configs->at[i];
            return true;
        }
    }
    return false;
}

static bool recall(const CudaDevice *device, Layer *layer) {
    Binary record;
    if (!disk_cache_get(device->gpu.disk, layer->key.chars, &record))
        return false;
    const unsigned char *end = memchr(record.bytes, '\n', record.size);
    bool found = end &&
                 pick_named(&layer->configs, (char *)record.bytes, (size_t)(end - record.bytes), &layer->job.config) &&
                 config_is_available(device, &layer->job.config);
    memory_free(record.bytes);
    return found;
}

/* The cheapest by the guesses, which never favour another library: that has to win by the clock. */
static void begin_layer(const Tuner *tuner, Layer *layer) {
    const CudaDevice *device = tuner->device;
    layer->job.op->list(device, layer->job.node, tuner->hints, &layer->configs);
    if (device->force_config) {
        layer->job.config = layer->configs.at[device->force_config(&layer->configs)];
        layer->is_settled = config_is_available(device, &layer->job.config);
    } else if (device->gpu.base.options.tune) {
        layer->is_settled = recall(device, layer);
    }
    if (!layer->is_settled) {
        layer->job.config = layer->configs.at[0];
        layer->is_settled = !device->gpu.base.options.tune || layer->configs.count == 1;
    }
}

static fr_status find_layer(Tuner *tuner, const Job *job, Layer **found, fr_error *error) {
    Text key = {0};
    describe_layer(tuner->device, job->node, tuner->hints, &key);
    *found = key.failed ? NULL : map_get_text(&tuner->by_key, key.chars);
    if (key.failed || *found) {
        text_free(&key);
        return *found ? FR_OK : fail_memory(error);
    }
    Layer *layer = NEW(Layer);
    if (!layer || !VECTOR_PUSH(&tuner->layers, layer)) {
        memory_free(layer);
        text_free(&key);
        return fail_memory(error);
    }
    layer->key = key;
    layer->job = *job;
    begin_layer(tuner, layer);
    *found = layer;
    return map_put_text(&tuner->by_key, key.chars, layer) ? FR_OK : fail_memory(error);
}

static int candidates_per_layer(const Tuner *tuner) {
    int open = 0, threads = tuner->device->gpu.base.options.threads;
    for (int i = 0; i < tuner->layers.count; i++)
        open += !tuner->layers.at[i]->is_settled;
    int64_t processors = threads ? threads : threads_available();
    return (int)clamp_i64(processors * COMPILES_PER_PROCESSOR / max_i64(open, 1), 2, MOST_CANDIDATES);
}

/* The guesses are an H100's. On another card, plain float32 arithmetic may beat the tensor cores. */
static bool may_win_elsewhere(const Chip *chip, const TileConfigs *configs, int index) {
    int first = 0;
    while (first < configs->count && configs->at[first].engine != ENGINE_FMA)
        first++;
    return first == index && !chip_has_fast_tf32(chip);
}

static fr_status make_candidates(Tuner *tuner, Layer *layer, int most, fr_error *error) {
    Job job = layer->job;
    bool is_long = layer->configs.at[0].cost >= SHORTEST_FOREIGN_CYCLES;
    for (int i = 0; i < layer->configs.count; i++) {
        job.config = layer->configs.at[i];
        if (config_is_vendor(&job.config) ? is_long && config_is_available(tuner->device, &job.config)
                                          : i < most || may_win_elsewhere(&tuner->device->chip, &layer->configs, i))
            TRY(job.op->make(tuner->device, &job, tuner->hints, false, &layer->candidates[i], error));
    }
    return FR_OK;
}

/* The best of a candidate's timings so far, with any handicap. One that fails is passed over, unless it takes the
 * device with it. */
static fr_status time_candidate(Tuner *tuner, const Layer *layer, int index, double *least, Text *times,
                                fr_error *error) {
    const TileConfig *config = &layer->configs.at[index];
    double time = INFINITY;
    fr_status status = time_kernel(tuner->stream, layer->candidates[index], layer->job.node, tuner->hints,
                                   &tuner->memory, &time, error);
    if (status != FR_OK) {
        text_printf(times, "failed %s: %s\n", config->name, error->message);
        return status;
    }
    text_printf(times, "%lld ns %s (guessed %.0f cycles)\n", llround(time * 1000), config->name, config->cost);
    *least = fmin(*least, time + (config_is_vendor(config) ? FOREIGN_HANDICAP_US : 0));
    return FR_OK;
}

static fr_status time_layer(Tuner *tuner, Layer *layer, fr_error *error) {
    Text times = {0}, record = {0};
    double best = INFINITY, least[MAX_TILE_CONFIGS];
    fr_status status = FR_OK;
    int rounds = layer->configs.at[0].cost >= SHORTEST_FOREIGN_CYCLES ? CLOSE_ROUNDS : 1;
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < layer->configs.count && status != FR_DEVICE_LOST; i++) {
            least[i] = round ? least[i] : INFINITY;
            if (layer->candidates[i] && (round == 0 || least[i] < CLOSE_TO_BEST * best))
                status = time_candidate(tuner, layer, i, &least[i], &times, error);
            if (least[i] < best) {
                best = least[i];
                layer->job.config = layer->configs.at[i];
            }
        }
    }
    text_printf(&record, "%s\n%s\n%s", layer->job.config.name, layer->key.chars, text_view(&times));
    if (status != FR_DEVICE_LOST && best < INFINITY && !record.failed)
        disk_cache_put(tuner->device->gpu.disk, layer->key.chars, record.chars, record.length);
    text_free(&times);
    text_free(&record);
    if (status == FR_DEVICE_LOST)
        return error_context(error, "%s", node_label(layer->job.node).chars);
    error_clear(error);
    return FR_OK;
}

/* Or else each replica that shares the cache would time the layer for itself, and might pick another tile config. */
static void keep_untimed_pick(const Tuner *tuner, const Layer *layer) {
    Label record = label_printf("%s\n", layer->job.config.name);
    disk_cache_put(tuner->device->gpu.disk, layer->key.chars, record.chars, strlen(record.chars));
}

static fr_status settle_layers(Tuner *tuner, fr_error *error) {
    int most = candidates_per_layer(tuner);
    for (int i = 0; i < tuner->layers.count; i++)
        if (!tuner->layers.at[i]->is_settled)
            TRY(make_candidates(tuner, tuner->layers.at[i], most, error));
    gpu_build_queued(&tuner->device->gpu);
    double deadline = clock_ms() + TIMING_MS;
    for (int i = 0; i < tuner->layers.count; i++) {
        Layer *layer = tuner->layers.at[i];
        if (!layer->is_settled && clock_ms() < deadline)
            TRY(time_layer(tuner, layer, error));
        else if (!layer->is_settled)
            keep_untimed_pick(tuner, layer);
    }
    return FR_OK;
}

/* Layers with one key may still differ in what they can run, so the pick counts only if the job lists it too. */
static void adopt_pick(const Tuner *tuner, const Layer *layer, Job *job) {
    TileConfigs configs = {0};
    job->op->list(tuner->device, job->node, tuner->hints, &configs);
    if (!pick_named(&configs, layer->job.config.name, strlen(layer->job.config.name), &job->config))
        job->config = configs.at[0];
}

static void tuner_free(Tuner *tuner) {
    for (int i = 0; i < tuner->layers.count; i++) {
        Layer *layer = tuner->layers.at[i];
        for (int j = 0; j < layer->configs.count; j++)
            if (layer->candidates[j])
                layer->candidates[j]->destroy(layer->candidates[j]);
        text_free(&layer->key);
        memory_free(layer);
    }
    VECTOR_FREE(&tuner->layers);
    map_free(&tuner->by_key);
    buffer_release(tuner->memory);
}

fr_status choose_configs(CudaDevice *device, Stream *stream, int count, Job *jobs, const int64_t *hints,
                         fr_error *error) {
    Layer **layers = NEW_ARRAY(Layer *, count);
    if (!layers)
        return fail_memory(error);
    Tuner tuner = {.device = device, .stream = stream, .hints = hints};
    fr_status status = FR_OK;
    for (int i = 0; i < count && status == FR_OK; i++)
        status = find_layer(&tuner, &jobs[i], &layers[i], error);
    if (status == FR_OK)
        status = settle_layers(&tuner, error);
    for (int i = 0; i < count && status == FR_OK; i++)
        adopt_pick(&tuner, layers[i], &jobs[i]);
    tuner_free(&tuner);
    memory_free((void *)layers);
    return status;
}
