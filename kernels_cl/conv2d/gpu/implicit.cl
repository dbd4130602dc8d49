// Implicit GEMM on a GPU, for input channels that come in whole steps of TILE_K.
//
// Terms are ordered by tap and then by channel, as reorder.cl leaves the weights. A step then has
// one tap, so that a work-item tests its bounds once and loads from evenly spaced addresses.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "matmul/gpu_load.h"
#include "matmul/gpu_tile.h"
#include "matmul/gpu_steps.h"
#include "conv2d/windows.h"
#include "gpu_implicit.h"

#define SEEK_TAP                                                                 \
    {                                                                            \
        const int row = share.spot.y0 + r * w.y.reach;                           \
        const int column = share.spot.x0 + s * w.x.reach;                        \
        inside = INSIDE(w.y, row) && INSIDE(w.x, column);                        \
        at = PLANE(b, share.spot.image, share.group, channel + team * B_TERMS) + \
             INPUT_AT(row, column);                                              \
    }

#define FETCH_BOTH(terms)                                             \
    FETCH_WEIGHTS(TILE_K)                                             \
    UNROLL for (uint t = 0; t < B_TERMS; t++)                         \
        b_next[t] = inside ? LOAD(b + (at + t * (uint)p.b.down)) : 0; \
    at += TILE_K * (uint)p.b.down;                                    \
    channel += TILE_K;                                                \
    if (channel == w.channels) {                                      \
        channel = 0;                                                  \
        r += s + 1 == w.x.taps;                                       \
        s = s + 1 == w.x.taps ? 0 : s + 1;                            \
        SEEK_TAP                                                      \
    }

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void implicit(CONV_ARGUMENTS) {
    DECLARE_TILE
    SEEK_WEIGHTS(0)
    uint r = share.k0, at;
    int channel = take(&r, w.channels), s = take(&r, w.x.taps);
    bool inside;
    SEEK_TAP
    MULTIPLY(share.terms, FETCH_BOTH, STASH_BOTH)
    DELIVER_TILE
}
