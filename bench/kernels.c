/* The speed of single GPU kernels: ./dev bench kernels [DEVICE [WORD]]
 *
 * DEVICE is a back end, by default the first that has a real GPU. WORD picks the rows whose names hold it. Each figure
 * is the median of several batches of runs, by the device's clock. The last slice of each result is checked against the
 * reference device. The exit status is 1 if one is wrong. */
#include "support/graphs.h"

#include "api/parts.h"
#include "support/run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BATCHES 7
#define RUNS_PER_BATCH 10
#define PATTERN_ELEMENTS 100003 /* a prime, so that no two rows are alike */

typedef struct Row {
    const char *name;
    Value *(*build)(Builder *b, Value *x, const struct Row *row); /* NULL for a copy of `shape` between two corners */
    fr_type type;
    Ints shape;
    Ints first, second; /* the copy's source and target, or the builder's own */
    int free_axis;      /* of both input and result, along which slices are independent */
    double bytes;       /* moved, if that is not the input's and the result's */
    double flops;
} Row;

static Tensor filled(fr_type type, const Ints *shape) {
    fr_error error;
    Random random = random_seeded(2);
    Tensor pattern = random_tensor(&random, type, EXTENTS(PATTERN_ELEMENTS)), tensor;
    ASSERT_OK(tensor_allocate(type, shape->count, shape->at, &tensor, &error));
    for (size_t done = 0, size = tensor_bytes(&tensor), step = tensor_bytes(&pattern); done < size; done += step)
        memcpy((char *)tensor.data + done, pattern.data, size - done < step ? size - done : step);
    tensor_release(&pattern);
    return tensor;
}

static Value *constant(Builder *b, fr_type type, const Ints *shape) {
    Tensor tensor = filled(type, shape);
    Value *value = builder_tensor(b, &tensor);
    tensor_release(&tensor);
    return value;
}

static Value *to_channels_last(Builder *b, Value *x, const Row *row) {
    (void)row;
    return build_move_axis(b, x, 1, -1);
}

static Value *add(Builder *b, Value *x, const Row *row) {
    return build_add(b, x, constant(b, row->type, &row->first));
}

static Value *multiply(Builder *b, Value *x, const Row *row) {
    return build_mul(b, x, constant(b, row->type, &row->first));
}

static Value *sum(Builder *b, Value *x, const Row *row) {
    return build_reduce_axis(b, REDUCE_SUM, x, 1 - row->free_axis);
}

static Value *softmax(Builder *b, Value *x, const Row *row) {
    (void)row;
    return build_softmax(b, x, -1, false);
}

static Value *rms_norm(Builder *b, Value *x, const Row *row) {
    return multiply(b, build_norm(b, x, 1, 1e-6, true), row);
}

static Value *skew(Builder *b, Value *x, const Row *row) {
    return BUILD(b, &op_diag_gather, (&(DiagGatherAttrs){DIM(row->shape.at[2] - 1), DIM(row->shape.at[2])}), x);
}

static Value *matmul(Builder *b, Value *x, const Row *row) {
    return build_matmul(b, x, build_swap_axes(b, constant(b, row->type, &row->first), 0, 1));
}

static Value *q4_0_matmul(Builder *b, Value *x, const Row *row) {
    int64_t lines = row->first.at[0], depth = row->first.at[1];
    Value *codes = build_slice(b, constant(b, FR_U8, &(Ints){3, {lines, depth / 32, 18}}), 2, DIM(2), DIM(16), 1);
    Value *scales = constant(b, FR_F16, &(Ints){2, {lines, depth / 32}});
    return BUILD(
        b, &op_block_matmul,
        (&(BlockAttrs){.bits = 4, .block_size = 32, .split_nibbles = true, .columns = depth, .type = row->type}), x,
        codes, scales);
}

static Value *conv(Builder *b, Value *x, const Row *row) {
    Dim margin = DIM(row->first.at[1] / 2);
    Shape padding = {2, {margin, margin}};
    ConvAttrs attrs = {{row->second, {2, {1, 1}}, padding, padding}, row->shape.at[3] / row->first.at[3]};
    return build_unary(b, MAP_RELU, BUILD(b, &op_conv, &attrs, x, constant(b, row->type, &row->first)));
}

/* The keys and the values are the halves of the input. */
static Value *attention(Builder *b, Value *x, const Row *row) {
    Value *queries = build_slice(b, x, 1, DIM(0), DIM(row->first.at[0]), 1);
    Dim half = DIM(row->shape.at[1] / 2);
    Value *keys = build_slice(b, x, 1, DIM(0), half, 1), *values = build_slice(b, x, 1, half, half, 1);
    return BUILD(b, &op_attention, &(AttentionAttrs){.scale = 0.125}, queries, keys, values);
}

