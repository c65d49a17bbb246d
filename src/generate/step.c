/* Turns a planned step into the decoder's inputs, and queues it with its draws. */
#include "base/arithmetic.h"
#include "generate/scheduler.h"

#include <string.h>

enum { ALIGNMENT = DEVICE_ALIGNMENT / sizeof(int32_t), NARROWEST_TABLE = 128 };

int64_t step_padded(int64_t sequences) {
    return round_up(sequences, sequences <= 8 ? 1 : sequences <= 64 ? 8 : sequences <= 256 ? 16 : 32);
}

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

fr_status step_allocate(Scheduler *scheduler, int64_t most_picks, fr_error *error) {
    const DecoderFacts *facts = &scheduler->cache.facts;
    Device *device = state_stream(scheduler->cache.state)->device;
    Tables most = {step_padded(scheduler->options.chunk),
                   step_padded(scheduler->options.sequences),
                   table_width(facts, facts->context),
                   most_picks,
                   {0}};
    lay_out(facts, &most);
    TRY(device_tensor(device, MEMORY_DEVICE, FR_I32, 1, &most.offsets[DECODER_INPUTS], &scheduler->tables, error));
    TRY(device_tensor(device, MEMORY_DEVICE, facts->logits_type, 2, (int64_t[]){most_picks, facts->vocabulary},
                      &scheduler->logits, error));
    scheduler->staged = memory_aligned(tensor_bytes(&scheduler->tables));
    scheduler->draws = NEW_ARRAY(Draw, most_picks);
    return scheduler->staged && scheduler->draws ? FR_OK : fail_memory(error);
}

static Tables measure(const Scheduler *scheduler, const StepPlan *step) {
    const DecoderFacts *facts = &scheduler->cache.facts;
    int64_t positions = 0, count = step->turns.count;
    for (int i = 0; i < count; i++)
        positions = max_i64(positions, step->turns.at[i].first + step->turns.at[i].count);
    bool pads =
        state_stream(scheduler->cache.state)->device->backend->record && step->tokens == count && step->picks == count;
    int64_t padding = pads ? step_padded(count) - count : 0;
    Tables t = {step->tokens + padding, count + padding, table_width(facts, positions), step->picks + padding, {0}};
    lay_out(facts, &t);
    return t;
}

/* A token that the last step draws is still 0 here. */
static void write_turn(Scheduler *scheduler, const Tables *t, const Turn *turn, int32_t index, int32_t start) {
    const Sequence *s = turn->sequence;
    int32_t *in[DECODER_INPUTS], own = turn->count - turn->draft_count;
    for (int input = 0; input < DECODER_INPUTS; input++)
        in[input] = scheduler->staged + t->offsets[input];
    for (int32_t i = 0, position = turn->first; i < turn->count; i++, position++) {
        in[DECODER_TOKENS][start + i] = i >= own               ? turn->drafts[i - own]
                                        : position < s->length ? s->tokens[position]
                                                               : 0;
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
        scheduler->draws[turn->pick + i] = (Draw){s->goal.logits || !s->is_scheduled ? NULL : s, turn->first + own + i};
    }
}

static void write_tables(Scheduler *scheduler, const Tables *t, const StepPlan *step) {
    Sequence padding = {.tokens = &(int32_t){0}, .length = 1};
    memset(scheduler->staged, 0, (size_t)t->offsets[DECODER_INPUTS] * sizeof(int32_t));
    for (int32_t index = 0, start = 0; index < t->sequences; index++) {
        const Turn *turn = index < step->turns.count ? &step->turns.at[index] : &(Turn){&padding, 0, 1, .pick = index};
        write_turn(scheduler, t, turn, index, start);
        start += turn->count;
    }
}

static Tensor part_of(const Tensor *all, int64_t first, int rank, const int64_t *shape) {
    Tensor part = tensor_over(FR_I32, rank, shape, NULL);
    tensor_place(&part, all->buffer, all->offset + first * (int64_t)sizeof(int32_t));
    return part;
}

/* The row of the last step's draws that is the turn's last token, or -1. */
static int32_t awaited_row(const Turn *turn) {
    return turn->first + turn->count > turn->sequence->length && turn->sequence->awaited ? turn->sequence->drawn_row
                                                                                         : -1;
}

/* Tokens that the host has not seen go from the draws to the step on the device. In a steady batch they lie as the step
 * wants them already. */
static fr_status feed_tokens(Scheduler *scheduler, const StepPlan *step, Tensor *tokens, fr_error *error) {
    const Tensor *drawn = &scheduler->sampler.drawn[DRAWN_TOKENS];
    const Turn *turns = step->turns.at;
    for (int64_t i = 0, end = 0, run; i < step->turns.count; i += run) {
        int32_t row = awaited_row(&turns[i]);
        for (run = 1; row >= 0 && i + run < step->turns.count; run++)
            if (turns[i + run].count != 1 || awaited_row(&turns[i + run]) != row + run)
                break;
        end += turns[i].count + run - 1;
        if (row == 0 && run == step->tokens && tokens->shape[0] <= scheduler->drawn_rows) {
            *tokens = part_of(drawn, 0, 1, tokens->shape);
        } else if (row >= 0) {
            Tensor to = part_of(tokens, end - run, 1, &run), from = part_of(drawn, row, 1, &run);
            TRY(device_copy(state_stream(scheduler->cache.state), &to, &from, error));
        }
    }
    return FR_OK;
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
    TRY(feed_tokens(scheduler, step, &in[DECODER_TOKENS], error));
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
