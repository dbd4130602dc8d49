// The general CPU matrix product: see cpu_tile.h for the tile and cpu_task.h for the blocks.
//
// A task keeps its sums in private memory, tile by tile. Each tile leaves through the epilogue
// after its last terms, during which the lines that it goes to are fetched.
// Rows of `a` are read where they lie if they are contiguous reals, and are copied a block at a
// time if not. Panels of `b` come from one of three sources:
//   PACKED    `panels`, which pack.cl filled: [matrix][panel][k][TILE_N]
//   STREAMED  `b`, copied to private memory a block at a time
//   IN_PLACE  `b` itself, whose rows are contiguous reals; only a ragged last panel is copied

#include "types.h"
#include "out_of_line.h"
#include "vector.h"
#include "epilogue.h"
#include "cpu_activation.h"
#include "product.h"
#include "cpu_task.h"
#include "cpu_tile.h"
#include "cpu_pack.h"

// In the order of SOURCES in blocked.py.
enum { PACKED, STREAMED, IN_PLACE };

typedef struct {
    // The distance between the packed matrices of neighbouring outer and inner batches.
    long panels_outer, panels_inner;
    int source, rows_outermost, is_short, unused;
} Feed;

DEFINE_TILE(tile_global_global, global, global)
DEFINE_TILE(tile_global_private, global, private)
DEFINE_TILE(tile_private_global, private, global)
DEFINE_TILE(tile_private_private, private, private)
DEFINE_PACK(pack_private, private)

#ifdef FLOAT16
#define A_IN_PLACE false
#else
#define A_IN_PLACE (p.a.across == 1)
#endif

// Sums of `rows` × `columns` results, from (row0, column0) on. At most a tile's are taken.
INLINE void deliver_tile(PRODUCT_ARGUMENTS, vec *tile, int row0, int column0, int rows,
                         int columns) {
    rows = MIN(rows, TILE_M);
    const bool simple = columns >= TILE_N && p.splits == 1 && p.out.across == 1 &&
                        !(e.has_residual && p.residual.across != 1) &&
                        !(e.has_bias && (ulong)p.bias.across > 1);
    if (!simple) {
        NO_UNROLL for (int i = 0; i < rows; i++)
            NO_UNROLL for (int j = 0; j < MIN(columns, TILE_N); j += WIDTH)
                DELIVER(tile[i * VECTORS + j / WIDTH], row0 + i, column0 + j, columns - j);
        return;
    }
    bias = AT(bias, row0, column0);
    residual = AT(residual, row0, column0);
    out = AT(out, row0, column0);
    NO_UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < VECTORS; v++) {
            vec x = tile[i * VECTORS + v] * e.alpha;
            if (e.has_bias) x += p.bias.across ? LOAD_VEC(bias + v * WIDTH) : (vec)(LOAD(bias));
            if (e.has_residual) x += LOAD_VEC(residual + v * WIDTH);
            if (e.activation > CLIP) tile[i * VECTORS + v] = x;
            else STORE_VEC(e.activation == CLIP ? clip(x, e.low, e.high) : x, out + v * WIDTH);
        }
        bias += p.bias.down;
        residual += p.residual.down;
        out += p.out.down;
    }
    if (e.activation <= CLIP) return;
    activate_all(tile, rows * VECTORS, &e);
    NO_UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < VECTORS; v++)
            STORE_VEC(tile[i * VECTORS + v], out + (i - rows) * p.out.down + v * WIDTH);
}

#define EACH_SUM UNROLL for (int i = 0; i < TILE_M; i++) UNROLL for (int v = 0; v < VECTORS; v++)
#define SUM_IN(matrix) (matrix + i * p->matrix.down + v * WIDTH)

