// The general GPU matrix product: see gpu_tile.h for the tile and gpu_steps.h for the main loop.
//
// Each operand is read in fours along its contiguous axis, which A_ALONG_K and B_ALONG_K name.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "gpu_load.h"
#include "gpu_tile.h"
#include "gpu_steps.h"

// One build serves every layout. The branches are uniform, and a build for each is no faster.
#define A_ALONG_K (p.a.across == 1)
#define B_ALONG_K (p.b.down == 1)

// Tiles are visited in bands of this many rows, so that groups in flight share both operands.
#define BAND 8

#define FETCH_BOTH(terms)                                                \
    FETCH(a, TILE_M, A_ALONG_K, p.a.down, p.a.across, p.m - row0, terms) \
    FETCH(b, TILE_N, B_ALONG_K, p.b.across, p.b.down, p.n - column0, terms)

#define STASH_BOTH                               \
    STASH(a, tiles + stage, TILE_M, A_ALONG_K)   \
    STASH(b, tiles + stage + A_REALS, TILE_N, B_ALONG_K)

// An addend's values for an aligned four of the result.
INLINE real4 four_of(global const stored *addend, const Matrix layout, int row, int column) {
    addend += row * layout.down;
    if (layout.across == 1 && !((layout.offset | layout.outer | layout.inner | layout.down) & 3))
        return LOAD_ALIGNED4(addend + column);
    if (layout.across == 0) return LOAD(addend);
    return load_up_to_four(addend + column * layout.across, layout.across, 4);
}

INLINE real4 activate_four(real4 x, const Epilogue e) {
    if (e.activation == IDENTITY) return x;
    if (e.activation != CLIP)
        return (real4)(activate(x.x, e), activate(x.y, e), activate(x.z, e), activate(x.w, e));
    x = x < (real4)(e.low) ? (real4)(e.low) : x;
    return x > (real4)(e.high) ? (real4)(e.high) : x;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void tiled(PRODUCT_ARGUMENTS) {
    local real4 memory[LOCAL_REALS / 4];
    local real *tiles = (local real *)memory;
    const uint item = get_local_id(0);

    const uint tiles_m = CEIL_DIV(p.m, TILE_M), tiles_n = CEIL_DIV(p.n, TILE_N);
    const uint group = get_group_id(0);
    const uint tile = group % (tiles_m * tiles_n), layer = group / (tiles_m * tiles_n);
    const int split = layer % p.splits, batch = layer / p.splits;
    const uint band = tile / (BAND * tiles_n), in_band = tile % (BAND * tiles_n);
    const uint band_rows = MIN(BAND, tiles_m - band * BAND);
    const int row0 = (band * BAND + in_band % band_rows) * TILE_M;
    const int column0 = in_band / band_rows * TILE_N;
    const int k0 = split * p.split_k;
    const int terms = MIN(p.split_k, p.k - k0);

    a += START(a, batch);
    b += START(b, batch);
    global const stored *a_from[FOURS(TILE_M)], *b_from[FOURS(TILE_N)];
    real4 a_next[FOURS(TILE_M)], b_next[FOURS(TILE_N)];
    UNROLL for (uint f = 0; f < FOURS(TILE_M); f++)
        a_from[f] = first_four(AT(a, row0, k0), TILE_M, A_ALONG_K, item + f * ITEMS, p.a.down,
                               p.a.across, p.m - row0);
    UNROLL for (uint f = 0; f < FOURS(TILE_N); f++)
        b_from[f] = first_four(AT(b, k0, column0), TILE_N, B_ALONG_K, item + f * ITEMS, p.b.across,
                               p.b.down, p.n - column0);

    const Seat seat = seat_of(item);
    real4 sums[ITEM_M][ITEM_N / 4];
    MULTIPLY(terms, FETCH_BOTH, STASH_BOTH)

    SEEK_RESULTS(batch, split);
    const bool by_fours = p.splits > 1 ? p.n % 4 == 0 : p.out_aligned;
    const bool plain = p.splits > 1 || (e.activation == IDENTITY && !e.has_bias);
    const bool from_registers = SLICES == 1 && by_fours && plain;
    if (from_registers) {
        UNROLL for (int i = 0; i < ITEM_M; i++) {
            UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
                const int row = row0 + i / 4 * PASS_ROWS + 4 * seat.m + i % 4;
                const int column = column0 + 4 * (j * ITEMS_N + seat.n);
                if (row >= p.m || column >= p.n) continue;
                if (p.splits > 1) *(global real4 *)PARTIAL_AT(row, column) = sums[i][j];
                else STORE_ALIGNED4(sums[i][j] * e.alpha, out + row * p.out.down + column);
            }
        }
    }

    // Everything else goes through local memory: the slices meet there, neighbours store
    // neighbours whichever way `out` lies, and the epilogue is compiled once and not for every sum.
    const bool down_first = p.splits == 1 && p.out.down == 1;
    const int passes = from_registers ? 0 : MIN(ITEM_M / 4, CEIL_DIV(p.m - row0, PASS_ROWS));
    // Each divergent part ends at a barrier. PoCL miscompiles one that ends at the loop's test.
    barrier(CLK_LOCAL_MEM_FENCE);
    NO_UNROLL for (int pass = 0; pass < passes; pass++) {
        stash_pass(tiles, sums, seat);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int top = row0 + pass * PASS_ROWS;
        // One four at a time: with more in flight, the main loop of an unsliced tile is 5% slower.
        NO_UNROLL for (uint at = item; at < by_fours * PASS_ROWS * TILE_N / 4; at += ITEMS) {
            const int i = at / (TILE_N / 4), j = at % (TILE_N / 4) * 4;
            const int row = top + i, column = column0 + j;
            if (row >= p.m || column >= p.n) continue;
            real4 x = four_sums_of_slices(tiles, i, j);
            if (p.splits > 1) {
                *(global real4 *)PARTIAL_AT(row, column) = x;
            } else {
                x *= e.alpha;
                if (e.has_bias) x += four_of(bias, p.bias, row, column);
                if (e.has_residual) x += four_of(residual, p.residual, row, column);
                STORE_ALIGNED4(activate_four(x, e), out + row * p.out.down + column);
            }
        }
        NO_UNROLL for (uint at = item; at < !by_fours * PASS_ROWS * TILE_N; at += ITEMS) {
            const int i = down_first ? at % PASS_ROWS : at / TILE_N;
            const int j = down_first ? at / PASS_ROWS : at % TILE_N;
            const int row = top + i, column = column0 + j;
            if (row < p.m && column < p.n) DELIVER(sum_of_slices(tiles, i, j), row, column);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
