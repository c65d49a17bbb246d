/* Devices by name. */
#include "api/options.h"
#include "api/parts.h"
#include "api/report.h"
#include "base/os/file.h"

#include <stdio.h>
#include <string.h>

#define MAX_DEVICES 64 /* of one back end */

static fr_status open_entry(const BackendEntry *entry, int index, const DeviceOptions *options, fr_device **device,
                            fr_error *error) {
    if (!entry->backend)
        return fail(error, FR_DEVICE_UNAVAILABLE, "this build of Ferrule has no %s back end: building it takes %s",
                    entry->name, entry->needs);
    DeviceOptions indexed = *options;
    indexed.index = index;
    Device *core;
    TRY(device_open(entry->backend, &indexed, &core, error));
    if (!(*device = NEW(fr_device))) {
        device_release(core);
        return fail_memory(error);
    }
    **device = (fr_device){.references = 1, .core = core, .lock = MUTEX_INITIALIZER};
    if (entry->backend->on_host)
        snprintf((*device)->name, sizeof(*device)->name, "%s", entry->name);
    else
        snprintf((*device)->name, sizeof(*device)->name, "%s:%d", entry->name, index);
    return FR_OK;
}

static bool sees_gpu(const BackendEntry *entry) {
    if (entry->backend)
        return entry->backend->sees_gpu && entry->backend->sees_gpu();
    return entry->device_file && folder_has("/dev", entry->device_file);
}

static fr_status open_real_gpu(const BackendEntry *entry, const DeviceOptions *options, fr_device **device,
                               fr_error *error) {
    for (int index = 0; index < MAX_DEVICES; index++) {
        TRY(open_entry(entry, index, options, device, error));
        if ((*device)->core->is_real_gpu)
            return FR_OK;
        fr_device_free(*device);
        *device = NULL;
    }
    return fail(error, FR_DEVICE_UNAVAILABLE, "it has no GPU");
}

static fr_status open_best(const DeviceOptions *options, fr_device **device, fr_error *error) {
    fr_error passed_over = {0};
    for (const BackendEntry *entry = all_backends;; entry++) {
        bool is_host = entry->backend && entry->backend->on_host;
        fr_status status =
            is_host ? open_entry(entry, 0, options, device, error) : open_real_gpu(entry, options, device, error);
        if (status == FR_OK && passed_over.status != FR_OK) {
            (*device)->fallback = passed_over;
            (void)error_context(&(*device)->fallback, "running on %s", (*device)->name);
        }
        if (status == FR_OK || status == FR_OUT_OF_MEMORY || is_host)
            return status;
        if (passed_over.status == FR_OK && sees_gpu(entry))
            error_format(&passed_over, status, "%s cannot be used: %s", entry->name, error->message);
    }
}

fr_status api_device_open(const char *name, const DeviceOptions *options, fr_device **device, fr_error *error) {
    if (strcmp(name, "auto") == 0)
        return open_best(options, device, error);
    for (const BackendEntry *entry = all_backends; entry->name; entry++) {
        if (strncmp(name, entry->name, strlen(entry->name)) != 0)
            continue;
        const char *rest = name + strlen(entry->name);
        int64_t index = 0;
        if (*rest == ':' && !(entry->backend && entry->backend->on_host)) {
            rest++;
            if (!read_count(&rest, &index) || index >= MAX_DEVICES)
                break;
        }
        if (!*rest)
            return open_entry(entry, (int)index, options, device, error);
    }
    return fail(error, FR_INVALID_ARGUMENT,
                "unknown device '%s': expected auto, cpu, cuda[:N], metal, opencl[:N] or reference", name);
}

fr_status fr_device_open(const char *name, fr_device **device, fr_error *error) {
    ENTER_STORING(device);
    REQUIRE(name);
    return api_device_open(name, &(DeviceOptions){.threads = 1}, device, error);
}

void fr_device_free(fr_device *device) {
    if (!device || !is_last_reference(&device->references))
        return;
    if (device->stream)
        device->core->backend->close_stream(device->stream);
    device_release(device->core);
    mutex_destroy(&device->lock);
    memory_free(device);
}

const char *fr_device_name(const fr_device *device) {
    return device ? device->name : "cpu";
}

static fr_status copy_on_own_stream(fr_device *device, const Tensor *to, const Tensor *from, fr_error *error) {
    const Backend *backend = device->core->backend;
    if (!device->stream)
        TRY(backend->open_stream(device->core, NULL, &device->stream, error));
    TRY(device_copy(device->stream, to, from, error));
    return backend->finish(device->stream, error);
}

fr_status api_device_copy(fr_device *device, const Tensor *to, const Tensor *from, fr_error *error) {
    if (!device)
        return device_copy(NULL, to, from, error);
    mutex_lock(&device->lock);
    fr_status status = copy_on_own_stream(device, to, from, error);
    mutex_unlock(&device->lock);
    return status;
}

static void report_found(const fr_device *device, Text *json) {
    report_open(json, NULL, '{');
    report_text(json, "name", device->name);
    report_bool(json, "gpu", device->core->is_real_gpu);
    report_text(json, "description", device->core->description);
    report_close(json, '}');
}

static void report_missing(const BackendEntry *entry, const char *reason, Text *json) {
    report_open(json, NULL, '{');
    report_text(json, "name", entry->name);
    report_text(json, "reason", reason);
    report_close(json, '}');
}

static void report_backend(const BackendEntry *entry, Text *found, Text *missing) {
    const DeviceOptions options = {.vendor_libraries = true};
    int most = entry->backend && entry->backend->on_host ? 1 : MAX_DEVICES;
    for (int index = 0; index < most; index++) {
        fr_device *device;
        fr_error why;
        fr_status status = open_entry(entry, index, &options, &device, &why);
        if (status != FR_OK) {
            missing->failed |= status == FR_OUT_OF_MEMORY;
            if (index == 0)
                report_missing(entry, why.message, missing);
            return;
        }
        report_found(device, found);
        fr_device_free(device);
    }
}

fr_status fr_report_devices(char **json, fr_error *error) {
    ENTER_STORING(json);
    Text found = {0}, missing = {0}, report = {0};
    for (const BackendEntry *entry = all_backends; entry->name; entry++)
        report_backend(entry, &found, &missing);
    text_printf(&report, "{\"found\":[%s],\"missing\":[%s]}", text_view(&found), text_view(&missing));
    report.failed |= found.failed || missing.failed;
    text_free(&found);
    text_free(&missing);
    return api_text_finish(&report, FR_OK, json, error);
}
