/* Runs a script, piece by piece. */
#include "cpu/interpreter/script.h"
#include "cpu/planes.h"

#include <string.h>

typedef struct Piece {
    const Call *call;
    const Script *script;
    const Walk *walk;
    char *registers;
    int64_t rows, columns;
    int64_t position[FR_MAX_RANK + 1]; /* of its first element */
    Plane anchor;
    Plane values[MAX_COMMANDS];
} Piece;

static ptrdiff_t offset_in(const Piece *piece, int operand) {
    ptrdiff_t offset = 0;
    for (int axis = 1; axis < piece->walk->rank; axis++)
        offset += piece->walk->strides[operand][axis] * (ptrdiff_t)piece->position[axis];
    return offset;
}

/* In integers, since an empty tensor has no address, and one that bands.c has moved may begin at any, even 0. */
static Plane operand_plane(const Piece *piece, int operand) {
    int output = operand - piece->script->region->input_count;
    char *data =
        output < 0 ? piece->call->in[piece->script->first_input + operand].data : piece->call->out[output].data;
    const ptrdiff_t *strides = &piece->walk->strides[operand][piece->walk->rank - 2];
    return (Plane){(void *)((uintptr_t)data + (uintptr_t)offset_in(piece, operand)), strides[0], strides[1]};
}

static void count_positions(const Piece *piece, const Command *command, const Plane *out, int64_t rows,
                            int64_t columns) {
    const ptrdiff_t *strides = &piece->walk->strides[command->operand][piece->walk->rank - 2];
    int64_t first = command->step->kind == STEP_DIM ? dim_evaluate(command->step->dim, piece->call->symbols)
                                                    : offset_in(piece, command->operand);
    plane_count(&(TypedPlane){*out, command->held}, command->type, first, strides[0], strides[1], rows, columns);
}

static void load(const Piece *piece, const Command *command, Plane *out, int64_t rows, int64_t columns) {
    TypedPlane from = {operand_plane(piece, command->operand), command->type};
    if (piece->walk->joins_rows && from.plane.row_step == from.plane.step * columns)
        columns *= rows, rows = 1;
    if (command->type == command->held && from.plane.step == (ptrdiff_t)type_size(command->held) &&
        (rows == 1 || !piece->walk->joins_rows))
        *out = from.plane;
    else
        plane_convert(piece->script->simd, command->kernel, &(TypedPlane){*out, command->held}, &from, rows, columns);
}

static void store(const Piece *piece, const Command *command, const Plane *from) {
    const Region *region = piece->script->region;
    TypedPlane to = {operand_plane(piece, command->operand), command->type};
    to.plane.step = (ptrdiff_t)type_size(command->type);
    int64_t rows = piece->rows, columns = region->per_row[command->operand - region->input_count] ? 1 : piece->columns;
    if (piece->walk->joins_rows)
        columns *= rows, rows = 1;
    plane_convert(piece->script->simd, command->kernel, &to, &(TypedPlane){*from, command->held}, rows, columns);
}

static void run_on_scalars(const Piece *piece, const Command *command, const Plane *out, int64_t rows,
                           int64_t columns) {
    TypedPlane in[3];
    for (int a = 0; a < command->arity; a++)
        in[a] = (TypedPlane){piece->values[command->args[a]], piece->script->commands[command->args[a]].held};
    fr_type from = piece->script->region->steps[command->step->args[command->arity - 1]].type;
    plane_evaluate(command->step, from, &(TypedPlane){*out, command->held}, in, rows, columns);
}

/* Then no vector ends within a row, and no store that does is followed by a load that overlaps it, which would wait. */
static bool rows_are_end_to_end(const Command *command, const Plane *out, const Plane *in, int64_t columns) {
    bool are = HAS_ROOM && !command->reduces && !command->needs_rows && out->row_step == out->step * columns;
    for (int a = 0; are && a < command->arity; a++)
        are = in[a].row_step == in[a].step * columns;
    return are;
}

