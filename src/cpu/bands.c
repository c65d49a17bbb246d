/* A chain is a depthwise convolution, with the convolution that feeds it, the pointwise one that it feeds, or both. The
 * images between them are never whole: each thread keeps a ring of their lines, in the memory that they would fill. */
#include "cpu/bands.h"

#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "ops/linear.h"

#include <string.h>

enum {
    MOST_INPUTS = 8,
    BAND_PIXELS = 192,   /* over which a product reads its weights once */
    FEWEST_PIXELS = 96,  /* of an image, since a band does not cross into the next */
    LINES_PER_SHARED = 8 /* that a task takes, for each that its neighbour computes too */
};

typedef struct Chain {
    const Call *before, *slide, *after; /* the first and last may be NULL */
    int64_t lines, tasks;               /* of the depthwise result, through the batch */
    int64_t stride, span, top;          /* of its window, downwards */
    int64_t band, ring;                 /* lines that a thread holds of its result, and of its input */
} Chain;

/* A call whose image or result lies elsewhere. */
typedef struct MovedCall {
    Call call;
    Tensor in[MOST_INPUTS], out;
} MovedCall;

static Chain chain_around(const Call *slide) {
    const Window *window = &ATTRS(slide->node, ConvAttrs)->window;
    const int64_t *shape = slide->out[0].shape, threads = cpu_kernel(slide)->threads;
    Chain chain = {.slide = slide,
                   .lines = shape[0] * shape[1],
                   .stride = window->strides.at[0],
                   .span = (slide->in[1].shape[1] - 1) * window->dilations.at[0] + 1,
                   .top = dim_evaluate(window->before.at[0], slide->symbols),
                   .band = min_i64(round_up(ceil_div(BAND_PIXELS, shape[2]), 2), shape[1])};
    chain.ring = min_i64((chain.band - 1) * chain.stride + chain.span, slide->in[0].shape[1]);
    const int64_t rounds = chain.lines / threads / (4 * LINES_PER_SHARED) / chain.span;
    chain.tasks = threads == 1 ? 1 : threads * clamp_i64(rounds, 1, 4);
    return chain;
}

static bool is_member(const Call *call, const CpuOp *op) {
    return cpu_kernel(call)->op == op && call->node->input_count <= MOST_INPUTS && call->node->output_count == 1 &&
           call->in[0].type == FR_F32 && call->out[0].type == FR_F32 && call->out[0].rank == 4;
}

static bool is_product(const Call *call) {
    return is_member(call, &cpu_conv) && gemm_runs_by_rows(call);
}

static bool is_pointwise(const Call *call) {
    return is_product(call) && !((const CpuGemm *)call->params)->gathers &&
           memcmp(call->in[0].shape, call->out[0].shape, 3 * sizeof(int64_t)) == 0;
}

/* Whether the call's result goes to the next call alone, outgrows the caches, and has room for the threads' rings. */
static bool link_pays(const CpuDevice *device, const Call *call, int64_t ring) {
    const Value *value = call->node->outputs[0];
    const Tensor *image = &call->out[0];
    return value->uses == 1 && call[1].node->inputs[0] == value &&
           (int64_t)tensor_bytes(image) / device->threads >= device->fewest_banded_bytes &&
           image->shape[0] * image->shape[1] / device->threads >= ring;
}

void bands_join(const Device *base, int count, Call *calls) {
    const CpuDevice *device = (const CpuDevice *)base;
    for (int i = 0, first_free = 0; i < count; i++) {
        Call *slide = &calls[i];
        if (!is_member(slide, &cpu_conv_slide) || !slide_has_all_rooms(slide) ||
            slide->out[0].shape[1] * slide->out[0].shape[2] < FEWEST_PIXELS)
            continue;
        const Chain chain = chain_around(slide);
        const int64_t shared = device->threads > 1 ? chain.span - chain.stride : 0;
        const bool before = i > first_free && is_product(slide - 1) && link_pays(device, slide - 1, chain.ring) &&
                            chain.lines / device->threads * chain.stride / LINES_PER_SHARED >= shared;
        const bool after = i + 1 < count && is_pointwise(slide + 1) && link_pays(device, slide, chain.band);
        slide[-before].followers = before + after;
        first_free = i + 1 + after;
    }
}

static void copy_call(MovedCall *moved, const Call *call) {
    moved->call = *call;
    moved->call.in = memcpy(moved->in, call->in, (size_t)call->node->input_count * sizeof(Tensor));
    moved->out = call->out[0];
    moved->call.out = &moved->out;
}

/* Where an image would begin if its line `line` lay at its line `place`. That may be outside any allocation. */
static void *start_for(const Tensor *image, int64_t line, int64_t place) {
    const int64_t offset = (place - line) * image->shape[2] * image->shape[3] * (int64_t)sizeof(float);
    return (void *)((uintptr_t)image->data + (uintptr_t)offset);
}

static void multiply_lines(const Call *call, int64_t line, int64_t end, int thread) {
    gemm_run_rows(call, line * call->out[0].shape[2], end * call->out[0].shape[2], thread);
}

/* Computes the lines from `made` on that a band reads, and returns their end. */
static int64_t fill_ring(const Chain *c, MovedCall *before, int64_t made, int64_t line, int64_t end, int thread) {
    const int64_t height = before->out.shape[1], band_height = c->slide->out[0].shape[1];
    const int64_t item = line / band_height * height, top = line % band_height * c->stride - c->top;
    const int64_t needed = item + clamp_i64(top + (end - line - 1) * c->stride + c->span, 0, height);
    for (made = max_i64(made, item + clamp_i64(top, 0, height)); made < needed;) {
        const int64_t count = min_i64(needed - made, c->ring - made % c->ring);
        before->out.data = start_for(&c->before->out[0], made, thread * c->ring + made % c->ring);
        multiply_lines(&before->call, made, made + count, thread);
        made += count;
    }
    return made;
}

static void run_task(const void *context, int64_t task, int thread) {
    const Chain *c = context;
    const int64_t height = c->slide->out[0].shape[1];
    MovedCall before, slide, after;
    copy_call(&slide, c->slide);
    if (c->before) {
        copy_call(&before, c->before);
        slide.in[0].data = start_for(&c->before->out[0], 0, thread * c->ring);
    }
    if (c->after)
        copy_call(&after, c->after);
    int64_t line, last, made = 0;
    for (task_range(task, c->tasks, c->lines, &line, &last); line < last;) {
        const int64_t end = min_i64(line + min_i64(c->band, height - line % height), last);
        if (c->before)
            made = fill_ring(c, &before, made, line, end, thread);
        if (c->after)
            after.in[0].data = slide.out.data = start_for(&c->slide->out[0], line, thread * c->band);
        slide_run_lines(&slide.call, line, end, c->before ? c->ring : 0, thread);
        if (c->after)
            multiply_lines(&after.call, line, end, thread);
        line = end;
    }
}

fr_status bands_launch(Stream *stream, const Call *calls, fr_error *error) {
    (void)error;
    const bool before = cpu_kernel(calls)->op != &cpu_conv_slide;
    Chain chain = chain_around(&calls[before]);
    chain.before = before ? calls : NULL;
    chain.after = calls->followers > before ? &calls[before + 1] : NULL;
    slide_begin(chain.slide);
    return run_tasks(stream, chain.tasks, run_task, &chain);
}
