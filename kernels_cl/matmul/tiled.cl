// The general GPU matrix product: see gpu_tile.h for the tile.
//
// Local memory has two stages. While one is multiplied, the next step's operands travel from global
// memory to registers, and then into the other. Each operand is read in fours along its contiguous
// axis, which A_ALONG_K and B_ALONG_K name. Rows and columns past the edge reread the tile's first
// one and are never stored. The first step takes the odd terms of k, padded with zeros, so that the
// loop needs no test of k.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "gpu_load.h"
#include "gpu_tile.h"

// One build serves every layout. The branches are uniform, and a build for each is no faster.
#define A_ALONG_K (p.a.across == 1)
#define B_ALONG_K (p.b.down == 1)

// Tiles are visited in bands of this many rows, so that groups in flight share both operands.
#define BAND 8

// `left` counts the rows or columns from the tile's first to the edge.
INLINE global const stored *first_four(global const stored *tile, const uint side, bool along_k,
                                       uint four, long side_stride, long k_stride, int left) {
    const int i = FOUR_I(side, along_k, four);
    return tile + (i < left ? i : 0) * side_stride + FOUR_K(side, along_k, four) * k_stride;
}

// A four at any address, of which only the first `terms` values of k count.
INLINE real4 ragged_four(global const stored *from, const uint side, bool along_k, uint four,
                         long side_stride, int left, int terms) {
    const bool whole = terms == TILE_K;
    terms -= FOUR_K(side, along_k, four);
    if (along_k) return load_up_to_four(from, 1, whole ? 4 : terms);
    const int count = left - FOUR_I(side, false, four);
    return load_up_to_four(from, side_stride, whole || terms > 0 ? count : 0);
}

#define FETCH(x, side, along_k, side_stride, k_stride, left, terms)                         \
    if (p.x##_aligned && terms == TILE_K) {                                                 \
        UNROLL for (uint f = 0; f < FOURS(side); f++)                                       \
            if (HAS_FOUR(side, item + f * ITEMS)) x##_next[f] = LOAD_ALIGNED4(x##_from[f]); \
    } else {                                                                                \
        UNROLL for (uint f = 0; f < FOURS(side); f++)                                       \
            if (HAS_FOUR(side, item + f * ITEMS))                                           \
                x##_next[f] = ragged_four(x##_from[f], side, along_k, item + f * ITEMS,     \
                                          side_stride, left, terms);                        \
    }                                                                                       \
    UNROLL for (uint f = 0; f < FOURS(side); f++) x##_from[f] += terms * (k_stride);

#define FETCH_BOTH(terms)                                                \
    FETCH(a, TILE_M, A_ALONG_K, p.a.down, p.a.across, p.m - row0, terms) \
    FETCH(b, TILE_N, B_ALONG_K, p.b.across, p.b.down, p.n - column0, terms)

#define STASH(x, to, side, along_k)                   \
    UNROLL for (uint f = 0; f < FOURS(side); f++)     \
        if (HAS_FOUR(side, item + f * ITEMS))         \
            stash_four(to, side, along_k, item + f * ITEMS, x##_next[f]);

#define STASH_BOTH                               \
    STASH(a, tiles + stage, TILE_M, A_ALONG_K)   \
    STASH(b, tiles + stage + A_REALS, TILE_N, B_ALONG_K)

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
    int steps_left = (terms - 1) / TILE_K;
    const int first_terms = terms - steps_left * TILE_K;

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
    local const real *a_mine = tiles + PLACE(TILE_M, seat.slice * SLICE_K, 4 * seat.m);
    local const real *b_mine = tiles + A_REALS + PLACE(TILE_N, seat.slice * SLICE_K, 4 * seat.n);
    real4 sums[ITEM_M][ITEM_N / 4];
    UNROLL for (int i = 0; i < ITEM_M; i++)
        UNROLL for (int j = 0; j < ITEM_N / 4; j++) sums[i][j] = 0;

    int stage = 0;
    Fragments fragments[2];
    FETCH_BOTH(first_terms)
    STASH_BOTH
    barrier(CLK_LOCAL_MEM_FENCE);
    read_fragments(&fragments[0], a_mine, b_mine, 0);
    NO_UNROLL do {
        if (steps_left > 0) {
            FETCH_BOTH(TILE_K)
        }
        UNROLL for (int k = 0; k < SLICE_K - 1; k++) {
            read_fragments(&fragments[(k + 1) % 2], a_mine + stage, b_mine + stage, k + 1);
            accumulate(sums, &fragments[k % 2]);
        }
        // The last term is multiplied after the barrier, which hides the next stage's first read.
        stage = STAGE_REALS - stage;
        STASH_BOTH
        barrier(CLK_LOCAL_MEM_FENCE);
        read_fragments(&fragments[0], a_mine + stage, b_mine + stage, 0);
        accumulate(sums, &fragments[1]);
    } while (steps_left-- > 0);

    SEEK_RESULTS(batch, split);
    const bool plain = e.activation == IDENTITY && !e.has_bias && p.out_aligned;
    const bool from_registers = SLICES == 1 && (p.splits > 1 ? p.n % 4 == 0 : plain);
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
        NO_UNROLL for (uint at = item; at < PASS_ROWS * TILE_N; at += ITEMS) {
            const int i = down_first ? at % PASS_ROWS : at / TILE_N;
            const int j = down_first ? at / PASS_ROWS : at % TILE_N;
            const int row = row0 + pass * PASS_ROWS + i, column = column0 + j;
            if (row < p.m && column < p.n) DELIVER(sum_of_slices(tiles, i, j), row, column);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
