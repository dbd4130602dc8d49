// Implicit GEMM on a GPU for any shape, with terms in the weights' own order: channel, row, column.
//
// The first TILE_K work-items look up where each term of a step lies, a step ahead of the loads,
// and leave that in local memory. For a transposed convolution, reorder.cl has put the terms of
// each phase together, p.k apart.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "matmul/gpu_load.h"
#include "matmul/gpu_tile.h"
#include "matmul/gpu_steps.h"
#include "conv2d/windows.h"
#include "gpu_implicit.h"

// A term's offset from the window's corner, and its row and column in the window.
INLINE int4 term_of(uint k, bool exists, const Share share, const Product p, const Windows w) {
    if (!exists) return (int4)(0, 0, NOWHERE, 0);
    const int column = take(&k, share.x.taps) * w.x.reach, row = take(&k, share.y.taps) * w.y.reach;
    return (int4)(k * (uint)p.b.down + INPUT_AT(row, column), row, column, 0);
}

#define FETCH_BOTH(count)                                                                        \
    FETCH_WEIGHTS(count)                                                                         \
    UNROLL for (uint t = 0; t < B_TERMS; t++) {                                                  \
        const int4 term = table[half_read + team * B_TERMS + t];                                 \
        const bool inside =                                                                      \
            INSIDE(w.y, share.spot.y0 + term.y) & INSIDE(w.x, share.spot.x0 + term.z);           \
        b_next[t] = inside ? LOAD(b + (corner + term.x)) : 0;                                    \
    }                                                                                            \
    half_read = TILE_K - half_read;                                                              \
    if (item < TILE_K) table[half_read + item] = term_of(k_next, share.terms > 0, share, p, w);  \
    k_next += TILE_K;

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void implicit_complex(CONV_ARGUMENTS) {
    local int4 table[2 * TILE_K];
    DECLARE_TILE
    const int slot_y = share.y.first_tap % w.y.tap_step, slot_x = share.x.first_tap % w.x.tap_step;
    SEEK_WEIGHTS((slot_y * MIN(w.x.taps, -w.x.tap_step) + slot_x) * CEIL_DIV(p.k, 4) * 4)
    const uint corner =
        PLANE(b, share.spot.image, share.group, 0) + INPUT_AT(share.spot.y0, share.spot.x0);

    const int odd_terms = share.terms - (share.terms - 1) / TILE_K * TILE_K;
    if (item < TILE_K) table[item] = term_of(share.k0 + item, item < odd_terms, share, p, w);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint half_read = 0, k_next = share.k0 + odd_terms + item;
    MULTIPLY(share.terms, FETCH_BOTH, STASH_BOTH)
    DELIVER_TILE
}
