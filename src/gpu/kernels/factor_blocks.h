/* A block op's matrix as the second factor of a product. Where it is routed, each matrix of the batch is one row of x,
 * and meets its own expert.
 *
 * Follows: packed_codes.h, status.h
 * Parameters:
 *   B_LINES                                      the columns of the matrix, or of an expert
 *   [EXPERTS, EXPERT_OFFSET(i), EXPERT_COUNT]    the expert of each row, and how many there are */
#define B_WIDTH CODE_RUN

typedef index_t B_Line;

typedef struct {
    Codes codes;
    bool present;
} B_Raw;

FUNCTION B_Line B_line(Env env, index_t batch, index_t line) {
#ifdef EXPERTS
    const i64 given = EXPERTS[EXPERT_OFFSET(batch)];
    const index_t expert = checked_index(env, given < 0 ? given - EXPERT_COUNT : given, EXPERT_COUNT);
    return MAX(expert, 0) * B_LINES + MIN(line, B_LINES - 1);
#else
    return MIN(line, B_LINES - 1);
#endif
}

FUNCTION B_Raw B_fetch(Env env, B_Line line, index_t k, bool wanted) {
    B_Raw raw;
    raw.codes = read_codes(env, line, wanted ? k : 0);
    raw.present = wanted;
    return raw;
}

FUNCTION void B_decode(B_Line line, B_Raw raw, PRIVATE sum_t *values) {
    EACH(i, B_WIDTH)
        values[i] = raw.present ? code_value(raw.codes, i) : 0;
}
