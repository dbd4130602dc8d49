// A 16-bit product on tensor cores, with both operands read where they lie: see tensor/staged.h.

#include "types.h"
#include "epilogue.h"
#include "product.h"
#include "tensor/lines.h"
#include "tensor/ptx.h"
#include "tensor/sides.h"
#include "tensor/results.h"
#include "tensor/join.h"
#include "tensor_tile.h"

typedef struct {
    Side a, b;
    bool halves;
} Reader;

INLINE void copy_step(Reader *reader, local uint4 *to, const int turned) {
#define COPY(halves)                                       \
    copy_side(&reader->a, to, TILE_M, turned & 1, halves), \
        copy_side(&reader->b, to + 8 * TILE_M, TILE_N, turned & 2, halves)
    if (reader->halves) COPY(true);
    else COPY(false);
}

#include "tensor/staged.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void staged(PRODUCT_ARGUMENTS,
                                                                      global ulong *counts,
                                                                      const int halves) {
    DECLARE_MEMORY(LOCAL_CHUNKS)
    const Tile t = tile_of(p.m, p.n, p);
    const int turned = (p.a.across != 1) + 2 * (p.b.down != 1);
    a += START(a, t.batch), b += START(b, t.batch);
    Reader reader = {
        side_of(AT(a, t.row, t.k0), p.a.down, p.a.across, p.m - t.row, t.terms, turned & 1),
        side_of(AT(b, t.k0, t.column), p.b.across, p.b.down, p.n - t.column, t.terms, turned & 2),
        halves};
    // The instruction names the layouts, so each pair of them has its own loop.
#define RUN(way) multiply_staged(&reader, memory, CEIL_DIV(t.terms, 64), way, counts, t.number)
    if (turned == 0) RUN(0);
    else if (turned == 1) RUN(1);
    else if (turned == 2) RUN(2);
    else RUN(3);
    deliver(a, b, bias, residual, out, partial, p, e, counts, t, false, memory, &arrivals);
}
