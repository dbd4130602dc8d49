// Reorders the weights for a GPU's implicit GEMM. Each output channel of each group gets a row.
//
// For a plain convolution its terms are [row][column][channel]. For a transposed one, a row has a
// slot of p.k terms, rounded up to fours, for each set of taps that serves a phase, and the terms
// in a slot are [channel][row][column], last tap first. A work-item moves one term of FILTERS rows.

#include "types.h"
#include "epilogue.h"
#include "matmul/product.h"
#include "conv2d/windows.h"

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void reorder(
    CONV_ARGUMENTS, global stored *restrict reordered, const int row_terms) {
    uint rest = get_global_id(0);
    const int term = take(&rest, row_terms), m0 = take(&rest, CEIL_DIV(p.m, FILTERS)) * FILTERS;
    const int group = rest;
    if (group >= p.inner_batches) return;

    uint channel, tap = term;
    if (w.x.tap_step > 0) {
        channel = take(&tap, w.channels);
    } else {
        uint slot_y = term;
        channel = take(&slot_y, CEIL_DIV(p.k, 4) * 4);
        const int slot_x = take(&slot_y, MIN(w.x.taps, -w.x.tap_step));
        const int columns = (w.x.taps - 1 - slot_x) / -w.x.tap_step + 1;
        const int rows = (w.y.taps - 1 - (int)slot_y) / -w.y.tap_step + 1;
        const int s = slot_x - (columns - 1 - take(&channel, columns)) * w.x.tap_step;
        const int r = slot_y - (rows - 1 - take(&channel, rows)) * w.y.tap_step;
        tap = r * w.x.taps + s;
    }
    if (channel >= w.channels) return;
    global const stored *from = a + PLANE(a, 0, group, m0) + channel * w.w_channel + tap;
    global stored *to = reordered + ((long)group * p.m + m0) * row_terms + term;
    UNROLL for (int i = 0; i < FILTERS; i++)
        if (m0 + i < p.m) STORE(LOAD(from + i * p.a.down), to + (long)i * row_terms);
}
