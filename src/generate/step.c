/* Turns a planned step into the decoder's inputs, and queues it with its draws. */
#include "base/arithmetic.h"
#include "generate/scheduler.h"

#include <string.h>

enum { ALIGNMENT = DEVICE_ALIGNMENT / sizeof(int32_t), NARROWEST_TABLE = 128 };

/* The inputs lie one after another in one buffer, so that one upload brings them all. */
typedef struct Tables {
    int64_t tokens, sequences, width, picks;
    int64_t offsets[DECODER_INPUTS + 1];
} Tables;

static int input_shape(const Tables *t, int input, int64_t *shape) {
    bool is_table = input == DECODER_PAGES || input == DECODER_WINDOW_PAGES;
    shape[0] = input <= DECODER_OWNERS  ? t->tokens
               : input == DECODER_PICKS ? t->picks
                                        : t->sequences + (input == DECODER_STARTS);
    shape[1] = is_table ? t->width : 1;
    return 1 + is_table;
}

/* A table that no layer reads lies over the other. */
static void lay_out(const DecoderFacts *facts, Tables *t) {
    for (int input = 0; input < DECODER_INPUTS; input++) {
        int64_t shape[2];
        (void)input_shape(t, input, shape);
        bool is_overlaid = input == DECODER_PAGES && !(facts->bytes[SLOT_PAGES] && facts->bytes[SLOT_WINDOW_PAGES]);
        t->offsets[input + 1] = t->offsets[input] + (is_overlaid ? 0 : round_up(shape[0] * shape[1], ALIGNMENT));
    }
}

static int64_t table_width(const DecoderFacts *facts, int64_t positions) {
    int64_t width = NARROWEST_TABLE;
    while (width * PAGE_TOKENS < positions)
        width *= 2;
    return min_i64(width, ceil_div(facts->context, PAGE_TOKENS));
}

fr_status step_allocate(Scheduler *scheduler, fr_error *error) {
    const DecoderFacts *facts = &scheduler->cache.facts;
    const SchedulerOptions *options = &scheduler->options;
    Device *device = state_stream(scheduler->cache.state)->device;
    StepShape room = {options->chunk, options->sequences,
                      min_i64(options->sequences * (1 + options->drafts), options->chunk)};
    if (MAY_QUEUE_STEPS) {
        room = padded_room(scheduler, room);
        TRY(device_tensor(device, MEMORY_DEVICE, FR_I32, 1, &room.tokens, &scheduler->fed, error));
    }
    Tables most = {room.tokens, room.sequences, table_width(facts, facts->context), room.picks, {0}};
    lay_out(facts, &most);
    TRY(device_tensor(device, MEMORY_DEVICE, FR_I32, 1, &most.offsets[DECODER_INPUTS], &scheduler->tables, error));
    TRY(device_tensor(device, MEMORY_DEVICE, facts->logits_type, 2, (int64_t[]){room.picks, facts->vocabulary},
                      &scheduler->logits, error));
    scheduler->staged = memory_aligned(tensor_bytes(&scheduler->tables));
    scheduler->draws = NEW_ARRAY(Draw, room.picks);
    return scheduler->staged && scheduler->draws
               ? sampler_open(&scheduler->sampler, &scheduler->cache, room.picks, error)
               : fail_memory(error);
}

static Tables measure(const Scheduler *scheduler, const StepPlan *step) {
    const DecoderFacts *facts = &scheduler->cache.facts;
    int64_t positions = 0;
    for (int i = 0; i < step->turns.count; i++)
        positions = max_i64(positions, step->turns.at[i].first + step->turns.at[i].count);
    StepShape shape = MAY_QUEUE_STEPS && scheduler->pads ? padded_shape(scheduler, step)
                                                         : (StepShape){step->tokens, step->turns.count, step->picks};
    Tables t = {shape.tokens, shape.sequences, table_width(facts, positions), shape.picks, {0}};
    lay_out(facts, &t);
    return t;
}

