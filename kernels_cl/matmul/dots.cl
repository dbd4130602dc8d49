// A matrix with contiguous rows times a few columns, or times a vector, on a CPU. Each result is a
// dot product whose vectors run along k, so that no lane is wasted on columns that aren't there.
//
// A task takes COLUMNS columns, which it copies to private memory block_k terms at a time, and up
// to MAX_ROWS rows, which it reads in place ROWS at a time. Those lie far apart, since memory is
// half as fast again in several long streams as in one. See cpu_task.h for tasks.

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "epilogue.h"
#include "product.h"
#include "cpu_task.h"

INLINE real sum_of_lanes(vec v) {
    Lanes lanes;
    lanes.whole = v;
    UNROLL for (int half_width = WIDTH / 2; half_width > 0; half_width /= 2)
        UNROLL for (int l = 0; l < half_width; l++) lanes.lane[l] += lanes.lane[l + half_width];
    return lanes.lane[0];
}

// Adds one vector of terms from each row, which `load` gives.
#define ADD_TERMS(load, v)                                                        \
    UNROLL for (int i = 0; i < ROWS; i++) {                                       \
        const vec x = load;                                                       \
        UNROLL for (int j = 0; j < COLUMNS; j++) tile[i][j] += x * columns[v][j]; \
    }

OUT_OF_LINE void run_task(PRODUCT_ARGUMENTS, const Blocking blocking, const Task task) {
    vec columns[MAX_DEPTH / WIDTH][COLUMNS];
    real sums[MAX_ROWS + ROWS + WIDTH][COLUMNS];
    a += START(a, task.batch);
    b += START(b, task.batch);
    NO_UNROLL for (int i = 0; i < task.rows + ROWS; i++)
        UNROLL for (int j = 0; j < COLUMNS; j++) sums[i][j] = 0;

    NO_UNROLL for (int done = 0; done < task.depth; done += blocking.block_k) {
        const int k0 = task.k0 + done, depth = MIN(blocking.block_k, task.depth - done);
        const int whole = depth / WIDTH, ragged = depth % WIDTH;
        NO_UNROLL for (int v = 0; v * WIDTH < depth; v++) {
            NO_UNROLL for (int j = 0; j < COLUMNS; j++) {
                global const stored *from =
                    AT(b, k0 + v * WIDTH, task.column0 + MIN(j, task.columns - 1));
                Lanes terms;
                if (p.b.down == 1 && v < whole) {
                    terms.whole = LOAD_VEC(from);
                } else {
                    UNROLL for (int l = 0; l < WIDTH; l++)
                        terms.lane[l] = v < whole || l < ragged ? LOAD(from + l * p.b.down) : 0;
                }
                columns[v][j] = terms.whole;
            }
        }

        const int apart = CEIL_DIV(task.rows, ROWS);
        NO_UNROLL for (int i0 = 0; i0 < apart; i0++) {
            global const stored *rows[ROWS];
            vec tile[ROWS][COLUMNS];
            UNROLL for (int i = 0; i < ROWS; i++) {
                rows[i] = a + (long)(task.row0 + MIN(i0 + i * apart, task.rows - 1)) * p.a.down + k0;
                UNROLL for (int j = 0; j < COLUMNS; j++) tile[i][j] = 0;
            }
            for (int v = 0; v < whole; v++) ADD_TERMS(LOAD_VEC(rows[i] + v * WIDTH), v)
            if (ragged) ADD_TERMS(gather(rows[i] + whole * WIDTH, 1, ragged), whole)
            UNROLL for (int i = 0; i < ROWS; i++)
                UNROLL for (int j = 0; j < COLUMNS; j++)
                    sums[i0 + i * apart][j] += sum_of_lanes(tile[i][j]);
        }
    }

    SEEK_RESULTS(task.batch, task.split);
    // A lone column leaves in vectors that run down it.
    if (COLUMNS == 1 && p.splits == 1) {
        NO_UNROLL for (int i = 0; i < task.rows; i += WIDTH) {
            const int row = task.row0 + i, count = task.rows - i;
            vec x = LOAD_REALS(private, sums[i]) * e.alpha;
            if (e.has_bias) x += gather(AT(bias, row, task.column0), p.bias.down, count);
            if (e.has_residual)
                x += gather(AT(residual, row, task.column0), p.residual.down, count);
            scatter(activate(x, e), AT(out, row, task.column0), p.out.down, count);
        }
        return;
    }
    NO_UNROLL for (int i = 0; i < task.rows; i++) {
        NO_UNROLL for (int j = 0; j < task.columns; j++)
            DELIVER((vec)(sums[i][j]), task.row0 + i, task.column0 + j, 1);
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void dots(PRODUCT_ARGUMENTS,
                                                                const Blocking blocking) {
    FOR_EACH_TASK(index)
        run_task(a, b, bias, residual, out, partial, p, e, blocking, task_of(index, p, blocking));
}
