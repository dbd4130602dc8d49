// Implicit GEMM in 16 bits with the channels last, on the loop of tensor/staged.h. Pixels are rows,
// and run on through all images. `a` is the weights as reorder.cl leaves them.
//
// Channels come in whole chunks, so each chunk has one tap, and is inside the image or outside.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"
#include "places.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/sides.h"
#include "tensor/results.h"
#include "tensor/join.h"

#define ROWS (TILE_M / LINES)

typedef struct {
    global const element *x;
    Windows w;
    Place sizes, step, next;
    uint corner[ROWS];
    int y0[ROWS], x0[ROWS];
    Side weights;
} Reader;

INLINE void copy_step(Reader *r, local uint4 *to, const int turned) {
    const Windows w = r->w;
    const int down = r->next.row * w.y.reach, across = r->next.column * w.x.reach;
    const uint tap = r->next.channel + INPUT_AT(down, across);
    EACH(row, ROWS) {
        const bool inside = INSIDE(w.y, r->y0[row] + down) & INSIDE(w.x, r->x0[row] + across);
        START_COPY(to + 8 * LINES * row, r->x + (r->corner[row] + tap),
                   inside & (r->next.row < r->sizes.row));
    }
    advance(&r->next, r->step, r->sizes);
    copy_side(&r->weights, to + 8 * TILE_M, TILE_N, false, false);
}

#include "tensor/staged.h"

// With pixels for rows. Its images follow each other evenly, or it doesn't lie in fours.
INLINE Matrix by_pixel(const Matrix m, int pixels, int images) {
    const bool is_even = images == 1 || m.outer == pixels * m.across;
    const Matrix turned = {m.offset, 0, m.inner, m.across, is_even ? m.down : -1};
    return turned;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void staged(CONV_ARGUMENTS,
                                                                      global ulong *counts) {
    DECLARE_MEMORY(LOCAL_CHUNKS)
    const uint item = get_local_id(0), pixels = w.images * p.n;
    uint rest = get_group_id(0);
    const int split = take(&rest, p.splits), k0 = split * p.split_k;
    const uint tile = rest;
    const int m0 = take(&rest, CEIL_DIV(p.m, TILE_N)) * TILE_N;
    const uint pixel0 = take(&rest, CEIL_DIV(pixels, TILE_M)) * TILE_M;
    const int group = rest, terms = MIN(p.split_k, p.k - k0);
    const Phase y = phase_of(w.y, 0), x = phase_of(w.x, 0);

    Reader reader;
    const Place sizes = {w.channels, w.x.taps, w.y.taps};
    reader.x = (global const element *)b, reader.w = w, reader.sizes = sizes;
    reader.step = place_of(64, sizes), reader.next = place_of(k0 + item % 8 * 8, sizes);
    reader.weights = side_of(a + PLANE(a, 0, group, m0) + k0, p.a.down, 1, p.m - m0, terms, false);
    EACH(row, ROWS) {
        const Spot spot = spot_of(pixel0 + item / 8 + row * LINES, y, x, w);
        reader.corner[row] = PLANE(b, spot.image, group, 0) + INPUT_AT(spot.y0, spot.x0);
        reader.y0[row] = spot.y0, reader.x0[row] = spot.x0;
    }
    multiply_staged(&reader, memory, CEIL_DIV(terms, 64), 0, counts, tile);
    const Fours own = fours_of(memory, false);
    if (counts && !joined(own, partial, counts, tile, split, p.splits, &arrivals)) return;

    Product q = p;
    q.out = by_pixel(p.out, p.n, w.images), q.bias = by_pixel(p.bias, p.n, w.images);
    q.residual = by_pixel(p.residual, p.n, w.images);
    q.out_aligned = p.m % 4 == 0 && is_in_fours(q.out);
    if (takes_fours(q)) {
        finish_fours(own, pixels - pixel0, p.m - m0, RESULT(bias, 0, group, m0, (int)pixel0),
                     RESULT(residual, 0, group, m0, (int)pixel0),
                     RESULT(out, 0, group, m0, (int)pixel0), q, e);
        return;
    }
    const Strip strip = strip_of(memory, false, pixels - pixel0);
    NO_UNROLL for (int n = 0; m0 + strip.place < p.m && n < strip.count; n++) {
        uint image = pixel0 + strip.first + n * strip.teams;
        const int pixel = take(&image, p.n);
        FINISH_PIXEL(strip.sums[n * strip.pitch], (int)image, group, m0 + strip.place, pixel);
    }
}