/* In place of a token that the last step draws goes its row, counted from the end of the draws. */
static void write_turn(Scheduler *scheduler, const Tables *t, const Turn *turn, int32_t index, int32_t start) {
    const Sequence *s = turn->sequence;
    int32_t *in[DECODER_INPUTS], own = turn->count - turn->draft_count;
    for (int input = 0; input < DECODER_INPUTS; input++)
        in[input] = scheduler->staged + t->offsets[input];
    for (int32_t i = 0, position = turn->first; i < turn->count; i++, position++) {
        in[DECODER_TOKENS][start + i] = i >= own               ? turn->drafts[i - own]
                                        : position < s->length ? s->tokens[position]
                                                               : s->drawn_row - (int32_t)scheduler->sampler.most_rows;
        in[DECODER_POSITIONS][start + i] = position;
        in[DECODER_OWNERS][start + i] = index;
    }
    in[DECODER_STARTS][index + 1] = start + turn->count;
    in[DECODER_LENGTHS][index] = s->length + s->awaited;
    in[DECODER_CELLS][index] = s->held.cell;
    size_t bytes = (size_t)ceil_div(turn->first + turn->count, PAGE_TOKENS) * sizeof(int32_t);
    for (int kind = 0; bytes && kind < SLOT_CELLS; kind++)
        if (scheduler->cache.facts.bytes[kind] && s->held.room)
            memcpy(in[DECODER_PAGES + kind] + index * t->width, s->held.pages[kind], bytes);
    for (int32_t i = 0; turn->pick >= 0 && i <= turn->draft_count; i++) {
        in[DECODER_PICKS][turn->pick + i] = start + own - 1 + i;
        scheduler->draws[turn->pick + i] = (Draw){s->goal.logits ? NULL : s, turn->first + own + i};
    }
}

/* Padding is token 0, on page 0 and in cell 0, and its picks are the step's first token. */
static void write_tables(Scheduler *scheduler, const Tables *t, const StepPlan *step) {
    static int32_t zeros[MOST_PADDING_TOKENS];
    memset(scheduler->staged, 0, (size_t)t->offsets[DECODER_INPUTS] * sizeof(int32_t));
    memset(scheduler->draws, 0, (size_t)t->picks * sizeof(Draw));
    int32_t index = 0, start = 0;
    for (; index < step->turns.count; start += step->turns.at[index++].count)
        write_turn(scheduler, t, &step->turns.at[index], index, start);
    for (; MAY_QUEUE_STEPS && index < t->sequences; index++, start++) {
        Sequence padding = {.tokens = zeros, .length = index + 1 < t->sequences ? 1 : (int32_t)t->tokens - start};
        write_turn(scheduler, t, &(Turn){&padding, 0, padding.length, .pick = -1}, index, start);
    }
}

static Tensor part_of(const Tensor *all, int64_t first, int rank, const int64_t *shape) {
    Tensor part = tensor_over(FR_I32, rank, shape, NULL);
    tensor_place(&part, all->buffer, all->offset + first * (int64_t)sizeof(int32_t));
    return part;
}

fr_status step_queue(Scheduler *scheduler, StepPlan *step, int ticket, fr_error *error) {
    State *state = scheduler->cache.state;
    Stream *stream = state_stream(state);
    Tables t = measure(scheduler, step);
    write_tables(scheduler, &t, step);
    Tensor staged = tensor_over(FR_I32, 1, &t.offsets[DECODER_INPUTS], scheduler->staged);
    Tensor uploaded = part_of(&scheduler->tables, 0, 1, staged.shape), in[DECODER_INPUTS], logits = scheduler->logits;
    TRY(device_copy(stream, &uploaded, &staged, error));
    const Tensor *inputs[DECODER_INPUTS];
    for (int input = 0; input < DECODER_INPUTS; input++) {
        int64_t shape[2];
        int rank = input_shape(&t, input, shape);
        in[input] = part_of(&scheduler->tables, t.offsets[input], rank, shape);
        inputs[input] = &in[input];
    }
    TRY(MAY_QUEUE_STEPS && scheduler->runs_ahead ? feed_tokens(scheduler, step, &in[DECODER_TOKENS], error) : FR_OK);
    logits.shape[0] = t.picks;
    TRY(state_run(state, inputs, &logits, RUN_ASYNC | RUN_CONTINUES, error));
    TRY(step->draws ? sampler_queue(&scheduler->sampler, &logits, scheduler->draws, ticket, error) : FR_OK);
    scheduler->drawn_rows = step->draws ? t.picks : scheduler->drawn_rows;
    for (const Turn *turn = step->turns.at; turn < step->turns.at + step->turns.count; turn++)
        if (turn->pick >= 0 && !turn->sequence->goal.logits) {
            turn->sequence->awaited++;
            turn->sequence->drawn_row = turn->pick;
        }
    return stream->device->backend->mark ? stream->device->backend->mark(stream, ticket, error) : FR_OK;
}