// A row of whole tiles with few terms, which go from the registers straight to the result.
OUT_OF_LINE void run_short_tiles(global const real *a, global const real *b, int tiles,
                                 global const real *bias, global const real *residual,
                                 global real *out, const Product *p, const Epilogue *e) {
    const real low = e->activation == CLIP ? e->low : -INFINITY;
    const real high = e->activation == CLIP ? e->high : INFINITY;
    NO_UNROLL for (int t = 0; t < tiles; t++, bias += TILE_N, residual += TILE_N, out += TILE_N) {
        NEW_TILE(tile)
        EACH_SUM PREFETCH(SUM_IN(out));
        if (p->bias.down) EACH_SUM PREFETCH(SUM_IN(bias));
        if (e->has_residual) EACH_SUM PREFETCH(SUM_IN(residual));
        _Pragma("unroll 2") for (long k = 0; k < p->k; k++, b += TILE_N) {
            UNROLL for (int j = 0; j < TILE_N; j += 64 / sizeof(real))
                PREFETCH(b + 16 * TILE_N + j);
            ADD_TERM(tile, a[i * p->a.down + k], global, b);
        }
        EACH_SUM tile[i][v] *= e->alpha;
        if (e->has_bias) EACH_SUM tile[i][v] += LOAD_REALS(global, SUM_IN(bias));
        if (e->has_residual) EACH_SUM tile[i][v] += LOAD_REALS(global, SUM_IN(residual));
        if (e->activation > CLIP) {
            vec kept[TILE_M * VECTORS];
            EACH_SUM kept[i * VECTORS + v] = tile[i][v];
            activate_all(kept, TILE_M * VECTORS, e);
            EACH_SUM tile[i][v] = kept[i * VECTORS + v];
        }
        EACH_SUM STORE_REALS(global, clip(tile[i][v], low, high), SUM_IN(out));
    }
}

// The lines under a tile, each by its last element: its neighbour fetched the line before.
#define PREFETCH_TILE(matrix, row0, column0)                                          \
    NO_UNROLL for (int row = 0; row < MIN(rows, TILE_M); row++)                       \
        UNROLL for (int end = TILE_N - 1; end >= 0; end -= 64 / (int)sizeof(stored))  \
            PREFETCH(AT(matrix, (row0) + row, column0) + end);

