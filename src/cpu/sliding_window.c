#include "cpu/sliding_window.h"

enum { STRETCH_ELEMENTS = 4096, TILE_PIXELS = 4, WIDE_PIXEL = 2 * MAX_LANES };

typedef struct WindowJob {
    const Call *call;
    const Windows *w;
    const char *input;
    float *result;
    int32_t zero;
    ptrdiff_t skipped;
} WindowJob;

/* The taps that fall on the input from one place. */
typedef struct Taps {
    ptrdiff_t *in_offsets, *weight_offsets;
    int64_t count;
    int64_t lasts; /* for how many places, a period apart along the last axis listed, they stay the same */
} Taps;

/* The coordinate that tap `k` reads from `place`. False if a transposed window's tap falls between two. */
static bool coordinate_of(const Sweep *sweep, const WindowAxis *axis, int64_t place, int64_t k, int64_t *coordinate) {
    if (!sweep->transposed) {
        *coordinate = place * axis->stride + k * axis->dilation - axis->before;
        return true;
    }
    int64_t spread = place + axis->before - k * axis->dilation;
    *coordinate = spread / axis->stride;
    return spread % axis->stride == 0;
}

/* Extends each tap of `outer` along one more axis. Weight offsets are still tap numbers times `channels`. */
static void extend_taps(const Windows *w, const Taps *outer, int index, int64_t place, Taps *taps) {
    const Sweep *sweep = &w->image.sweep;
    const WindowAxis *axis = &sweep->axes[index];
    int64_t later_taps = 1, farthest = 0, count = 0, at;
    bool whole = true;
    for (int later = index + 1; later < MAX_SPATIAL_AXES; later++)
        later_taps *= sweep->axes[later].kernel;
    for (int64_t i = 0; i < outer->count; i++)
        for (int64_t k = 0; k < axis->kernel; k++) {
            if (!coordinate_of(sweep, axis, place, k, &at))
                continue;
            whole &= at >= 0 && at < axis->input;
            if (at < 0 || at >= axis->input)
                continue;
            farthest = max_i64(farthest, at);
            taps->in_offsets[count] =
                outer->in_offsets[i] + (ptrdiff_t)(at * w->image.steps[index] + k * later_taps * w->tap_step);
            taps->weight_offsets[count++] = outer->weight_offsets[i] + (ptrdiff_t)(k * later_taps * w->channels);
        }
    taps->count = count;
    taps->lasts = whole && count ? (axis->input - 1 - farthest) / (sweep->transposed ? 1 : axis->stride) + 1 : 1;
}

/* Neighbouring pixels stand for the channels of wider ones, which fill the lanes. */
static void pool_line(void (*pool)(const TapRun *run), TapRun run) {
    int64_t count = run.pixels * run.channels, done = count - count % WIDE_PIXEL;
    run.in_step = run.out_step = (ptrdiff_t)(run.channels = WIDE_PIXEL);
    run.pixels = count / WIDE_PIXEL;
    pool(&run);
    run.in = (const float *)run.in + done;
    run.out = (float *)run.out + done;
    run.channels = count - done;
    run.pixels = 1;
    pool(&run);
}

static void run_groups(const WindowJob *job, TapRun *run, int64_t place, float *sums) {
    const Windows *w = job->w;
    const CpuKernel *kernel = cpu_kernel(job->call);
    if (w->averages) {
        const Sweep *sweep = &w->image.sweep;
        run->divisor =
            (float)max_i64(1, w->counts_padding ? sweep_padded_taps(sweep, place % sweep->places) : run->taps);
    }
    for (int64_t group = 0; group < w->groups; group++) {
        run->in = job->input + group * w->group_step * 4;
        run->start = head_bias(job->call, group * w->channels);
        run->out = sums + group * w->channels;
        run->finish = head_finish(job->call, (place * w->groups + group) * w->channels);
        if (w->pools_lines && run->pixels > 1)
            pool_line(kernel->simd->taps[w->function], *run);
        else
            kernel->simd->taps[w->function](run);
    }
}