/* `out` is the command's register, laid out as its variation asks. It may be pointed elsewhere instead. */
static void execute(Piece *piece, const Command *command, Plane *out, int64_t rows, int64_t columns) {
    Plane in[3];
    in[1].data = in[2].data = (void *)command->setting;
    for (int a = 0; a < command->arity; a++)
        in[a] = piece->values[command->args[a]];
    switch (command->kind) {
    case DO_KERNEL:
        if (rows_are_end_to_end(command, out, in, columns))
            columns *= rows, rows = 1;
        command->kernel(out, in, rows, columns);
        break;
    case DO_CONSTANT:
        in[0] = (Plane){(void *)&command->constant, 0, 0};
        if (command->spread)
            plane_convert(piece->script->simd, NULL, &(TypedPlane){*out, command->held},
                          &(TypedPlane){in[0], command->held}, rows, columns);
        else
            *out = in[0];
        break;
    case DO_ANCHOR:
        *out = piece->anchor;
        break;
    case DO_LOAD:
        load(piece, command, out, rows, columns);
        break;
    case DO_COUNT:
        count_positions(piece, command, out, rows, columns);
        break;
    case DO_SCALARS:
        run_on_scalars(piece, command, out, rows, columns);
        break;
    case DO_STORE:
        store(piece, command, in);
        break;
    }
}

/* A reduction gives one value for a row. This spreads it along the row, for one that is reduced in its turn. */
static void spread_rows(const Piece *piece, const Command *command, const Plane *out, int64_t rows) {
    size_t size = type_size(command->held);
    for (int64_t r = 0; r < rows; r++) {
        char *row = (char *)out->data + r * out->row_step;
        for (int64_t i = MAX_LANES; i < piece->columns; i++)
            memcpy(row + (size_t)i * size, row, size);
    }
}

static void run_piece(Piece *piece) {
    const Script *script = piece->script;
    const ptrdiff_t pitch = (ptrdiff_t)walk_pitch(piece->walk, max_i64(piece->columns, 1));
    const ptrdiff_t register_size = (ptrdiff_t)piece->walk->capacity * script->element_size;
    for (int i = 0; i < script->count; i++) {
        const Command *command = &script->commands[i];
        bool by_row = piece->walk->varies[i] & VARIES_BY_ROW, by_column = piece->walk->varies[i] & VARIES_BY_COLUMN;
        ptrdiff_t size = command->held == FR_F32 ? 4 : (ptrdiff_t)type_size(command->held);
        Plane *out = &piece->values[i];
        if (command->output != NO_OPERAND)
            *out = operand_plane(piece, command->output);
        else
            *out = (Plane){piece->registers + command->place * register_size,
                           by_row ? (by_column ? pitch : MAX_LANES) * size : 0, 0};
        out->step = size;
        int64_t rows = by_row ? piece->rows : 1, columns = by_column || command->reduces ? piece->columns : MAX_LANES;
        if (piece->walk->joins_rows && command->kind != DO_LOAD && command->kind != DO_COUNT)
            columns *= rows, rows = 1;
        execute(piece, command, out, rows, columns);
        if (!by_column)
            out->step = 0;
        else if (command->reduces)
            spread_rows(piece, command, out, rows);
    }
}

static void move_to_row(Piece *piece, int64_t row) {
    const Walk *walk = piece->walk;
    for (int axis = walk->rank - 2; axis > 1; axis--) {
        piece->position[axis] = row % walk->shape[axis];
        row /= walk->shape[axis];
    }
    piece->position[walk->rank > 2] = row;
}

void script_run(const Call *call, const Area *area, const Plane *anchor, char *registers) {
    Piece piece; /* most of it is never used, and too large to clear */
    const Walk *walk = piece.walk = walk_of(call);
    const int row_axis = walk->rank - 2;
    piece.call = call;
    piece.script = cpu_kernel(call)->script;
    piece.registers = registers;
    int64_t width = clamp_i64(area->columns, 1, walk->piece_columns);
    int64_t height = walk->capacity / walk_pitch(walk, width);
    for (int64_t row = 0; row < area->rows; row += piece.rows) {
        move_to_row(&piece, area->row + row);
        piece.rows = min_i64(min_i64(height, area->rows - row), walk->shape[row_axis] - piece.position[row_axis]);
        for (int64_t column = 0; column < max_i64(area->columns, 1); column += width) {
            piece.position[row_axis + 1] = area->column + column;
            piece.columns = min_i64(width, area->columns - column);
            if (anchor)
                piece.anchor = (Plane){(char *)anchor->data + row * anchor->row_step + column * anchor->step,
                                       anchor->row_step, anchor->step};
            run_piece(&piece);
        }
    }
}
