/* op_sample. A first launch, which SUMMARISES, gives a group to each CHUNK of a row. In the second a group takes the
 * row, and where top-k or top-p makes it look again, it passes over the chunks whose peaks are too low.
 *
 * Follows: team.h
 * Parameters:
 *   LOGITS, LOGIT_ROW(i), LOGIT_PITCH  the logits and where they lie
 *   SETTINGS, SETTING(i), KEYS, KEY(i)  the other operands, and where their elements lie
 *   SAMPLE_*                           the places of the settings, and SAMPLE_NO_TOKEN
 *   TOKENS, CHUNK, CHUNKS              in a row, in a chunk, and chunks in a row
 *   PEAKS, WINNERS, MASSES             of each chunk: its likeliest token, its best with noise, and its weight
 *   SUMMARISES, [DRAWN]                as above; the result */
#define add(x, y) ((x) + (y))
#define SHARERS 32 /* of a chunk, in the second launch */
#define HAS_NAN (~(u64)0)

DEFINE_TEAM_FOLD(group_best, u64, MAX, THREADS)
DEFINE_TEAM_FOLD(group_total, f32, add, THREADS)

/* Numbers that sort as the floats do. */
FUNCTION u32 rank_of(f32 x) {
    return x < 0 ? ~f32_bits(x) : f32_bits(x) | 0x80000000u;
}

FUNCTION f32 float_of(u32 rank) {
    return bits_f32(rank >> 31 ? rank & 0x7fffffffu : ~rank);
}

/* The greatest entry has the highest score, and then the lowest token. */
FUNCTION u64 entry_of(f32 score, index_t token) {
    return (u64)rank_of(score) << 32 | ~(u32)token;
}

#define entry_rank(entry) ((u32)((entry) >> 32))
#define entry_token(entry) ((i32) ~(u32)(entry))
#define setting(row, which) SETTINGS[SETTING((row)*SAMPLE_SETTING_COUNT + (which))]