/* The places of a transposed window that share their taps are a stride apart. */
static void run_stretch(const WindowJob *job, const Stretch *stretch, int64_t place, float *sums, ptrdiff_t *room) {
    const Windows *w = job->w;
    const Sweep *sweep = &w->image.sweep;
    const int64_t stride = sweep->axes[AXIS_X].stride, period = sweep->transposed ? stride : 1;
    const int64_t width = w->groups * w->channels, most = sweep->taps;
    Taps item = {&(ptrdiff_t){(ptrdiff_t)stretch->item * w->image.batch_step - job->skipped}, &(ptrdiff_t){0}, 1, 1};
    Taps taps = {room, room + most, 0, 0}, line = {room + 2 * most, room + 3 * most, 0, 0};
    extend_taps(w, &item, AXIS_Z, stretch->at[AXIS_Z], &taps);
    extend_taps(w, &taps, AXIS_Y, stretch->at[AXIS_Y], &line);
    TapRun run = {.weights = w->weights_in_scratch ? job->call->scratch.data : cpu_kernel(job->call)->weights,
                  .in_step = w->image.steps[AXIS_X] * (ptrdiff_t)(sweep->transposed ? 1 : stride),
                  .out_step = (ptrdiff_t)(period * width),
                  .in_offsets = taps.in_offsets,
                  .weight_offsets = taps.weight_offsets,
                  .channels = w->channels,
                  .divisor = 1,
                  .group = w->narrow_group,
                  .spread = w->spread,
                  .depth = w->depth,
                  .weight_step = (ptrdiff_t)(sweep->taps * w->channels),
                  .zero = job->zero};
    for (int64_t phase = 0; phase < min_i64(period, stretch->length); phase++)
        for (int64_t i = phase; i < stretch->length; i += run.pixels * period) {
            extend_taps(w, &line, AXIS_X, stretch->at[AXIS_X] + i, &taps);
            run.taps = taps.count;
            run.pixels = min_i64(taps.lasts, period == 1 ? stretch->length - i : ceil_div(stretch->length - i, period));
            run_groups(job, &run, place + i, sums + i * width);
        }
}

static void run_places(const WindowJob *job, int64_t place, int64_t end, int thread) {
    const Windows *w = job->w;
    char *room = room_of(job->call, &w->rooms, thread);
    const int64_t width = w->groups * w->channels;
    while (place < end) {
        Stretch stretch = stretch_at(&w->image, place, min_i64(end - place, w->longest_stretch));
        float *sums = w->in_result ? job->result + place * width : (float *)(room + w->sums_at);
        run_stretch(job, &stretch, place, sums, (ptrdiff_t *)(room + w->offsets_at));
        epilogue_run(job->call, &(Area){place, stretch.length, 0, width}, sums, (ptrdiff_t)width,
                     room + w->registers_at);
        place += stretch.length;
    }
}

static void run_task(const void *context, int64_t task, int thread) {
    const WindowJob *job = context;
    int64_t first, end;
    task_range(task, job->w->tasks, job->w->image.places, &first, &end);
    run_places(job, first, end, thread);
}

void windows_run_places(const Call *call, const Windows *windows, const void *input, int64_t skipped, int64_t first,
                        int64_t end, int thread) {
    run_places(&(WindowJob){call, windows, input, call->out[0].data, 0, (ptrdiff_t)skipped}, first, end, thread);
}

void windows_bind(Call *call, Windows *w) {
    const Sweep *sweep = &w->image.sweep;
    int64_t width = w->groups * w->channels, line = sweep->axes[AXIS_X].output;
    int64_t lanes = cpu_kernel(call)->simd->lanes;
    double vectors =
        (double)w->image.places * (double)(w->groups * ceil_div(w->channels * max_i64(w->depth, 1), lanes));
    w->tasks = task_count(call, vectors * (double)(sweep->taps * max_i64(w->narrow_group, 1) + 4), w->image.places);
    w->longest_stretch = line;
    if (cpu_kernel(call)->script || cpu_kernel(call)->head.requantizes)
        w->longest_stretch =
            min_i64(line, round_up(max_i64(STRETCH_ELEMENTS / width, 4 * (int64_t)TILE_PIXELS), TILE_PIXELS));
    w->pools_lines =
        call->node->op == &op_pool && width < lanes && w->image.steps[AXIS_X] * sweep->axes[AXIS_X].stride == width;
    w->in_result = !call->node->epilogue || result_holds_sums(call->node);
    w->offsets_at = room_take(&w->rooms.each, 4 * sweep->taps, sizeof(ptrdiff_t));
    w->sums_at = room_take(&w->rooms.each, w->in_result ? 0 : w->longest_stretch * width, sizeof(float));
    w->registers_at = room_take(&w->rooms.each, 1, epilogue_bind(call));
    rooms_reserve(call, &w->rooms, cpu_kernel(call)->threads);
}

void windows_run(Stream *stream, const Call *call, const Windows *windows, const void *input, void *result,
                 int32_t zero) {
    run_tasks(stream, windows->tasks, run_task, &(WindowJob){call, windows, input, result, zero, 0});
}
