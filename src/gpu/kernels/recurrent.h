/* A recurrent layer. A TEAM of threads gives one unit of one batch item its next state, from the hidden state of the
 * step before: the two alternate between the halves of STATES. A GRU that resets before its product needs two PHASES
 * for each step, and leaves the reset state in MEMORY between them. An LSTM keeps its cell state there.
 *
 * A launch takes one phase, the TURNth. If the layer is small, a group for each batch item takes ALL_TURNS instead.
 *
 * Follows: team.h, status.h
 * Parameters:
 *   X, X_ROW(i), X_PITCH                                 the inputs' products, for each step and item
 *   WEIGHTS, ROW_PITCH, COLUMN_PITCH                     those of the hidden state
 *   [GATE_BIAS, GATE_BIAS_PITCH, LENGTHS, LENGTH_PITCH]  as in op_recurrent
 *   Y, STATES, [MEMORY], [UPDATES]                       the result; as above; a GRU's update gates between its
 *                                                        phases
 *   STEPS, BATCH, UNITS, GATES                           extents, and the gates of a unit
 *   REVERSE, WITH_CELLS, [CELL_CLIP]                     as in RecurrentAttrs
 *   TEAM, PHASES, [TURN], [ALL_TURNS], [ITEM_GROUPS]     as above; the groups of one batch item (a divisor) */
#define TEAMS (THREADS / TEAM)
#define sigmoid(x) (1 / (1 + exp(-(x))))

typedef struct {
    real_t at[GATES];
} Gates;

FUNCTION Gates add_gates(Gates x, Gates y) {
    EACH(gate, GATES)
        x.at[gate] += y.at[gate];
    return x;
}

DEFINE_TEAM_FOLD(team_total, Gates, add_gates, TEAM)

FUNCTION Gates own_products(Env env, GLOBAL const real_t *state, index_t unit, bool wanted, bool second_phase) {
    Gates sums;
    EACH(gate, GATES)
        sums.at[gate] = 0;
    for (index_t k = THREAD % TEAM * WEIGHTS_WIDTH; wanted && k < UNITS; k += TEAM * WEIGHTS_WIDTH) {
        EACH(gate, GATES) {
            real_t weights[WEIGHTS_WIDTH];
            WEIGHTS_load_if(PHASES == 1 || second_phase == (gate == 2),
                            (gate * UNITS + unit) * ROW_PITCH + k * COLUMN_PITCH, weights);
            EACH(i, WEIGHTS_WIDTH)
                sums.at[gate] += weights[i] * state[k + i];
        }
    }
    return sums;
}

#ifdef GATE_BIAS
#define GATE_BIAS_AT(unit) GATE_BIAS_get((unit)*GATE_BIAS_PITCH)
#else
#define GATE_BIAS_AT(unit) 0
#endif

/* `at` is the unit's place in MEMORY, and in UPDATES, where the first phase leaves the update gate. */
FUNCTION real_t next_hidden(Env env, Gates x, Gates sums, real_t hidden, index_t unit, index_t at, bool second_phase) {
    const Gates all = add_gates(x, sums);
#if GATES == 1
    return tanh(all.at[0]);
#elif GATES == 4
    MEMORY[at] = sigmoid(all.at[2]) * MEMORY[at] + sigmoid(all.at[0]) * tanh(all.at[3]);
#ifdef CELL_CLIP
    MEMORY[at] = MEMORY[at] > CELL_CLIP ? CELL_CLIP : MEMORY[at] < -CELL_CLIP ? -CELL_CLIP : MEMORY[at];
#endif
    return sigmoid(all.at[1]) * tanh(MEMORY[at]);
#else
    real_t kept = sigmoid(all.at[0]), reset = sigmoid(all.at[1]);
#if PHASES == 2
    if (!second_phase) {
        MEMORY[at] = reset * hidden;
        UPDATES[at] = kept;
        return hidden;
    }
    kept = UPDATES[at];
    reset = 1;
#endif
    return (1 - kept) * tanh(x.at[2] + reset * (sums.at[2] + GATE_BIAS_AT(unit))) + kept * hidden;
#endif
}

FUNCTION void take_turn(Env env, LOCAL Gates *slots, index_t turn, index_t item, index_t unit) {
    const index_t step = turn / PHASES, at = item * UNITS + unit;
    const bool second_phase = turn % PHASES == 1;
    index_t length = STEPS;
#ifdef LENGTHS
    length = checked_length(env, LENGTHS[item * LENGTH_PITCH], length);
#endif
    const bool running = step < length;
    GLOBAL const real_t *before = STATES + step % 2 * (BATCH * UNITS) + item * UNITS;
    GLOBAL const real_t *state = second_phase ? MEMORY + item * UNITS : before;
    const Gates sums = team_total(env, slots, own_products(env, state, unit, running && unit < UNITS, second_phase));
    if (THREAD % TEAM == 0 && unit < UNITS) {
        const index_t row = (REVERSE && running ? length - 1 - step : step) * BATCH + item;
        Gates x;
        EACH(gate, GATES)
            x.at[gate] = X_get(X_ROW(row) + (gate * UNITS + unit) * X_PITCH);
        const real_t hidden = running ? next_hidden(env, x, sums, before[unit], unit, at, second_phase) : before[unit];
        STATES[(1 - step % 2) * (BATCH * UNITS) + at] = hidden;
        Y_set(row * (1 + WITH_CELLS) * UNITS + unit, running ? hidden : 0);
        if (WITH_CELLS)
            Y_set((2 * row + 1) * UNITS + unit, running ? MEMORY[at] : 0);
    }
}

KERNEL {
    BEGIN;
    SHARED Gates slots[TEAM_SLOTS];
    WAIT_FOR_INPUTS();
#ifdef ALL_TURNS
    for (index_t turn = 0; turn < ALL_TURNS; turn++) {
        for (index_t first = 0; first < UNITS; first += TEAMS) {
            take_turn(env, slots, turn, GROUP, first + THREAD / TEAM);
            BARRIER();
        }
    }
#else
    take_turn(env, slots, TURN, ITEM_GROUPS_div(GROUP), ITEM_GROUPS_mod(GROUP) * TEAMS + THREAD / TEAM);
#endif
    REJOIN();
}
