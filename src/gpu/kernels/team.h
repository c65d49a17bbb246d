/* Folding one value from each member of a team: `size` adjacent threads, a power of two that divides THREADS. */

#define TEAM_SLOTS (THREADS / LANES) /* of the shared array that a fold needs */
#define TEAM_FAN 16                  /* the most slots that every member reads for itself */

#if LANES > 1
#define FOLD_LANES(T, value, combine, size)                                                                            \
    UNROLL for (int mask = MIN(size, LANES) / 2; mask > 0; mask /= 2) {                                                \
        union {                                                                                                        \
            T whole;                                                                                                   \
            u32 words[CEIL_DIV(sizeof(T), 4)];                                                                         \
        } other;                                                                                                       \
        other.words[0] = 0;                                                                                            \
        other.whole = value;                                                                                           \
        EACH(i, (int)CEIL_DIV(sizeof(T), 4))                                                                           \
            other.words[i] = lane_xor(other.words[i], mask);                                                           \
        value = combine(value, other.whole);                                                                           \
    }
#else
#define FOLD_LANES(T, value, combine, size)
#endif

/* Defines `T name(env, LOCAL T *slots, T value)`, which the whole group calls, and which gives every member its team's
 * total. A barrier must pass before `slots` is used again. */
#define DEFINE_TEAM_FOLD(name, T, combine, size)                                                                       \
    FUNCTION T name(Env env, LOCAL T *slots, T value) {                                                                \
        FOLD_LANES(T, value, combine, size)                                                                            \
        const int parts = (size) / LANES, slot = THREAD / LANES, first = THREAD / (size)*parts;                        \
        if (parts > 1) {                                                                                               \
            if (THREAD % LANES == 0)                                                                                   \
                slots[slot] = value;                                                                                   \
            BARRIER();                                                                                                 \
        }                                                                                                              \
        if (parts > TEAM_FAN) {                                                                                        \
            if (THREAD % LANES == 0 && slot - first < TEAM_FAN) {                                                      \
                for (int i = TEAM_FAN; i < parts; i += TEAM_FAN) {                                                     \
                    T other = slots[slot + i];                                                                         \
                    value = combine(value, other);                                                                     \
                }                                                                                                      \
                slots[slot] = value;                                                                                   \
            }                                                                                                          \
            BARRIER();                                                                                                 \
        }                                                                                                              \
        if (parts > 1) {                                                                                               \
            value = slots[first];                                                                                      \
            EACH(i, MIN(parts, TEAM_FAN) - 1) {                                                                        \
                T other = slots[first + 1 + i];                                                                        \
                value = combine(value, other);                                                                         \
            }                                                                                                          \
        }                                                                                                              \
        return value;                                                                                                  \
    }