FUNCTION u32 scrambled(u32 x) {
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

FUNCTION f32 logit_at(Env env, index_t row, index_t token) {
    return token < TOKENS ? LOGITS_get(LOGIT_ROW(row) + token * LOGIT_PITCH) : -F32_INFINITY;
}

FUNCTION u64 with_noise(Env env, index_t row, index_t token, f32 logit, f32 temperature) {
    const u32 bits = scrambled(scrambled((u32)token ^ KEYS[KEY(2 * row)]) + KEYS[KEY(2 * row + 1)]);
    const f32 uniform = MIN(((f32)bits + 0.5f) * 2.32830644e-10f, 0.99999994f);
    const f32 time = uniform < 0.01f ? uniform * (1 + uniform * (0.5f + uniform / 3)) : -log(1 - uniform);
    return logit > -F32_INFINITY ? entry_of(logit - temperature * log(time), token) : 0;
}

FUNCTION f32 weight_of(f32 logit, f32 peak, f32 temperature) {
    return logit == peak ? 1 : quick_exp((logit - peak) / temperature);
}

#if SUMMARISES
KERNEL {
    BEGIN;
    SHARED u64 entries[2 * TEAM_SLOTS];
    SHARED f32 slots[TEAM_SLOTS];
    const index_t row = GROUP / CHUNKS, first = GROUP % CHUNKS * CHUNK + THREAD;
    f32 logits[CHUNK / THREADS], mass = 0;
    u64 peak = 0, winner = 0;
    WAIT_FOR_INPUTS();
    const f32 temperature = setting(row, SAMPLE_TEMPERATURE);
    EACH(i, CHUNK / THREADS) {
        logits[i] = logit_at(env, row, first + i * THREADS);
        const u64 entry = logits[i] != logits[i] ? HAS_NAN : entry_of(logits[i], first + i * THREADS);
        peak = MAX(peak, entry);
    }
    peak = group_best(env, entries, peak);
    for (int i = 0; temperature > 0 && i < CHUNK / THREADS; i++) {
        const u64 entry = with_noise(env, row, first + i * THREADS, logits[i], temperature);
        winner = MAX(winner, entry);
        mass += weight_of(logits[i], float_of(entry_rank(peak)), temperature);
    }
    winner = group_best(env, entries + TEAM_SLOTS, winner);
    mass = group_total(env, slots, mass);
    if (THREAD == 0) {
        PEAKS[GROUP] = peak;
        WINNERS[GROUP] = winner;
        MASSES[GROUP] = mass;
    }
    REJOIN();
}
#else
typedef enum { COUNTS, WEIGHS, RACES } Task;

typedef struct {
    f32 sum;
    u64 winner;
} Finding;

/* Over the tokens whose rank is at least `floor`. */
FUNCTION Finding scan(Env env, LOCAL u64 *entries, LOCAL f32 *slots, Task task, u32 floor, f32 peak, f32 temperature) {
    Finding found = {0, 0};
    for (index_t chunk = THREAD / SHARERS; chunk < CHUNKS; chunk += THREADS / SHARERS) {
        if (entry_rank(PEAKS[GROUP * CHUNKS + chunk]) < floor)
            continue;
        f32 logits[CHUNK / SHARERS];
        const index_t first = chunk * CHUNK + THREAD % SHARERS;
        EACH(i, CHUNK / SHARERS)
            logits[i] = logit_at(env, GROUP, first + i * SHARERS);
        EACH(i, CHUNK / SHARERS) {
            if (rank_of(logits[i]) < floor)
                continue;
            const u64 entry = task == RACES ? with_noise(env, GROUP, first + i * SHARERS, logits[i], temperature) : 0;
            found.winner = MAX(found.winner, entry);
            found.sum += task == WEIGHS ? weight_of(logits[i], peak, temperature) : 1;
        }
    }
    BARRIER();
    found.winner = group_best(env, entries, found.winner);
    found.sum = group_total(env, slots, found.sum);
    return found;
}

/* Each of the k highest chunks has a token that reaches this. */
FUNCTION u64 kth_peak(Env env, f32 k) {
    GLOBAL const u64 *peaks = PEAKS + GROUP * CHUNKS;
    u64 found = 0;
    for (index_t own = THREAD; own < CHUNKS; own += THREADS) {
        index_t higher = 0;
        for (index_t other = 0; other < CHUNKS; other++)
            higher += peaks[other] > peaks[own];
        found = higher + 1 == (index_t)k ? peaks[own] : found;
    }
    return found;
}

typedef enum { FINDS_TOP_K, WEIGHS_TOP_K, JUDGES, REDRAWS, DONE } Phase;

KERNEL {
    BEGIN;
    SHARED u64 entries[3 * TEAM_SLOTS];
    SHARED f32 slots[TEAM_SLOTS];
    u64 best = 0, winner = 0;
    f32 total = 0;
    WAIT_FOR_INPUTS();
    const f32 temperature = setting(GROUP, SAMPLE_TEMPERATURE), top_k = setting(GROUP, SAMPLE_TOP_K);
    const f32 top_p = setting(GROUP, SAMPLE_TOP_P), min_p = setting(GROUP, SAMPLE_MIN_P);
    const bool has_top_k = temperature > 0 && top_k >= 1 && top_k < TOKENS;
    for (index_t at = GROUP * CHUNKS + THREAD; at < (GROUP + 1) * CHUNKS; at += THREADS) {
        best = MAX(best, PEAKS[at]);
        winner = MAX(winner, WINNERS[at]);
    }
    best = group_best(env, entries, best);
    winner = group_best(env, entries + TEAM_SLOTS, winner);
    const f32 peak = float_of(entry_rank(best));
    for (index_t at = GROUP * CHUNKS + THREAD; at < (GROUP + 1) * CHUNKS; at += THREADS)
        total += MASSES[at] * weight_of(float_of(entry_rank(PEAKS[at])), peak, temperature);
    total = group_total(env, slots, total);
    const u64 kth = group_best(env, entries + 2 * TEAM_SLOTS, has_top_k ? kth_peak(env, top_k) : 0);
    const bool is_sound = best != HAS_NAN && peak > -F32_INFINITY, draws = is_sound && temperature > 0;
    const u32 by_min_p = rank_of(min_p > 0 ? fmin(peak + temperature * log(min_p), peak) : -F32_INFINITY);

    /* One loop with one scan in it, so that every thread meets the same barriers. */
    u32 low = MAX(entry_rank(kth), rank_of(-F32_INFINITY)), high = entry_rank(best);
    Phase phase = !draws ? DONE : has_top_k ? FINDS_TOP_K : top_p < 1 || min_p > 0 ? JUDGES : DONE;
    while (phase != DONE) {
        const u32 own = rank_of(logit_at(env, GROUP, MAX(entry_token(winner), 0)));
        const u32 floor = MAX(low, by_min_p), middle = high - (high - low) / 2;
        phase = phase == JUDGES && own < floor ? REDRAWS : phase;
        const Finding found = scan(env, entries, slots,
                                   phase == FINDS_TOP_K ? COUNTS
                                   : phase == REDRAWS   ? RACES
                                                        : WEIGHS,
                                   phase == FINDS_TOP_K    ? middle
                                   : phase == WEIGHS_TOP_K ? low
                                                           : MAX(floor, own + 1),
                                   peak, temperature);
        if (phase == FINDS_TOP_K) {
            low = found.sum >= top_k ? middle : low;
            high = found.sum > top_k ? high : found.sum == top_k ? middle : MAX(middle - 1, low);
            phase = low < high ? phase : top_p < 1 ? WEIGHS_TOP_K : JUDGES;
        } else if (phase == JUDGES) {
            phase = !(top_p < 1) || own == entry_rank(best) || found.sum < top_p * total ? DONE : REDRAWS;
        } else {
            total = phase == WEIGHS_TOP_K ? found.sum : total;
            winner = phase == REDRAWS ? found.winner : winner;
            phase = phase == REDRAWS && !(top_p < 1) ? DONE : JUDGES;
        }
    }
    if (THREAD == 0)
        DRAWN[GROUP] = !is_sound ? SAMPLE_NO_TOKEN : entry_token(draws ? winner : best);
    REJOIN();
}
#endif