#define INTS(...)                                                                                                      \
    {                                                                                                                  \
        COUNT_OF(((int64_t[]){__VA_ARGS__})), {                                                                        \
            __VA_ARGS__                                                                                                \
        }                                                                                                              \
    }
#define MATMUL(m, k, n)                                                                                                \
    { "matmul " #m "x" #k "x" #n, matmul, FR_F32, INTS(m, k), INTS(n, k), .flops = 2.0 * (m) * (k) * (n) }
#define CONV(side, in, out, taps, stride)                                                                              \
    {                                                                                                                  \
        "conv " #taps "x" #taps "/" #stride " [32," #side "," #side "," #in "] to " #out, conv, FR_F32,                \
            INTS(32, side, side, in), INTS(out, taps, taps, in), INTS(stride, stride),                                 \
            .flops = 64.0 * (side) * (side) * (in) * (out) * (taps) * (taps) / (stride) / (stride)                     \
    }

static const Row rows[] = {
    {"copy [260,256,65,16] of 17 into 17", NULL, FR_F32, INTS(260, 256, 65, 16), INTS(260, 256, 65, 17),
     .second = INTS(260, 256, 65, 17)},
    {"copy [260,256,65,16] of 17 into 16", NULL, FR_F32, INTS(260, 256, 65, 16), INTS(260, 256, 65, 17),
     .second = INTS(260, 256, 65, 16)},
    {"copy [4300,1024,11] into 12", NULL, FR_F32, INTS(4300, 1024, 11), INTS(4300, 1024, 11),
     .second = INTS(4300, 1024, 12)},
    {"copy [70000,2,300]", NULL, FR_F32, INTS(70000, 2, 300), INTS(70000, 2, 300), .second = INTS(70000, 2, 300)},
    {"transpose to channels-last", to_channels_last, FR_F16, .shape = INTS(64, 256, 56, 56)},
    {"add per channel", add, FR_F16, INTS(64, 256, 56, 56), .first = INTS(1, 256, 1, 1)},
    {"multiply per column", multiply, FR_F16, INTS(16384, 4096), .first = INTS(4096)},
    {"sum, last axis", sum, FR_F16, .shape = INTS(16384, 4096)},
    {"sum, first axis", sum, FR_F16, INTS(16384, 4096), .free_axis = 1},
    {"sum, 4 long rows", sum, FR_F16, .shape = INTS(4, 16777216)},
    {"softmax", softmax, FR_F16, .shape = INTS(16384, 4096)},
    {"RMS norm", rms_norm, FR_F16, INTS(16384, 4096), .first = INTS(4096)},
    {"DiagGather", skew, FR_F16, INTS(16, 8, 512, 1023), .bytes = 4.0 * 16 * 8 * 512 * 512},
    {"depthwise 3x3 [64,56,56,144]", conv, FR_F16, INTS(64, 56, 56, 144), INTS(144, 3, 3, 1), .second = INTS(1, 1)},
    {"depthwise 3x3/2 [64,112,112,96]", conv, FR_F16, INTS(64, 112, 112, 96), INTS(96, 3, 3, 1), .second = INTS(2, 2)},
    {"one row by [16384,4096]", matmul, FR_F16, INTS(1, 4096), INTS(16384, 4096), .bytes = 2.0 * 16384 * 4096},
    {"one row by Q4_0 [32768,4096]", q4_0_matmul, FR_F16, INTS(1, 4096), INTS(32768, 4096),
     .bytes = 32768.0 * 128 * 20},
    {"attention, 1 query, 4096 keys", attention, FR_F16, INTS(2, 8192, 32, 128), .first = INTS(1)},
    {"attention [32,128,12,64]", attention, FR_F32, INTS(32, 256, 12, 64), INTS(128),
     .flops = 4.0 * 384 * 128 * 128 * 64},
    {"matmul 512x4096 by Q4_0 4096", q4_0_matmul, FR_F32, INTS(512, 4096), INTS(4096, 4096),
     .flops = 1024.0 * 4096 * 4096},
    MATMUL(4096, 768, 3072),
    MATMUL(4096, 3072, 768),
    MATMUL(128, 768, 768),
    CONV(224, 3, 64, 7, 2),
    CONV(56, 64, 64, 3, 1),
    CONV(56, 64, 256, 1, 1),
    CONV(14, 256, 256, 3, 1),
    CONV(7, 512, 512, 3, 1),
};

/* A dense copy on the stream's device, or on the host. */
static Tensor moved(Stream *stream, const Tensor *from, bool to_device) {
    fr_error error;
    Tensor to;
    ASSERT_OK(device_tensor(to_device ? stream->device : NULL, MEMORY_DEVICE, from->type, from->rank, from->shape, &to,
                            &error));
    ASSERT_OK(device_copy(stream, &to, from, &error));
    return to;
}

static Graph *graph_of(const Row *row, const Tensor *input) {
    Builder b;
    fr_error error;
    builder_begin(&b, NULL, &error);
    Value *x = input_like(&b, "x", input);
    return finish_graph(&b, row->build ? row->build(&b, x, row) : x);
}

static Tensor slice_of(Tensor tensor, int axis, int64_t index) {
    fr_error error;
    ASSERT_OK(tensor_slice(&tensor, axis, index, 1, 1, &error));
    return tensor;
}

static bool slice_is_right(const Row *row, Stream *stream, const Tensor *x, const Tensor *y, int64_t index) {
    Tensor input = slice_of(*x, row->free_axis, index), result = slice_of(*y, row->free_axis, index), expected;
    Tensor found = moved(stream, &result, false);
    Graph *graph = graph_of(row, &input);
    run_graph(graph, NULL, &input, &expected);
    double miss = 0, size = 0, tolerance = type_tolerance(row->type);
    for (int64_t i = 0; i < tensor_count(&found); i++) {
        double wanted = tensor_real(&expected, i), gap = tensor_real(&found, i) - wanted;
        miss += gap * gap;
        size += wanted * wanted;
    }
    graph_release(graph);
    release_tensors((Tensor[]){found, expected}, 2);
    return miss <= tolerance * tolerance * size;
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* Of one run of `state`, or of a copy if that is NULL. */
static double median_ms(Stream *stream, State *state, const Tensor *x, Tensor *y) {
    const Backend *backend = stream->device->backend;
    fr_error error;
    double times[BATCHES];
    int runs = stream->device->is_real_gpu ? RUNS_PER_BATCH : 1;
    for (int batch = 0; batch < BATCHES; batch++) {
        ASSERT_OK(backend->start_timer(stream, &error));
        for (int i = 0; i < runs; i++)
            ASSERT_OK(state ? state_run(state, &x, y, RUN_ASYNC, &error) : device_copy(stream, y, x, &error));
        ASSERT_OK(backend->stop_timer(stream, &times[batch], &error));
    }
    qsort(times, BATCHES, sizeof *times, ascending);
    return times[BATCHES / 2] / runs;
}

static bool measure(const Row *row, Device *device) {
    fr_error error;
    Tensor host = filled(row->type, row->build ? &row->shape : &row->first), result, y;
    Graph *graph = graph_of(row, &host);
    Runner runner = runner_open(graph, &(PlanOptions){.device = device, .strict_device = true});
    Stream *stream = state_stream(runner.state);
    Tensor x = moved(stream, &host, true);
    ASSERT_OK(value_bind(graph->outputs.at[0].value, NULL, &result, &error));
    ASSERT_OK(device_tensor(device, MEMORY_DEVICE, result.type, result.rank, row->build ? result.shape : row->second.at,
                            &y, &error));
    for (int axis = 0; !row->build && axis < x.rank; axis++)
        host.shape[axis] = x.shape[axis] = y.shape[axis] = row->shape.at[axis];

    double ms = median_ms(stream, row->build ? runner.state : NULL, &x, &y);
    bool right = slice_is_right(row, stream, &host, &y, x.shape[row->free_axis] - 1);
    double bytes = row->bytes > 0 ? row->bytes : (double)(tensor_bytes(&x) + tensor_bytes(&y));
    printf("%-36s %-4s %9.1f us %8.0f %s%s\n", row->name, type_name(row->type), ms * 1e3,
           (row->flops > 0 ? row->flops : bytes) / ms * 1e-6, row->flops > 0 ? "GFLOP/s" : "GB/s",
           right ? "" : "  WRONG");
    (void)fflush(stdout);
    release_tensors((Tensor[]){host, x, y}, 3);
    runner_close(&runner);
    graph_release(graph);
    return right;
}

static Device *open_gpu(const char *name) {
    for (const BackendEntry *entry = all_backends; entry->name; entry++) {
        Device *device;
        fr_error error;
        if (!entry->backend || entry->backend->on_host || (name && strcmp(name, entry->name) != 0))
            continue;
        if (device_open(entry->backend, &(DeviceOptions){.kernels = "portable"}, &device, &error) != FR_OK)
            printf("%s: %s\n", entry->name, error.message);
        else if (name || device->is_real_gpu)
            return device;
        else
            device_release(device);
    }
    return NULL;
}

int main(int count, char **words) {
    Device *device = open_gpu(count > 1 ? words[1] : NULL);
    if (!device) {
        printf("skipped: there is no GPU to measure; `./dev bench kernels opencl` takes OpenCL on a CPU too\n");
        return count > 1;
    }
    printf("%s, portable kernels through %s\n", device->description, device->backend->name);
    bool right = true;
    for (int i = 0; i < COUNT_OF(rows); i++)
        if (count < 3 || strstr(rows[i].name, words[2]))
            right = measure(&rows[i], device) && right;
    device_release(device);
    return !right;
}
