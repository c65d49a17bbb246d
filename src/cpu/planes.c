#include "cpu/planes.h"

#include "ops/functions.h"
#include "ops/loops.h"

#include <string.h>

static char *plane_element(const Plane *plane, int64_t row, int64_t column) {
    return (char *)plane->data + row * plane->row_step + column * plane->step;
}

static void read_scalars(const TypedPlane *from, int64_t row, int64_t column, int64_t count, Scalar *values) {
    Tensor run = {.type = from->type, .data = plane_element(&from->plane, row, column)};
    load_run(&run, 0, from->plane.step / (ptrdiff_t)type_size(from->type), count, values);
}

static void write_scalars(const TypedPlane *to, int64_t row, int64_t column, int64_t count, const Scalar *values) {
    store_run(&(Tensor){.type = to->type, .data = plane_element(&to->plane, row, column)}, 0, 1, count, values);
}

static void gather_words(const Plane *to, const Plane *from, int64_t rows, int64_t columns) {
    ptrdiff_t step = from->step;
    if (columns == 1 && to->row_step == 4) /* as a reduction's results are */
        step = from->row_step, columns = rows, rows = 1;
    for (int64_t r = 0; r < rows; r++) {
        char *restrict target = plane_element(to, r, 0);
        const char *restrict source = plane_element(from, r, 0);
        int64_t i = 0;
        for (; step == 0 && i + MAX_LANES <= columns; i += MAX_LANES)
            for (int lane = 0; lane < MAX_LANES; lane++)
                memcpy(target + (i + lane) * 4, source, 4);
        for (; i < columns; i++)
            memcpy(target + i * 4, source + i * step, 4);
    }
}

static void convert_scalars(const TypedPlane *to, const TypedPlane *from, int64_t rows, int64_t columns) {
    Scalar values[RUN_LENGTH];
    for (int64_t r = 0; r < rows; r++)
        for (int64_t i = 0; i < columns; i += RUN_LENGTH) {
            read_scalars(from, r, i, min_i64(RUN_LENGTH, columns - i), values);
            write_scalars(to, r, i, min_i64(RUN_LENGTH, columns - i), values);
        }
}

/* The last word of a row of odd length overlaps the one before it. */
void plane_copy(const Kernels *simd, const Plane *to, const Plane *from, int64_t rows, int64_t bytes) {
    const Plane target = {to->data, to->row_step, 4}, source = {from->data, from->row_step, 4};
    if (bytes >= 4)
        simd->copy(&target, &source, rows, bytes / 4);
    for (int64_t r = 0; bytes % 4 && r < rows; r++) {
        char *row = plane_element(&target, r, 0);
        const char *original = plane_element(&source, r, 0);
        if (bytes >= 4)
            memcpy(row + bytes - 4, original + bytes - 4, 4);
        for (int64_t i = 0; bytes < 4 && i < bytes; i++)
            row[i] = original[i];
    }
}

void plane_convert(const Kernels *simd, PlaneKernel *dense, const TypedPlane *to, const TypedPlane *from, int64_t rows,
                   int64_t columns) {
    const Plane *source = &from->plane, *target = &to->plane;
    ptrdiff_t size = (ptrdiff_t)type_size(from->type);
    bool words = to->type == from->type && size == 4;
    if (columns == 0)
        return;
    if (source->step == size && dense)
        dense(target, source, rows, columns);
    else if (source->step == size && to->type == from->type)
        plane_copy(simd, target, source, rows, columns * size);
    else if (words && source->step != 0 && source->row_step == 4 && rows >= simd->lanes / 4)
        simd->rows->transpose(target->data, target->row_step / 4, source->data, source->step / 4, rows, columns);
    else if (words)
        gather_words(target, source, rows, columns);
    else
        convert_scalars(to, from, rows, columns);
}

void plane_count(const TypedPlane *to, fr_type type, int64_t first, int64_t row_step, int64_t step, int64_t rows,
                 int64_t columns) {
    Scalar values[RUN_LENGTH];
    for (int64_t r = 0; r < rows; r++)
        for (int64_t start = 0; start < columns; start += RUN_LENGTH) {
            int64_t count = min_i64(RUN_LENGTH, columns - start);
            for (int64_t i = 0; i < count; i++)
                values[i].integer = first + r * row_step + (start + i) * step;
            for (int64_t i = 0; type == FR_F32 && i < count; i++)
                values[i].real = (float)values[i].integer;
            for (int64_t i = 0; type != FR_I64 && type != FR_I32 && type != FR_F32 && i < count; i++)
                values[i] = scalar_cast(values[i], FR_I64, type);
            write_scalars(to, r, start, count, values);
        }
}

static void reduce_row(const Step *step, const TypedPlane *to, const TypedPlane *in, int64_t row, int64_t columns) {
    Scalar values[RUN_LENGTH];
    Reducer reducer = reducer_begin((ReduceFunction)step->index, step->type);
    for (int64_t i = 0; i < columns; i += RUN_LENGTH) {
        read_scalars(in, row, i, min_i64(RUN_LENGTH, columns - i), values);
        reducer_add(&reducer, values, min_i64(RUN_LENGTH, columns - i));
    }
    Scalar result = reducer_result(&reducer);
    for (int lane = 0; lane < MAX_LANES; lane++)
        values[lane] = reducer.real ? result : scalar_cast(result, FR_I64, step->type);
    write_scalars(to, row, 0, MAX_LANES, values);
}

static void map_row(const Step *step, fr_type from, const TypedPlane *to, const TypedPlane *in, int64_t row,
                    int64_t columns) {
    Scalar operands[3][RUN_LENGTH], results[RUN_LENGTH];
    int arity = step->kind == STEP_MAP ? map_info((MapFunction)step->index)->arity : 1;
    for (int64_t start = 0; start < columns; start += RUN_LENGTH) {
        int64_t count = min_i64(RUN_LENGTH, columns - start);
        for (int a = 0; a < arity; a++)
            read_scalars(&in[a], row, start, count, operands[a]);
        if (step->kind == STEP_MAP)
            map_apply_run((MapFunction)step->index, from, (const Scalar *[]){operands[0], operands[1], operands[2]},
                          results, count);
        for (int64_t i = 0; step->kind == STEP_CAST && i < count; i++)
            results[i] = scalar_cast(operands[0][i], from, step->type);
        write_scalars(to, row, start, count, results);
    }
}

void plane_evaluate(const Step *step, fr_type from, const TypedPlane *to, const TypedPlane *in, int64_t rows,
                    int64_t columns) {
    for (int64_t r = 0; r < rows; r++)
        if (step->kind == STEP_REDUCE)
            reduce_row(step, to, in, r, columns);
        else
            map_row(step, from, to, in, r, columns);
}
