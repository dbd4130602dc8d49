// A large matrix times a few columns, or times a vector, on a GPU. Memory sets the pace, so `a`
// goes straight to registers, each element once, with many loads in flight. Only `b` is shared
// through local memory.
//
// A work-group is ITEMS_M × ITEMS_K work-items, with neighbours along the contiguous axis of `a`.
// Each holds ITEM_M rows × COLUMNS sums, and takes DEPTH fours of a row at a step (ALONG_K), or
// DEPTH fours of rows (otherwise, with ITEM_M = 4). At the end the sums meet in local memory.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "gpu_load.h"

#define ITEMS (ITEMS_M * ITEMS_K)
#define ROWS (ITEMS_M * ITEM_M)
#define STEP_K (ITEMS_K * DEPTH * (ALONG_K ? 4 : 1))
#define B_STRIDE (STEP_K + 4)
#define B_LOADS CEIL_DIV(STEP_K * COLUMNS, ITEMS)
#define SUM_STRIDE (ROWS * COLUMNS + 1)
#define LOCAL_REALS \
    (COLUMNS * B_STRIDE > ITEMS_K * SUM_STRIDE ? COLUMNS * B_STRIDE : ITEMS_K * SUM_STRIDE)

// Where a work-item's four number (i, d) starts within a step.
#if ALONG_K
#define FOURS_M ITEM_M
#define FOUR_K(d) (4 * ((d) * ITEMS_K + seat_k))
#define FOUR_COUNT(d) (k_left - FOUR_K(d))
#define FOUR_STRIDE p.a.across
#else
#define FOURS_M 1
#define FOUR_K(d) (seat_k * DEPTH + (d))
#define FOUR_COUNT(d) (FOUR_K(d) < k_left ? p.m - my_row : 0)
#define FOUR_STRIDE p.a.down
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void skinny(PRODUCT_ARGUMENTS) {
    local real4 memory[CEIL_DIV(LOCAL_REALS, 4)];
    local real *shared = (local real *)memory;
    const uint item = get_local_id(0);
    const int seat_k = ALONG_K ? item % ITEMS_K : item / ITEMS_M;
    const int seat_m = ALONG_K ? item / ITEMS_K : item % ITEMS_M;

    const uint tiles_m = CEIL_DIV(p.m, ROWS), tiles_n = CEIL_DIV(p.n, COLUMNS);
    const uint group = get_group_id(0);
    const uint tile = group % (tiles_m * tiles_n), layer = group / (tiles_m * tiles_n);
    const int split = layer % p.splits, batch = layer / p.splits;
    const int row0 = tile / tiles_n * ROWS, column0 = tile % tiles_n * COLUMNS;
    const int k0 = split * p.split_k, my_row = row0 + seat_m * ITEM_M;

    a += START(a, batch);
    b += START(b, batch);
    b = AT(b, k0, column0);
    global const stored *a_from[FOURS_M];
    UNROLL for (int i = 0; i < FOURS_M; i++)
        a_from[i] = AT(a, my_row + i < p.m ? my_row + i : row0, k0);

    real sums[ITEM_M][COLUMNS];
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < COLUMNS; j++) sums[i][j] = 0;

    // Neighbours load neighbours of `b`, whichever way it lies.
    const bool b_along_k = p.b.down == 1;
#define B_K(at) (b_along_k ? (at) % STEP_K : (at) / COLUMNS)
#define B_J(at) (b_along_k ? (at) / STEP_K : (at) % COLUMNS)

    NO_UNROLL for (int k_left = MIN(p.split_k, p.k - k0); k_left > 0; k_left -= STEP_K) {
        real4 fours[FOURS_M][DEPTH];
        if (p.a_aligned) {
            UNROLL for (int i = 0; i < FOURS_M; i++)
                UNROLL for (int d = 0; d < DEPTH; d++)
                    fours[i][d] = FOUR_K(d) < k_left
                        ? LOAD_ALIGNED4(a_from[i] + FOUR_K(d) * (ALONG_K ? 1 : p.a.across))
                        : (real4)(0);
        } else {
            UNROLL for (int i = 0; i < FOURS_M; i++)
                UNROLL for (int d = 0; d < DEPTH; d++)
                    fours[i][d] = load_up_to_four(a_from[i] + FOUR_K(d) * p.a.across, FOUR_STRIDE,
                                                  FOUR_COUNT(d));
        }
        real b_next[B_LOADS];
        UNROLL for (uint l = 0; l < B_LOADS; l++) {
            const uint at = item + l * ITEMS;
            const int k = B_K(at), j = B_J(at);
            const bool inside = at < STEP_K * COLUMNS && k < k_left && column0 + j < p.n;
            b_next[l] = inside ? LOAD(AT(b, k, j)) : 0;
        }
        UNROLL for (uint l = 0; l < B_LOADS; l++) {
            const uint at = item + l * ITEMS;
            if (at < STEP_K * COLUMNS) shared[B_J(at) * B_STRIDE + B_K(at)] = b_next[l];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int j = 0; j < COLUMNS; j++) {
#if ALONG_K
            UNROLL for (int d = 0; d < DEPTH; d++) {
                const real4 y = *(local const real4 *)(shared + j * B_STRIDE + FOUR_K(d));
                UNROLL for (int i = 0; i < ITEM_M; i++) {
                    const real4 x = fours[i][d];
                    sums[i][j] = sums[i][j] + x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
                }
            }
#else
            UNROLL for (int d = 0; d < DEPTH; d += 4) {
                const real4 y = *(local const real4 *)(shared + j * B_STRIDE + FOUR_K(d));
                real4 sum = (real4)(sums[0][j], sums[1][j], sums[2][j], sums[3][j]);
                sum = sum + fours[0][d] * y.x + fours[0][d + 1] * y.y + fours[0][d + 2] * y.z +
                      fours[0][d + 3] * y.w;
                sums[0][j] = sum.x, sums[1][j] = sum.y, sums[2][j] = sum.z, sums[3][j] = sum.w;
            }
#endif
        }
        UNROLL for (int i = 0; i < FOURS_M; i++) a_from[i] += STEP_K * p.a.across;
        b += STEP_K * p.b.down;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < COLUMNS; j++)
            shared[seat_k * SUM_STRIDE + (seat_m * ITEM_M + i) * COLUMNS + j] = sums[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);

    SEEK_RESULTS(batch, split);
    NO_UNROLL for (uint at = item; at < ROWS * COLUMNS; at += ITEMS) {
        const int row = row0 + at / COLUMNS, column = column0 + at % COLUMNS;
        real sum = 0;
        UNROLL for (int seat = 0; seat < ITEMS_K; seat++) sum += shared[seat * SUM_STRIDE + at];
        if (row < p.m && column < p.n) DELIVER(sum, row, column);
    }
}