OUT_OF_LINE void run_task(PRODUCT_ARGUMENTS, global const real *panels, const Blocking blocking,
                          const Feed feed, const Task task) {
    vec a_block[A_BYTES / sizeof(vec)], b_block[B_BYTES / sizeof(vec)];
    vec sums[SUM_BYTES / sizeof(vec)];
    const int tiles_m = CEIL_DIV(task.rows, TILE_M), tiles_n = CEIL_DIV(task.columns, TILE_N);
    const int outer_tiles = feed.rows_outermost ? tiles_m : tiles_n;
    const int inner_tiles = feed.rows_outermost ? tiles_n : tiles_m;
    const int first_copied = feed.source == PACKED     ? tiles_n
                             : feed.source == STREAMED ? 0
                                                       : task.columns / TILE_N;
    a += START(a, task.batch);
    if (feed.source == PACKED)
        panels += task.batch / p.inner_batches * feed.panels_outer +
                  task.batch % p.inner_batches * feed.panels_inner + (long)task.column0 * p.k;
    else
        b += START(b, task.batch);

    SEEK_RESULTS(task.batch, task.split);

    int done = 0;
    NO_UNROLL do {
        const int k0 = task.k0 + done, depth = MIN(blocking.block_k, task.depth - done);
        const bool last = done + depth == task.depth;
        global const stored *a_from = AT(a, task.row0, k0);

        // Copies lie an odd number of vectors apart, which spreads them over the cache's sets.
        const int a_row_step = CEIL_DIV(depth, WIDTH) | 1;
        const int a_panel_step = depth * (PANEL_M / WIDTH) | 1;
        const int b_panel_step = depth * VECTORS | 1;
        const bool a_by_rows = p.a.across == 1;
        if (!a_by_rows) {
            pack_private(a_from, p.a.across, p.a.down, depth, task.rows, p.m - task.row0, a_block,
                         PANEL_TILES * TILE_M, PANEL_M / WIDTH, a_panel_step);
        } else if (!A_IN_PLACE) {
            NO_UNROLL for (int i = 0; i < task.rows; i++)
                NO_UNROLL for (int k = 0; k < depth; k += WIDTH)
                    a_block[i * a_row_step + k / WIDTH] =
                        gather(a_from + i * p.a.down + k, 1, depth - k);
        }
        const int copied = task.columns - first_copied * TILE_N;
        if (copied > 0)
            pack_private(AT(b, k0, task.column0 + first_copied * TILE_N), p.b.down, p.b.across,
                         depth, copied, copied, b_block, TILE_N, VECTORS, b_panel_step);

        // The panels that stay in global memory.
        const bool packed = feed.source == PACKED;
        global const real *b_from = packed ? panels + (long)k0 * TILE_N
                                           : (global const real *)AT(b, k0, task.column0);
        const long b_next = packed ? (long)p.k * TILE_N : TILE_N;
        const long b_down = packed ? TILE_N : p.b.down;
        const long b_ahead = packed || feed.rows_outermost ? 16 * b_down : 2 * TILE_N;

        NO_UNROLL for (int outer = 0; outer < outer_tiles; outer++) {
            const bool whole = feed.is_short && task.rows >= (outer + 1) * TILE_M;
            const int quick = whole ? task.columns / TILE_N : 0, top = task.row0 + outer * TILE_M;
#ifdef FLOAT32
            if (quick)
                run_short_tiles(AT(a, top, 0), b_from, quick, AT(bias, top, task.column0),
                                AT(residual, top, task.column0), AT(out, top, task.column0), &p,
                                &e);
#endif
            NO_UNROLL for (int inner = quick; inner < inner_tiles; inner++) {
                const int i = feed.rows_outermost ? outer : inner;
                const int j = feed.rows_outermost ? inner : outer;
                const int rows = task.rows - i * TILE_M;
                const int row0 = task.row0 + i * TILE_M, column0 = task.column0 + j * TILE_N;
                vec *tile = sums + (last && !done ? 0 : i * tiles_n + j) * TILE_M * VECTORS;
                if (last && p.out.across == 1) PREFETCH_TILE(out, row0, column0)
                if (last && e.has_residual) PREFETCH_TILE(residual, row0, column0)
#define A_GLOBAL (global const real *)a_from + i * TILE_M * p.a.down, p.a.down, 1, rows
#define A_ROWS (const real *)(a_block + i * TILE_M * a_row_step)
#define A_PANEL (const real *)(a_block + i / PANEL_TILES * a_panel_step) + i % PANEL_TILES * TILE_M
#define A_PRIVATE \
    a_by_rows ? A_ROWS : A_PANEL, a_by_rows ? a_row_step * WIDTH : 1, a_by_rows ? 1 : PANEL_M, rows
#define B_GLOBAL b_from + j * b_next, b_down, b_ahead
#define B_PRIVATE (const real *)(b_block + (j - first_copied) * b_panel_step), TILE_N, 16 * TILE_N
                if (A_IN_PLACE && j < first_copied)
                    tile_global_global(A_GLOBAL, B_GLOBAL, depth, tile, VECTORS, done == 0);
                else if (A_IN_PLACE)
                    tile_global_private(A_GLOBAL, B_PRIVATE, depth, tile, VECTORS, done == 0);
                else if (j < first_copied)
                    tile_private_global(A_PRIVATE, B_GLOBAL, depth, tile, VECTORS, done == 0);
                else
                    tile_private_private(A_PRIVATE, B_PRIVATE, depth, tile, VECTORS, done == 0);
                if (last)
                    deliver_tile(a, b, bias, residual, out, partial, p, e, tile, row0, column0,
                                 rows, task.columns - j * TILE_N);
            }
        }
        done += blocking.block_k;
    } while (done < task.depth);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void blocked(
    PRODUCT_ARGUMENTS, global const real *panels, const Blocking blocking, const Feed feed) {
    FOR_EACH_TASK(index)
        run_task(a, b, bias, residual, out, partial, p, e, panels, blocking, feed,
                 task_of(index, p, blocking));
}
