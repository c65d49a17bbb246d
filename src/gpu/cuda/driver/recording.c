/* A run as a CUDA graph. The graph is built node by node instead of captured from the stream, so nothing that another
 * thread does can spoil it, and a node whose operands have moved can be found again. */
#include "gpu/cuda/driver/device.h"

typedef struct Entry {
    CUgraphNode node;
    bool is_ours; /* a kernel that calls WAIT_FOR_INPUTS, not another library's work */
} Entry;

struct Recording {
    CUgraph graph;
    CUgraphExec executable; /* once it exists, launches replace entries instead of adding them */
    VECTOR(Entry) entries;
    int *first_entries; /* of each call, and the end */
    int cursor, end;    /* the entries that are being replaced */
};

static fr_status append(const CudaDevice *device, Recording *recording, Entry entry, fr_error *error) {
    if (!VECTOR_PUSH(&recording->entries, entry))
        return fail_memory(error);
    if (recording->entries.count == 1)
        return FR_OK;
    const Entry *before = &recording->entries.at[recording->entries.count - 2];
    CUgraphEdgeData edge = {0};
    if (chip_overlaps_launches(&device->chip) && before->is_ours && entry.is_ours) {
        edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
        edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    }
    return CUDA(device->api, cuGraphAddDependencies_v2, recording->graph, &before->node, &entry.node, &edge, 1);
}

static fr_status next_to_replace(Recording *recording, bool is_ours, CUgraphNode *node, fr_error *error) {
    if (recording->cursor == recording->end || recording->entries.at[recording->cursor].is_ours != is_ours)
        return fail(error, FR_DEVICE_FAILURE, "a call's launches differ from those that were recorded");
    *node = recording->entries.at[recording->cursor++].node;
    return FR_OK;
}

fr_status recording_take_kernel(CudaStream *stream, const CUDA_KERNEL_NODE_PARAMS *kernel, fr_error *error) {
    const CudaDevice *device = stream_device(&stream->gpu.base);
    Recording *recording = stream->recording;
    Entry entry = {.is_ours = true};
    if (recording->executable) {
        TRY(next_to_replace(recording, true, &entry.node, error));
        return CUDA(device->api, cuGraphExecKernelNodeSetParams, recording->executable, entry.node, kernel);
    }
    TRY(CUDA(device->api, cuGraphAddKernelNode, &entry.node, recording->graph, NULL, 0, kernel));
    return append(device, recording, entry, error);
}

static fr_status take_graph(const CudaDevice *device, Recording *recording, CUgraph graph, fr_error *error) {
    Entry entry = {.is_ours = false};
    if (recording->executable) {
        TRY(next_to_replace(recording, false, &entry.node, error));
        return CUDA(device->api, cuGraphExecChildGraphNodeSetParams, recording->executable, entry.node, graph);
    }
    TRY(CUDA(device->api, cuGraphAddChildGraphNode, &entry.node, recording->graph, NULL, 0, graph));
    return append(device, recording, entry, error);
}

static fr_status capture(CudaStream *stream, ForeignWork work, const void *context, fr_error *error) {
    const CudaDevice *device = stream_device(&stream->gpu.base);
    const CudaApi *api = device->api;
    if (!stream->capture)
        TRY(CUDA(api, cuStreamCreate, &stream->capture, CU_STREAM_NON_BLOCKING));
    TRY(CUDA(api, cuStreamBeginCapture, stream->capture, CU_STREAM_CAPTURE_MODE_RELAXED));
    fr_status status = work(stream, stream->capture, context, error);
    CUgraph graph = NULL;
    CUresult ended = api->cuStreamEndCapture(stream->capture, &graph);
    if (status == FR_OK)
        status = cuda_status(api, ended, "cuStreamEndCapture", error);
    if (status == FR_OK)
        status = take_graph(device, stream->recording, graph, error);
    if (graph)
        api->cuGraphDestroy(graph);
    return status;
}

fr_status recording_take_foreign(CudaStream *stream, ForeignWork work, const void *context, fr_error *error) {
    capture_begin();
    fr_status status = capture(stream, work, context, error);
    capture_end();
    return status;
}

static fr_status launch_into(Stream *base, Recording *recording, const Call *call, fr_error *error) {
    CudaStream *stream = (CudaStream *)base;
    stream->recording = recording;
    fr_status status = call->kernel->launch(base, call, error);
    stream->recording = NULL;
    return status;
}

static fr_status build(Stream *stream, int count, const Call *calls, Recording *recording, fr_error *error) {
    const CudaApi *api = stream_device(stream)->api;
    recording->first_entries = NEW_ARRAY(int, count + 1);
    if (!recording->first_entries)
        return fail_memory(error);
    TRY(CUDA(api, cuGraphCreate, &recording->graph, 0));
    for (int i = 0; i < count; i++) {
        TRY(launch_into(stream, recording, &calls[i], error));
        recording->first_entries[i + 1] = recording->entries.count;
    }
    return CUDA(api, cuGraphInstantiateWithFlags, &recording->executable, recording->graph, 0);
}

fr_status cuda_record(Stream *stream, int count, const Call *calls, Recording **made, fr_error *error) {
    Recording *recording = NEW(Recording);
    if (!recording)
        return fail_memory(error);
    fr_status status = IN_CONTEXT(stream_device(stream), build(stream, count, calls, recording, error));
    if (status == FR_OK)
        *made = recording;
    else
        cuda_forget(stream, recording);
    return status;
}

static fr_status replace(Stream *stream, Recording *recording, const Call *calls, int index, fr_error *error) {
    recording->cursor = recording->first_entries[index];
    recording->end = recording->first_entries[index + 1];
    return IN_CONTEXT(stream_device(stream), launch_into(stream, recording, &calls[index], error));
}

bool cuda_patch(Stream *stream, Recording *recording, const Call *calls, int moved_count, const int *moved) {
    fr_error ignored;
    for (int i = 0; i < moved_count; i++)
        if (replace(stream, recording, calls, moved[i], &ignored) != FR_OK || recording->cursor != recording->end)
            return false;
    return true;
}

fr_status cuda_replay(Stream *stream, Recording *recording, fr_error *error) {
    const CudaDevice *device = stream_device(stream);
    return IN_CONTEXT(device, CUDA(device->api, cuGraphLaunch, recording->executable, ((CudaStream *)stream)->handle));
}

void cuda_forget(Stream *stream, Recording *recording) {
    const CudaDevice *device = stream_device(stream);
    fr_error ignored;
    if (context_enter(device, &ignored) == FR_OK) {
        if (recording->executable)
            device->api->cuGraphExecDestroy(recording->executable);
        if (recording->graph)
            device->api->cuGraphDestroy(recording->graph);
        context_leave(device);
    }
    VECTOR_FREE(&recording->entries);
    memory_free(recording->first_entries);
    memory_free(recording);
}
